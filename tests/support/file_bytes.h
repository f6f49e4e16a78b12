// The bytes of safetensors and .npy files, put together by hand from the formats' descriptions.

#ifndef FUSENORM_TESTS_SUPPORT_FILE_BYTES_H_
#define FUSENORM_TESTS_SUPPORT_FILE_BYTES_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace fusenorm {

template <class T>
std::string BytesOf(const std::vector<T>& values) {
  const char* first = reinterpret_cast<const char*>(values.data());
  return {first, first + values.size() * sizeof(T)};
}

inline std::string SafetensorsBytes(std::string_view header, std::string_view data) {
  return BytesOf<uint64_t>({header.size()}).append(header).append(data);
}

inline std::string NpyBytes(std::string_view dict, std::string_view data, char major = 1) {
  return std::string("\x93NUMPY")
      .append({major, 0})
      .append(BytesOf<uint64_t>({dict.size()}), 0, major == 1 ? 2 : 4)
      .append(dict)
      .append(data);
}

inline std::string NpyDict(const std::string& descr, const std::string& shape,
                           bool fortran_order = false) {
  return "{'descr': '" + descr + "', 'fortran_order': " + (fortran_order ? "True" : "False") +
         ", 'shape': " + shape + ", }\n";
}

}  // namespace fusenorm

#endif  // FUSENORM_TESTS_SUPPORT_FILE_BYTES_H_
