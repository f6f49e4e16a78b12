// Puts the thread in the least standard floating-point mode that a host might leave it in.

#ifndef FUSENORM_TESTS_SUPPORT_FLOAT_MODES_H_
#define FUSENORM_TESTS_SUPPORT_FLOAT_MODES_H_

#include <cfenv>

namespace fusenorm::test {

// Subnormals flushed to zero, rounding upward and, on x86, traps for invalid operations, division
// by zero and overflow, until the scope ends.
class OddFloatMode {
 public:
  OddFloatMode() {
    std::fegetenv(&saved_);
    std::fesetround(FE_UPWARD);
#if defined(__x86_64__)
    __builtin_ia32_ldmxcsr((__builtin_ia32_stmxcsr() | 0x8040) & ~0x680);
#elif defined(__aarch64__)
    unsigned long mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    asm volatile("msr fpcr, %0" : : "r"(mode | 1 << 24));
#endif
  }
  ~OddFloatMode() { std::fesetenv(&saved_); }
  OddFloatMode(const OddFloatMode&) = delete;
  OddFloatMode& operator=(const OddFloatMode&) = delete;

  // Asks the arithmetic itself.
  static bool InForce() {
    volatile float tiny = 0x1p-126f;
    volatile float one = 1;
#if defined(__x86_64__) || defined(__aarch64__)
    if (tiny * 0.5f != 0) return false;
#endif
    return one + tiny > 1;
  }

 private:
  std::fenv_t saved_;
};

}  // namespace fusenorm::test

#endif  // FUSENORM_TESTS_SUPPORT_FLOAT_MODES_H_
