#include "tests/support/guarded_rows.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "simd/base/rounding.h"

namespace fusenorm::test {
namespace {

constexpr size_t kQ8Values = 32;
constexpr size_t kQ8Bytes = 34;

double HalfAt(const uint8_t* bytes) {
  static const std::vector<float> kAll = [] {
    Bytes all;
    for (size_t bits = 0; bits < 1 << 16; ++bits)
      all.insert(all.end(), {static_cast<uint8_t>(bits), static_cast<uint8_t>(bits >> 8)});
    return Decode(FUSENORM_F16, all);
  }();
  return kAll[bytes[0] + 256 * bytes[1]];
}

int Bits(const uint8_t* bytes, size_t first, size_t count) {
  return bytes[first / 8] >> first % 8 & ((1 << count) - 1);
}

// Of Q4_K and Q5_K, whose low nibbles start at `nibbles`.
double WithMinimum(const uint8_t* b, size_t i, const uint8_t* nibbles, int fifth_bit) {
  const size_t j = i / 32;
  const auto six_bits = [&](size_t which) {
    const uint8_t* packed = b + 4;
    if (j < 4) return Bits(packed, 8 * (j + 4 * which), 6);
    return Bits(packed, 8 * (j + 4) + 4 * which, 4) +
           16 * Bits(packed, 8 * (j - 4 + 4 * which) + 6, 2);
  };
  const int code = Bits(nibbles, 8 * (32 * (j / 2) + i % 32) + 4 * (j % 2), 4) + 16 * fifth_bit;
  return HalfAt(b) * six_bits(0) * code - HalfAt(b + 2) * six_bits(1);
}

struct Format {
  fusenorm_type type;
  size_t values;
  size_t bytes;
  Range halves;   // Where its f16 scales are.
  double spread;  // Of its values, with those at 1.
  double (*value)(const uint8_t* quant_block, size_t i);
};

constexpr Format kFormats[] = {
    {FUSENORM_Q8_0,
     32,
     34,
     {0, 2},
     74,
     [](const uint8_t* b, size_t i) { return HalfAt(b) * static_cast<int8_t>(b[2 + i]); }},
    {FUSENORM_Q4_0,
     32,
     18,
     {0, 2},
     5,
     [](const uint8_t* b, size_t i) {
       return HalfAt(b) * (Bits(b + 2, i % 16 * 8 + i / 16 * 4, 4) - 8);
     }},
    {FUSENORM_Q5_0,
     32,
     22,
     {0, 2},
     9,
     [](const uint8_t* b, size_t i) {
       return HalfAt(b) * (Bits(b + 6, i % 16 * 8 + i / 16 * 4, 4) + 16 * Bits(b + 2, i, 1) - 16);
     }},
    {FUSENORM_Q4_K,
     256,
     144,
     {0, 4},
     300,
     [](const uint8_t* b, size_t i) { return WithMinimum(b, i, b + 16, 0); }},
    {FUSENORM_Q5_K,
     256,
     176,
     {0, 4},
     600,
     [](const uint8_t* b, size_t i) {
       return WithMinimum(b, i, b + 48, Bits(b + 16, i % 32 * 8 + i / 32, 1));
     }},
    {FUSENORM_Q6_K,
     256,
     210,
     {208, 210},
     1400,
     [](const uint8_t* b, size_t i) {
       const size_t half = i / 128, quarter = i % 128 / 32;
       const int low = Bits(b + 64 * half + 32 * (quarter % 2), i % 32 * 8 + quarter / 2 * 4, 4);
       const int high = Bits(b + 128 + 32 * half, i % 32 * 8 + 2 * quarter, 2);
       return HalfAt(b + 208) * static_cast<int8_t>(b[192 + i / 16]) * (low + 16 * high - 32);
     }},
};

// Null for a float type.
const Format* FormatOf(fusenorm_type type) {
  for (const Format& format : kFormats) {
    if (format.type == type) return &format;
  }
  return nullptr;
}

}  // namespace

size_t ValuesTogether(fusenorm_type type) {
  return FormatOf(type) == nullptr ? 1 : FormatOf(type)->values;
}

size_t BytesOf(fusenorm_type type, size_t count) {
  const Format* format = FormatOf(type);
  return format == nullptr ? RowBytes(type, count) : count / format->values * format->bytes;
}

Doubles ValuesOf(fusenorm_type type, const Bytes& bytes) {
  const Format* format = FormatOf(type);
  if (format == nullptr) {
    const std::vector<float> floats = Decode(type, bytes);
    return {floats.begin(), floats.end()};
  }
  Doubles values;
  for (size_t at = 0; at < bytes.size(); at += format->bytes) {
    for (size_t i = 0; i < format->values; ++i) values.push_back(format->value(&bytes[at], i));
  }
  return values;
}

Bytes RandomValues(Seeded& random, fusenorm_type type, size_t count, double spread) {
  const Format* format = FormatOf(type);
  if (format == nullptr) return Encode(type, Noise(random, type, count, 0, spread).values);
  Bytes bytes(BytesOf(type, count));
  for (uint8_t& byte : bytes) byte = static_cast<uint8_t>(random.Next());
  for (size_t at = 0; at < bytes.size(); at += format->bytes) {
    for (size_t half = format->halves.begin; half < format->halves.end; half += 2) {
      const auto scale = static_cast<float>(random.Normal() * spread / format->spread);
      std::ranges::copy(Encode(FUSENORM_F16, {scale}), &bytes[at + half]);
    }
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
