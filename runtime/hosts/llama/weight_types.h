// Which of ggml's types the product takes as weights.

#ifndef FUSENORM_RUNTIME_HOSTS_LLAMA_WEIGHT_TYPES_H_
#define FUSENORM_RUNTIME_HOSTS_LLAMA_WEIGHT_TYPES_H_

#include <optional>

#include "fusenorm/fusenorm.h"
#include "runtime/hosts/llama/abi.h"
#include "runtime/hosts/llama/type_names.h"

namespace fusenorm::llama {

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
