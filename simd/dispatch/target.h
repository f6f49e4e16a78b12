// Chooses the SIMD target, and selects its table of kernels. Highway's own dispatch is not used:
// its state is shared with a host that also uses Highway.

#ifndef FUSENORM_SIMD_DISPATCH_TARGET_H_
#define FUSENORM_SIMD_DISPATCH_TARGET_H_

#include <cstddef>
#include <span>

namespace fusenorm::simd {

struct Target {
  const char* name;
  bool supported;  // By this CPU.
};

// Best first.
std::span<const Target> CompiledTargets();

// An index into CompiledTargets(). Throws Failure if FUSENORM_TARGET names one that cannot run.
size_t ActiveTarget();

}  // namespace fusenorm::simd

#if defined(__x86_64__)
#define FUSENORM_FOR_EACH_TARGET(X, arg) X(avx512, arg) X(avx2, arg) X(baseline, arg)
#elif defined(__aarch64__)
#define FUSENORM_FOR_EACH_TARGET(X, arg) X(neon, arg) X(baseline, arg)
#else
#define FUSENORM_FOR_EACH_TARGET(X, arg) X(baseline, arg)
#endif

#define FUSENORM_TABLE_DECLARATION(target, Table) \
  namespace target {                              \
  extern const Table k##Table;                    \
  }
#define FUSENORM_TABLE_ADDRESS(target, Table) &target::k##Table,

// Within fusenorm::simd, for a struct `Foo` of function pointers: declares `kFoo`, which a kernel
// source defines in each target's namespace, and defines ActiveFoo() to return the one in use.
#define FUSENORM_DECLARE_KERNELS(Table)                           \
  FUSENORM_FOR_EACH_TARGET(FUSENORM_TABLE_DECLARATION, Table)     \
  inline const Table& Active##Table() {                           \
    static const Table* const kTables[] = {                       \
        FUSENORM_FOR_EACH_TARGET(FUSENORM_TABLE_ADDRESS, Table)}; \
    static const Table* const kActive = kTables[ActiveTarget()];  \
    return *kActive;                                              \
  }

#endif  // FUSENORM_SIMD_DISPATCH_TARGET_H_
