// The token ids to which a model's folder gives a role.

#ifndef FUSENORM_RUNTIME_EXECUTOR_MODELS_SPECIAL_IDS_H_
#define FUSENORM_RUNTIME_EXECUTOR_MODELS_SPECIAL_IDS_H_

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "fusenorm/model.h"
#include "runtime/executor/formats/config.h"

namespace fusenorm {

inline constexpr std::string_view kGenerationFile = "generation_config.json";

class SpecialIds {
 public:
  SpecialIds() = default;
  // No file or value makes this fail. `default_pad` is for a config.json without the key.
  SpecialIds(const std::string& folder, const io::Config& config,
             std::optional<int32_t> default_pad);

  // Fails for the end ids if they could not be read.
  std::span<const int32_t> Of(fusenorm_token_role role) const;

 private:
  std::vector<int32_t> end_, begin_, pad_;
  std::string end_error_;
};

}  // namespace fusenorm

#endif  // FUSENORM_RUNTIME_EXECUTOR_MODELS_SPECIAL_IDS_H_
