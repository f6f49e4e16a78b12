// Header-only C++20 over model.h: owning models and sessions, and exceptions for statuses.

#ifndef FUSENORM_MODEL_HPP_
#define FUSENORM_MODEL_HPP_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "fusenorm/fusenorm.hpp"
#include "fusenorm/model.h"

namespace fusenorm {

// Immutable. Copies share the weights, and any number of threads may use one.
class Model {
 public:
  // From a Hugging Face folder. The pool is used during the call only.
  static Model Load(const std::string& folder, fusenorm_pool* pool = nullptr,
                    const fusenorm_model_options& options = fusenorm_model_options_init()) {
    fusenorm_model* model = nullptr;
    Check(fusenorm_model_load(folder.c_str(), &options, pool, &model));
    return Model(model);
  }

  // From the caller's weights, which are copied.
  static Model FromBlocks(const fusenorm_block_config& config,
                          std::span<const fusenorm_block_weights> blocks,
                          fusenorm_pool* pool = nullptr,
                          const fusenorm_model_options& options = fusenorm_model_options_init()) {
    fusenorm_model* model = nullptr;
    Check(
        fusenorm_model_from_blocks(&config, blocks.data(), blocks.size(), &options, pool, &model));
    return Model(model);
  }

  // As fusenorm_model_special_ids. Valid while any copy of this model is.
  std::span<const int32_t> SpecialIds(fusenorm_token_role role) const {
    const int32_t* ids = nullptr;
    size_t count = 0;
    Check(fusenorm_model_special_ids(get(), role, &ids, &count));
    return {ids, count};
  }

  // As fusenorm_model_next_token.
  int32_t NextToken(std::span<const float> logits, std::span<const int32_t> ids,
                    size_t generated) const {
    if (logits.size() != info_.output_cols)
      throw Error(FUSENORM_INVALID_ARGUMENT, "logits must be one row");
    int32_t token = 0;
    Check(
        fusenorm_model_next_token(get(), logits.data(), ids.data(), ids.size(), generated, &token));
    return token;
  }

  const fusenorm_model_info& info() const { return info_; }
  const fusenorm_model* get() const { return model_.get(); }

 private:
  explicit Model(fusenorm_model* model) : model_(model, fusenorm_model_destroy) {
    Check(fusenorm_model_get_info(model, &info_));
  }

  std::shared_ptr<fusenorm_model> model_;
  fusenorm_model_info info_ = fusenorm_model_info_init();
};

// One caller's working memory and KV cache. It keeps the model alive; the pool must outlive it.
class Session {
 public:
  Session(const Model& model, fusenorm_pool* pool, const fusenorm_session_options& options)
      : pool_(pool), hidden_(model.info().hidden), output_cols_(model.info().output_cols) {
    fusenorm_session* session = nullptr;
    Check(fusenorm_session_create(model.get(), &options, &session));
    session_.reset(session);
  }

  // `context` is as in fusenorm_session_options.
  explicit Session(const Model& model, fusenorm_pool* pool = nullptr, size_t context = 0)
      : Session(model, pool, WithContext(context)) {}

  // Any step, into the caller's buffer. Allocates nothing.
  void Run(const fusenorm_step& step) { Check(fusenorm_session_run(session_.get(), &step, pool_)); }

  // [tokens, output_cols]: a decoder's logits, or an encoder's last hidden state. An encoder takes
  // several sequences laid end to end, with their lengths.
  std::vector<float> Forward(std::span<const int32_t> ids, std::span<const size_t> lengths = {},
                             std::span<const int32_t> token_types = {}) {
    fusenorm_step step = StepOf(ids.size(), lengths);
    step.ids = ids.data();
    if (!token_types.empty()) {
      detail::CheckLength("token_types", token_types.size(), ids.size());
      step.token_types = token_types.data();
    }
    return Collect(step);
  }

  // [output_cols]: a decoder's logits after the last of `ids`.
  std::vector<float> ForwardLast(std::span<const int32_t> ids) {
    fusenorm_step step = StepOf(ids.size(), {});
    step.ids = ids.data();
    step.last_only = 1;
    return Collect(step);
  }

  // For blocks: [tokens, hidden] to [tokens, hidden].
  std::vector<float> ForwardHidden(std::span<const float> hidden,
                                   std::span<const size_t> lengths = {}) {
    fusenorm_step step = StepOf((hidden.size() + hidden_ - 1) / hidden_, lengths);
    detail::CheckLength("hidden", hidden.size(), step.tokens * hidden_);
    step.hidden = hidden.data();
    return Collect(step);
  }

  // Keeps the first `position` tokens.
  void Truncate(size_t position) { Check(fusenorm_session_truncate(session_.get(), position)); }

  void Reset() { Check(fusenorm_session_reset(session_.get())); }

  fusenorm_session_info info() const {
    fusenorm_session_info info = fusenorm_session_info_init();
    Check(fusenorm_session_get_info(session_.get(), &info));
    return info;
  }

  // Empty unless the session was created with `profile`.
  std::vector<fusenorm_op_time> Profile() const {
    const fusenorm_op_time* times = nullptr;
    size_t count = 0;
    Check(fusenorm_session_profile(session_.get(), &times, &count));
    std::vector<fusenorm_op_time> copy(count);
    std::copy_n(times, count, copy.begin());
    return copy;
  }

  fusenorm_session* get() const { return session_.get(); }

 private:
  static fusenorm_session_options WithContext(size_t context) {
    fusenorm_session_options options = fusenorm_session_options_init();
    options.context = context;
    return options;
  }

  static fusenorm_step StepOf(size_t tokens, std::span<const size_t> lengths) {
    fusenorm_step step = fusenorm_step_init();
    step.tokens = tokens;
    step.lengths = lengths.empty() ? nullptr : lengths.data();
    step.sequences = lengths.size();
    return step;
  }

  std::vector<float> Collect(fusenorm_step step) {
    Check(fusenorm_session_check(session_.get(), &step));
    std::vector<float> output((step.last_only != 0 ? 1 : step.tokens) * output_cols_);
    step.output = output.data();
    step.output_floats = output.size();
    Run(step);
    return output;
  }

  std::unique_ptr<fusenorm_session, void (*)(fusenorm_session*)> session_{nullptr,
                                                                          fusenorm_session_destroy};
  fusenorm_pool* pool_;
  size_t hidden_;
  size_t output_cols_;
};

}  // namespace fusenorm

#endif  // FUSENORM_MODEL_HPP_
