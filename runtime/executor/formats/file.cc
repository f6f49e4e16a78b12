// Files through POSIX descriptors.

#include "runtime/executor/formats/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <random>
#include <system_error>

#include "simd/base/failure.h"

namespace fusenorm::io {
namespace {

namespace fs = std::filesystem;

constexpr const char* kOwnDescriptors = "/proc/self/fd/";
constexpr std::string_view kLfsPointerStart = "version https://git-lfs";
// Some systems refuse a larger transfer.
constexpr size_t kMaxTransferBytes = size_t{1} << 30;

[[noreturn]] void FailWithErrno(const char* verb, const std::string& path) {
  const int code = errno;
  Fail(FUSENORM_BAD_FILE, "cannot %s %s: %s", verb, path.c_str(),
       std::generic_category().message(code).c_str());
}

void WriteAll(int file, std::initializer_list<std::string_view> parts, const std::string& path) {
  for (std::string_view rest : parts) {
    while (!rest.empty()) {
      const ssize_t count = write(file, rest.data(), std::min(rest.size(), kMaxTransferBytes));
      if (count < 0 && errno == EINTR) continue;
      if (count < 0) FailWithErrno("write", path);
      rest.remove_prefix(count);
    }
  }
}

// Whether a link stands for one of this process's descriptors, as /dev/stdout's target does.
bool IsOwnDescriptor(const fs::path& link) {
  std::error_code absent;
  return fs::equivalent(link.parent_path(), kOwnDescriptors, absent);
}

// Where a chain of links ends, whether or not a file is there yet.
fs::path FollowLinks(fs::path path) {
  constexpr int kMaxLinks = 40;  // The system's own limit.
  for (int links = 0; links < kMaxLinks && !IsOwnDescriptor(path); ++links) {
    std::error_code no_link;
    const fs::path next = fs::read_symlink(path, no_link);
    if (no_link) break;
    path = path.parent_path() / next;
  }
  return path;
}

// A file with no name yet, of which a killed process leaves nothing. Negative if there are none.
int OpenUnnamed([[maybe_unused]] const fs::path& folder) {
#ifdef O_TMPFILE
  if (access(kOwnDescriptors, X_OK) == 0) {
    return open((folder / ".").c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666);
  }
#endif
  return -1;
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

void WriteAtomically(const std::string& path, std::initializer_list<std::string_view> parts) {
  struct stat old {};
  const bool exists = stat(path.c_str(), &old) == 0;
  if (!exists && errno != ENOENT) FailWithErrno("write", path);
  if (exists && !S_ISREG(old.st_mode)) {  // /dev/null or a pipe, which a rename would replace.
    const Descriptor file(open(path.c_str(), O_WRONLY | O_CLOEXEC));
    if (file.get() < 0) FailWithErrno("write", path);
    WriteAll(file.get(), parts, path);
    return;
  }
  // A rename would also replace a link, a file that the shell has opened, and a read-only file.
  const fs::path target = FollowLinks(path);
  if (exists && IsOwnDescriptor(target)) {
    WriteAll(std::stoi(target.filename()), parts, path);
    return;
  }
  if (exists && access(path.c_str(), W_OK) != 0) FailWithErrno("write", path);

  const fs::path temporary =
      target.parent_path() / (".fusenorm-" + std::to_string(std::random_device{}()));
  const int unnamed = OpenUnnamed(target.parent_path());
  Descriptor file(unnamed >= 0
                      ? unnamed
                      : open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (file.get() < 0) FailWithErrno("write", path);
  try {
    if (exists) fchmod(file.get(), old.st_mode & 0777);  // Some file systems have no modes.
    WriteAll(file.get(), parts, path);
    if (unnamed >= 0 && linkat(AT_FDCWD, (kOwnDescriptors + std::to_string(unnamed)).c_str(),
                               AT_FDCWD, temporary.c_str(), AT_SYMLINK_FOLLOW) != 0) {
      FailWithErrno("write", path);
    }
    if (close(file.Release()) != 0 || std::rename(temporary.c_str(), target.c_str()) != 0) {
      FailWithErrno("write", path);
    }
  } catch (...) {
    unlink(temporary.c_str());
    throw;
  }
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
