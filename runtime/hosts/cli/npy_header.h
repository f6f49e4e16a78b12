// The header of a .npy file: a magic string, a version, and a Python dict.

#ifndef FUSENORM_RUNTIME_HOSTS_CLI_NPY_HEADER_H_
#define FUSENORM_RUNTIME_HOSTS_CLI_NPY_HEADER_H_

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "runtime/hosts/cli/files.h"

namespace fusenorm::cli {

struct NpyHeader {
  char kind = 0;             // 'b', 'i', 'u' or 'f'.
  size_t element_bytes = 0;  // One that the kind has.
  bool big_endian = false;
  bool fortran_order = false;  // The first index varies fastest.
  std::vector<size_t> shape;
  size_t elements = 0;  // They fill the rest of the file exactly.
};

// Leaves the file at its first element.
NpyHeader ReadNpyHeader(InputStream& file);

// For row-major float32, in version 1.0.
std::string FormatNpyHeader(std::span<const size_t> shape);

}  // namespace fusenorm::cli

#endif  // FUSENORM_RUNTIME_HOSTS_CLI_NPY_HEADER_H_
