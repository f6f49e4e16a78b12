// Which of ggml's types the product takes as weights. The library's own list decides, by name.

#ifndef FUSENORM_RUNTIME_HOSTS_LLAMA_WEIGHT_TYPES_H_
#define FUSENORM_RUNTIME_HOSTS_LLAMA_WEIGHT_TYPES_H_

#include <strings.h>

#include <optional>

#include "fusenorm/fusenorm.h"
#include "runtime/hosts/llama/abi.h"

namespace fusenorm::llama {

inline std::optional<fusenorm_type> WeightTypeOf(TypeNumber theirs) {
  const char* wanted = ggml.type_name(theirs);
  size_t values = 0, bytes = 0;
  for (int index = 0; wanted != nullptr; ++index) {
    const auto type = static_cast<fusenorm_type>(index);
    const char* name = fusenorm_type_name(type, &values, &bytes);
    if (name == nullptr) break;
    if (strcasecmp(name, wanted) == 0 && type != FUSENORM_I8 && type != FUSENORM_Q8_K &&
        static_cast<int64_t>(values) == ggml.blck_size(theirs) && bytes == ggml.type_size(theirs)) {
      return type;
    }
  }
  return std::nullopt;
}

}  // namespace fusenorm::llama

#endif  // FUSENORM_RUNTIME_HOSTS_LLAMA_WEIGHT_TYPES_H_
