// Files through the standard library's streams.

#include "runtime/hosts/cli/files.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <climits>
#include <csignal>
#include <random>
#include <system_error>
#include <utility>

#include "runtime/hosts/cli/message.h"

namespace fusenorm::cli {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void Cannot(const char* verb, const std::string& path, int code = errno) {
  Throw(FUSENORM_BAD_FILE, "cannot ", verb, ' ', path, ": ", std::generic_category().message(code));
}

// Whether the name stands for one of this process's descriptors, as /dev/stdout's target does.
bool IsDescriptor(const fs::path& path) {
  std::error_code absent;
  return fs::equivalent(path.parent_path(), "/dev/fd", absent);
}

// For the signal handler, which may run on any thread, and so must not follow a pointer.
char temporary_path[PATH_MAX];
std::atomic<bool> has_temporary{false};

void RemoveTemporaryAndEnd(int signal) {
  if (has_temporary) unlink(temporary_path);
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

// The handler learns the name first, so that the file never exists without it.
std::FILE* CreateTemporary(const fs::path& path) {
  const int length = std::snprintf(temporary_path, sizeof(temporary_path), "%s", path.c_str());
  has_temporary = length < PATH_MAX;
  std::FILE* file = std::fopen(path.c_str(), "wbx");
  if (file == nullptr) has_temporary = false;
  return file;
}

}  // namespace

void RemoveTemporaryFileOnSignals() {
  for (const int signal : {SIGHUP, SIGINT, SIGQUIT, SIGPIPE, SIGTERM, SIGXCPU}) {
    if (std::signal(signal, RemoveTemporaryAndEnd) == SIG_IGN) std::signal(signal, SIG_IGN);
  }
}

InputStream::InputStream(std::string path) : path_(std::move(path)) {
  std::error_code error;
  const fs::file_status status = fs::status(path_, error);
  if (error) Cannot("open", path_, error.value());
  if (!fs::is_regular_file(status)) {
    Throw(FUSENORM_BAD_FILE, path_, " is ",
          fs::is_directory(status) ? "a folder" : "a pipe or a device",
          "; a regular file is needed");
  }
  stream_.open(path_, std::ios::binary);
  if (!stream_) Cannot("open", path_);
  size_ = fs::file_size(path_);
  constexpr std::string_view kLfs = "version https://git-lfs";
  if (Read(std::min(size_, kLfs.size())) == kLfs) {
    Throw(FUSENORM_BAD_FILE, path_,
          " is a Git LFS pointer, not the file itself: run `git lfs pull`");
  }
  stream_.seekg(0);
}

void InputStream::Read(size_t bytes, void* out) {
  if (stream_.read(static_cast<char*>(out), static_cast<std::streamsize>(bytes))) return;
  if (stream_.bad()) Cannot("read", path_);
  Throw(FUSENORM_BAD_FILE, path_, " was truncated while it was read");
}

std::string InputStream::Read(size_t bytes) {
  std::string text(bytes, '\0');
  Read(bytes, text.data());
  return text;
}

OutputFile::OutputFile(std::string path) : path_(std::move(path)), target_(path_) {
  if (path_.empty()) Throw(FUSENORM_BAD_FILE, "cannot write to a file whose name is empty");
  std::error_code error;
  const fs::file_status old = fs::status(path_, error);
  if (!fs::status_known(old)) Cannot("write", path_, error.value());  // As for a loop of links.
  while (!IsDescriptor(target_) && fs::is_symlink(target_, error)) {
    target_ = target_.parent_path() / fs::read_symlink(target_);
  }
  if (fs::exists(old) && !fs::is_regular_file(old)) {
    file_ = std::fopen(path_.c_str(), "wb");
  } else if (fs::exists(old) && IsDescriptor(target_)) {
    // Opening it anew would lose the shell's position in it, or its `>>`.
    file_ = fdopen(dup(std::stoi(target_.filename())), "wb");
  } else if (!fs::exists(old) || access(path_.c_str(), W_OK) == 0) {  // A rename would not ask.
    temporary_ = target_.parent_path() / (".fusenorm-" + std::to_string(std::random_device{}()));
    file_ = CreateTemporary(temporary_);
  }
  if (file_ == nullptr) Cannot("write", path_);
  if (fs::exists(old) && !temporary_.empty()) {
    fs::permissions(temporary_, old.permissions() & fs::perms::all, error);  // FAT has no modes.
  }
}

OutputFile::~OutputFile() {
  if (file_ != nullptr) std::fclose(file_);
  if (!temporary_.empty()) std::remove(temporary_.c_str());
  has_temporary = false;
}

void OutputFile::Append(std::string_view bytes) {
  if (bytes.empty()) return;  // Its pointer may be null.
  if (std::fwrite(bytes.data(), 1, bytes.size(), file_) != bytes.size()) Cannot("write", path_);
}

void OutputFile::Commit() {
  if (std::fclose(std::exchange(file_, nullptr)) != 0 ||
      (!temporary_.empty() && std::rename(temporary_.c_str(), target_.c_str()) != 0)) {
    Cannot("write", path_);
  }
  temporary_.clear();
}

}  // namespace fusenorm::cli
