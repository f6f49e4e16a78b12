// What a model's folder says about choosing its likeliest token, as transformers reads that.

#ifndef FUSENORM_RUNTIME_EXECUTOR_MODELS_GREEDY_RULES_H_
#define FUSENORM_RUNTIME_EXECUTOR_MODELS_GREEDY_RULES_H_

#include <cstdint>
#include <exception>
#include <span>
#include <string>
#include <vector>

#include "runtime/executor/formats/config.h"

namespace fusenorm {

class GreedyRules {
 public:
  GreedyRules() = default;
  // No file or value makes this fail: a model runs without them, and it is Next that does.
  GreedyRules(const std::string& folder, const io::Config& config);

  // As fusenorm_model_next_token, which has checked the ids.
  int32_t Next(std::span<const float> logits, std::span<const int32_t> ids, size_t generated,
               std::span<const int32_t> end_ids) const;

 private:
  void Read(const io::Config& settings);

  float repetition_penalty_ = 1;
  int64_t no_repeat_ngram_size_ = 0;
  int64_t min_length_ = 0;
  int64_t min_new_tokens_ = 0;
  std::vector<int64_t> suppress_tokens_;
  std::vector<int64_t> begin_suppress_tokens_;
  std::exception_ptr failure_;
};

}  // namespace fusenorm

#endif  // FUSENORM_RUNTIME_EXECUTOR_MODELS_GREEDY_RULES_H_
