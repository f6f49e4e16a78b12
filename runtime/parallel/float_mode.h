// Runs a scope in IEEE's default floating-point mode, whatever the thread's own mode is.

#ifndef FUSENORM_RUNTIME_PARALLEL_FLOAT_MODE_H_
#define FUSENORM_RUNTIME_PARALLEL_FLOAT_MODE_H_

#include <cfenv>
#include <cstdint>

namespace fusenorm {

// Round to nearest, subnormals kept, traps off. The usual case, a thread already in that mode,
// costs one register read.
class DefaultFloatMode {
 public:
  DefaultFloatMode() {
    if (Differs(saved_)) Write(kDefault);
  }
  ~DefaultFloatMode() {
    if (Differs(saved_)) Write(saved_);
  }
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;

  static bool IsOn() { return !Differs(Read()); }

 private:
#if defined(__x86_64__)
  using Mode = uint32_t;
  static constexpr Mode kDefault = 0x1F80;
  static constexpr Mode kStickyFlags = 0x3F;
  static Mode Read() {
    Mode mode = 0;
    asm volatile("stmxcsr %0" : "=m"(mode));
    return mode;
  }
  static void Write(Mode mode) { asm volatile("ldmxcsr %0" : : "m"(mode) : "memory"); }
  static bool Differs(Mode mode) { return (mode & ~kStickyFlags) != kDefault; }
#elif defined(__aarch64__)
  using Mode = uint64_t;
  static constexpr Mode kDefault = 0;
  static Mode Read() {
    Mode mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void Write(Mode mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
  static bool Differs(Mode mode) { return mode != kDefault; }
#else
  using Mode = int;
  static constexpr Mode kDefault = FE_TONEAREST;
  static Mode Read() { return std::fegetround(); }
  static void Write(Mode mode) { std::fesetround(mode); }
  static bool Differs(Mode mode) { return mode != kDefault; }
#endif

  const Mode saved_ = Read();
};

}  // namespace fusenorm

#endif  // FUSENORM_RUNTIME_PARALLEL_FLOAT_MODE_H_
