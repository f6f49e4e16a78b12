// The host's shared libraries, however it has loaded them. Nothing else in the plug-in differs by
// system.

#ifndef FUSENORM_RUNTIME_HOSTS_LLAMA_LIBRARY_H_
#define FUSENORM_RUNTIME_HOSTS_LLAMA_LIBRARY_H_

namespace fusenorm::llama {

// One that is loaded already, with those that it needs.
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

}  // namespace fusenorm::llama

#endif  // FUSENORM_RUNTIME_HOSTS_LLAMA_LIBRARY_H_
