#include "runtime/hosts/llama/library.h"

#include <dlfcn.h>

#if !defined(__APPLE__)
#include <link.h>
#endif

#include <vector>

namespace fusenorm::llama {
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

}  // namespace fusenorm::llama
