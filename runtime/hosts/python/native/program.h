// What a torch module computes, as public calls on its parameters where they lie. torch/_trace.py
// makes the instructions, and torch/_program.py describes their fields.

#ifndef FUSENORM_RUNTIME_HOSTS_PYTHON_NATIVE_PROGRAM_H_
#define FUSENORM_RUNTIME_HOSTS_PYTHON_NATIVE_PROGRAM_H_

#include <memory>
#include <span>
#include <vector>

#include "fusenorm/product.hpp"
#include "runtime/hosts/python/native/array_view.h"

namespace fusenorm::python {

inline constexpr size_t kNoValue = SIZE_MAX;

// A weight and a bias, which are looked up for each call.
struct Parameters {
  nb::object holder;  // The module's dict of them, or null.
  nb::object weight;
  nb::object bias;
  nb::object copy;  // A QuantizedCopy, or None.
  size_t rows = 0;  // Of a matrix, of which an instruction takes some from `first` on.
  size_t first = 0;
};

struct Instruction {
  enum Kind { kLinear, kLayerNorm, kRmsNorm, kAdd, kRope, kAttention };

  Kind kind;
  size_t result;
  size_t x;
  size_t second;  // An addend or a residual; attention's keys.
  size_t third;   // Where a norm's sum goes; attention's values.
  Parameters own;
  Parameters gate;
  fusenorm_function activation;
  size_t head_dim;  // Or the width that a norm has.
  float eps, offset, scale, cap;
  bool interleaved, causal;
};

// Values are numbered from 0, the input. The last instruction's result is the output.
struct Program {
  std::vector<Instruction> instructions;
  std::vector<size_t> widths;
  std::vector<size_t> slots;  // Values that are never needed together share one.
};

// An instruction's parameters in one call.
struct Bound {
  fusenorm_matrix weights{}, gate{};
  fusenorm_input scale{}, bias{}, gate_bias{};
};

// A program with the other arguments of its module. Each may be absent.
struct Call {
  const Program* program = nullptr;
  std::vector<Bound> bound;
  ArrayView mask;  // [batch or 1, 1, tokens or 1, keys]: bytes that are 1 for a key that is seen,
                   // or floats.
  ArrayView cos, sin;  // [batch or 1, tokens, twice the pairs]
  ArrayView keys,
      values;  // A cache of [batch, heads, keys, head_dim], whose last tokens are to be written.
  bool narrow = false;
};

// The tokens that run together, each numbered through the batch.
struct Group {
  std::span<const size_t> tokens;
  size_t length;  // Of each sequence, with its padding.

  // How many of the tokens from that index on are consecutive.
  size_t RunFrom(size_t index) const {
    size_t count = 1;
    while (index + count < tokens.size() && tokens[index + count] == tokens[index] + count) ++count;
    return count;
  }
};

// Memory that grows, and keeps nothing.
class Buffer {
 public:
  template <class T = std::byte>
  T* Get(size_t count) {
    if (count * sizeof(T) > bytes_)
      data_.reset(),
          data_ = std::make_unique_for_overwrite<std::byte[]>((bytes_ = count * sizeof(T)) + kLine);
    return reinterpret_cast<T*>((reinterpret_cast<uintptr_t>(data_.get()) + kLine - 1) / kLine *
                                kLine);
  }

 private:
  static constexpr size_t kLine = 64;

  std::unique_ptr<std::byte[]> data_;
  size_t bytes_ = 0;
};

inline fusenorm_type TypeOf(const ArrayView& view) {
  return static_cast<fusenorm_type>(view.element());
}
inline fusenorm_input AsInput(fusenorm_output rows) { return {rows.data, rows.type, rows.stride}; }
inline fusenorm_output FromRow(fusenorm_output rows, size_t row) {
  return {static_cast<char*>(rows.data) + row * rows.stride, rows.type, rows.stride};
}

// Runs the calls in turn on x, of [batch, tokens, width], without the GIL. Tokens that `kept` has a
// 0 for, unless it is null, get zeros. Returns false, with y and the caches unfinished, if torch
// must run instead.
bool RunCalls(std::span<const Call> calls, const ArrayView& x, const ArrayView& y,
              const uint8_t* kept, fusenorm_pool* pool);

}  // namespace fusenorm::python

#endif  // FUSENORM_RUNTIME_HOSTS_PYTHON_NATIVE_PROGRAM_H_
