// Fuzzes the safetensors reader, and reads every tensor of a file that it accepts.

#include "runtime/executor/formats/checkpoint.h"
#include "tests/fuzz/fuzz_support.h"
#include "tests/support/file_bytes.h"

namespace fusenorm {
namespace {

void ReadEverything(size_t file_bytes) {
  const io::Checkpoint checkpoint(FuzzFolder().path());
  for (const io::StoredTensor& tensor : checkpoint.tensors()) {
    Require(checkpoint.Find(tensor.name) == &tensor, "a name finds its own tensor");
    Require(tensor.offset <= file_bytes && tensor.bytes <= file_bytes - tensor.offset,
            "a tensor lies within its file");
    std::vector<float> values(tensor.elements);
    SucceedsOrExplains([&] { checkpoint.ReadFloats(tensor, 0, values); });
  }
}

// "header|data" is given the right length, so that edits to a header get past that check. Any other
// input is the file itself.
void Fuzz(std::string_view input) {
  const size_t bar = input.find('|');
  const std::string file = bar == input.npos
                               ? std::string(input)
                               : SafetensorsBytes(input.substr(0, bar), input.substr(bar + 1));
  FuzzFolder().Write("model.safetensors", file);
  SucceedsOrExplains([&] { ReadEverything(file.size()); });
}

}  // namespace
}  // namespace fusenorm

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  fusenorm::Fuzz({data, size});
  return 0;
}
