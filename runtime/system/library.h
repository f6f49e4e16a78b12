// The process's shared libraries, however it has loaded them.

#ifndef FUSENORM_RUNTIME_SYSTEM_LIBRARY_H_
#define FUSENORM_RUNTIME_SYSTEM_LIBRARY_H_

namespace fusenorm {

// One that is loaded already, with those that it needs. On Windows it is with all but our own.
class Library {
 public:
  // The one that holds this code.
  explicit Library(const void* address);
  Library(const Library&) = delete;
  Library& operator=(const Library&) = delete;
  ~Library();

  // Null if it has no such function.
  void* Find(const char* name) const;

 private:
  void* handle_;
};

// For a function that we define too: the one that `caller` would have called without us, or null.
void* ReplacedFunction(const char* name, const void* ours, const void* caller);

// The library that holds this code is then never unloaded. Elsewhere the linker sees to that.
#if defined(_WIN32)
void StayLoaded();
#else
inline void StayLoaded() {}
#endif

}  // namespace fusenorm

#endif  // FUSENORM_RUNTIME_SYSTEM_LIBRARY_H_
