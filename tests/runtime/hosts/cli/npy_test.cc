// .npy files in every form that NumPy saves, broken ones, and atomic writing.

#include "runtime/hosts/cli/npy.h"

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <numeric>

#include "runtime/hosts/cli/files.h"
#include "tests/support/file_bytes.h"
#include "tests/support/refusal.h"
#include "tests/support/scratch_folder.h"

namespace fusenorm::cli {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;

class NpyTest : public testing::Test {
 protected:
  template <class T = float>
  Array<T> Read(const std::string& bytes) {
    return ReadNpy<T>(folder_.Write("in.npy", bytes));
  }

  template <class Stored>
  void ExpectBothByteOrders(const std::string& type, Stored stored, double expected) {
    std::string data = BytesOf<Stored>({stored});
    for (const char* order : {"<", ">"}) {
      const std::string file = NpyBytes(NpyDict(order + type, "(1,)"), data);
      EXPECT_THAT(Read<double>(file).values, ElementsAre(expected)) << order << type;
      EXPECT_THAT(Read(file).values, ElementsAre(static_cast<float>(expected))) << order << type;
      std::reverse(data.begin(), data.end());
    }
  }

  void WriteTwo(const std::string& path) {
    WriteNpy(path, std::vector<size_t>{2}, std::vector<float>{1, 2});
  }

  ScratchFolder folder_;
};

TEST_F(NpyTest, ReadsEveryTypeInBothByteOrders) {
  ExpectBothByteOrders<uint8_t>("b1", 1, 1);
  ExpectBothByteOrders<int8_t>("i1", -5, -5);
  ExpectBothByteOrders<int16_t>("i2", -300, -300);
  ExpectBothByteOrders<int32_t>("i4", -70000, -70000);
  ExpectBothByteOrders<int64_t>("i8", -5'000'000'000, -5e9);
  ExpectBothByteOrders<uint8_t>("u1", 200, 200);
  ExpectBothByteOrders<uint16_t>("u2", 50000, 50000);
  ExpectBothByteOrders<uint32_t>("u4", 4'000'000'000, 4e9);
  ExpectBothByteOrders<uint64_t>("u8", uint64_t{1} << 63, 0x1p63);
  ExpectBothByteOrders<uint16_t>("f2", 0xC100, -2.5);
  ExpectBothByteOrders<float>("f4", 0.375f, 0.375);
  ExpectBothByteOrders<double>("f8", 0.1, 0.1);
}

TEST_F(NpyTest, Float16KeepsItsExtremes) {
  const std::string data = BytesOf<uint16_t>({0, 1, 0x03FF, 0x0400, 0x7BFF, 0xFC00, 0x7E00});
  EXPECT_THAT(Read(NpyBytes(NpyDict("<f2", "(7,)"), data)).values,
              ElementsAre(0, 0x1p-24f, 0x3FFp-24f, 0x1p-14f, 65504, -INFINITY, testing::IsNan()));
}

TEST_F(NpyTest, FortranOrderBecomesRowMajor) {
  std::vector<float> stored, expected(30 * 7 * 50);
  std::iota(expected.begin(), expected.end(), 0.0f);
  for (int k = 0; k < 50; ++k) {
    for (int j = 0; j < 7; ++j) {
      for (int i = 0; i < 30; ++i) stored.push_back(expected[(i * 7 + j) * 50 + k]);
    }
  }
  const auto array = Read(NpyBytes(NpyDict("<f4", "(30, 1, 7, 50)", true), BytesOf(stored)));
  EXPECT_THAT(array.shape, ElementsAre(30, 1, 7, 50));
  EXPECT_EQ(array.values, expected);
}

TEST_F(NpyTest, TakesEveryVersionAndSpellingOfTheHeader) {
  for (const char major : {1, 2, 3}) {
    const auto array = Read(
        NpyBytes(R"({"shape":(1L,2L),"fortran_order":False,"descr":"|u1"})", "\x07\x09", major));
    EXPECT_THAT(array.shape, ElementsAre(1, 2));
    EXPECT_THAT(array.values, ElementsAre(7, 9));
  }
  EXPECT_THAT(Read(NpyBytes(NpyDict("|u1", "()", true), "\x07")).values, ElementsAre(7));
  EXPECT_THAT(Read(NpyBytes(NpyDict("<f8", "(3, 0)", true), "")).shape, ElementsAre(3, 0));
}

TEST_F(NpyTest, ValueThatDoesNotFitIsRefused) {
  const auto doubles = [](double second) {
    return NpyBytes(NpyDict("<f8", "(2,)"), BytesOf<double>({3, second}));
  };
  EXPECT_THAT(Read<int64_t>(doubles(4)).values, ElementsAre(3, 4));
  EXPECT_REFUSED(Read<int64_t>(doubles(1.5)), "element 1 is 1.5, which is not a 64-bit integer");
  EXPECT_REFUSED(Read<int64_t>(doubles(NAN)), "not a 64-bit integer");
  EXPECT_REFUSED(Read<int64_t>(NpyBytes(NpyDict("<u8", "()"), std::string(8, '\xFF'))), "integer");
  EXPECT_REFUSED(Read(doubles(1e39)), "beyond the range of float32");
  EXPECT_THAT(Read(doubles(INFINITY)).values, ElementsAre(3, INFINITY));
}

TEST_F(NpyTest, EveryCutOfAFileIsCalledTruncated) {
  const std::string whole = NpyBytes(NpyDict("<f4", "(2,)"), "12345678");
  for (size_t size = 1; size < whole.size(); ++size) {
    EXPECT_REFUSED(Read(whole.substr(0, size)), "in.npy is truncated");
  }
  EXPECT_REFUSED(Read(""), "in.npy is empty");
  EXPECT_REFUSED(Read(whole + "9"), "in.npy has trailing bytes");
}

TEST_F(NpyTest, BadHeadersAreRefusedWithTheirCause) {
  std::string ones;
  for (int i = 0; i < 65; ++i) ones += "1,";
  const std::pair<std::string, const char*> cases[] = {
      {NpyDict("|O", "(1,)"), "'|O' (object)"},
      {NpyDict("<c8", "(1,)"), "'<c8' (complex)"},
      {NpyDict("<U1", "(1,)"), "unsupported dtype '<U1'"},
      {"{'descr': [('a', '<f4')]}", "a structured dtype"},
      {NpyDict("<f4", "(-1,)"), "a valid size in shape"},
      {NpyDict("<f4", "(99999999999999999999,)"), "a valid size in shape"},
      {NpyDict("<f4", "(4294967296, 4294967296)"), "overflows"},
      {NpyDict("<f4", "(1000000000000,)"), "needs 4000000000000 bytes of data, and there are 4"},
      {NpyDict("<f4", '(' + ones + ')'), "65 dimensions"},
      {NpyDict("<f4", std::string(9999, '(')), "malformed"},
      {NpyDict("<f4", "(1,)") + "x", "expected its end"},
      {"{'descr': '<f4', 'shape': (1,)}", "without fortran_order"},
      {"{'strides': (1,)}", "unknown key 'strides'"}};
  for (const auto& item : cases) EXPECT_REFUSED(Read(NpyBytes(item.first, "1234")), item.second);
  EXPECT_REFUSED(Read(NpyBytes(std::string((1 << 20) + 1, ' '), "", 2)), "the limit is 1048576");
  EXPECT_REFUSED(Read(NpyBytes("{}", "", 4)), "version 4.0");
  EXPECT_REFUSED(Read("PK\x03\x04"), ".npz");
  EXPECT_REFUSED(Read("1,2,3\n"), "not a .npy file");
  EXPECT_REFUSED(ReadNpy<float>(folder_.path()), "is a folder");
  ASSERT_EQ(mkfifo((folder_ / "pipe").c_str(), 0600), 0);
  EXPECT_REFUSED(ReadNpy<float>(folder_ / "pipe"), "is a pipe or a device");
}

// Found by fuzzing: it was read, and then written as a file that no reader takes.
TEST_F(NpyTest, EmptyArrayThatOverflowsAsFloat32IsRefused) {
  EXPECT_REFUSED(Read(NpyBytes(NpyDict("|u1", "(0, 4611686018427387905)"), "")), "overflows");
}

TEST_F(NpyTest, WritesWhatNumPyWrites) {
  WriteTwo(folder_ / "out.npy");
  const std::string dict = "{'descr': '<f4', 'fortran_order': False, 'shape': (2,), }";
  EXPECT_EQ(ReadWholeFile(folder_ / "out.npy"),
            NpyBytes(dict + std::string(117 - dict.size(), ' ') + '\n', BytesOf<float>({1, 2})));
  EXPECT_EQ(folder_.CountEntries(), 1u);
}

TEST_F(NpyTest, ReplacingAFileKeepsItsLinksAndMode) {
  const std::string target = folder_.Write("target.npy", "old");
  fs::permissions(target, fs::perms::owner_read | fs::perms::owner_write);
  fs::create_symlink(target, folder_ / "link.npy");
  WriteTwo(folder_ / "link.npy");
  EXPECT_TRUE(fs::is_symlink(folder_ / "link.npy"));
  EXPECT_THAT(ReadNpy<float>(target).values, ElementsAre(1, 2));
  EXPECT_EQ(fs::status(target).permissions(), fs::perms::owner_read | fs::perms::owner_write);
}

TEST_F(NpyTest, DanglingLinkIsFollowedAndALoopIsRefused) {
  fs::create_symlink("target.npy", folder_ / "link.npy");
  WriteTwo(folder_ / "link.npy");
  EXPECT_TRUE(fs::is_symlink(folder_ / "link.npy"));
  EXPECT_THAT(ReadNpy<float>(folder_ / "target.npy").values, ElementsAre(1, 2));
  fs::create_symlink("loop.npy", folder_ / "loop.npy");
  EXPECT_REFUSED(WriteTwo(folder_ / "loop.npy"),
                 "loop.npy: " + std::generic_category().message(ELOOP));
}

TEST_F(NpyTest, OutputAppearsOnlyWhenCommitted) {
  const std::string path = folder_.Write("out", "old");
  for (const bool commit : {false, true}) {
    {
      OutputFile file(path);
      file.Append(std::string(100'000, 'a'));
      file.Append("b");
      EXPECT_EQ(ReadWholeFile(path), "old");
      if (commit) file.Commit();
    }
    EXPECT_TRUE(ReadWholeFile(path) == (commit ? std::string(100'000, 'a') + 'b' : "old"));
    EXPECT_EQ(folder_.CountEntries(), 1u);
  }
}

TEST_F(NpyTest, DeviceIsWrittenAndNotReplaced) {
  WriteTwo("/dev/null");
  EXPECT_TRUE(fs::is_character_file("/dev/null"));
}

TEST_F(NpyTest, PathThatCannotBeWrittenIsNamed) {
  EXPECT_REFUSED(WriteTwo(folder_ / "absent/out.npy"), "absent/out.npy: No such file");
  EXPECT_REFUSED(WriteTwo(folder_.path()), "Is a directory");
  EXPECT_EQ(folder_.CountEntries(), 0u);
}

}  // namespace
}  // namespace fusenorm::cli
