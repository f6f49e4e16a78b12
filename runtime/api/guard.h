// The edge of the C ABI: exceptions become statuses, and sized structs become current ones.

#ifndef FUSENORM_RUNTIME_API_GUARD_H_
#define FUSENORM_RUNTIME_API_GUARD_H_

#include <cstring>

#include "fusenorm/fusenorm.h"
#include "simd/base/failure.h"

namespace fusenorm {

// Within a catch block: keeps the exception's message for fusenorm_last_error.
fusenorm_status RecordCurrentException() noexcept;

template <class Body>
fusenorm_status Guard(Body&& body) noexcept {
  try {
    body();
    return FUSENORM_OK;
  } catch (...) {
    return RecordCurrentException();
  }
}

inline void RequireNonNull(const void* pointer, const char* name) {
  if (pointer == nullptr) Fail(FUSENORM_INVALID_ARGUMENT, "%s is null", name);
}

// Copies a caller's struct that starts with its own size, zero-extending a smaller one.
template <class Struct>
Struct ReadSized(const Struct* from, const char* name) {
  RequireNonNull(from, name);
  size_t size = 0;
  std::memcpy(&size, from, sizeof(size));
  if (size == sizeof(Struct)) return *from;
  if (size > sizeof(Struct) || size < sizeof(size)) {
    Fail(FUSENORM_INVALID_ARGUMENT,
         "%s.size is %zu, and this library's is %zu: start from the struct's init function, with "
         "a header no newer than the library",
         name, size, sizeof(Struct));
  }
  Struct extended{};
  std::memcpy(&extended, from, size);
  extended.size = sizeof(Struct);
  return extended;
}

}  // namespace fusenorm

#endif  // FUSENORM_RUNTIME_API_GUARD_H_
