// What the two programs that call fusenorm share.

#ifndef FUSENORM_BENCH_NORMS_PROGRAMS_FUSENORM_CALLS_H_
#define FUSENORM_BENCH_NORMS_PROGRAMS_FUSENORM_CALLS_H_

#include <stdexcept>
#include <string>

#include "fusenorm/fusenorm.h"

namespace fusenorm::bench {

inline void ThrowUnlessOk(fusenorm_status status) {
  if (status != FUSENORM_OK) throw std::runtime_error(fusenorm_last_error());
}

inline std::string VersionAndTarget() {
  const char* target = nullptr;
  ThrowUnlessOk(fusenorm_target(&target));
  return std::string(fusenorm_version()) + ", " + target;
}

}  // namespace fusenorm::bench

#endif  // FUSENORM_BENCH_NORMS_PROGRAMS_FUSENORM_CALLS_H_
