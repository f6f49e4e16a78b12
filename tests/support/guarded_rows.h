// Rows of any type that a product or attention takes, between guard pages.

#ifndef FUSENORM_TESTS_SUPPORT_GUARDED_ROWS_H_
#define FUSENORM_TESTS_SUPPORT_GUARDED_ROWS_H_

#include <memory>

#include "tests/support/guarded_buffer.h"
#include "tests/support/quant_blocks.h"

namespace fusenorm::test {

class GuardedRows {
 public:
  // With `random` gaps between the rows, and against one guard page or the other.
  GuardedRows(Seeded& random, fusenorm_type type, size_t rows, const Bytes& dense);
  // For an output.
  GuardedRows(Seeded& random, fusenorm_type type, size_t rows, size_t cols)
      : GuardedRows(random, type, rows, Bytes(rows * BytesOf(type, cols), kUnwritten)) {}

  fusenorm_input input() const { return {buffer_->data(), type_, gap_ == 0 ? 0 : stride()}; }
  fusenorm_output output() const { return {buffer_->data(), type_, input().stride}; }
  size_t stride() const { return row_bytes_ + gap_; }

  // Fails the test if a gap has been written.
  Bytes Dense() const;

  static constexpr uint8_t kUnwritten = 0xFF;  // A NaN in every float type.

 private:
  fusenorm_type type_;
  size_t rows_;
  size_t row_bytes_;
  size_t gap_;
  std::unique_ptr<GuardedBuffer> buffer_;
};

}  // namespace fusenorm::test

#endif  // FUSENORM_TESTS_SUPPORT_GUARDED_ROWS_H_
