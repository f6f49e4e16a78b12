// Reading a file by position, and quoting a file's contents in a message.

#ifndef FUSENORM_RUNTIME_EXECUTOR_FORMATS_FILE_H_
#define FUSENORM_RUNTIME_EXECUTOR_FORMATS_FILE_H_

#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "runtime/system/files.h"

namespace fusenorm::io {

static_assert(std::endian::native == std::endian::little, "the readers assume little-endian");

// A regular file. It is read and never mapped: its pages do not add to the process's memory, and a
// file that shrinks meanwhile is an error instead of a signal.
class InputFile {
 public:
  // Refuses what is missing, not a regular file, or a Git LFS pointer.
  explicit InputFile(std::string path);

  const std::string& path() const { return path_; }
  uint64_t size() const { return size_; }

  // Fills all of `out`, or fails. Safe from several threads.
  void Read(uint64_t offset, size_t bytes, void* out) const;
  std::string ReadText(uint64_t offset, size_t bytes) const;

 private:
  std::string path_;
  ReadableFile file_;
  uint64_t size_ = 0;
};

// Whether the name is there, if only as a broken link.
bool Exists(const std::string& path);

// The path of a file in a model's folder. Fails unless `folder` is one.
std::string PathIn(const std::string& folder, std::string_view name);

// Untrusted text for a message: one short line of ASCII.
std::string Printable(std::string_view text);

// "[2, 3]".
std::string ShapeText(std::span<const size_t> shape);

// Bytes in a dense array, or SIZE_MAX if its nonzero extents overflow.
size_t ArrayBytes(std::span<const size_t> shape, size_t element_bytes);

}  // namespace fusenorm::io

#endif  // FUSENORM_RUNTIME_EXECUTOR_FORMATS_FILE_H_
