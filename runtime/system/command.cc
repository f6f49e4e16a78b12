#include "runtime/system/command.h"

#include <unistd.h>

#if defined(_WIN32)
#include <fcntl.h>
#include <io.h>
#include <windows.h>
#endif

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <initializer_list>

#include "runtime/system/files.h"

namespace fusenorm {
namespace {

namespace fs = std::filesystem;

// For the signal handler, which may run on any thread, and so must not follow a pointer.
fs::path::value_type temporary_path[32768];
std::atomic<bool> has_temporary{false};

void RemoveTemporary();
std::FILE* CreateNew(const fs::path& path);

void RemoveTemporaryOn(std::initializer_list<int> signals) {
  const auto remove_and_end = [](int signal) {
    if (has_temporary) RemoveTemporary();
    std::signal(signal, SIG_DFL);
    std::raise(signal);
  };
  for (const int signal : signals) {
    if (std::signal(signal, remove_and_end) == SIG_IGN) std::signal(signal, SIG_IGN);
  }
}

}  // namespace

// The handler learns the name first, so that the file never exists without it.
std::FILE* CreateTemporary(const fs::path& path) {
  temporary_path[path.native().copy(temporary_path, std::size(temporary_path) - 1)] = 0;
  has_temporary = true;
  std::FILE* file = CreateNew(path);
  if (file == nullptr) has_temporary = false;
  return file;
}

void ForgetTemporary() { has_temporary = false; }

#if defined(_WIN32)

namespace {

void RemoveTemporary() { DeleteFileW(temporary_path); }

// Not by fopen, whose files cannot be removed while they are open.
std::FILE* CreateNew(const fs::path& path) {
  const HANDLE file = CreateFileW(path.c_str(), GENERIC_WRITE, FILE_SHARE_DELETE, nullptr,
                                  CREATE_NEW, FILE_ATTRIBUTE_NORMAL, nullptr);
  if (file != INVALID_HANDLE_VALUE)
    return _fdopen(_open_osfhandle(reinterpret_cast<intptr_t>(file), _O_BINARY), "wb");
  errno = GetLastError() == ERROR_PATH_NOT_FOUND ? ENOENT : EACCES;
  return nullptr;
}

}  // namespace

std::vector<std::string> StartCommand(int /*argc*/, char** /*argv*/) {
  RemoveTemporaryOn({SIGINT, SIGBREAK, SIGTERM});
  static const UINT kCodePage = GetConsoleOutputCP();
  SetConsoleOutputCP(CP_UTF8);
  std::atexit([] { SetConsoleOutputCP(kCodePage); });
  // main's have lost whatever the system's code page lacks.
  int count = 0;
  wchar_t** wide = CommandLineToArgvW(GetCommandLineW(), &count);
  std::vector<std::string> arguments;
  for (int i = 1; i < count; ++i) arguments.push_back(TextOf(wide[i]));
  LocalFree(wide);
  return arguments;
}

bool IsWritable(const fs::path& path) { return _waccess(path.c_str(), W_OK) == 0; }
std::FILE* OpenToWrite(const fs::path& path) { return _wfopen(path.c_str(), L"wb"); }
bool IsDescriptor(const fs::path& /*path*/) { return false; }

#else

namespace {

void RemoveTemporary() { unlink(temporary_path); }
std::FILE* CreateNew(const fs::path& path) { return std::fopen(path.c_str(), "wbx"); }

}  // namespace

std::vector<std::string> StartCommand(int argc, char** argv) {
  // Past a limit on file size, a write then fails and is cleaned up, instead of ending the process.
  std::signal(SIGXFSZ, SIG_IGN);
  RemoveTemporaryOn({SIGHUP, SIGINT, SIGQUIT, SIGPIPE, SIGTERM, SIGXCPU});
  return {argv + (argc > 0 ? 1 : 0), argv + argc};
}

bool IsWritable(const fs::path& path) { return access(path.c_str(), W_OK) == 0; }
std::FILE* OpenToWrite(const fs::path& path) { return std::fopen(path.c_str(), "wb"); }

bool IsDescriptor(const fs::path& path) {
  std::error_code absent;
  return fs::equivalent(path.parent_path(), "/dev/fd", absent);
}

#endif

}  // namespace fusenorm
