// The fusenorm command, as a user runs it.

#include <csignal>

#include "fusenorm/model.hpp"
#include "tests/runtime/hosts/cli/run_command.h"
#include "tests/support/file_bytes.h"
#include "tests/support/fixture_folder.h"

namespace fusenorm {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::ElementsAre;
using testing::FloatNear;
using testing::HasSubstr;
using testing::Not;
using testing::Pointwise;

std::string WithCommas(const std::vector<int32_t>& ids) {
  std::string text;
  for (const int32_t id : ids) text += (text.empty() ? "" : ",") + std::to_string(id);
  return text;
}

TEST(Command, HelpListsEveryCommandAndItsOptions) {
  const ScratchFolder folder;
  const std::string help = Succeeds(folder, "--help");
  for (const std::string command : {"info", "demo", "norm", "run", "generate"}) {
    EXPECT_THAT(help, HasSubstr("  " + command + " "));
    EXPECT_THAT(Succeeds(folder, command + " --help"), HasSubstr("--threads"));
  }
  ExpectFailure(folder, "", "[OPTIONS] [SUBCOMMAND]", 2);
  ExpectFailure(folder, "train", "train", 2);
  ExpectFailure(folder, "info --threads -1", "--threads", 2);
}

TEST(Command, InfoNamesTheTargetAndThreads) {
  const ScratchFolder folder;
  EXPECT_THAT(Succeeds(folder, "info --threads 1"),
              ContainsRegex("target: +" + std::string(TargetName()) + "\nthreads: +1\n"));
  EXPECT_THAT(RunCommand(folder, "info", "FUSENORM_TARGET=baseline").out,
              ContainsRegex("target: +baseline"));
  ExpectFailure(folder, "info", "mmx", 1, "FUSENORM_TARGET=mmx");
}

TEST(Command, DemoTimesKernelsAndEveryBlock) {
  const std::string out = Succeeds(ScratchFolder(), "demo");
  EXPECT_THAT(out, AllOf(HasSubstr(std::string(TargetName())), HasSubstr("memcpy"),
                         ContainsRegex("RMSNorm +bf16 +[0-9.]+ +[0-9.]+")));
  for (const std::string block : {"GPT-2", "BERT", "Llama"}) {
    EXPECT_THAT(out, ContainsRegex(block + "\\) +[0-9]+ +[0-9.]+ us +[0-9.]+ us"));
  }
}

class NormCommand : public testing::Test {
 protected:
  NormCommand() {
    Save("x.npy", {2, 1, 2}, {0.001f, 0.003f, 3, -4});
    Save("two.npy", {2}, {2, -1});
  }
  void Save(const std::string& name, const std::vector<size_t>& shape,
            const std::vector<float>& values) {
    cli::WriteNpy(folder_ / name, shape, values);
  }
  cli::Array<float> Normalize(const std::string& arguments) {
    Succeeds(folder_, "norm -o y.npy " + arguments);
    return cli::ReadNpy<float>(folder_ / "y.npy");
  }
  static auto Near(const std::vector<float>& values) { return Pointwise(FloatNear(2e-6f), values); }

  ScratchFolder folder_;
};

// The first row is small enough for eps to show: 0.001 / sqrt(1e-6 + 1e-5) is 1 / sqrt(11), and
// 0.001 / sqrt(5e-6 + 1e-6) is 1 / sqrt(6).
TEST_F(NormCommand, NormalizesTheLastAxisWithEachKindsEps) {
  const cli::Array<float> layer = Normalize("x.npy");
  EXPECT_THAT(layer.shape, ElementsAre(2, 1, 2));
  EXPECT_THAT(layer.values, Near({-0.3015113f, 0.3015113f, 1, -1}));
  EXPECT_THAT(Normalize("x.npy --kind rms").values,
              Near({0.4082483f, 1.2247449f, 0.8485281f, -1.1313708f}));
}

TEST_F(NormCommand, AppliesResidualWeightAndBias) {
  folder_.Write("r.npy",
                NpyBytes(NpyDict("<i2", "(2, 1, 2)", true), BytesOf<int16_t>({5, 0, 0, 9})));
  Save("bias.npy", {1, 2}, {10, 20});
  EXPECT_THAT(Normalize("x.npy --residual r.npy --weight two.npy --bias bias.npy --eps 0").values,
              Near({12, 21, 8, 19}));
}

// 0, 1, 2 has the mean 1 and the variance 2 / 3, wherever it is moved to.
TEST_F(NormCommand, WideTypesKeepASpreadThatFloat32WouldLose) {
  const auto save = [&](const char* name, const char* type, const std::string& bytes) {
    folder_.Write(name, NpyBytes(NpyDict(type, "(3,)"), bytes));
  };
  save("f8.npy", "<f8", BytesOf<double>({1e9, 1e9 + 1, 1e9 + 2}));
  save("i4.npy", "<i4", BytesOf<int32_t>({INT32_MIN, INT32_MIN + 1, INT32_MIN + 2}));
  save("i8.npy", "<i8", BytesOf<int64_t>({1LL << 50, (1LL << 50) + 1, (1LL << 50) + 2}));
  save("u8.npy", "<u8", BytesOf<uint64_t>({UINT64_MAX - 2, UINT64_MAX - 1, UINT64_MAX}));
  save("flat.npy", "<f8", BytesOf<double>({1e9, 1e9, 1e9}));
  Save("ramp.npy", {3}, {0, 1, 2});
  std::vector<std::string> cases = {"f8.npy", "i4.npy", "i8.npy", "flat.npy --residual ramp.npy",
                                    "ramp.npy --residual flat.npy"};
  if (std::numeric_limits<long double>::digits >= 64) cases.emplace_back("u8.npy");
  const float edge = 1 / std::sqrt(2.0f / 3 + 1e-5f);
  for (const std::string& input : cases) {
    EXPECT_THAT(Normalize(input).values, Near({-edge, 0, edge})) << input;
  }
  save("minus.npy", "<f8", BytesOf<double>({-1e9, -1e9, -1e9}));
  EXPECT_THAT(Normalize("f8.npy --residual minus.npy --kind rms --eps 0").values,
              Near({0, std::sqrt(0.6f), std::sqrt(2.4f)}));
}

TEST_F(NormCommand, Float64KeepsItsRangeRowByRow) {
  folder_.Write("x.npy", NpyBytes(NpyDict("<f8", "(3, 2)"),
                                  BytesOf<double>({3e300, -4e300, 3e-300, -4e-300, 3, -4})));
  const float a = 0.8485281f, b = -1.1313708f;
  EXPECT_THAT(Normalize("x.npy --kind rms --eps 0").values, Near({a, b, a, b, a, b}));
  EXPECT_THAT(Normalize("x.npy --kind rms").values, Near({a, b, 0, 0, a, b}));
  EXPECT_THAT(Normalize("x.npy").values, Near({1, -1, 0, 0, 1, -1}));
}

TEST_F(NormCommand, EmptyArrayKeepsItsShape) {
  for (const std::vector<size_t>& shape : {std::vector<size_t>{0, 3}, {3, 0}}) {
    Save("empty.npy", shape, {});
    EXPECT_EQ(Normalize("empty.npy").shape, shape);
  }
}

TEST_F(NormCommand, BadInputIsNamed) {
  Save("scalar.npy", {}, {1});
  ExpectFailure(folder_, "norm absent.npy -o y.npy", "absent.npy");
  ExpectFailure(folder_, "norm scalar.npy -o y.npy", "scalar");
  ExpectFailure(folder_, "norm x.npy -o y.npy --weight x.npy",
                "--weight x.npy has shape [2, 1, 2]");
  ExpectFailure(folder_, "norm x.npy -o y.npy --residual two.npy", "the input needs [2, 1, 2]");
  ExpectFailure(folder_, "norm x.npy -o y.npy --bias ''", "cannot open");
  ExpectFailure(folder_, "norm x.npy -o y.npy --eps -1", "eps");
  ExpectFailure(folder_, "norm x.npy -o y.npy --eps ''", "--eps", 2);
  ExpectFailure(folder_, "norm x.npy -o y.npy --kind batch", "--kind", 2);
  ExpectFailure(folder_, "norm x.npy", "--output", 2);
}

TEST_F(NormCommand, WriteThatFailsMidwayLeavesTheOldFile) {
  Save("large.npy", {9000}, std::vector<float>(9000));
  folder_.Write("y.npy", "old");
  ExpectFailure(folder_, "norm large.npy -o y.npy", "cannot write y.npy", 1, "ulimit -f 8 &&");
  EXPECT_EQ(ReadWholeFile(folder_ / "y.npy"), "old");
}

TEST_F(NormCommand, WritesIntoAPipe) {
  Succeeds(folder_, "norm x.npy -o y.npy");
  const Outcome outcome = RunCommand(folder_, "norm x.npy -o pipe && wait && test -p pipe",
                                     "mkfifo pipe && { timeout 60 cat pipe & } &&");
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_EQ(outcome.out, ReadWholeFile(folder_ / "y.npy"));
}

TEST_F(NormCommand, StandardOutputKeepsWhatTheShellPutThere) {
  Succeeds(folder_, "norm x.npy -o y.npy");
  folder_.Write("log", "old");
  Succeeds(folder_, "norm x.npy -o /dev/stdout >>log");
  Succeeds(folder_, "norm x.npy -o /dev/fd/3 3>>log");
  const std::string array = ReadWholeFile(folder_ / "y.npy");
  EXPECT_EQ(ReadWholeFile(folder_ / "log"), "old" + array + array);
  EXPECT_EQ(Succeeds(folder_, "norm x.npy -o /dev/stdout | cat"), array);
}

TEST(RunModelCommand, WritesTransformersOutputWithTheSameBitsEveryWay) {
  for (const std::string family : {"gpt2", "bert", "llama"}) {
    const FixtureFolder folder(family);
    Succeeds(folder, "run . --ids input_ids.npy -o a.npy");
    const cli::Array<float> output = cli::ReadNpy<float>(folder / "a.npy");
    EXPECT_THAT(output.shape, ElementsAre(19, family == "bert" ? 20 : 37));
    EXPECT_LE(ErrorAgainstExpected(folder.path(), output.values), 1e-4) << family;
    Succeeds(folder, "run . -o b.npy --no-fuse --threads 1 --ids " + WithCommas(folder.Integers()));
    EXPECT_TRUE(ReadWholeFile(folder / "a.npy") == ReadWholeFile(folder / "b.npy")) << family;
  }
}

TEST(RunModelCommand, TakesIdsAsPythonPrintsAndSavesThem) {
  const FixtureFolder folder("llama");
  folder.Write("batch.npy", NpyBytes(NpyDict("<u2", "(1, 3)"), BytesOf<uint16_t>({1, 2, 3})));
  Succeeds(folder, "run . --ids 1,2,3 -o a.npy");
  for (const std::string ids : {"'[1, 2, 3]'", "'1 2 3'", "'[ 1  2\n 3]'", "'[[1, 2, 3]]'",
                                "'[[1 2 3]]'", "'tensor([[1, 2, 3]])'", "batch.npy"}) {
    Succeeds(folder, "run . -o b.npy --ids " + ids);
    EXPECT_TRUE(ReadWholeFile(folder / "a.npy") == ReadWholeFile(folder / "b.npy")) << ids;
  }
}

TEST(RunModelCommand, LongSequenceHasTheBitsOfOneStep) {
  const FixtureFolder folder("llama");
  std::vector<int32_t> ids(1100);
  for (size_t i = 0; i < ids.size(); ++i) ids[i] = static_cast<int32_t>(i * i % 37);
  Succeeds(folder, "run . -o y.npy --ids " + WithCommas(ids));
  EXPECT_TRUE(cli::ReadNpy<float>(folder / "y.npy").values ==
              Session(Model::Load(folder.path()), nullptr, ids.size()).Forward(ids));
  ExpectFailure(folder, "run . -o /dev/stdout --ids " + WithCommas(ids) + ",37", "ids[1100] is 37");
}

TEST(RunModelCommand, OutputIsCheckedBeforeTheModel) {
  const ScratchFolder folder;
  ExpectFailure(folder, "run absent --ids 1 -o nowhere/y.npy", "cannot write nowhere/y.npy");
  ExpectFailure(folder, "run absent --ids 1 -o .", "cannot write .");
  ExpectFailure(folder, "run absent --ids 1 -o ''", "name is empty");
}

// The run would take minutes. The signal is sent once its first rows are in the temporary file.
TEST(RunModelCommand, WritesAsItGoesAndASignalLeavesNoFile) {
  const FixtureFolder folder("llama");
  folder.Write("long.npy", NpyBytes(NpyDict("|u1", "(500000,)"), std::string(500'000, 1)));
  folder.Write("y.npy", "old");
  const size_t entries = folder.CountEntries();
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    const auto inherited = std::signal(signal, SIG_DFL);
    const Outcome outcome =
        RunCommand(folder, "run . --ids long.npy -o y.npy --threads 1",
                   "{ (while kill -0 $$ && ! test -s .fusenorm-*; do sleep 0.05; done; kill -" +
                       std::to_string(signal) + " $$) & } && exec");
    std::signal(signal, inherited);
    EXPECT_EQ(outcome.status, -1) << outcome.err;
    EXPECT_EQ(folder.CountEntries(), entries) << signal;
    EXPECT_EQ(ReadWholeFile(folder / "y.npy"), "old");
  }
}

TEST(RunModelCommand, ShowsTheGraphAndTheProfile) {
  const FixtureFolder folder("gemma3");
  EXPECT_THAT(Succeeds(folder, "run . --dump-graph"),
              AllOf(HasSubstr("add_norm("), Not(HasSubstr("= add("))));
  EXPECT_THAT(Succeeds(folder, "run . --dump-graph --no-fuse"), HasSubstr("= add("));
  EXPECT_THAT(Succeeds(folder, "run . --ids 1,2 --profile"),
              AllOf(ContainsRegex("add_norm +4 "), ContainsRegex("norms.*: [0-9.]+%")));
}

TEST(RunModelCommand, BadInputIsNamed) {
  const FixtureFolder folder("gpt2");
  folder.Write("batch.npy", NpyBytes(NpyDict("|u1", "(2, 2)"), "\1\2\3\4"));
  const std::pair<std::string, const char*> cases[] = {
      {"1,37", "37"},
      {"1,-2", "-2"},
      {"4294967297", "4294967297"},
      {"1,two", "\"two\" is not a token id"},
      {"1,,2", "is not a token id"},
      {"1.5", "\"1.5\" is not a token id"},
      {"''", "--ids is empty"},
      {"batch.npy", "one sequence"},
      {"'[[1, 2], [3, 4]]'", "one sequence"},
      {"'[[1 2] [3 4]]'", "one sequence"},
      {"'[1 2 ... 9]'", "\"...\" is not a token id"},
      {WithCommas(std::vector<int32_t>(41)), "only 40 positions"}};
  for (const auto& [ids, cause] : cases)
    ExpectFailure(folder, "run . -o y.npy --ids " + ids, cause);
  ExpectFailure(folder, "run absent --ids 1 -o y.npy", "absent");
  ExpectFailure(folder, "run . --ids 1 -o absent/y.npy", "absent/y.npy");
  ExpectFailure(folder, "run . --ids 1", "--output", 2);
  ExpectFailure(folder, "run . -o y.npy", "--ids", 2);
}

TEST(GenerateCommand, GivesTransformersGreedyTokens) {
  for (const char* family : {"gpt2", "llama", "qwen2", "qwen3", "gemma2", "gemma3"}) {
    const FixtureFolder folder(family);
    const Outcome outcome = RunCommand(folder, "generate . --ids input_ids.npy -n 12");
    EXPECT_EQ(outcome.out, WithCommas(folder.Integers("greedy.npy")) + "\n") << family;
    EXPECT_THAT(outcome.err, ContainsRegex("[0-9] tokens/s"));
  }
}

TEST(GenerateCommand, StopsAfterAnEndOfSequenceId) {
  const FixtureFolder folder("qwen3");
  const std::vector<int32_t> greedy = folder.Integers("greedy.npy");
  const auto second =
      std::find_if(greedy.begin(), greedy.end(), [&](int32_t id) { return id != greedy[0]; });
  ASSERT_LT(second + 1, greedy.end());
  const std::string command = "generate . --ids input_ids.npy -n 12";
  folder.Set("\"eos_token_id\": " + std::to_string(greedy[0]));
  EXPECT_EQ(Succeeds(folder, command), std::to_string(greedy[0]) + "\n");
  EXPECT_THAT(RunCommand(folder, command).err,
              HasSubstr("stopped after 1 of 12 tokens: " + std::to_string(greedy[0]) +
                        " is an end-of-sequence id"));
  EXPECT_THAT(RunCommand(folder, "generate . --ids input_ids.npy -n 1").err,
              Not(HasSubstr("stopped")));
  folder.Write("generation_config.json",
               "{\"eos_token_id\": [99, " + std::to_string(*second) + "]}");
  EXPECT_EQ(Succeeds(folder, command), WithCommas({greedy.begin(), second + 1}) + "\n");
}

TEST(GenerateCommand, FindsTheEndIdInJsonAsPythonWritesIt) {
  const FixtureFolder folder("qwen3");
  const std::string command = "generate . --ids input_ids.npy -n 12";
  const std::vector<int32_t> greedy = folder.Integers("greedy.npy");
  const std::string first = std::to_string(greedy[0]);
  folder.Set(R"("a": [NaN, -Infinity], "text_config": {"eos_token_id": )" + first + ".0}");
  folder.Write("generation_config.json", "\xEF\xBB\xBF{\"top_p\": Infinity, \"NaN\": \"NaN\"}");
  EXPECT_EQ(Succeeds(folder, command), first + "\n");
  folder.Write("generation_config.json",
               "{\"eos_token_id\": " + first + ", \"eos_token_id\": null}");
  EXPECT_EQ(Succeeds(folder, command), WithCommas(greedy) + "\n");
}

TEST(GenerateCommand, FollowsTheFoldersSettingsOrNamesThem) {
  const FixtureFolder folder("qwen3");
  const std::string command = "generate . --ids 1,2,3 -n 5";
  ASSERT_EQ(Succeeds(folder, command), "31,8,19,22,22\n");
  folder.Write("generation_config.json", R"({"no_repeat_ngram_size": 1, "num_beams": 1})");
  EXPECT_THAT(Succeeds(folder, command),
              testing::AllOf(HasSubstr("31,8,19,22,"), Not(HasSubstr("22,22"))));
  folder.Write("generation_config.json", R"({"num_beams": 2})");
  ExpectFailure(folder, command, "num_beams is 2, which generate does not follow");
}

TEST(GenerateCommand, BadGenerationConfigIsNamed) {
  const FixtureFolder folder("gpt2");
  std::string zeros = "[";
  for (int i = 0; i < 500'000; ++i) zeros += "0,";
  const std::pair<std::string, std::string> cases[] = {
      {"", " is empty"},
      {"{", " is not valid UTF-8 JSON: parse error at line 1"},
      {"[]", " holds a list; it must hold a JSON object"},
      {R"({"eos_token_id": "2"})", R"(: eos_token_id is "2"; it must be a whole number)"},
      {R"({"eos_token_id": [2, NaN]})", ": eos_token_id is a list; it must be a whole number"},
      {"version https://git-lfs.github.com/spec/v1", " is a Git LFS pointer"},
      {std::string(65, '['), " has nesting deeper than the limit of 64 levels"},
      {zeros, " holds more than the limit of 500000 JSON values"},
      {std::string((16 << 20) + 1, ' '), " is too large"}};
  for (const auto& [text, cause] : cases) {
    folder.Write("generation_config.json", text);
    ExpectFailure(folder, "generate . --ids 1", "generation_config.json" + cause);
  }
}

TEST(GenerateCommand, CountIsDecimal) {
  const FixtureFolder folder("gpt2");
  EXPECT_EQ(Succeeds(folder, "generate . --ids 1 -n 010"),
            Succeeds(folder, "generate . --ids 1 -n 10"));
  ExpectFailure(folder, "generate . --ids 1 -n 0x10", "--tokens", 2);
}

// The whole cache would take 32 GB.
TEST(GenerateCommand, LimitThatIsNotReachedCostsNoMemory) {
  const FixtureFolder folder("gemma2.default_head_dim");
  const std::string first = Succeeds(folder, "generate . --ids 1 -n 1");
  folder.Set("\"eos_token_id\": " + first);
  EXPECT_EQ(Succeeds(folder, "generate . --ids 1 -n 16000000"), first);
}

TEST(GenerateCommand, UsesEveryPositionAndNoMore) {
  const FixtureFolder folder("gpt2");
  const std::string out = Succeeds(folder, "generate . --ids 1 -n 40");
  EXPECT_EQ(std::count(out.begin(), out.end(), ','), 39);
  EXPECT_EQ(Succeeds(folder, "generate . --ids 1 -n 0"), "\n");
  ExpectFailure(folder, "generate . --ids 1 -n 41", "only 40 positions");
  ExpectFailure(folder, "generate . --ids 1 -n -1", "--tokens", 2);
  ExpectFailure(FixtureFolder("bert"), "generate . --ids 1", "needs a decoder");
}

}  // namespace
}  // namespace fusenorm
