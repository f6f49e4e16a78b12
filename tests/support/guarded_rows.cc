#include "tests/support/guarded_rows.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace fusenorm::test {
namespace {

constexpr size_t kQ8Values = 32;
constexpr size_t kQ8Bytes = 34;

double HalfAt(const uint8_t* bytes) { return Decode(FUSENORM_F16, {bytes, bytes + 2})[0]; }

}  // namespace

Doubles ValuesOf(fusenorm_type type, const Bytes& bytes) {
  if (type != FUSENORM_Q8_0) {
    const std::vector<float> floats = Decode(type, bytes);
    return {floats.begin(), floats.end()};
  }
  Doubles values;
  for (size_t at = 0; at < bytes.size(); at += kQ8Bytes) {
    const double scale = HalfAt(&bytes[at]);
    for (size_t i = 0; i < kQ8Values; ++i)
      values.push_back(scale * static_cast<int8_t>(bytes[at + 2 + i]));
  }
  return values;
}

Bytes RandomValues(Seeded& random, fusenorm_type type, size_t count, double spread) {
  if (type != FUSENORM_Q8_0) return Encode(type, Noise(random, type, count, 0, spread).values);
  Bytes bytes;
  for (size_t i = 0; i < count; i += kQ8Values) {
    const Bytes scale = Encode(FUSENORM_F16, {static_cast<float>(random.Normal() * spread / 74)});
    bytes.insert(bytes.end(), scale.begin(), scale.end());
    for (size_t k = 0; k < kQ8Values; ++k) bytes.push_back(static_cast<uint8_t>(random.Next()));
  }
  return bytes;
}

Bytes ValuesOnQ8Steps(Seeded& random, fusenorm_type type, size_t count) {
  std::vector<float> values(count);
  for (size_t i = 0; i < count; i += kQ8Values) {
    const float scale = random.Pick({0x1p-5f, 0x1p-7f, -0x1p-9f});
    for (size_t k = 0; k < kQ8Values; ++k)
      values[i + k] = (static_cast<float>(random.Below(255)) - 127) * scale;
    values[i + random.Below(kQ8Values)] = 127 * scale;
  }
  return Encode(type, values);
}

testing::AssertionResult IsNarrowed(fusenorm_type type, const Bytes& narrow, const Bytes& floats) {
  const std::vector<float> wide = Decode(FUSENORM_F32, floats);
  if (type != FUSENORM_Q8_0) {
    if (Canonical(type, narrow) == Canonical(type, Encode(type, wide)))
      return testing::AssertionSuccess();
    return testing::AssertionFailure() << "it is not the nearest of type " << type;
  }
  for (size_t first = 0; first < wide.size(); first += kQ8Values) {
    const uint8_t* quant_block = &narrow.at(first / kQ8Values * kQ8Bytes);
    float largest = 0;
    for (size_t i = 0; i < kQ8Values; ++i) largest = std::max(largest, std::abs(wide[first + i]));
    if (HalfAt(quant_block) != Nearest(FUSENORM_F16, largest / 127)) {
      return testing::AssertionFailure()
             << "the scale at " << first << " is not that of " << largest;
    }
    for (size_t i = 0; i < kQ8Values && largest > 0x1p-120f; ++i) {
      const double code = static_cast<int8_t>(quant_block[2 + i]);
      if (std::abs(code - wide[first + i] * 127.0 / largest) <= 0.50002) continue;
      return testing::AssertionFailure() << "code " << first + i << " is not the nearest";
    }
  }
  return testing::AssertionSuccess();
}

GuardedRows::GuardedRows(Seeded& random, fusenorm_type type, size_t rows, const Bytes& dense)
    : type_(type),
      rows_(rows),
      row_bytes_(dense.size() / rows),
      gap_(random.Pick<size_t>({0, 4, 68})) {
  const size_t bytes = rows * stride() - gap_;
  buffer_ = std::make_unique<GuardedBuffer>(bytes, random.OneIn(3));
  std::memset(buffer_->data(), kUnwritten, bytes);
  for (size_t r = 0; r < rows; ++r) {
    std::memcpy(buffer_->data() + r * stride(), &dense[r * row_bytes_], row_bytes_);
  }
}

Bytes GuardedRows::Dense() const {
  Bytes dense;
  for (size_t r = 0; r < rows_; ++r) {
    const uint8_t* row = buffer_->data() + r * stride();
    dense.insert(dense.end(), row, row + row_bytes_);
    const size_t gap = r + 1 < rows_ ? gap_ : 0;
    EXPECT_EQ(Bytes(row + row_bytes_, row + row_bytes_ + gap), Bytes(gap, kUnwritten)) << r;
  }
  return dense;
}

}  // namespace fusenorm::test
