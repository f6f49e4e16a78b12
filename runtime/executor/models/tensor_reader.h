// A checkpoint's tensors as a family asks for them: by name, in the shape that its config implies.

#ifndef FUSENORM_RUNTIME_EXECUTOR_MODELS_TENSOR_READER_H_
#define FUSENORM_RUNTIME_EXECUTOR_MODELS_TENSOR_READER_H_

#include <cstddef>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/executor/formats/checkpoint.h"
#include "runtime/executor/models/weight_store.h"
#include "runtime/executor/nodes/norm.h"

namespace fusenorm {

// A decoder's two uses of its vocabulary. When tied, they are one matrix.
struct Vocabulary {
  const Linear* embedding;
  const Linear* head;
};

// Nothing is allocated for a size until a stored tensor has confirmed it. The reader must outlive
// the filling of the matrices that it describes.
class TensorReader {
 public:
  explicit TensorReader(const std::string& folder);

  // Puts the first of these that starts some tensor's name, if any does, before the names below.
  void ChoosePrefix(std::initializer_list<std::string_view> prefixes);

  // `module`.weight, stored as [outputs, inputs] unless transposed, and `module`.bias if asked for.
  MatrixSource Matrix(const std::string& module, size_t outputs, size_t inputs, bool bias = false,
                      bool transposed = false);
  // `settings` with `module`.weight, and for a LayerNorm `module`.bias. Or gamma and beta.
  NormWeights Norm(const std::string& module, NormWeights settings);
  // The embedding at `module`, and lm_head.weight, which if stored wins over a tie.
  Vocabulary DeclareVocabulary(WeightStore& store, const std::string& module, size_t tokens,
                               size_t hidden, bool tied);

  // Passes over the tensors whose names have these whole dotted parts, as "attn.bias" or "cls".
  void Skip(std::initializer_list<std::string_view> parts);
  // Fails if a tensor was neither asked for nor skipped: the model then computes something else.
  void RequireAllExplained() const;

 private:
  // These take whole names.
  const io::StoredTensor& Take(const std::string& name, const std::vector<size_t>& shape);
  std::vector<float> TakeVector(const std::string& name, size_t size);
  MatrixSource TakeMatrix(const std::string& name, size_t outputs, size_t inputs, bool transposed);
  bool Has(const std::string& name) const { return checkpoint_.Find(name) != nullptr; }

  std::string folder_;
  io::Checkpoint checkpoint_;
  std::vector<bool> explained_;  // By index into the checkpoint's tensors.
  std::string prefix_;
};

}  // namespace fusenorm

#endif  // FUSENORM_RUNTIME_EXECUTOR_MODELS_TENSOR_READER_H_
