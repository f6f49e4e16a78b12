// What every fuzz target holds a reader to: it succeeds, or throws Failure with a one-line message.

#ifndef FUSENORM_TESTS_FUZZ_FUZZ_SUPPORT_H_
#define FUSENORM_TESTS_FUZZ_FUZZ_SUPPORT_H_

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "simd/base/failure.h"
#include "tests/support/scratch_folder.h"

namespace fusenorm {

inline void Require(bool holds, const char* promise) {
  if (holds) return;
  std::fprintf(stderr, "broken promise: %s\n", promise);
  std::abort();
}

inline const ScratchFolder& FuzzFolder() {
  static const ScratchFolder folder;
  return folder;
}

// Any other exception ends the process, which the fuzzer reports.
template <class Read>
void SucceedsOrExplains(Read read) {
  try {
    read();
  } catch (const Failure& failure) {
    std::string_view message = failure.what();
    Require(failure.status() != FUSENORM_INTERNAL_ERROR, failure.what());
    Require(message.find(FuzzFolder().path()) != message.npos, "a message names its file");
    Require(std::none_of(message.begin(), message.end(), [](unsigned char c) { return c < ' '; }),
            "a message has no control characters");
  }
}

}  // namespace fusenorm

#endif  // FUSENORM_TESTS_FUZZ_FUZZ_SUPPORT_H_
