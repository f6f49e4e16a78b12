// Paths, and files that are read by position. A path's text is UTF-8 on Windows.

#ifndef FUSENORM_RUNTIME_SYSTEM_FILES_H_
#define FUSENORM_RUNTIME_SYSTEM_FILES_H_

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>

namespace fusenorm {

std::filesystem::path PathOf(std::string_view text);
std::string TextOf(const std::filesystem::path& path);

// What fails here leaves its reason in errno.
class ReadableFile {
 public:
  // It does not wait for a pipe's writer.
  explicit ReadableFile(const std::filesystem::path& path);
  ReadableFile(ReadableFile&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  ~ReadableFile();

  // Negative if it did not open.
  int64_t Size() const;
  // The count of bytes read, which is 0 at the end and negative after a failure. Safe from several
  // threads.
  int64_t ReadSome(uint64_t offset, size_t bytes, void* out) const;

 private:
  int descriptor_;
};

}  // namespace fusenorm

#endif  // FUSENORM_RUNTIME_SYSTEM_FILES_H_
