// Files through POSIX descriptors.

#include "runtime/executor/formats/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "simd/base/failure.h"

namespace fusenorm::io {
namespace {

constexpr std::string_view kLfsPointerStart = "version https://git-lfs";
// Some systems refuse a larger transfer.
constexpr size_t kMaxTransferBytes = size_t{1} << 30;

[[noreturn]] void FailWithErrno(const char* verb, const std::string& path) {
  const int code = errno;
  Fail(FUSENORM_BAD_FILE, "cannot %s %s: %s", verb, path.c_str(),
       std::generic_category().message(code).c_str());
}

}  // namespace

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

// Without O_NONBLOCK, opening a pipe would wait for a writer.
InputFile::InputFile(std::string path)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  struct stat status {};
  if (descriptor_.get() < 0 || fstat(descriptor_.get(), &status) != 0) FailWithErrno("open", path_);
  if (!S_ISREG(status.st_mode)) {
    Fail(FUSENORM_BAD_FILE, "%s is %s; a regular file is needed", path_.c_str(),
         S_ISDIR(status.st_mode) ? "a folder" : "a pipe or a device");
  }
  size_ = status.st_size;
  if (size_ >= kLfsPointerStart.size() &&
      ReadText(0, kLfsPointerStart.size()) == kLfsPointerStart) {
    Fail(FUSENORM_BAD_FILE, "%s is a Git LFS pointer, not the file itself: run `git lfs pull`",
         path_.c_str());
  }
}

void InputFile::Read(uint64_t offset, size_t bytes, void* out) const {
  for (size_t done = 0; done < bytes;) {
    const ssize_t count =
        pread(descriptor_.get(), static_cast<char*>(out) + done,
              std::min(bytes - done, kMaxTransferBytes), static_cast<off_t>(offset + done));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) FailWithErrno("read", path_);
    if (count == 0) Fail(FUSENORM_BAD_FILE, "%s was truncated while it was read", path_.c_str());
    done += count;
  }
}

std::string InputFile::ReadText(uint64_t offset, size_t bytes) const {
  std::string text(bytes, '\0');
  Read(offset, bytes, text.data());
  return text;
}

bool Exists(const std::string& path) {
  struct stat status {};
  return lstat(path.c_str(), &status) == 0;
}

std::string PathIn(const std::string& folder, std::string_view name) {
  struct stat status {};
  if (stat(folder.c_str(), &status) != 0) FailWithErrno("open the model folder", folder);
  if (!S_ISDIR(status.st_mode)) {
    Fail(FUSENORM_BAD_FILE,
         "%s is not a folder: name the folder that holds config.json and the safetensors files",
         folder.c_str());
  }
  return folder + (folder.ends_with('/') ? "" : "/") + std::string(name);
}

std::string Printable(std::string_view text) {
  constexpr size_t kMaxBytes = 200;
  constexpr std::string_view kHex = "0123456789abcdef";
  std::string line;
  for (const unsigned char byte : text.substr(0, kMaxBytes)) {
    if (byte >= ' ' && byte <= '~') {
      line += static_cast<char>(byte);
    } else {
      line += {'\\', 'x', kHex[byte >> 4], kHex[byte & 15]};
    }
  }
  return text.size() > kMaxBytes ? line + "..." : line;
}

std::string ShapeText(std::span<const size_t> shape) {
  std::string text;
  for (const size_t extent : shape) text += (text.empty() ? "" : ", ") + std::to_string(extent);
  return '[' + Printable(text) + ']';
}

size_t ArrayBytes(std::span<const size_t> shape, size_t element_bytes) {
  size_t bytes = element_bytes;
  for (const size_t extent : shape) {
    if (extent != 0 && __builtin_mul_overflow(bytes, extent, &bytes)) return SIZE_MAX;
  }
  return std::find(shape.begin(), shape.end(), 0) == shape.end() ? bytes : 0;
}

}  // namespace fusenorm::io
