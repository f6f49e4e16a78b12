// The header of one safetensors file.

#ifndef FUSENORM_RUNTIME_EXECUTOR_FORMATS_SAFETENSORS_H_
#define FUSENORM_RUNTIME_EXECUTOR_FORMATS_SAFETENSORS_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "fusenorm/fusenorm.h"
#include "runtime/executor/formats/file.h"

namespace fusenorm::io {

struct StoredTensor {
  std::string name;
  std::string dtype;                  // As the file spells it: "BF16", "I64".
  std::optional<fusenorm_type> type;  // Set for F32, F16 and BF16.
  std::vector<size_t> shape;          // Row-major.
  size_t elements = 0;
  size_t bytes = 0;
  uint64_t offset = 0;  // From the start of its file; need not be aligned.
  size_t shard = 0;     // Which of a Checkpoint's files holds it.
};

// The tensors in the order of their data, which they are checked to cover exactly.
std::vector<StoredTensor> ReadSafetensorsHeader(const InputFile& file);

}  // namespace fusenorm::io

#endif  // FUSENORM_RUNTIME_EXECUTOR_FORMATS_SAFETENSORS_H_
