// Converts a .npy file's elements to the caller's type and to row-major order.

#include "runtime/hosts/cli/npy.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <type_traits>

#include "runtime/hosts/cli/files.h"
#include "runtime/hosts/cli/message.h"
#include "runtime/hosts/cli/npy_header.h"

namespace fusenorm::cli {
namespace {

static_assert(std::endian::native == std::endian::little, "elements are copied as little-endian");

struct Half {
  double Value() const {
    const int exponent = (bits >> 10) & 31, fraction = bits & 1023;
    double magnitude = std::ldexp(exponent == 0 ? 2 * fraction : 1024 + fraction, exponent - 25);
    if (exponent == 31) magnitude = fraction == 0 ? INFINITY : NAN;
    return bits >> 15 != 0 ? -magnitude : magnitude;
  }
  uint16_t bits;
};

// Walks the file's elements, giving each one's place in row-major order.
class Places {
 public:
  explicit Places(const NpyHeader& header) {
    if (!header.fortran_order) {
      axes_.push_back({header.elements, 1});
      return;
    }
    size_t stride = header.elements;
    for (const size_t extent : header.shape) {
      if (extent > 1) axes_.push_back({extent, stride /= extent});
    }
  }

  size_t Next() {
    const size_t current = place_;
    for (Axis& axis : axes_) {
      place_ += axis.stride;
      if (++axis.index < axis.extent) break;
      place_ -= axis.extent * axis.stride;
      axis.index = 0;
    }
    return current;
  }

 private:
  struct Axis {
    size_t extent, stride, index = 0;
  };
  std::vector<Axis> axes_;  // Fastest first.
  size_t place_ = 0;
};

template <class T, class Stored>
bool Fits(Stored value) {
  if constexpr (std::is_integral_v<T> && std::is_floating_point_v<Stored>) {
    return std::abs(value) < 0x1p63 && value == std::floor(value);
  } else if constexpr (std::is_integral_v<T> && std::is_same_v<Stored, uint64_t>) {
    return value <= INT64_MAX;
  } else if constexpr (std::is_same_v<T, float> && std::is_same_v<Stored, double>) {
    return std::isinf(static_cast<float>(value)) == std::isinf(value);
  } else {
    return true;
  }
}

template <class T, class Stored>
T Convert(Stored value, size_t place, const InputStream& file) {
  if constexpr (std::is_same_v<Stored, Half>) {
    return Convert<T>(value.Value(), place, file);
  } else {
    if (Fits<T>(value)) return static_cast<T>(value);
    Throw(FUSENORM_BAD_FILE, file.path(), ": element ", place, " is ", std::setprecision(17),
          static_cast<double>(value), ", which is ",
          std::is_integral_v<T> ? "not a 64-bit integer" : "beyond the range of float32");
  }
}

template <class Stored, class T>
void ReadAs(InputStream& file, const NpyHeader& header, std::vector<T>& values) {
  if (std::is_same_v<Stored, T> && !header.big_endian && !header.fortran_order) {
    return file.Read(values.size() * sizeof(T), values.data());
  }
  constexpr size_t kChunk = 8192;
  Places places(header);
  for (size_t done = 0; done < values.size(); done += kChunk) {
    std::string chunk = file.Read(std::min(kChunk, values.size() - done) * sizeof(Stored));
    for (char* bytes = chunk.data(); bytes != chunk.data() + chunk.size();
         bytes += sizeof(Stored)) {
      if (header.big_endian) std::reverse(bytes, bytes + sizeof(Stored));
      Stored stored;
      std::memcpy(&stored, bytes, sizeof(stored));
      const size_t place = places.Next();
      values[place] = Convert<T>(stored, place, file);
    }
  }
}

// Picks among a kind's types by size.
template <class... Stored, class T>
void ReadAsOneOf(InputStream& file, const NpyHeader& header, std::vector<T>& values) {
  ((sizeof(Stored) == header.element_bytes ? ReadAs<Stored>(file, header, values) : void()), ...);
}

}  // namespace

template <class T>
Array<T> ReadNpy(const std::string& path) {
  InputStream file(path);
  const NpyHeader header = ReadNpyHeader(file);
  Array<T> array{header.shape, {}};
  try {
    array.values.resize(header.elements);
  } catch (const std::exception&) {
    Throw(FUSENORM_OUT_OF_MEMORY, path, " has shape ", ShapeText(header.shape),
          ", which is too large for the memory available");
  }
  if (header.kind == 'f') {
    ReadAsOneOf<Half, float, double>(file, header, array.values);
  } else if (header.kind == 'i') {
    ReadAsOneOf<int8_t, int16_t, int32_t, int64_t>(file, header, array.values);
  } else {
    ReadAsOneOf<uint8_t, uint16_t, uint32_t, uint64_t>(file, header, array.values);
  }
  return array;
}

template Array<float> ReadNpy(const std::string& path);
template Array<double> ReadNpy(const std::string& path);
template Array<long double> ReadNpy(const std::string& path);
template Array<int64_t> ReadNpy(const std::string& path);

int NpyPrecision(const std::string& path) {
  InputStream file(path);
  const NpyHeader header = ReadNpyHeader(file);
  const int bits = static_cast<int>(8 * header.element_bytes);
  if (header.kind == 'f') return bits == 16 ? 11 : bits == 32 ? 24 : 53;
  return header.kind == 'i' ? bits - 1 : bits;
}

void AppendNpyHeader(OutputFile& file, std::span<const size_t> shape) {
  file.Append(FormatNpyHeader(shape));
}

void AppendNpyValues(OutputFile& file, std::span<const float> values) {
  file.Append({reinterpret_cast<const char*>(values.data()), values.size_bytes()});
}

void WriteNpy(const std::string& path, std::span<const size_t> shape,
              std::span<const float> values) {
  OutputFile file(path);
  AppendNpyHeader(file, shape);
  AppendNpyValues(file, values);
  file.Commit();
}

}  // namespace fusenorm::cli
