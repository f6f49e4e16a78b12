#include "runtime/hosts/python/native/quantized_copy.h"

#include <algorithm>
#include <cstring>

#include "fusenorm/product.h"

namespace fusenorm::python {
namespace {

constexpr size_t kSamples = 4;             // Quant blocks, in every call.
constexpr size_t kTokensToReadAll = 1024;  // Reading a weight takes about as long as a few dozen.
constexpr size_t kRowsAtOnce = 256;

void Quantize(const ArrayView& weight, size_t row, size_t rows, size_t col, size_t cols,
              std::byte* to, fusenorm_pool* pool) {
  const size_t bytes = cols * weight.element_bytes(),
               at_once = weight.aligned() ? rows : std::min(rows, kRowsAtOnce);
  const auto aligned =
      weight.aligned() ? nullptr : std::make_unique_for_overwrite<char[]>(at_once * bytes);
  for (size_t done = 0; done < rows; done += at_once) {
    const size_t count = std::min(at_once, rows - done);
    const char* first =
        weight.data() + (row + done) * weight.stride(0) + col * weight.element_bytes();
    for (size_t i = 0; aligned != nullptr && i < count; ++i)
      std::memcpy(&aligned[i * bytes], first + i * weight.stride(0), bytes);
    const auto type = static_cast<fusenorm_type>(weight.element());
    Check(fusenorm_convert(
        count, cols,
        aligned != nullptr ? Input(aligned.get(), type) : Input(first, type, weight.stride(0)),
        Output(to + done * Q8Bytes(cols), FUSENORM_Q8_0), pool));
  }
}

// torch's count of the writes in place. A tensor that was made in inference mode has none.
int64_t VersionOf(nb::handle tensor) {
  return nb::cast<bool>(tensor.attr("is_inference")()) ? 0
                                                       : nb::cast<int64_t>(tensor.attr("_version"));
}

}  // namespace

// torch counts no write that goes through `.data` or NumPy, so those are looked for.
bool QuantizedCopy::HasValuesOf(const ArrayView& weight, size_t tokens, fusenorm_pool* pool) {
  const size_t rows = weight.shape()[0], cols = weight.shape()[1], bytes = Q8Bytes(cols);
  size_t left = thorough_ ? rows : std::min(rows, rows * tokens / kTokensToReadAll + 1);
  const auto found =
      std::make_unique_for_overwrite<std::byte[]>(std::min(left, kRowsAtOnce) * bytes);
  const auto agrees = [&](size_t row, size_t count, size_t col, size_t width) {
    Quantize(weight, row, count, col, width, found.get(), pool);
    return std::memcmp(found.get(), blocks_.get() + row * bytes + Q8Bytes(col),
                       count * Q8Bytes(width)) == 0;
  };
  for (size_t i = 0; i < kSamples; ++i) {
    if (!agrees((rows - 1) * i / (kSamples - 1), 1, cols / 32 * i / kSamples * 32, 32))
      return false;
  }
  while (left != 0) {
    const size_t count = std::min({left, kRowsAtOnce, rows - next_row_});
    if (!agrees(next_row_, count, 0, cols)) return false;
    left -= count, next_row_ = (next_row_ + count) % rows;
  }
  return true;
}

QuantizedCopy::Blocks QuantizedCopy::For(const ArrayView& weight, size_t tokens,
                                         fusenorm_pool* pool) {
  const Shape shape = weight.shape();
  const Marks marks{weight.data(), weight.element(), shape[0],
                    shape[1],      weight.stride(0), VersionOf(weight.array())};
  if (blocks_ != nullptr && marks == marks_ && HasValuesOf(weight, tokens, pool)) return blocks_;
  blocks_.reset();
  std::unique_ptr<std::byte[]> made =
      std::make_unique_for_overwrite<std::byte[]>(shape[0] * Q8Bytes(shape[1]));
  Quantize(weight, 0, shape[0], 0, shape[1], made.get(), pool);
  marks_ = marks, next_row_ = 0;
  return blocks_ = std::move(made);
}

}  // namespace fusenorm::python
