// Values of any type, and what they stand for. Q8_0 and Q8_K are written from their definitions.
// Other quant blocks are drawn from tests/fixtures/formats, which has ggml's values for each.

#ifndef FUSENORM_TESTS_SUPPORT_QUANT_BLOCKS_H_
#define FUSENORM_TESTS_SUPPORT_QUANT_BLOCKS_H_

#include <gtest/gtest.h>

#include <vector>

#include "tests/support/matrix.h"

namespace fusenorm::test {

using Doubles = std::vector<double>;

// What a product and attention can write.
inline constexpr fusenorm_type kRowTypes[] = {FUSENORM_F32, FUSENORM_BF16, FUSENORM_F16,
                                              FUSENORM_Q8_0};

// Every quantized type of weights that the library lists.
const std::vector<fusenorm_type>& Formats();

// In a quant block, or 1.
size_t ValuesTogether(fusenorm_type type);
size_t BytesOf(fusenorm_type type, size_t count);

// Of dense bytes.
Doubles ValuesOf(fusenorm_type type, const Bytes& bytes);

// Dense values of about that spread, or of 1/16 if they are drawn from the fixtures.
Bytes RandomValues(Seeded& random, fusenorm_type type, size_t count, double spread = 1);
// A quant block with the largest codes and scales of its format, whose values have that sign.
Bytes ExtremeBlock(fusenorm_type format, bool negative);
// Floats that quantizing to Q8_0, or to Q8_K if `together` is 256, leaves as they are.
Bytes ValuesOnQ8Steps(Seeded& random, fusenorm_type type, size_t count, size_t together);

// Whether `narrow` is `floats`, rounded or quantized to one of kRowTypes.
testing::AssertionResult IsNarrowed(fusenorm_type type, const Bytes& narrow, const Bytes& floats);

}  // namespace fusenorm::test

#endif  // FUSENORM_TESTS_SUPPORT_QUANT_BLOCKS_H_
