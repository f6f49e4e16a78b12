// One caller's use of a model: checks a step, cuts it into passes, and keeps the position.

#ifndef FUSENORM_RUNTIME_EXECUTOR_MODELS_MODEL_SESSION_H_
#define FUSENORM_RUNTIME_EXECUTOR_MODELS_MODEL_SESSION_H_

#include <cstddef>
#include <memory>
#include <span>

#include "fusenorm/model.h"
#include "runtime/executor/graph/executor.h"
#include "runtime/executor/models/transformer.h"

namespace fusenorm {

class ModelSession {
 public:
  ModelSession(std::shared_ptr<const Transformer> model, const fusenorm_session_options& options);

  // Fails, if at all, before it changes anything.
  void Run(const fusenorm_step& step, Pool* pool);
  // The checks of Run that do not concern the output.
  void CheckInputs(const fusenorm_step& step) const;
  void Truncate(size_t position);
  void Reset();

  size_t context() const { return context_; }
  size_t position() const { return position_; }
  size_t chunk_tokens() const;
  const Executor& executor() const { return executor_; }

 private:
  void CheckLengths(const fusenorm_step& step, std::span<const size_t> lengths) const;
  void CheckOutput(const fusenorm_step& step) const;
  // Runs the pass over the step's tokens from `first` on.
  void RunPass(const fusenorm_step& step, size_t first, const Pass& pass, Pool* pool);
  void Decode(const fusenorm_step& step, Pool* pool);
  void Encode(const fusenorm_step& step, std::span<const size_t> lengths, Pool* pool);

  std::shared_ptr<const Transformer> model_;
  size_t context_;
  size_t pass_tokens_;  // The most in one pass.
  size_t position_ = 0;
  Executor executor_;
};

}  // namespace fusenorm

#endif  // FUSENORM_RUNTIME_EXECUTOR_MODELS_MODEL_SESSION_H_
