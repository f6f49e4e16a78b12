// What sessions promise, through the public API, for each family.

#include <algorithm>
#include <cstdlib>
#include <thread>

#include "tests/runtime/executor/models/transformer_reference.h"
#include "tests/support/thread_pools.h"

namespace {
thread_local size_t allocations = 0;
thread_local size_t allocated_bytes = 0;
}  // namespace

// The other forms of new and delete come to these, or are not used by the library.
void* operator new(size_t bytes) {
  ++allocations;
  allocated_bytes += bytes;
  void* memory = std::malloc(std::max<size_t>(bytes, 1));
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}
void* operator new(size_t bytes, const std::nothrow_t&) noexcept { return std::malloc(bytes); }
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t) noexcept { std::free(memory); }

namespace fusenorm {
namespace {

Model Fixture(const std::string& family, bool fuse = true) {
  fusenorm_model_options options = fusenorm_model_options_init();
  options.no_fuse = fuse ? 0 : 1;
  return Model::Load(FUSENORM_FIXTURES "/" + family, nullptr, options);
}

std::vector<int32_t> Indices(size_t count, size_t limit) {
  std::mt19937 random(count);
  std::vector<int32_t> indices(count);
  for (int32_t& index : indices) index = static_cast<int32_t>(random() % limit);
  return indices;
}

void Append(std::vector<float>& to, const std::vector<float>& more) {
  to.insert(to.end(), more.begin(), more.end());
}

size_t Count(const std::string& text, const std::string& part) {
  size_t count = 0;
  for (size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

class AnyModel : public testing::TestWithParam<const char*> {
 protected:
  const Model model = Fixture(GetParam());
  const std::vector<int32_t> ids = Indices(19, model.info().vocabulary);
  const std::vector<float> whole = Session(model).Forward(ids);
};
class Decoder : public AnyModel {};

const auto kFamilyName = [](const auto& info) { return std::string(info.param); };
INSTANTIATE_TEST_SUITE_P(, AnyModel,
                         testing::Values("bert", "gpt2", "llama", "qwen2", "qwen3", "gemma2",
                                         "gemma3"),
                         kFamilyName);
INSTANTIATE_TEST_SUITE_P(, Decoder, testing::Values("gpt2", "llama", "qwen3", "gemma2", "gemma3"),
                         kFamilyName);

TEST_P(AnyModel, FusionLeavesNoAddAloneAndChangesNoBit) {
  const Model unfused = Fixture(GetParam(), /*fuse=*/false);
  EXPECT_EQ(Count(model.info().graph, " add("), 0u);
  EXPECT_EQ(Count(unfused.info().graph, " add_norm("), 0u);
  EXPECT_GE(Count(unfused.info().graph, " add("), 2 * model.info().layers);
  EXPECT_EQ(Count(model.info().graph, "add_norm("), Count(unfused.info().graph, " add("));
  const std::string_view family = GetParam();
  const size_t twice = 2 * model.info().layers;
  EXPECT_EQ(Count(model.info().graph, " norm_add_norm("), family.starts_with("gemma") ? twice : 0);
  EXPECT_EQ(Count(model.info().graph, " norm_rope("), family.ends_with('3') ? twice : 0);
  EXPECT_TRUE(SameBits(Session(unfused).Forward(ids), whole));
}

TEST_P(AnyModel, BitsDependOnNeitherThePoolNorTheContext) {
  for (const size_t threads : {2, 7}) {
    EagerPool pool(threads);
    EXPECT_TRUE(SameBits(Session(model, &pool, ids.size()).Forward(ids), whole));
  }
}

TEST_P(AnyModel, SessionsOnSeveralThreadsShareIt) {
  std::vector<std::vector<float>> results(3);
  std::vector<std::thread> threads;
  threads.reserve(results.size());
  for (std::vector<float>& result : results) {
    threads.emplace_back([&] { result = Session(model).Forward(ids); });
  }
  for (std::thread& thread : threads) thread.join();
  for (const std::vector<float>& result : results) EXPECT_TRUE(SameBits(result, whole));
}

TEST(Norm, NeitherPathAllocates) {
  std::vector<float> x(40 * 5000, 1), y(x.size());
  for (const fusenorm_type type : {FUSENORM_F32, FUSENORM_BF16}) {
    fusenorm_args args = fusenorm_args_init(FUSENORM_RMS_NORM, 40, 5000, 1e-6f);
    args.x = Input(x.data());
    args.y = Output(y.data(), type);
    const size_t before = allocations;
    fusenorm::Run(args);
    EXPECT_EQ(allocations, before);
  }
}

TEST_P(AnyModel, AStepAllocatesNothing) {
  EagerPool pool(2);
  const size_t at_start = allocations;
  Session session(model, &pool);
  std::vector<float> output(whole.size());
  const size_t before = allocations;
  ASSERT_GT(before, at_start);
  fusenorm_step step = fusenorm_step_init();
  step.ids = ids.data();
  step.output = output.data();
  step.output_floats = output.size();
  for (const size_t tokens : {ids.size(), size_t{1}}) {
    step.tokens = tokens;
    session.Run(step);
  }
  EXPECT_EQ(allocations, before);
}

TEST_P(AnyModel, ProfileCountsEveryNodeAndMarksTheNorms) {
  fusenorm_session_options options = fusenorm_session_options_init();
  EXPECT_TRUE(Session(model, nullptr, options).Profile().empty());
  options.profile = 1;
  Session session(model, nullptr, options);
  session.Forward(ids);
  session.Reset();
  EXPECT_TRUE(SameBits(session.Forward(ids), whole));
  size_t calls = 0;
  for (const fusenorm_op_time& time : session.Profile()) {
    const std::string op = time.op;
    EXPECT_EQ(time.calls, Count(model.info().graph, "= " + op + "("));
    EXPECT_EQ(time.is_norm != 0, op.find("norm") != std::string::npos);
    calls += time.calls;
  }
  EXPECT_EQ(calls, Count(model.info().graph, "cols="));
}

TEST_P(Decoder, TruncatedTokensLeaveNoTrace) {
  Session session(model);
  session.Forward(ids);
  for (const size_t kept : {18, 7, 0}) {
    session.Truncate(kept);
    session.Forward(Indices(20, model.info().vocabulary));
    session.Truncate(kept);
    EXPECT_EQ(session.info().position, kept);
    const std::vector<float> rest(whole.begin() + kept * model.info().output_cols, whole.end());
    EXPECT_TRUE(SameBits(session.Forward(std::span(ids).subspan(kept)), rest));
  }
  EXPECT_EQ(fusenorm_session_truncate(session.get(), ids.size() + 1), FUSENORM_INVALID_ARGUMENT);
  EXPECT_EQ(session.info().position, ids.size());
}

TEST_P(AnyModel, TooManyTokensAreRefusedBeforeTheirOutputIsAllocated) {
  Session session(model);
  const std::vector<int32_t> many(200'000);
  fusenorm_status status = FUSENORM_OK;
  const size_t before = allocated_bytes;
  try {
    session.Forward(many);
  } catch (const Error& error) {
    status = error.status();
  }
  EXPECT_EQ(status, FUSENORM_CONTEXT_FULL);
  EXPECT_LT(allocated_bytes - before, many.size());
}

TEST_P(Decoder, ChunksAndSingleTokensGiveTheBitsOfTheWhole) {
  Session session(model);
  for (const size_t chunk : {1, 2, 7}) {
    session.Reset();
    std::vector<float> joined;
    for (size_t first = 0; first < ids.size(); first += chunk) {
      Append(joined,
             session.Forward(std::span(ids).subspan(first, std::min(chunk, ids.size() - first))));
    }
    EXPECT_TRUE(SameBits(joined, whole)) << chunk;
  }
}

TEST_P(Decoder, LastOnlyGivesTheLastRowAndFillsTheCache) {
  const size_t cols = model.info().output_cols;
  Session session(model);
  EXPECT_TRUE(SameBits(session.ForwardLast(std::span(ids).first(10)),
                       std::span(whole).subspan(9 * cols, cols)));
  EXPECT_TRUE(
      SameBits(session.Forward(std::span(ids).subspan(10)), std::span(whole).subspan(10 * cols)));
}

TEST_P(Decoder, AFullContextOrABadIdLeavesTheSessionUsable) {
  Session session(model, nullptr, ids.size());
  std::vector<float> joined = session.Forward(std::span(ids).first(15));
  EXPECT_TRUE(Refused([&] { session.Forward(std::span(ids).first(5)); }, "room for 4",
                      FUSENORM_CONTEXT_FULL));
  for (const int32_t bad : {-1, static_cast<int32_t>(model.info().vocabulary)}) {
    EXPECT_TRUE(Refused(
        [&] {
          session.Forward(std::vector{1, bad});
        },
        "ids[1] is " + std::to_string(bad)));
  }
  EXPECT_EQ(session.info().position, 15u);
  Append(joined, session.Forward(std::span(ids).subspan(15)));
  EXPECT_TRUE(SameBits(joined, whole));
  EXPECT_TRUE(Refused([&] { session.Forward(std::vector{1}); }, "full", FUSENORM_CONTEXT_FULL));
}

TEST(Session, APromptLongerThanAPassGivesTheSameBitsAnyWay) {
  const Model model = Fixture("gemma3");
  const std::vector<int32_t> ids = Indices(530, model.info().vocabulary);
  Session session(model, nullptr, ids.size());
  const std::vector<float> whole = session.Forward(ids);
  session.Reset();
  EXPECT_TRUE(SameBits(session.ForwardLast(ids), std::span(whole).last(model.info().output_cols)));
  session.Reset();
  std::vector<float> joined = session.Forward(std::span(ids).first(301));
  Append(joined, session.Forward(std::span(ids).subspan(301)));
  EXPECT_TRUE(SameBits(joined, whole));
}

TEST(Session, TwoThreadsOfOurPoolGiveTheBitsOfOne) {
  fusenorm_block_config config = exact::SmallConfig(/*causal=*/true);
  config.intermediate = 600;
  const Model model = exact::Stack(config, 2, FUSENORM_BF16, /*gated=*/true).Build();
  std::mt19937 random(1);
  const std::vector<float> x = Uniform(random, 70 * config.hidden);
  const ThreadPool pool(2);
  EXPECT_TRUE(SameBits(Session(model, pool).ForwardHidden(x), Session(model).ForwardHidden(x)));
}

TEST(Session, AnEncodersBatchHasTheSameBitsOnAnyNumberOfHostThreads) {
  fusenorm_block_config config = exact::SmallConfig(/*causal=*/false);
  config.head_dim = 32;
  const Model model = exact::Stack(config, 1, FUSENORM_F16, /*gated=*/false).Build();
  const std::vector<size_t> lengths = {60, 1, 33, 7, 50};
  std::mt19937 random(1);
  const std::vector<float> x = Uniform(random, 151 * config.hidden);
  const std::vector<float> expected = Session(model).ForwardHidden(x, lengths);
  // Two threads each take whole heads, while three are too many for that and share each sequence.
  for (const size_t threads : {2, 3}) {
    const ThreadPool pool(test::OnNewThreads, nullptr, threads);
    EXPECT_TRUE(SameBits(Session(model, pool).ForwardHidden(x, lengths), expected));
  }
}

TEST(Session, AnEncodersSequenceIgnoresItsNeighbours) {
  const Model model = Fixture("bert");
  std::vector<size_t> lengths;
  size_t tokens = 0;
  while (tokens < 600) tokens += lengths.emplace_back(1 + lengths.size() * 13 % 40);
  const std::vector<int32_t> ids = Indices(tokens, model.info().vocabulary);
  const std::vector<int32_t> types = Indices(tokens, model.info().token_types);
  Session session(model);
  std::vector<float> joined;
  size_t first = 0;
  for (const size_t length : lengths) {
    Append(joined, session.Forward({&ids[first], length}, {}, {&types[first], length}));
    first += length;
  }
  EXPECT_TRUE(SameBits(session.Forward(ids, lengths, types), joined));
}

TEST(Session, MemoryGrowsNoFasterThanTheContext) {
  for (const bool causal : {true, false}) {
    const Model model = exact::Stack(exact::SmallConfig(causal), 2, FUSENORM_F32, true).Build();
    const fusenorm_session_info small = Session(model, nullptr, 1024).info();
    const fusenorm_session_info large = Session(model, nullptr, 10240).info();
    EXPECT_LE(large.arena_bytes,
              causal ? small.arena_bytes + large.cache_bytes / 100 : small.arena_bytes * 10);
    EXPECT_EQ(large.cache_bytes, small.cache_bytes * 10);
  }
}

TEST(Session, OutlivesItsModel) {
  const std::vector<int32_t> ids = {1, 2, 3};
  Session session(Fixture("llama"));
  const Model model = Fixture("llama");
  EXPECT_TRUE(SameBits(session.Forward(ids), Session(model).Forward(ids)));
}

TEST(Session, AContextPastALearnedTableOrTheLimitIsRefused) {
  const Model gpt2 = Fixture("gpt2");
  EXPECT_EQ(Session(gpt2).info().context, gpt2.info().max_positions);
  EXPECT_TRUE(Refused([&] { Session(gpt2, nullptr, gpt2.info().max_positions + 1); }, "positions"));
  EXPECT_TRUE(Refused([] { Session(Fixture("llama"), nullptr, SIZE_MAX); }, "limit"));
}

TEST(Session, ABadStepIsRefusedByNameBeforeAnythingIsWritten) {
  static constexpr int32_t kIds[] = {1, 0, 2};
  static constexpr int32_t kTypes[] = {0, 9, 0};
  static constexpr size_t kLengths[] = {1, 2, 0};
  using Step = fusenorm_step;
  const struct {
    const char* family;
    const char* words;
    void (*spoil)(Step&);
  } cases[] = {
      {"llama", "step.size", [](Step& s) { s.size = 0; }},
      {"llama", "step.tokens", [](Step& s) { s.tokens = 0; }},
      {"llama", "step.ids is null", [](Step& s) { s.ids = nullptr; }},
      {"llama", "step.hidden is given", [](Step& s) { s.hidden = s.output; }},
      {"llama", "step.token_types", [](Step& s) { s.token_types = kIds; }},
      {"llama", "step.output is null", [](Step& s) { s.output = nullptr; }},
      {"llama", "step.output_floats", [](Step& s) { --s.output_floats; }},
      {"llama", "overlaps step.ids", [](Step& s) { s.ids = reinterpret_cast<int32_t*>(s.output); }},
      {"llama", "a session for each", [](Step& s) { s.lengths = kLengths, s.sequences = 2; }},
      {"bert", "step.last_only", [](Step& s) { s.last_only = 1; }},
      {"bert", "step.lengths is null", [](Step& s) { s.sequences = 2; }},
      {"bert", "sum to 1", [](Step& s) { s.lengths = kLengths, s.sequences = 1; }},
      {"bert", "lengths[2] is 0", [](Step& s) { s.lengths = kLengths, s.sequences = 3; }},
      {"bert", "token_types[1] is 9", [](Step& s) { s.token_types = kTypes; }},
  };
  for (const auto& bad : cases) {
    const Model model = Fixture(bad.family);
    const std::vector<float> zeros(3 * model.info().output_cols);
    std::vector<float> output = zeros;
    Step step = fusenorm_step_init();
    step.tokens = 3;
    step.ids = kIds;
    step.output = output.data();
    step.output_floats = output.size();
    bad.spoil(step);
    EXPECT_TRUE(Refused([&] { Session(model).Run(step); }, bad.words)) << bad.words;
    EXPECT_TRUE(SameBits(output, zeros));
  }
}

TEST(ModelApi, NullHandlesAreErrors) {
  fusenorm_model* model = nullptr;
  fusenorm_session* session = nullptr;
  const fusenorm_step step = fusenorm_step_init();
  EXPECT_EQ(fusenorm_model_load(nullptr, nullptr, nullptr, &model), FUSENORM_INVALID_ARGUMENT);
  EXPECT_EQ(fusenorm_session_create(model, nullptr, &session), FUSENORM_INVALID_ARGUMENT);
  EXPECT_EQ(fusenorm_session_run(session, &step, nullptr), FUSENORM_INVALID_ARGUMENT);
  EXPECT_EQ(fusenorm_session_reset(session), FUSENORM_INVALID_ARGUMENT);
}

TEST(ModelApi, AnOlderCallersInfoIsNotOverrun) {
  fusenorm_model_info info = fusenorm_model_info_init();
  info.size = offsetof(fusenorm_model_info, hidden);
  const Model model = Fixture("llama");
  Check(fusenorm_model_get_info(model.get(), &info));
  EXPECT_STREQ(info.family, "llama");
  EXPECT_EQ(info.hidden, 0u);
}

}  // namespace
}  // namespace fusenorm
