// Our type of weights for one of ggml's names. The library's own list decides.

#ifndef FUSENORM_RUNTIME_HOSTS_LLAMA_TYPE_NAMES_H_
#define FUSENORM_RUNTIME_HOSTS_LLAMA_TYPE_NAMES_H_

#include <algorithm>
#include <cctype>
#include <optional>
#include <string_view>

#include "fusenorm/fusenorm.h"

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

}  // namespace fusenorm::llama

#endif  // FUSENORM_RUNTIME_HOSTS_LLAMA_TYPE_NAMES_H_
