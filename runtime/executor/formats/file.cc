#include "runtime/executor/formats/file.h"

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "simd/base/failure.h"

namespace fusenorm::io {
namespace {

constexpr std::string_view kLfsPointerStart = "version https://git-lfs";

namespace fs = std::filesystem;

[[noreturn]] void Cannot(const char* verb, const std::string& path, int code = errno) {
  Fail(FUSENORM_BAD_FILE, "cannot %s %s: %s", verb, path.c_str(),
       std::generic_category().message(code).c_str());
}

fs::file_status StatusOf(const char* verb, const std::string& path) {
  std::error_code error;
  const fs::file_status status = fs::status(PathOf(path), error);
  if (error) Cannot(verb, path, error.default_error_condition().value());
  return status;
}

ReadableFile OpenRegular(const std::string& path) {
  if (const fs::file_status status = StatusOf("open", path); !fs::is_regular_file(status)) {
    Fail(FUSENORM_BAD_FILE, "%s is %s; a regular file is needed", path.c_str(),
         fs::is_directory(status) ? "a folder" : "a pipe or a device");
  }
  return ReadableFile(PathOf(path));
}

}  // namespace

InputFile::InputFile(std::string path) : path_(std::move(path)), file_(OpenRegular(path_)) {
  const int64_t size = file_.Size();
  if (size < 0) Cannot("open", path_);
  size_ = size;
  if (size_ >= kLfsPointerStart.size() &&
      ReadText(0, kLfsPointerStart.size()) == kLfsPointerStart) {
    Fail(FUSENORM_BAD_FILE, "%s is a Git LFS pointer, not the file itself: run `git lfs pull`",
         path_.c_str());
  }
}

void InputFile::Read(uint64_t offset, size_t bytes, void* out) const {
  for (size_t done = 0; done < bytes;) {
    const int64_t count =
        file_.ReadSome(offset + done, bytes - done, static_cast<char*>(out) + done);
    if (count < 0) Cannot("read", path_);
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
  std::error_code absent;
  return fs::exists(fs::symlink_status(PathOf(path), absent));
}

std::string PathIn(const std::string& folder, std::string_view name) {
  if (!fs::is_directory(StatusOf("open the model folder", folder))) {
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
