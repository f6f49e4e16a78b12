// A model's matrices, as plain rows of the type that they are multiplied in.
//
// Matrices are first declared and only then filled, so a model is checked whole before the bulk of
// its weights is read, and all of them share one run of huge pages.

#ifndef FUSENORM_RUNTIME_EXECUTOR_MODELS_WEIGHT_STORE_H_
#define FUSENORM_RUNTIME_EXECUTOR_MODELS_WEIGHT_STORE_H_

#include <cstddef>
#include <deque>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "runtime/executor/nodes/product.h"
#include "runtime/parallel/pool.h"
#include "runtime/system/pages.h"

namespace fusenorm {

// A matrix that has yet to be read, with its bias.
struct MatrixSource {
  std::string name;
  size_t outputs = 0;
  size_t inputs = 0;
  fusenorm_type type = FUSENORM_F32;
  bool transposed = false;  // Stored as [inputs, outputs].
  // Copies `count` stored rows, from `first` on, densely. Called from several threads.
  std::function<void(size_t first, size_t count, void* rows)> read;
  std::vector<float> bias;  // [outputs], or empty.
};

enum class Packing {
  kStacked,  // For a product whose outputs are those of each source in turn.
  kGated,    // For a product of activation(first source) * second source.
};

class WeightStore {
 public:
  explicit WeightStore(bool quantizes = false) : quantizes_(quantizes) {}

  // The matrix is Q8_0 if the store quantizes and its depth allows. Otherwise it has its sources'
  // type, or float32 if theirs differ. It lives as long as the store, and has data after Fill.
  const Linear* Declare(Packing packing, std::vector<MatrixSource> sources);
  // Reads and packs every matrix, and drops the sources.
  void Fill(Pool* pool);

  size_t bytes() const { return pages_.bytes(); }

 private:
  struct Part {
    MatrixSource source;
    const Linear* matrix;
    size_t first_row;  // Of the matrix.

    // Reads and packs `count` stored rows, from `first` on.
    void Pack(size_t first, size_t count) const;
  };

  Linear& Stack(fusenorm_type type, std::span<MatrixSource> sources);

  bool quantizes_;
  std::deque<Linear> matrices_;
  std::vector<Part> parts_;
  Pages pages_;
};

}  // namespace fusenorm

#endif  // FUSENORM_RUNTIME_EXECUTOR_MODELS_WEIGHT_STORE_H_
