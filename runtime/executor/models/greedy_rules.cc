#include "runtime/executor/models/greedy_rules.h"

#include <algorithm>
#include <cmath>
#include <string_view>
#include <utility>

#include "runtime/executor/formats/file.h"
#include "runtime/executor/models/special_ids.h"
#include "simd/base/failure.h"

namespace fusenorm {
namespace {

// Each of these would change the tokens: if it is there at all, or unless it has this value.
constexpr std::string_view kRefused[] = {"bad_words_ids",       "constraints",
                                         "dola_layers",         "exponential_decay_length_penalty",
                                         "force_words_ids",     "forced_bos_token_id",
                                         "forced_eos_token_id", "sequence_bias",
                                         "stop_strings",        "watermarking_config"};
constexpr std::pair<std::string_view, double> kRefusedUnless[] = {
    {"encoder_no_repeat_ngram_size", 0},
    {"encoder_repetition_penalty", 1},
    {"guidance_scale", 1},
    {"num_beams", 1},
    {"penalty_alpha", 0}};

void RefuseIf(bool set, const io::Config& settings, std::string_view key) {
  if (!set) return;
  Fail(FUSENORM_UNSUPPORTED, "%s, which generate does not follow: delete it if it is not wanted",
       settings.Describe(key).c_str());
}

}  // namespace

GreedyRules::GreedyRules(const std::string& folder, const io::Config& config) {
  try {
    if (io::Exists(io::PathIn(folder, kGenerationFile))) {
      Read(io::Config::Load(folder, kGenerationFile));
      return;
    }
    if (const auto text = config.Object("text_config")) Read(*text);
    Read(config);
  } catch (const Failure&) {
    failure_ = std::current_exception();
  }
}

void GreedyRules::Read(const io::Config& settings) {
  for (const std::string_view key : kRefused) RefuseIf(settings.Has(key), settings, key);
  for (const auto& [key, harmless] : kRefusedUnless) {
    RefuseIf(settings.Number(key, harmless) != harmless, settings, key);
  }
  RefuseIf(settings.Bool("token_healing", false), settings, "token_healing");
  repetition_penalty_ =
      static_cast<float>(settings.Number("repetition_penalty", repetition_penalty_));
  if (!std::isnormal(repetition_penalty_) || repetition_penalty_ < 0) {
    settings.Reject("repetition_penalty", "positive and finite");
  }
  no_repeat_ngram_size_ = settings.Integer("no_repeat_ngram_size", no_repeat_ngram_size_);
  // As in transformers, the second overrides the first.
  min_length_ = settings.Has("min_new_tokens") ? 0 : settings.Integer("min_length", min_length_);
  min_new_tokens_ = settings.Integer("min_new_tokens", min_new_tokens_);
  if (settings.Has("suppress_tokens")) suppress_tokens_ = settings.Integers("suppress_tokens");
  if (settings.Has("begin_suppress_tokens"))
    begin_suppress_tokens_ = settings.Integers("begin_suppress_tokens");
}

int32_t GreedyRules::Next(std::span<const float> logits, std::span<const int32_t> ids,
                          size_t generated, std::span<const int32_t> end_ids) const {
  if (failure_) std::rethrow_exception(failure_);
  if (std::count_if(logits.begin(), logits.end(), [](float logit) { return std::isnan(logit); }) !=
      0) {
    Fail(FUSENORM_INVALID_ARGUMENT, "the model's logits hold NaN; its weights may be damaged");
  }
  std::vector<float> scores(logits.begin(), logits.end());
  for (const int32_t id : ids) {
    scores[id] =
        logits[id] < 0 ? logits[id] * repetition_penalty_ : logits[id] / repetition_penalty_;
  }
  const auto forbid = [&](const auto& tokens) {
    for (const int64_t id : tokens) {
      if (id >= 0 && id < std::ssize(scores)) scores[id] = -INFINITY;
    }
  };
  if (no_repeat_ngram_size_ > 0 && no_repeat_ngram_size_ <= std::ssize(ids)) {
    const std::span latest = ids.last(no_repeat_ngram_size_ - 1);
    for (size_t i = 0; i + latest.size() < ids.size(); ++i) {
      if (std::equal(latest.begin(), latest.end(), &ids[i]))
        scores[ids[i + latest.size()]] = -INFINITY;
    }
  }
  if (std::ssize(ids) < min_length_ || std::cmp_less(generated, min_new_tokens_)) forbid(end_ids);
  forbid(suppress_tokens_);
  if (generated == 0) forbid(begin_suppress_tokens_);
  // The first of equals, as PyTorch's argmax has it.
  return static_cast<int32_t>(std::max_element(scores.begin(), scores.end()) - scores.begin());
}

}  // namespace fusenorm
