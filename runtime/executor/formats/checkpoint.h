// The tensors of a model's folder: model.safetensors, or the shards that an index lists.

#ifndef FUSENORM_RUNTIME_EXECUTOR_FORMATS_CHECKPOINT_H_
#define FUSENORM_RUNTIME_EXECUTOR_FORMATS_CHECKPOINT_H_

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/executor/formats/file.h"
#include "runtime/executor/formats/safetensors.h"

namespace fusenorm::io {

inline constexpr const char* kSingleFile = "model.safetensors";
inline constexpr const char* kIndexFile = "model.safetensors.index.json";

// Which of those two a Checkpoint of the folder starts from; empty if it has neither.
std::string_view WeightsFileIn(const std::string& folder);

// Holds the files open and no tensor data. Every method is safe from several threads.
class Checkpoint {
 public:
  // Reads and checks every header.
  explicit Checkpoint(const std::string& folder);

  // Sorted by name.
  std::span<const StoredTensor> tensors() const { return tensors_; }
  // Null if there is none.
  const StoredTensor* Find(std::string_view name) const;

  // Copies `bytes` of the tensor's data, from `first_byte` on, as they are stored.
  void Read(const StoredTensor& tensor, size_t first_byte, size_t bytes, void* out) const;
  // Converts elements, from `first` on, of an F64, F32, F16 or BF16 tensor. Refuses other types.
  void ReadFloats(const StoredTensor& tensor, size_t first, std::span<float> out) const;

 private:
  void AddFile(const std::string& path);
  void AddShards(const std::string& folder);
  void SortByName();

  std::vector<InputFile> files_;
  std::vector<StoredTensor> tensors_;
};

}  // namespace fusenorm::io

#endif  // FUSENORM_RUNTIME_EXECUTOR_FORMATS_CHECKPOINT_H_
