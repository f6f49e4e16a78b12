// Fuzzes the .npy reader, and checks that what it accepts survives being written and read again.

#include "runtime/executor/formats/file.h"
#include "runtime/hosts/cli/npy.h"
#include "tests/fuzz/fuzz_support.h"
#include "tests/support/file_bytes.h"

namespace fusenorm {
namespace {

void RoundTrip(const std::string& path) {
  const cli::Array<float> array = cli::ReadNpy<float>(path);
  Require(io::ArrayBytes(array.shape, 1) == array.values.size(), "the values fill the shape");
  SucceedsOrExplains([&] { cli::ReadNpy<int64_t>(path); });
  cli::WriteNpy(path, array.shape, array.values);
  cli::Array<float> again;
  SucceedsOrExplains([&] { again = cli::ReadNpy<float>(path); });
  Require(again.shape == array.shape && BytesOf(again.values) == BytesOf(array.values),
          "a written array reads back the same");
}

// "dict\ndata" is given the right magic string and length, so that edits to a dict get past those
// checks. Any other input is the file itself.
void Fuzz(std::string_view input) {
  const size_t data = input.find('\n') + 1;
  const std::string path = FuzzFolder().Write(
      "in.npy", input.starts_with('{') ? NpyBytes(input.substr(0, data), input.substr(data))
                                       : std::string(input));
  SucceedsOrExplains([&] { RoundTrip(path); });
}

}  // namespace
}  // namespace fusenorm

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  fusenorm::Fuzz({data, size});
  return 0;
}
