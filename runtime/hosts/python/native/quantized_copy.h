// A torch weight in Q8_0, which follows the writes to that weight. Hold the GIL to use it.

#ifndef FUSENORM_RUNTIME_HOSTS_PYTHON_NATIVE_QUANTIZED_COPY_H_
#define FUSENORM_RUNTIME_HOSTS_PYTHON_NATIVE_QUANTIZED_COPY_H_

#include <memory>
#include <tuple>

#include "fusenorm/fusenorm.hpp"
#include "runtime/hosts/python/native/array_view.h"

namespace fusenorm::python {

class QuantizedCopy {
 public:
  using Blocks =
      std::shared_ptr<const std::byte[]>;  // Dense rows. A new copy leaves them as they are.

  // A thorough one reads the whole weight in every call.
  explicit QuantizedCopy(bool thorough) : thorough_(thorough) {}

  // For a call of that many tokens. `weight` is a matrix of floats with dense rows.
  Blocks For(const ArrayView& weight, size_t tokens, fusenorm_pool* pool);
  void Clear() { blocks_.reset(); }

 private:
  using Marks = std::tuple<const void*, Element, int64_t, int64_t, size_t, int64_t>;

  bool HasValuesOf(const ArrayView& weight, size_t tokens, fusenorm_pool* pool);

  bool thorough_;
  Marks marks_;
  size_t next_row_ = 0;
  Blocks blocks_;
};

// The bytes of a row of Q8_0.
constexpr size_t Q8Bytes(size_t cols) { return cols / 32 * 34; }

}  // namespace fusenorm::python

#endif  // FUSENORM_RUNTIME_HOSTS_PYTHON_NATIVE_QUANTIZED_COPY_H_
