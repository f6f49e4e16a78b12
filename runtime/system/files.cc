#include "runtime/system/files.h"

#include <fcntl.h>
#include <unistd.h>

#if defined(_WIN32)
#include <io.h>
#include <windows.h>
#endif

#include <algorithm>
#include <cerrno>

namespace fusenorm {

// Some systems refuse a larger transfer.
constexpr size_t kMostBytesAtOnce = size_t{1} << 30;

#if defined(_WIN32)

// Not by the standard library, which throws if the text is malformed.
std::filesystem::path PathOf(std::string_view text) {
  std::wstring wide(text.size(), 0);
  wide.resize(MultiByteToWideChar(CP_UTF8, 0, text.data(), text.size(), wide.data(), wide.size()));
  return wide;
}

std::string TextOf(const std::filesystem::path& path) {
  const std::wstring& wide = path.native();
  std::string text(3 * wide.size(), 0);
  text.resize(WideCharToMultiByte(CP_UTF8, 0, wide.data(), wide.size(), text.data(), text.size(),
                                  nullptr, nullptr));
  return text;
}

ReadableFile::ReadableFile(const std::filesystem::path& path)
    : descriptor_(_wopen(path.c_str(), _O_RDONLY | _O_BINARY | _O_NOINHERIT)) {}

int64_t ReadableFile::Size() const { return descriptor_ < 0 ? -1 : _filelengthi64(descriptor_); }

int64_t ReadableFile::ReadSome(uint64_t offset, size_t bytes, void* out) const {
  OVERLAPPED place{};
  place.Offset = offset, place.OffsetHigh = offset >> 32;
  DWORD count = 0;
  const auto file = reinterpret_cast<HANDLE>(_get_osfhandle(descriptor_));
  if (ReadFile(file, out, std::min(bytes, kMostBytesAtOnce), &count, &place) != 0) return count;
  errno = EIO;
  return GetLastError() == ERROR_HANDLE_EOF ? 0 : -1;
}

#else

std::filesystem::path PathOf(std::string_view text) { return text; }
std::string TextOf(const std::filesystem::path& path) { return path; }

ReadableFile::ReadableFile(const std::filesystem::path& path)
    : descriptor_(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {}

int64_t ReadableFile::Size() const {
  return descriptor_ < 0 ? -1 : lseek(descriptor_, 0, SEEK_END);
}

int64_t ReadableFile::ReadSome(uint64_t offset, size_t bytes, void* out) const {
  while (true) {
    const ssize_t count =
        pread(descriptor_, out, std::min(bytes, kMostBytesAtOnce), static_cast<off_t>(offset));
    if (count >= 0 || errno != EINTR) return count;
  }
}

#endif

ReadableFile::~ReadableFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

}  // namespace fusenorm
