// What every fuzz target holds a reader to: it succeeds, or fails with a one-line message.

#ifndef FUSENORM_TESTS_FUZZ_FUZZ_SUPPORT_H_
#define FUSENORM_TESTS_FUZZ_FUZZ_SUPPORT_H_

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "fusenorm/fusenorm.hpp"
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

inline void RequireExplanation(fusenorm_status status, const char* text) {
  const std::string_view message = text;
  Require(status != FUSENORM_INTERNAL_ERROR, text);
  Require(message.find(FuzzFolder().path()) != message.npos, "a message names its file");
  Require(std::none_of(message.begin(), message.end(), [](unsigned char c) { return c < ' '; }),
          "a message has no control characters");
}

// The library throws Failure, and the command Error. Any other exception ends the process, which
// the fuzzer reports.
template <class Read>
void SucceedsOrExplains(Read read) {
  try {
    read();
  } catch (const Failure& failure) {
    RequireExplanation(failure.status(), failure.what());
  } catch (const Error& error) {
    RequireExplanation(error.status(), error.what());
  }
}

}  // namespace fusenorm

#endif  // FUSENORM_TESTS_FUZZ_FUZZ_SUPPORT_H_
