// The files that the command reads and writes. Every error names the file.

#ifndef FUSENORM_RUNTIME_HOSTS_CLI_FILES_H_
#define FUSENORM_RUNTIME_HOSTS_CLI_FILES_H_

#include <cstddef>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>

namespace fusenorm::cli {

// A regular file, read from its start.
class InputStream {
 public:
  // Refuses what is missing, not a regular file, or a Git LFS pointer.
  explicit InputStream(std::string path);

  const std::string& path() const { return path_; }
  size_t size() const { return size_; }

  // Each gives all the bytes, or fails.
  void Read(size_t bytes, void* out);
  std::string Read(size_t bytes);

 private:
  std::string path_;
  std::ifstream stream_;
  size_t size_ = 0;
};

// Fills a temporary file, which Commit renames to where the path's links lead. Until then, and if
// it is destroyed first, whatever is there stays as it was. A pipe, a device or an open descriptor
// such as /dev/stdout is written directly.
class OutputFile {
 public:
  explicit OutputFile(std::string path);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  void Append(std::string_view bytes);
  // The last call.
  void Commit();

 private:
  std::string path_;
  std::filesystem::path target_, temporary_;  // The second is empty if there is none.
  std::FILE* file_ = nullptr;
};

}  // namespace fusenorm::cli

#endif  // FUSENORM_RUNTIME_HOSTS_CLI_FILES_H_
