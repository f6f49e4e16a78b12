#include "runtime/system/library.h"

#if defined(_WIN32)
#include <windows.h>
// After that.
#include <psapi.h>
#else
#include <dlfcn.h>
#if !defined(__APPLE__)
#include <link.h>
#endif
#endif

#include <vector>

namespace fusenorm {

#if defined(_WIN32)

namespace {

HMODULE ModuleOf(const void* address, DWORD flags) {
  HMODULE module = nullptr;
  GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | flags, static_cast<LPCWSTR>(address),
                     &module);
  return module;
}

HMODULE OurModule(DWORD flags) { return ModuleOf(reinterpret_cast<void*>(StayLoaded), flags); }

}  // namespace

void StayLoaded() { OurModule(GET_MODULE_HANDLE_EX_FLAG_PIN); }

Library::Library(const void* address) : handle_(ModuleOf(address, 0)) {}

Library::~Library() { FreeLibrary(static_cast<HMODULE>(handle_)); }

void* Library::Find(const char* name) const {
  std::vector<HMODULE> all(4096, static_cast<HMODULE>(handle_));
  DWORD bytes = 0;
  EnumProcessModules(GetCurrentProcess(), all.data() + 1, (all.size() - 1) * sizeof(HMODULE),
                     &bytes);
  const HMODULE ours = OurModule(GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT);
  for (size_t i = 0; i <= bytes / sizeof(HMODULE) && i < all.size(); ++i) {
    const FARPROC found = all[i] == ours ? nullptr : GetProcAddress(all[i], name);
    if (found != nullptr) return reinterpret_cast<void*>(found);
  }
  return nullptr;
}

void* ReplacedFunction(const char* name, const void* /*ours*/, const void* caller) {
  return Library(caller).Find(name);
}

#else

namespace {

// An address in each library.
std::vector<const void*> LoadedLibraries() {
  std::vector<const void*> all;
#if !defined(__APPLE__)
  dl_iterate_phdr(
      [](dl_phdr_info* library, size_t /*size*/, void* found) {
        static_cast<std::vector<const void*>*>(found)->push_back(library->dlpi_phdr);
        return 0;
      },
      &all);
#endif
  return all;
}

}  // namespace

Library::Library(const void* address) {
  Dl_info info{};
  handle_ = dladdr(address, &info) != 0 ? dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : nullptr;
  if (handle_ == nullptr) handle_ = dlopen(nullptr, RTLD_LAZY);  // It is the program itself.
}

Library::~Library() { dlclose(handle_); }

void* Library::Find(const char* name) const { return dlsym(handle_, name); }

void* ReplacedFunction(const char* name, const void* ours, const void* caller) {
  if (void* next = dlsym(RTLD_NEXT, name)) return next;
  const auto in = [&](const void* address) {
    void* found = Library(address).Find(name);
    return found == ours ? nullptr : found;
  };
  if (void* found = in(caller)) return found;
  // A call in a function's last statement seems to come from that function's caller.
  for (const void* address : LoadedLibraries()) {
    if (void* found = in(address)) return found;
  }
  return nullptr;
}

#endif

}  // namespace fusenorm
