// Test data: seeded values, and number formats written from their definitions. It shares no code
// with the library, and gives the same bits on every machine.

#ifndef FUSENORM_TESTS_SUPPORT_MATRIX_H_
#define FUSENORM_TESTS_SUPPORT_MATRIX_H_

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <vector>

#include "fusenorm/fusenorm.h"

namespace fusenorm::test {

using Bytes = std::vector<uint8_t>;

inline constexpr fusenorm_type kFloatTypes[] = {FUSENORM_F32, FUSENORM_BF16, FUSENORM_F16};
inline constexpr fusenorm_kind kKinds[] = {FUSENORM_LAYER_NORM, FUSENORM_RMS_NORM};

// The value of `type` nearest to `value`, ties to even.
float Nearest(fusenorm_type type, float value);
// Rounds the values to a float type and lays them out as memory has them.
Bytes Encode(fusenorm_type type, const std::vector<float>& values);
std::vector<float> Decode(fusenorm_type type, const Bytes& bytes);
// The same, with one bit pattern for every NaN.
Bytes Canonical(fusenorm_type type, const Bytes& bytes);
size_t RowBytes(fusenorm_type type, size_t cols);

// SplitMix64. The standard library's distributions differ between implementations.
class Seeded {
 public:
  explicit Seeded(uint64_t seed) : state_(seed) {}
  uint64_t Next();
  size_t Below(size_t bound) { return Next() % bound; }
  bool OneIn(size_t n) { return Below(n) == 0; }
  double Uniform() { return static_cast<double>(Next() >> 11) * 0x1p-53; }
  double Normal();  // Nearly: the sum of four uniform values.
  template <class T>
  T Pick(std::initializer_list<T> choices) {
    return choices.begin()[Below(choices.size())];
  }
  fusenorm_type FloatType() { return kFloatTypes[Below(3)]; }

 private:
  uint64_t state_;
};

// Values that its type holds exactly. One without any is an absent operand.
struct Matrix {
  Matrix() = default;
  Matrix(fusenorm_type type, std::vector<float> unrounded);
  bool present() const { return !values.empty(); }

  fusenorm_type type = FUSENORM_F32;
  std::vector<float> values;
};

// mean + spread * N.
Matrix Noise(Seeded& random, fusenorm_type type, size_t count, double mean = 0, double spread = 1);

// Appends `count` values of one of many kinds that are hard to normalize, all finite in `type`.
void AppendHardValues(Seeded& random, fusenorm_type type, size_t count, std::vector<float>& values);

// FNV-1a.
uint64_t Hash(uint64_t hash, const Bytes& bytes);
inline constexpr uint64_t kEmptyHash = 0xCBF29CE484222325;

}  // namespace fusenorm::test

#endif  // FUSENORM_TESTS_SUPPORT_MATRIX_H_
