// What the programs that call fusenorm share.

#ifndef FUSENORM_BENCH_DRIVER_OUR_LIBRARY_H_
#define FUSENORM_BENCH_DRIVER_OUR_LIBRARY_H_

#include <string>

#include "fusenorm/fusenorm.hpp"

namespace fusenorm::bench {

inline std::string VersionAndTarget() {
  return std::string(fusenorm_version()) + ", " + std::string(TargetName());
}

}  // namespace fusenorm::bench

#endif  // FUSENORM_BENCH_DRIVER_OUR_LIBRARY_H_
