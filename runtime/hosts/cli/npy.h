// NumPy's .npy files.

#ifndef FUSENORM_RUNTIME_HOSTS_CLI_NPY_H_
#define FUSENORM_RUNTIME_HOSTS_CLI_NPY_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace fusenorm::cli {

template <class T>
struct Array {
  std::vector<size_t> shape;
  std::vector<T> values;  // Row-major.
};

// Reads booleans, integers or floats of any byte order and memory order. T is float, double or
// int64_t. A value beyond T's range is an error, and for int64_t so is one that is not whole.
template <class T>
Array<T> ReadNpy(const std::string& path);

// Writes float32 through an OutputFile.
void WriteNpy(const std::string& path, std::span<const size_t> shape,
              std::span<const float> values);

}  // namespace fusenorm::cli

#endif  // FUSENORM_RUNTIME_HOSTS_CLI_NPY_H_
