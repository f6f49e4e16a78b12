// Rows of any type that a product or attention takes, between guard pages, with their exact values.

#ifndef FUSENORM_TESTS_SUPPORT_GUARDED_ROWS_H_
#define FUSENORM_TESTS_SUPPORT_GUARDED_ROWS_H_

#include <gtest/gtest.h>

#include <memory>
#include <vector>

#include "tests/support/guarded_buffer.h"
#include "tests/support/matrix.h"

namespace fusenorm::test {

using Doubles = std::vector<double>;

inline constexpr fusenorm_type kRowTypes[] = {FUSENORM_F32, FUSENORM_BF16, FUSENORM_F16,
                                              FUSENORM_Q8_0};

inline constexpr fusenorm_type kLowBitTypes[] = {FUSENORM_Q4_0, FUSENORM_Q5_0, FUSENORM_Q4_K,
                                                 FUSENORM_Q5_K, FUSENORM_Q6_K};

// In a quant block, or 1.
size_t ValuesTogether(fusenorm_type type);
size_t BytesOf(fusenorm_type type, size_t count);

// What dense bytes of a float type or of quant blocks stand for, by the format's definition.
Doubles ValuesOf(fusenorm_type type, const Bytes& bytes);

// Dense values of about that spread. Quant blocks have every code, and scales of either sign.
Bytes RandomValues(Seeded& random, fusenorm_type type, size_t count, double spread = 1);
// Floats that quantizing to Q8_0 leaves as they are.
Bytes ValuesOnQ8Steps(Seeded& random, fusenorm_type type, size_t count);

// Whether `narrow` is `floats`, rounded or quantized to `type`.
testing::AssertionResult IsNarrowed(fusenorm_type type, const Bytes& narrow, const Bytes& floats);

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
