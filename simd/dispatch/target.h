// Chooses the SIMD target, and selects its table of kernels. Highway's own dispatch is not used:
// its state is shared with a host that also uses Highway.

#ifndef FUSENORM_SIMD_DISPATCH_TARGET_H_
#define FUSENORM_SIMD_DISPATCH_TARGET_H_

#include <cstddef>
#include <span>

#include "simd/dispatch/cpu.h"
#include "simd/dispatch/target_list.h"

namespace fusenorm::simd {

struct Target {
  const char* name;
  bool supported;  // By this CPU.
};

// Best first.
std::span<const Target> CompiledTargets();

// An index into CompiledTargets(). Throws Failure if FUSENORM_TARGET names one that cannot run.
size_t ActiveTarget();

// Of a kernel family's targets, which end with the baseline: the index of the best that this CPU
// supports and that is no better than the active one. An extension stands before its target, under
// that target's name.
size_t ChooseAmong(std::span<const Target> choices);

}  // namespace fusenorm::simd

#define FUSENORM_TABLE_DECLARATION(target, Table, base, supported) \
  namespace target {                                               \
  extern const Table k##Table;                                     \
  }
#define FUSENORM_TABLE_ADDRESS(target, Table, base, supported) &target::k##Table,
#define FUSENORM_TABLE_CHOICE(target, Table, base, supported) {#base, supported},

// Within fusenorm::simd, for a struct `Foo` of function pointers: declares `kFoo`, which a kernel
// source defines in each target's namespace, and defines ActiveFoo() to return the one in use.
#define FUSENORM_DECLARE_KERNELS(Table)                                                          \
  FUSENORM_TARGETS_OF_##Table(FUSENORM_TABLE_DECLARATION) inline const Table& Active##Table() {  \
    static const Table* const kTables[] = {FUSENORM_TARGETS_OF_##Table(FUSENORM_TABLE_ADDRESS)}; \
    static const Target kChoices[] = {FUSENORM_TARGETS_OF_##Table(FUSENORM_TABLE_CHOICE)};       \
    static const Table* const kActive = kTables[ChooseAmong(kChoices)];                          \
    return *kActive;                                                                             \
  }

#endif  // FUSENORM_SIMD_DISPATCH_TARGET_H_
