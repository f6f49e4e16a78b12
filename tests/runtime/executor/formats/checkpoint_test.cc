// safetensors files and folders of shards, well formed and broken.

#include "runtime/executor/formats/checkpoint.h"

#include <sys/stat.h>

#include "tests/support/file_bytes.h"
#include "tests/support/refusal.h"
#include "tests/support/scratch_folder.h"

namespace fusenorm::io {
namespace {

using testing::ElementsAre;

std::string Entry(const std::string& name, const std::string& dtype, const std::string& shape,
                  size_t begin, size_t end) {
  return '"' + name + R"(":{"dtype":")" + dtype + R"(","shape":)" + shape + R"(,"data_offsets":[)" +
         std::to_string(begin) + ',' + std::to_string(end) + "]}";
}

std::string OneFloat(const std::string& name, float value) {
  return SafetensorsBytes('{' + Entry(name, "F32", "[1]", 0, 4) + '}', BytesOf<float>({value}));
}

std::vector<float> Floats(const Checkpoint& checkpoint, const std::string& name, size_t first = 0) {
  const StoredTensor* tensor = checkpoint.Find(name);
  if (tensor == nullptr) return {};
  std::vector<float> values(tensor->elements - first);
  checkpoint.ReadFloats(*tensor, first, values);
  return values;
}

class CheckpointTest : public testing::Test {
 protected:
  Checkpoint Open() { return Checkpoint(folder_.path()); }
  Checkpoint OpenFile(const std::string& bytes) {
    folder_.Write("model.safetensors", bytes);
    return Open();
  }
  Checkpoint OpenEntries(const std::string& entries, const std::string& data) {
    return OpenFile(SafetensorsBytes('{' + entries + '}', data));
  }
  Checkpoint OpenIndex(const std::string& map) {
    folder_.Write("model.safetensors.index.json", R"({"metadata":{},"weight_map":)" + map + '}');
    return Open();
  }

  ScratchFolder folder_;
};

TEST_F(CheckpointTest, ReadsEveryFloatTypeAtAnyAlignment) {
  const std::string header =
      '{' + Entry("f64", "F64", "[2]", 16, 32) + ',' + Entry("f32", "F32", "[1,2]", 0, 8) + ',' +
      Entry("f16", "F16", "[2]", 8, 12) + ',' + Entry("bf16", "BF16", "[2]", 12, 16) + '}';
  const std::string data = BytesOf<float>({1, -2}) +
                           BytesOf<uint16_t>({0x3C00, 0xC000, 0x3F80, 0xC000}) +
                           BytesOf<double>({1, -2});
  for (size_t padding = 0; padding < 8; ++padding) {
    const Checkpoint file = OpenFile(SafetensorsBytes(header + std::string(padding, ' '), data));
    for (const char* name : {"f64", "f32", "f16", "bf16"}) {
      EXPECT_THAT(Floats(file, name), ElementsAre(1, -2)) << name;
      EXPECT_THAT(Floats(file, name, 1), ElementsAre(-2)) << name;
    }
  }
}

TEST_F(CheckpointTest, HeaderMayStartWithWhiteSpace) {
  const std::string header = '{' + Entry("w", "F32", "[1]", 0, 4) + '}';
  for (const char* space : {" ", "\n", "\t", "\r\n   "}) {
    EXPECT_THAT(Floats(OpenFile(SafetensorsBytes(space + header, BytesOf<float>({3}))), "w"),
                ElementsAre(3));
  }
  EXPECT_REFUSED(OpenFile("Download failed"), "it starts with \"Download failed");
}

TEST_F(CheckpointTest, ConvertsALongTensorWhole) {
  std::vector<double> stored(5000);
  for (size_t i = 0; i < stored.size(); ++i) stored[i] = static_cast<double>(i);
  EXPECT_EQ(Floats(OpenEntries(Entry("w", "F64", "[5000]", 0, 40000), BytesOf(stored)), "w", 3),
            std::vector<float>(stored.begin() + 3, stored.end()));
}

TEST_F(CheckpointTest, ListsScalarsEmptyTensorsAndOtherTypes) {
  const Checkpoint file = OpenEntries(
      R"("__metadata__":null,)" + Entry("scalar", "I64", "[]", 0, 8) + ',' +
          Entry("empty", "F32", "[3,0]", 0, 0) + ',' + Entry("f4", "F4", "[2]", 8, 9) + ',' +
          Entry("f6", "F6_E2M3", "[4]", 9, 12) + ',' + Entry("f8", "F8_E4M3", "[1]", 12, 13),
      std::string(13, 'x'));
  EXPECT_EQ(file.tensors().size(), 5u);
  EXPECT_THAT(file.Find("empty")->shape, ElementsAre(3, 0));
  EXPECT_EQ(file.Find("scalar")->elements, 1u);
  EXPECT_EQ(file.Find("absent"), nullptr);
  EXPECT_REFUSED(Floats(file, "f8"), "tensor f8 has dtype F8_E4M3");
  char byte = 0;
  EXPECT_REFUSED(file.Read(*file.Find("f4"), 1, 1, &byte), "f4, which has 1");
}

TEST_F(CheckpointTest, EveryCutOfAFileIsCalledTruncated) {
  const std::string whole = OneFloat("w", 1);
  for (size_t size = 0; size < whole.size(); ++size) {
    EXPECT_REFUSED(OpenFile(whole.substr(0, size)), "model.safetensors is truncated");
  }
}

TEST_F(CheckpointTest, FileThatShrinksAfterOpeningIsAnError) {
  const Checkpoint file = OpenFile(OneFloat("w", 1));
  std::filesystem::resize_file(folder_ / "model.safetensors", 10);
  EXPECT_REFUSED(Floats(file, "w"), "truncated while it was read");
}

TEST_F(CheckpointTest, TensorsMustCoverTheDataExactly) {
  const std::string first = Entry("a", "U8", "[2]", 0, 2) + ',';
  EXPECT_REFUSED(OpenEntries(first + Entry("b", "U8", "[2]", 1, 3), "123"), "overlap");
  EXPECT_REFUSED(OpenEntries(first + Entry("b", "U8", "[2]", 3, 5), "12345"), "gap");
  EXPECT_REFUSED(OpenEntries(first + Entry("b", "U8", "[2]", 2, 4), "12345"), "1 trailing bytes");
  EXPECT_REFUSED(OpenEntries(first + Entry("a", "U8", "[2]", 2, 4), "1234"), "a is a duplicate");
}

TEST_F(CheckpointTest, BadEntriesAreRefusedByName) {
  const std::pair<std::string, const char*> cases[] = {
      {Entry("w", "F32", "[2]", 0, 4), "w has shape [2] of F32, which takes 8 bytes"},
      {Entry("w", "F32", "[1]", 4, 0), "its data_offsets are [4, 0]"},
      {Entry("w", "F32", "[4294967296,4294967296]", 0, 0), "overflows"},
      {Entry("w", "F32", "[-1]", 0, 4), "w has -1 in its shape"},
      {Entry("w", "F4", "[3]", 0, 1), "not a whole number of bytes"},
      {Entry("w", "Q4", "[1]", 0, 4), "w has the unknown dtype \"Q4\""},
      {Entry("w", "F32", "1", 0, 4), "w has no shape list"},
      {R"("w\n\u001b":7)", R"(w\x0a\x1b has no dtype)"}};
  for (const auto& item : cases) EXPECT_REFUSED(OpenEntries(item.first, "1234"), item.second);
}

TEST_F(CheckpointTest, OtherKindsOfFileAreNamed) {
  EXPECT_REFUSED(OpenFile("version https://git-lfs.github.com/spec/v1\n"), "Git LFS pointer");
  EXPECT_REFUSED(OpenFile("<!DOCTYPE html><html>"), "it starts with \"<!DOCTYPE html>");
  EXPECT_REFUSED(OpenFile(BytesOf<uint64_t>({UINT64_MAX}) + "{}"), "the header is too large");
#if !defined(_WIN32)
  std::filesystem::remove(folder_ / "model.safetensors");
  ASSERT_EQ(mkfifo((folder_ / "model.safetensors").c_str(), 0600), 0);
  EXPECT_REFUSED(Open(), "a pipe or a device");
#endif
}

TEST_F(CheckpointTest, FolderWithoutWeightsSaysWhatItHas) {
  EXPECT_REFUSED(Open(), "has no model.safetensors or model.safetensors.index.json");
  folder_.Write("pytorch_model.bin", "PK");
  folder_.Write("training_args.bin", "PK");
  EXPECT_REFUSED(Open(), "it has pytorch_model.bin, but only safetensors is read");
  folder_.Write("model-00001-of-00002.safetensors", "");
  EXPECT_REFUSED(Open(), "it has model-00001-of-00002.safetensors");
}

TEST_F(CheckpointTest, FollowsLinksToShardsAndPrefersTheSingleFile) {
#if defined(_WIN32)
  GTEST_SKIP() << "MinGW's library makes no links";
#endif
  const ScratchFolder blobs;
  folder_.Write("one", OneFloat("b", 2));
  std::filesystem::create_symlink(blobs.Write("blob", OneFloat("a", 1)), folder_ / "two");
  const Checkpoint shards = OpenIndex(R"({"b":"one","a":"two"})");
  EXPECT_THAT(Floats(shards, "a"), ElementsAre(1));
  EXPECT_THAT(Floats(shards, "b"), ElementsAre(2));
  EXPECT_THAT(Floats(OpenFile(OneFloat("a", 3)), "a"), ElementsAre(3));
}

TEST_F(CheckpointTest, BrokenIndexIsRefused) {
  folder_.Write("one", OneFloat("a", 1));
  folder_.Write("copy", OneFloat("a", 1));
  for (const std::string name : {R"("../one")", R"("x/../../one")", R"("/one")", R"("")", "3"}) {
    EXPECT_REFUSED(OpenIndex(R"({"a":)" + name + '}'), name + "; it must name a file inside");
  }
  EXPECT_REFUSED(OpenIndex(R"({"a":"one","b":"two"})"), "the shard \"two\", which is missing");
  EXPECT_REFUSED(OpenIndex(R"({"a":"one","b":"one"})"), "tensor b in \"one\", but it is missing");
  EXPECT_REFUSED(OpenIndex(R"({"a":"one","b":"copy"})"), "a is a duplicate");
  EXPECT_REFUSED(OpenIndex("[]"), "has no weight_map object");
}

}  // namespace
}  // namespace fusenorm::io
