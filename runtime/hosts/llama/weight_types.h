// Which of ggml's types the product takes as weights. The library's own list decides, by name.

#ifndef FUSENORM_RUNTIME_HOSTS_LLAMA_WEIGHT_TYPES_H_
#define FUSENORM_RUNTIME_HOSTS_LLAMA_WEIGHT_TYPES_H_

#include <algorithm>
#include <cctype>
#include <optional>
#include <string_view>

#include "fusenorm/fusenorm.h"
#include "runtime/hosts/llama/abi.h"

namespace fusenorm::llama {

// Null is a type that ggml has dropped.
inline std::optional<fusenorm_type> WeightTypeNamed(const char* wanted) {
  const auto lower = [](unsigned char letter) { return std::tolower(letter); };
  for (int index = 0; wanted != nullptr; ++index) {
    const auto type = static_cast<fusenorm_type>(index);
    const char* name = fusenorm_type_name(type, nullptr, nullptr);
    if (name == nullptr) break;
    if (type != FUSENORM_I8 && type != FUSENORM_Q8_K &&
        std::ranges::equal(std::string_view(name), std::string_view(wanted), {}, lower, lower)) {
      return type;
    }
  }
  return std::nullopt;
}

inline std::optional<fusenorm_type> WeightTypeOf(TypeNumber theirs) {
  const std::optional<fusenorm_type> type = WeightTypeNamed(ggml.type_name(theirs));
  if (!type) return std::nullopt;
  size_t values = 0, bytes = 0;
  fusenorm_type_name(*type, &values, &bytes);
  const bool alike =
      static_cast<int64_t>(values) == ggml.blck_size(theirs) && bytes == ggml.type_size(theirs);
  return alike ? type : std::nullopt;
}

}  // namespace fusenorm::llama

#endif  // FUSENORM_RUNTIME_HOSTS_LLAMA_WEIGHT_TYPES_H_
