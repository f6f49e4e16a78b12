// Memory with an inaccessible page on each side, so that a stray read or write crashes the test.

#ifndef FUSENORM_TESTS_SUPPORT_GUARDED_BUFFER_H_
#define FUSENORM_TESTS_SUPPORT_GUARDED_BUFFER_H_

#if defined(_WIN32)
#define NOGDI
#define WIN32_LEAN_AND_MEAN
#include <windows.h>
#else
#include <sys/mman.h>
#include <unistd.h>
#endif

#include <cstddef>
#include <cstdint>
#include <new>

namespace fusenorm::test {

class GuardedBuffer {
 public:
  // The bytes touch the guard before them if `at_start`, and otherwise the one after.
  GuardedBuffer(size_t bytes, bool at_start) {
    const size_t page = PageBytes(), inner = (bytes + page - 1) / page * page;
    length_ = inner + 2 * page;
    Map();
    data_ = static_cast<uint8_t*>(mapping_) + page;
    if (inner != 0) Allow(data_, inner, true);  // QEMU refuses a length of 0.
    if (!at_start) data_ += inner - bytes;
  }
  GuardedBuffer(const GuardedBuffer&) = delete;
  GuardedBuffer& operator=(const GuardedBuffer&) = delete;

  uint8_t* data() const { return data_; }

  // Makes that page of a buffer of whole pages inaccessible too.
  void Forbid(size_t page) const { Allow(data_ + page * PageBytes(), PageBytes(), false); }

#if defined(_WIN32)
  static size_t PageBytes() { return 4096; }
  ~GuardedBuffer() { VirtualFree(mapping_, 0, MEM_RELEASE); }

 private:
  void Map() { mapping_ = VirtualAlloc(nullptr, length_, MEM_RESERVE | MEM_COMMIT, PAGE_NOACCESS); }
  static void Allow(void* start, size_t bytes, bool allowed) {
    DWORD old = 0;
    if (!VirtualProtect(start, bytes, allowed ? PAGE_READWRITE : PAGE_NOACCESS, &old))
      throw std::bad_alloc();
  }
#else
  static size_t PageBytes() { return sysconf(_SC_PAGESIZE); }
  ~GuardedBuffer() { munmap(mapping_, length_); }

 private:
  void Map() {
    mapping_ = mmap(nullptr, length_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping_ == MAP_FAILED) throw std::bad_alloc();
  }
  static void Allow(void* start, size_t bytes, bool allowed) {
    if (mprotect(start, bytes, allowed ? PROT_READ | PROT_WRITE : PROT_NONE) != 0)
      throw std::bad_alloc();
  }
#endif

  void* mapping_;
  size_t length_;
  uint8_t* data_;
};

}  // namespace fusenorm::test

#endif  // FUSENORM_TESTS_SUPPORT_GUARDED_BUFFER_H_
