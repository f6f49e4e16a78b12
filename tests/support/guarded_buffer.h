// Memory with an inaccessible page on each side, so that a stray read or write crashes the test.

#ifndef FUSENORM_TESTS_SUPPORT_GUARDED_BUFFER_H_
#define FUSENORM_TESTS_SUPPORT_GUARDED_BUFFER_H_

#include <sys/mman.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <new>

namespace fusenorm::test {

class GuardedBuffer {
 public:
  // The bytes touch the guard before them if `at_start`, and otherwise the one after.
  GuardedBuffer(size_t bytes, bool at_start) {
    const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
    const size_t inner = (bytes + page - 1) / page * page;
    length_ = inner + 2 * page;
    mapping_ = mmap(nullptr, length_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping_ == MAP_FAILED) throw std::bad_alloc();
    data_ = static_cast<uint8_t*>(mapping_) + page;
    // QEMU refuses a length of 0.
    if (inner != 0 && mprotect(data_, inner, PROT_READ | PROT_WRITE) != 0) throw std::bad_alloc();
    if (!at_start) data_ += inner - bytes;
  }
  ~GuardedBuffer() { munmap(mapping_, length_); }
  GuardedBuffer(const GuardedBuffer&) = delete;
  GuardedBuffer& operator=(const GuardedBuffer&) = delete;

  uint8_t* data() const { return data_; }

 private:
  void* mapping_;
  size_t length_;
  uint8_t* data_;
};

}  // namespace fusenorm::test

#endif  // FUSENORM_TESTS_SUPPORT_GUARDED_BUFFER_H_
