// A temporary folder that is removed with everything in it.

#ifndef FUSENORM_TESTS_SUPPORT_SCRATCH_FOLDER_H_
#define FUSENORM_TESTS_SUPPORT_SCRATCH_FOLDER_H_

#include <filesystem>
#include <fstream>
#include <iterator>
#include <random>
#include <stdexcept>
#include <string>
#include <string_view>

namespace fusenorm {

inline std::string ReadWholeFile(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw std::runtime_error("cannot read " + path);
  return {std::istreambuf_iterator<char>(file), {}};
}

class ScratchFolder {
 public:
  ScratchFolder() : path_((std::filesystem::temp_directory_path() / "fusenorm-").string()) {
    path_ += std::to_string(std::random_device{}());
    if (!std::filesystem::create_directory(path_))
      throw std::runtime_error("cannot create " + path_);
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const std::string& path() const { return path_; }
  std::string operator/(const std::string& name) const { return path_ + '/' + name; }

  // Replaces the file, or a link of that name. Returns its path.
  std::string Write(const std::string& name, std::string_view bytes) const {
    std::string path = *this / name;
    std::filesystem::remove(path);
    if (!(std::ofstream(path, std::ios::binary) << bytes << std::flush)) {
      throw std::runtime_error("cannot write " + path);
    }
    return path;
  }

  size_t CountEntries() const {
    return std::distance(std::filesystem::directory_iterator(path_), {});
  }

 private:
  std::string path_;
};

}  // namespace fusenorm

#endif  // FUSENORM_TESTS_SUPPORT_SCRATCH_FOLDER_H_
