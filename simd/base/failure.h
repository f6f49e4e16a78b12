// The one exception that fusenorm's layers throw. The C entry points turn it into a status.

#ifndef FUSENORM_SIMD_BASE_FAILURE_H_
#define FUSENORM_SIMD_BASE_FAILURE_H_

#include <cstdarg>
#include <cstdio>
#include <stdexcept>

#include "fusenorm/fusenorm.h"

namespace fusenorm {

inline constexpr size_t kMaxMessageBytes = 2048;

class Failure : public std::runtime_error {
 public:
  Failure(fusenorm_status status, const char* message)
      : std::runtime_error(message), status_(status) {}
  fusenorm_status status() const { return status_; }

 private:
  fusenorm_status status_;
};

// Throws a Failure. The printf-style message names the thing, its value and what would be right.
[[noreturn]] [[gnu::cold, gnu::format(printf, 2, 3)]] inline void Fail(fusenorm_status status,
                                                                       const char* format, ...) {
  char message[kMaxMessageBytes];
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(message, sizeof(message), format, arguments);
  va_end(arguments);
  throw Failure(status, message);
}

}  // namespace fusenorm

#endif  // FUSENORM_SIMD_BASE_FAILURE_H_
