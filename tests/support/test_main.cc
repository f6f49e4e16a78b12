// Every test program's main: says which SIMD target runs, and exits with 77 if it cannot.

#include <gtest/gtest.h>

#include <cstdio>

#include "fusenorm/fusenorm.h"

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  const char* target = nullptr;
  if (fusenorm_target(&target) != FUSENORM_OK) {
    std::printf("SKIPPED: %s\n", fusenorm_last_error());
    return 77;
  }
  std::printf("SIMD target: %s\n", target);
  return RUN_ALL_TESTS();
}
