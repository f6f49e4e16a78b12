// Files through the standard library's streams.

#include "runtime/hosts/cli/files.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <random>
#include <system_error>
#include <utility>

#include "runtime/hosts/cli/message.h"
#include "runtime/system/command.h"
#include "runtime/system/files.h"

namespace fusenorm::cli {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void Cannot(const char* verb, const std::string& path, int code = errno) {
  Throw(FUSENORM_BAD_FILE, "cannot ", verb, ' ', path, ": ", std::generic_category().message(code));
}

}  // namespace

InputStream::InputStream(std::string path) : path_(std::move(path)) {
  std::error_code error;
  const fs::file_status status = fs::status(PathOf(path_), error);
  if (error) Cannot("open", path_, error.default_error_condition().value());
  if (!fs::is_regular_file(status)) {
    Throw(FUSENORM_BAD_FILE, path_, " is ",
          fs::is_directory(status) ? "a folder" : "a pipe or a device",
          "; a regular file is needed");
  }
  stream_.open(PathOf(path_), std::ios::binary);
  if (!stream_) Cannot("open", path_);
  size_ = fs::file_size(PathOf(path_));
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

OutputFile::OutputFile(std::string path) : path_(std::move(path)), target_(PathOf(path_)) {
  if (path_.empty()) Throw(FUSENORM_BAD_FILE, "cannot write to a file whose name is empty");
  std::error_code error;
  const fs::file_status old = fs::status(PathOf(path_), error);
  if (!fs::status_known(old))
    Cannot("write", path_, error.default_error_condition().value());  // As for a loop of links.
  while (!IsDescriptor(target_) && fs::is_symlink(target_, error)) {
    target_ = target_.parent_path() / fs::read_symlink(target_);
  }
  if (fs::exists(old) && !fs::is_regular_file(old)) {
    file_ = OpenToWrite(PathOf(path_));
  } else if (fs::exists(old) && IsDescriptor(target_)) {
    // Opening it anew would lose the shell's position in it, or its `>>`.
    file_ = fdopen(dup(std::stoi(TextOf(target_.filename()))), "wb");
  } else if (!fs::exists(old) || IsWritable(target_)) {  // A rename would not ask.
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
  std::error_code absent;
  if (!temporary_.empty()) fs::remove(temporary_, absent);
  ForgetTemporary();
}

void OutputFile::Append(std::string_view bytes) {
  if (bytes.empty()) return;  // Its pointer may be null.
  if (std::fwrite(bytes.data(), 1, bytes.size(), file_) != bytes.size()) Cannot("write", path_);
}

void OutputFile::Commit() {
  if (std::fclose(std::exchange(file_, nullptr)) != 0) Cannot("write", path_);
  std::error_code error;
  if (!temporary_.empty()) fs::rename(temporary_, target_, error);
  if (error) Cannot("write", path_, error.default_error_condition().value());
  temporary_.clear();
}

}  // namespace fusenorm::cli
