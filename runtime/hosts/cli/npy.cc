// Converts a .npy file's elements to the caller's type and to row-major order.

#include "runtime/hosts/cli/npy.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <type_traits>

#include "runtime/executor/formats/file.h"
#include "runtime/hosts/cli/npy_header.h"
#include "simd/base/elements.h"
#include "simd/base/failure.h"

namespace fusenorm::io {
namespace {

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
T Convert(Stored value, size_t place, const InputFile& file) {
  if constexpr (std::is_same_v<Stored, F16>) {
    return Convert<T>(ToFloat(value), place, file);
  } else {
    if (Fits<T>(value)) return static_cast<T>(value);
    Fail(FUSENORM_BAD_FILE, "%s: element %zu is %.17g, which is %s", file.path().c_str(), place,
         static_cast<double>(value),
         std::is_integral_v<T> ? "not a 64-bit integer" : "beyond the range of float32");
  }
}

template <class Stored, class T>
void ReadAs(const InputFile& file, const NpyHeader& header, std::vector<T>& values) {
  if (std::is_same_v<Stored, T> && !header.big_endian && !header.fortran_order) {
    return file.Read(header.data_start, values.size() * sizeof(T), values.data());
  }
  constexpr size_t kChunk = 8192;
  Places places(header);
  for (size_t done = 0; done < values.size(); done += kChunk) {
    std::string chunk = file.ReadText(header.data_start + done * sizeof(Stored),
                                      std::min(kChunk, values.size() - done) * sizeof(Stored));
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
void ReadAsOneOf(const InputFile& file, const NpyHeader& header, std::vector<T>& values) {
  ((sizeof(Stored) == header.element_bytes ? ReadAs<Stored>(file, header, values) : void()), ...);
}

}  // namespace

template <class T>
Array<T> ReadNpy(const std::string& path) {
  const InputFile file(path);
  const NpyHeader header = ReadNpyHeader(file);
  Array<T> array{header.shape, {}};
  try {
    array.values.resize(header.elements);
  } catch (const std::exception&) {
    Fail(FUSENORM_OUT_OF_MEMORY, "%s has shape %s, which is too large for the memory available",
         path.c_str(), ShapeText(header.shape).c_str());
  }
  if (header.kind == 'f') {
    ReadAsOneOf<F16, float, double>(file, header, array.values);
  } else if (header.kind == 'i') {
    ReadAsOneOf<int8_t, int16_t, int32_t, int64_t>(file, header, array.values);
  } else {
    ReadAsOneOf<uint8_t, uint16_t, uint32_t, uint64_t>(file, header, array.values);
  }
  return array;
}

template Array<float> ReadNpy(const std::string& path);
template Array<double> ReadNpy(const std::string& path);
template Array<int64_t> ReadNpy(const std::string& path);

void WriteNpy(const std::string& path, std::span<const size_t> shape,
              std::span<const float> values) {
  WriteAtomically(path, {FormatNpyHeader(shape),
                         {reinterpret_cast<const char*>(values.data()), values.size_bytes()}});
}

}  // namespace fusenorm::io
