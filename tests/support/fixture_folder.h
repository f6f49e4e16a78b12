// A copy of a checkpoint from tests/fixtures that a test may edit.

#ifndef FUSENORM_TESTS_SUPPORT_FIXTURE_FOLDER_H_
#define FUSENORM_TESTS_SUPPORT_FIXTURE_FOLDER_H_

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <string>
#include <vector>

#include "runtime/hosts/cli/npy.h"
#include "tests/support/scratch_folder.h"

namespace fusenorm {

inline std::string FixturePath(const std::string& name) { return FUSENORM_FIXTURES "/" + name; }

class FixtureFolder : public ScratchFolder {
 public:
  // "llama", or a variant such as "llama.linear", whose files are laid over its base's.
  explicit FixtureFolder(const std::string& name) {
    const std::string base = name.substr(0, name.find('.'));
    CopyFrom(FixturePath(base));
    if (name != base) CopyFrom(FixturePath("variants/" + name));
  }

  // Appends members such as R"("a": 1)" to config.json, where they override earlier ones.
  void Set(const std::string& members) const {
    const std::string text = ReadWholeFile(*this / "config.json");
    Write("config.json", text.substr(0, text.rfind('}')) + ',' + members + '}');
  }

  std::vector<int32_t> Integers(const std::string& name = "input_ids.npy") const {
    const std::vector<int64_t> values = cli::ReadNpy<int64_t>(*this / name).values;
    return {values.begin(), values.end()};
  }

 private:
  void CopyFrom(const std::string& folder) const {
    for (const auto& entry : std::filesystem::directory_iterator(folder)) {
      const std::string name = entry.path().filename().string();
      if (name.ends_with(".index.json")) std::filesystem::remove(*this / "model.safetensors");
      Write(name, ReadWholeFile(entry.path().string()));
    }
  }
};

// The largest distance from a folder's expected.npy; infinite for a NaN or another length.
inline double ErrorAgainstExpected(const std::string& folder, const std::vector<float>& output) {
  const std::vector<double> expected = cli::ReadNpy<double>(folder + "/expected.npy").values;
  if (expected.size() != output.size()) return INFINITY;
  double worst = 0;
  for (size_t i = 0; i < output.size(); ++i) {
    if (std::isnan(output[i])) return INFINITY;
    worst = std::max(worst, std::abs(output[i] - expected[i]));
  }
  return worst;
}

}  // namespace fusenorm

#endif  // FUSENORM_TESTS_SUPPORT_FIXTURE_FOLDER_H_
