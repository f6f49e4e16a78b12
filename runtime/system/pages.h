// Zeroed memory straight from the system, which becomes resident only as it is used.

#ifndef FUSENORM_RUNTIME_SYSTEM_PAGES_H_
#define FUSENORM_RUNTIME_SYSTEM_PAGES_H_

#include <cstddef>
#include <memory>

#include "simd/base/rounding.h"

namespace fusenorm {

class Pages {
 public:
  // Huge pages spare a stream its TLB misses, but become resident 2 MB at a time. Small ones are
  // for memory that may stay mostly unused, so they may add up to more than the machine has.
  enum Size { kSmall, kHuge };

  Pages() = default;
  // `purpose` names the memory if there is too little.
  Pages(size_t bytes, Size size, const char* purpose);

  std::byte* data() const { return data_; }
  size_t bytes() const { return bytes_; }

 private:
  std::shared_ptr<void> mapping_;
  std::byte* data_ = nullptr;
  size_t bytes_ = 0;
};

}  // namespace fusenorm

#endif  // FUSENORM_RUNTIME_SYSTEM_PAGES_H_
