#include "tests/support/quant_blocks.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <fstream>
#include <map>
#include <numeric>
#include <stdexcept>

namespace fusenorm::test {
namespace {

constexpr size_t kQ8Values = 32;
constexpr size_t kQ8Bytes = 34;

struct Q8K {
  float scale;
  int8_t codes[256];
  int16_t sums[16];
};

double HalfAt(const uint8_t* bytes) {
  static const std::vector<float> kAll = [] {
    Bytes all;
    for (size_t bits = 0; bits < 1 << 16; ++bits)
      all.insert(all.end(), {static_cast<uint8_t>(bits), static_cast<uint8_t>(bits >> 8)});
    return Decode(FUSENORM_F16, all);
  }();
  return kAll[bytes[0] + 256 * bytes[1]];
}

// The two extreme quant blocks, and then usual ones.
struct Fixture {
  explicit Fixture(fusenorm_type format) {
    size_t count = 0, size = 0;
    const std::string name = fusenorm_type_name(format, &count, &size);
    std::ifstream file(FUSENORM_FIXTURES "/formats/" + name + ".bin", std::ios::binary);
    Bytes block(size), floats(count * sizeof(float));
    const auto read = [&](Bytes& bytes) {
      return file.read(reinterpret_cast<char*>(bytes.data()), std::ssize(bytes)).good();
    };
    while (read(block) && read(floats))
      values[blocks.emplace_back(block)] = ValuesOf(FUSENORM_F32, floats);
    if (blocks.size() < 3) throw std::runtime_error("run scripts/read_ggml_formats.py for " + name);
  }

  std::vector<Bytes> blocks;
  std::map<Bytes, Doubles> values;
};

const Fixture& FixtureOf(fusenorm_type format) {
  static std::map<fusenorm_type, Fixture> read;
  return read.try_emplace(format, format).first->second;
}

Doubles ValuesOfBlock(fusenorm_type type, const Bytes& bytes) {
  Doubles values;
  if (type == FUSENORM_Q8_0) {
    for (size_t i = 2; i < kQ8Bytes; ++i)
      values.push_back(HalfAt(bytes.data()) * static_cast<int8_t>(bytes[i]));
  } else if (type == FUSENORM_Q8_K) {
    Q8K block;
    std::memcpy(&block, bytes.data(), sizeof(block));
    for (const int8_t code : block.codes) values.push_back(double{block.scale} * code);
  } else {
    values = FixtureOf(type).values.at(bytes);
  }
  return values;
}

Bytes RandomBlock(Seeded& random, fusenorm_type type, double spread) {
  if (type != FUSENORM_Q8_0 && type != FUSENORM_Q8_K) {
    const std::vector<Bytes>& blocks = FixtureOf(type).blocks;
    return blocks[2 + random.Below(blocks.size() - 2)];
  }
  constexpr double kSpreadOfCodes = 74;
  Q8K block{static_cast<float>(random.Normal() * spread / kSpreadOfCodes), {}, {}};
  for (size_t i = 0; i < ValuesTogether(type); ++i)
    block.codes[i] = static_cast<int8_t>(random.Next());
  if (type == FUSENORM_Q8_0) {
    Bytes bytes = Encode(FUSENORM_F16, {block.scale});
    bytes.insert(bytes.end(), block.codes, block.codes + kQ8Values);
    return bytes;
  }
  for (size_t i = 0; i < 16; ++i) {
    block.sums[i] =
        static_cast<int16_t>(std::accumulate(&block.codes[16 * i], &block.codes[16 * i] + 16, 0));
  }
  const auto* bytes = reinterpret_cast<const uint8_t*>(&block);
  return {bytes, bytes + sizeof(block)};
}

}  // namespace

const std::vector<fusenorm_type>& Formats() {
  static const auto kAll = [] {
    std::vector<fusenorm_type> all;
    for (int i = 0; fusenorm_type_name(static_cast<fusenorm_type>(i), nullptr, nullptr) != nullptr;
         ++i) {
      const auto type = static_cast<fusenorm_type>(i);
      if (ValuesTogether(type) > 1 && type != FUSENORM_Q8_K) all.push_back(type);
    }
    return all;
  }();
  return kAll;
}

size_t ValuesTogether(fusenorm_type type) {
  size_t values = 0;
  fusenorm_type_name(type, &values, nullptr);
  return values;
}

size_t BytesOf(fusenorm_type type, size_t count) {
  size_t values = 1, bytes = 0;
  fusenorm_type_name(type, &values, &bytes);
  return count / values * bytes;
}

Doubles ValuesOf(fusenorm_type type, const Bytes& bytes) {
  if (ValuesTogether(type) == 1) {
    const std::vector<float> floats = Decode(type, bytes);
    return {floats.begin(), floats.end()};
  }
  const size_t size = BytesOf(type, ValuesTogether(type));
  Doubles values;
  for (size_t at = 0; at < bytes.size(); at += size) {
    const Doubles more = ValuesOfBlock(type, {&bytes[at], &bytes[at] + size});
    values.insert(values.end(), more.begin(), more.end());
  }
  return values;
}

Bytes RandomValues(Seeded& random, fusenorm_type type, size_t count, double spread) {
  const size_t together = ValuesTogether(type);
  if (together == 1) return Encode(type, Noise(random, type, count, 0, spread).values);
  Bytes bytes;
  for (size_t i = 0; i < count; i += together) {
    const Bytes block = RandomBlock(random, type, spread);
    bytes.insert(bytes.end(), block.begin(), block.end());
  }
  return bytes;
}

Bytes ExtremeBlock(fusenorm_type format, bool negative) {
  return FixtureOf(format).blocks[negative ? 1 : 0];
}

Bytes ValuesOnQ8Steps(Seeded& random, fusenorm_type type, size_t count, size_t together) {
  std::vector<float> values(count);
  for (size_t i = 0; i < count; i += together) {
    const float scale = random.Pick({0x1p-5f, 0x1p-7f, -0x1p-9f});
    for (size_t k = 0; k < together; ++k)
      values[i + k] = (static_cast<float>(random.Below(255)) - 127) * scale;
    values[i + random.Below(together)] = 127 * scale;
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

}  // namespace fusenorm::test
