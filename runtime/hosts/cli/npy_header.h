// The header of a .npy file: a magic string, a version, and a Python dict.

#ifndef FUSENORM_RUNTIME_HOSTS_CLI_NPY_HEADER_H_
#define FUSENORM_RUNTIME_HOSTS_CLI_NPY_HEADER_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "runtime/executor/formats/file.h"

namespace fusenorm::io {

inline constexpr size_t kMaxNpyHeaderBytes = size_t{1} << 20;
inline constexpr size_t kMaxNpyRank = 64;  // NumPy's own.

struct NpyHeader {
  char kind = 0;             // 'b', 'i', 'u' or 'f'.
  size_t element_bytes = 0;  // One that the kind has.
  bool big_endian = false;
  bool fortran_order = false;  // The first index varies fastest.
  std::vector<size_t> shape;
  uint64_t data_start = 0;
  size_t elements = 0;  // They fill the rest of the file exactly.
};

NpyHeader ReadNpyHeader(const InputFile& file);

// For row-major float32, in version 1.0.
std::string FormatNpyHeader(std::span<const size_t> shape);

}  // namespace fusenorm::io

#endif  // FUSENORM_RUNTIME_HOSTS_CLI_NPY_HEADER_H_
