#include "tests/support/matrix.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <utility>

namespace fusenorm::test {
namespace {

struct Format {
  int fraction_bits;
  int bias;
  int infinity() const { return (2 * bias + 1) << fraction_bits; }
};

Format FormatOf(fusenorm_type type) {
  return type == FUSENORM_BF16 ? Format{7, 127} : Format{10, 15};
}

double TwoTo(int exponent) {
  return std::bit_cast<double>(static_cast<uint64_t>(exponent + 1023) << 52);
}

// Counts steps of the value's binade, which is what the encoding does.
uint16_t EncodeOne(Format format, float value) {
  if (std::isnan(value)) return 0x7FFF;
  const int sign = std::signbit(value) ? 0x8000 : 0;
  if (std::isinf(value)) return sign | format.infinity();
  const double size = std::fabs(value);
  const int exponent =
      std::max(static_cast<int>(std::bit_cast<uint64_t>(size) >> 52) - 1023, 1 - format.bias);
  const auto steps = static_cast<int>(std::rint(size * TwoTo(format.fraction_bits - exponent)));
  const int code = ((exponent + format.bias - 1) << format.fraction_bits) + steps;
  return sign | std::min(code, format.infinity());
}

float DecodeOne(Format format, uint16_t bits) {
  const int code = bits & 0x7FFF;
  if (code > format.infinity()) return std::numeric_limits<float>::quiet_NaN();
  const int field = std::max(code >> format.fraction_bits, 1);
  const int steps = code - ((field - 1) << format.fraction_bits);
  const double size = code == format.infinity()
                          ? std::numeric_limits<double>::infinity()
                          : steps * TwoTo(field - format.bias - format.fraction_bits);
  return static_cast<float>(bits == code ? size : -size);
}

}  // namespace

float Nearest(fusenorm_type type, float value) {
  if (type == FUSENORM_F32) return value;
  return DecodeOne(FormatOf(type), EncodeOne(FormatOf(type), value));
}

Bytes Encode(fusenorm_type type, const std::vector<float>& values) {
  Bytes bytes(RowBytes(type, values.size()));
  for (size_t i = 0; i < values.size(); ++i) {
    if (type == FUSENORM_F32) {
      const float value = std::isnan(values[i]) ? std::bit_cast<float>(0x7FFFFFFF) : values[i];
      std::memcpy(&bytes[4 * i], &value, 4);
    } else {
      const uint16_t bits = EncodeOne(FormatOf(type), values[i]);
      std::memcpy(&bytes[2 * i], &bits, 2);
    }
  }
  return bytes;
}

std::vector<float> Decode(fusenorm_type type, const Bytes& bytes) {
  std::vector<float> values(bytes.size() / RowBytes(type, 1));
  for (size_t i = 0; i < values.size(); ++i) {
    if (type == FUSENORM_F32) {
      std::memcpy(&values[i], &bytes[4 * i], 4);
    } else {
      values[i] = DecodeOne(FormatOf(type), bytes[2 * i] | bytes[2 * i + 1] << 8);
    }
  }
  return values;
}

Bytes Canonical(fusenorm_type type, const Bytes& bytes) {
  return Encode(type, Decode(type, bytes));
}

size_t RowBytes(fusenorm_type type, size_t cols) {
  if (type == FUSENORM_Q8_0) return cols / 32 * 34;
  if (type == FUSENORM_Q8_K) return cols / 256 * 292;
  return cols * (type == FUSENORM_I8 ? 1 : type == FUSENORM_F32 ? 4 : 2);
}

uint64_t Seeded::Next() {
  uint64_t z = state_ += 0x9E3779B97F4A7C15;
  z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9;
  z = (z ^ (z >> 27)) * 0x94D049BB133111EB;
  return z ^ (z >> 31);
}

double Seeded::Normal() {
  double sum = -2;
  for (int i = 0; i < 4; ++i) sum += Uniform();
  return sum * 1.7320508075688772;
}

Matrix::Matrix(fusenorm_type type, std::vector<float> unrounded)
    : type(type), values(std::move(unrounded)) {
  for (float& value : values) value = Nearest(type, value);
}

Matrix Noise(Seeded& random, fusenorm_type type, size_t count, double mean, double spread) {
  std::vector<float> values(count);
  for (float& value : values) value = static_cast<float>(mean + spread * random.Normal());
  return {type, std::move(values)};
}

void AppendHardValues(Seeded& random, fusenorm_type type, size_t count,
                      std::vector<float>& values) {
  const bool half = type == FUSENORM_F16;
  const int lowest = half ? -24 : -149;
  const int highest = half ? 15 : 127;
  const auto any_power = [&] {
    return TwoTo(lowest + static_cast<int>(random.Below(highest - lowest + 1)));
  };
  const size_t kind = random.Below(12);
  const double level = random.Pick({1.0, 1234.567, -0.3, 1e4, -1e6}) * (half ? 0.01 : 1);
  const double fraction = random.Uniform();
  const double scale = random.OneIn(3) ? any_power() : 1;
  const size_t special = random.Pick<size_t>({0, count - 1, random.Below(count)});
  for (size_t i = 0; i < count; ++i) {
    double value = random.Normal();
    switch (kind) {
      case 0:  // A large mean.
        value += level;
        break;
      case 1:  // Constant.
        value = level;
        break;
      case 2:  // Constant but for one last bit.
        value = level * (i == special ? 1 + 0x1p-23 : 1);
        break;
      case 3:  // An outlier.
        value = i == special ? 1e4 : value;
        break;
      case 4:  // An outlier whose square swallows each of the others'.
        value = i == special ? 4096 : fraction;
        break;
      case 5:  // A ramp, whose first values say little about its mean.
        value = level + static_cast<double>(i) * fraction;
        break;
      case 6:  // A step.
        value = i < special ? fraction : level;
        break;
      case 7:  // After a ReLU.
        value = std::max(value, 0.0);
        break;
      case 8:  // Every magnitude.
        value *= any_power();
        break;
      default:
        break;
    }
    const double limit = TwoTo(highest) * 1.99;
    values.push_back(static_cast<float>(std::clamp(value * scale, -limit, limit)));
  }
}

uint64_t Hash(uint64_t hash, const Bytes& bytes) {
  for (const uint8_t byte : bytes) hash = (hash ^ byte) * 0x100000001B3;
  return hash;
}

}  // namespace fusenorm::test
