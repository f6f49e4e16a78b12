// NumPy's .npy files.

#ifndef FUSENORM_RUNTIME_HOSTS_CLI_NPY_H_
#define FUSENORM_RUNTIME_HOSTS_CLI_NPY_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "runtime/hosts/cli/files.h"

namespace fusenorm::cli {

template <class T>
struct Array {
  std::vector<size_t> shape;
  std::vector<T> values;  // Row-major.
};

// Reads booleans, integers or floats of any byte order and memory order. T is int64_t or a
// floating type. A value beyond T's range is an error, and for int64_t so is one that is not whole.
template <class T>
Array<T> ReadNpy(const std::string& path);

// The significant bits of the file's element type, from its header: 24 for float32, 63 for int64.
int NpyPrecision(const std::string& path);

// Float32 in pieces: the header, then values until they fill the shape.
void AppendNpyHeader(OutputFile& file, std::span<const size_t> shape);
void AppendNpyValues(OutputFile& file, std::span<const float> values);

// The same at once.
void WriteNpy(const std::string& path, std::span<const size_t> shape,
              std::span<const float> values);

}  // namespace fusenorm::cli

#endif  // FUSENORM_RUNTIME_HOSTS_CLI_NPY_H_
