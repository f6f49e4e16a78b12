// C entry points for errors, the version and SIMD targets.

#include <cstdio>
#include <exception>
#include <new>

#include "runtime/api/guard.h"
#include "simd/base/types.h"
#include "simd/dispatch/target.h"

namespace fusenorm {
namespace {

thread_local char last_error[kMaxMessageBytes];

fusenorm_status Record(fusenorm_status status, const char* message) {
  std::snprintf(last_error, sizeof(last_error), "%s", message);
  return status;
}

}  // namespace

fusenorm_status RecordCurrentException() noexcept {
  try {
    throw;
  } catch (const Failure& failure) {
    return Record(failure.status(), failure.what());
  } catch (const std::bad_alloc&) {
    return Record(FUSENORM_OUT_OF_MEMORY, "out of memory");
  } catch (const std::exception& exception) {
    return Record(FUSENORM_INTERNAL_ERROR, exception.what());
  } catch (...) {
    return Record(FUSENORM_INTERNAL_ERROR, "the host's parallel_for threw an exception");
  }
}

}  // namespace fusenorm

const char* fusenorm_last_error() { return fusenorm::last_error; }

const char* fusenorm_version() { return FUSENORM_VERSION; }

fusenorm_status fusenorm_target(const char** name) {
  return fusenorm::Guard([&] {
    fusenorm::RequireNonNull(name, "name");
    *name = fusenorm::simd::CompiledTargets()[fusenorm::simd::ActiveTarget()].name;
  });
}

const char* fusenorm_compiled_target(size_t index, int* supported) {
  const auto targets = fusenorm::simd::CompiledTargets();
  if (index >= targets.size()) return nullptr;
  if (supported != nullptr) *supported = targets[index].supported ? 1 : 0;
  return targets[index].name;
}

const char* fusenorm_type_name(fusenorm_type type, size_t* values, size_t* bytes) {
  if (!fusenorm::IsKnown(type)) return nullptr;
  const fusenorm::TypeInfo& info = fusenorm::InfoOf(type);
  if (values != nullptr) *values = info.values;
  if (bytes != nullptr) *bytes = info.bytes;
  return info.name;
}
