#include "runtime/executor/models/model_session.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "runtime/ops/operands.h"

namespace fusenorm {
namespace {

constexpr size_t kDefaultContext = 4096;
constexpr size_t kMaxContext = 1 << 24;  // Positions up to here are exact in float32.
// Enough to amortize reading the weights, and few enough for the activations to stay cached.
constexpr size_t kPassTokens = 512;

size_t ChooseContext(const Transformer& model, size_t wanted) {
  if (wanted == 0) return std::min({model.max_positions, model.trained_positions, kDefaultContext});
  if (wanted > model.max_positions) {
    Fail(FUSENORM_INVALID_ARGUMENT,
         "a context of %zu tokens is more than the %zu positions that this model has learned",
         wanted, model.max_positions);
  }
  if (wanted > kMaxContext) {
    Fail(FUSENORM_INVALID_ARGUMENT, "a context of %zu tokens is more than the limit of %zu", wanted,
         kMaxContext);
  }
  return wanted;
}

void CheckIndices(const char* name, const int32_t* indices, size_t count, const char* what,
                  size_t limit) {
  for (size_t i = 0; indices != nullptr && i < count; ++i) {
    if (indices[i] >= 0 && static_cast<size_t>(indices[i]) < limit) continue;
    Fail(FUSENORM_INVALID_ARGUMENT, "%s[%zu] is %d; this model's %s are from 0 to %zu", name, i,
         indices[i], what, limit - 1);
  }
}

void RequireGiven(const char* name, const void* data, bool wanted, const char* reason) {
  if ((data != nullptr) == wanted) return;
  Fail(FUSENORM_INVALID_ARGUMENT, "step.%s is %s, but %s", name, wanted ? "null" : "given", reason);
}

void AddInputs(const fusenorm_step& step, size_t hidden, Operands& operands) {
  operands.AddInputArray("step.ids", step.ids, step.tokens);
  operands.AddInputArray("step.token_types", step.token_types, step.tokens);
  operands.AddInputArray("step.lengths", step.lengths, step.sequences);
  operands.AddInputArray("step.unpadded", step.unpadded, std::max<size_t>(step.sequences, 1));
  if (step.hidden != step.output) {
    operands.AddInputArray("step.hidden", step.hidden, step.tokens * hidden);
  }
}

std::span<const size_t> LengthsOf(const fusenorm_step& step) {
  return step.lengths == nullptr ? std::span(&step.tokens, 1)
                                 : std::span(step.lengths, step.sequences);
}

void CheckUnpadded(const fusenorm_step& step) {
  const std::span<const size_t> lengths = LengthsOf(step);
  for (size_t i = 0; step.unpadded != nullptr && i < lengths.size(); ++i) {
    if (step.unpadded[i] >= 1 && step.unpadded[i] <= lengths[i]) continue;
    Fail(FUSENORM_INVALID_ARGUMENT,
         "step.unpadded[%zu] is %zu; it must be from 1 to the sequence's length, %zu", i,
         step.unpadded[i], lengths[i]);
  }
}

}  // namespace

ModelSession::ModelSession(std::shared_ptr<const Transformer> model,
                           const fusenorm_session_options& options)
    : model_(std::move(model)),
      context_(ChooseContext(*model_, options.context)),
      // An encoder's sequence cannot be cut, while short ones can share a pass.
      pass_tokens_(model_->causal ? std::min(context_, kPassTokens)
                                  : std::max(context_, kPassTokens)),
      executor_(model_->graph, pass_tokens_, context_, options.profile != 0) {}

size_t ModelSession::chunk_tokens() const { return std::min(pass_tokens_, kPassTokens); }

// No query sees the cache past its own position, so what is dropped need not be cleared.
void ModelSession::Truncate(size_t position) {
  if (position > position_) {
    Fail(FUSENORM_INVALID_ARGUMENT, "position is %zu; the session holds only %zu tokens", position,
         position_);
  }
  position_ = position;
}

void ModelSession::Reset() {
  position_ = 0;
  executor_.ResetProfile();
}

void ModelSession::CheckLengths(const fusenorm_step& step, std::span<const size_t> lengths) const {
  if (step.tokens == 0) Fail(FUSENORM_INVALID_ARGUMENT, "there are no tokens: step.tokens is 0");
  if (step.lengths == nullptr && step.sequences > 1) {
    Fail(FUSENORM_INVALID_ARGUMENT, "step.lengths is null, for %zu sequences", step.sequences);
  }
  if (model_->causal && lengths.size() > 1) {
    Fail(FUSENORM_INVALID_ARGUMENT,
         "step.lengths has %zu sequences; a decoder's session holds one, so use a session for each",
         lengths.size());
  }
  if (!model_->causal && step.last_only != 0) {
    Fail(FUSENORM_INVALID_ARGUMENT, "step.last_only is for decoders, and this is an encoder");
  }
  size_t total = 0;
  for (size_t i = 0; i < lengths.size(); ++i) {
    if (lengths[i] == 0) {
      Fail(FUSENORM_INVALID_ARGUMENT, "step.lengths[%zu] is 0; a sequence needs a token", i);
    }
    if (lengths[i] > context_ - position_) {
      Fail(FUSENORM_CONTEXT_FULL,
           "the context is full: it has room for %zu more of its %zu positions, and the sequence "
           "needs %zu",
           context_ - position_, context_, lengths[i]);
    }
    total += lengths[i];
  }
  if (total != step.tokens) {
    Fail(FUSENORM_INVALID_ARGUMENT, "step.lengths sum to %zu; they must sum to step.tokens, %zu",
         total, step.tokens);
  }
}

void ModelSession::CheckInputs(const fusenorm_step& step) const {
  CheckLengths(step, LengthsOf(step));
  const bool takes_ids = model_->vocabulary != 0;
  const char* takes = takes_ids ? "this model takes token ids" : "blocks take hidden states";
  RequireGiven("ids", step.ids, takes_ids, takes);
  RequireGiven("hidden", step.hidden, !takes_ids, takes);
  if (model_->token_types == 0) {
    RequireGiven("token_types", step.token_types, false, "this model has no token types");
  }
  if (model_->causal) RequireGiven("unpadded", step.unpadded, false, "this model is a decoder");
  Operands inputs;  // Refuses a misaligned array, before it is read.
  AddInputs(step, model_->hidden, inputs);
  CheckUnpadded(step);
  CheckIndices("ids", step.ids, step.tokens, "token ids", model_->vocabulary);
  CheckIndices("token_types", step.token_types, step.tokens, "token types", model_->token_types);
}

void ModelSession::CheckOutput(const fusenorm_step& step) const {
  const size_t rows = step.last_only != 0 ? 1 : step.tokens;
  const size_t cols = model_->graph.output.cols;
  RequireGiven("output", step.output, true, "it receives the result");
  if (step.output_floats / cols < rows) {
    Fail(FUSENORM_INVALID_ARGUMENT, "step.output_floats is %zu; the output is [%zu, %zu]",
         step.output_floats, rows, cols);
  }
  Operands operands;
  AddInputs(step, model_->hidden, operands);
  operands.AddOutputArray("step.output", step.output, rows * cols);
}

void ModelSession::RunPass(const fusenorm_step& step, size_t first, const Pass& pass, Pool* pool) {
  for (const auto& [feed, value] : model_->graph.feeds) {
    const Tensor to = executor_.TensorOf(value);
    size_t row = 0;
    for (const size_t length : pass.lengths) {
      for (size_t i = 0; i < length; ++i, ++row) {
        const size_t token = first + row;
        switch (feed) {
          case Feed::kIds:
            to.Index(row) = step.ids[token];
            break;
          case Feed::kTokenTypes:
            to.Index(row) = step.token_types == nullptr ? 0 : step.token_types[token];
            break;
          case Feed::kPositions:
            to.Index(row) = static_cast<int32_t>(pass.position + i);
            break;
          case Feed::kHidden:
            std::copy_n(step.hidden + token * to.cols, to.cols, to.Row(row));
            break;
        }
      }
    }
  }
  executor_.Run(pass, pool);
}

void ModelSession::Decode(const fusenorm_step& step, Pool* pool) {
  for (size_t first = 0; first < step.tokens; first += pass_tokens_) {
    const size_t tokens = std::min(pass_tokens_, step.tokens - first);
    Pass pass{tokens, {&tokens, 1}, position_, tokens, step.output};
    if (step.last_only != 0) {
      pass.wanted = first + tokens == step.tokens ? 1 : 0;
    } else {
      pass.output += first * model_->graph.output.cols;
    }
    RunPass(step, first, pass, pool);
    position_ += tokens;
  }
}

void ModelSession::Encode(const fusenorm_step& step, std::span<const size_t> lengths, Pool* pool) {
  const size_t* unpadded = step.unpadded;
  for (size_t first = 0; !lengths.empty();) {
    size_t tokens = lengths[0];
    size_t count = 1;
    while (count < lengths.size() && tokens + lengths[count] <= kPassTokens) {
      tokens += lengths[count++];
    }
    float* output = step.output + first * model_->graph.output.cols;
    RunPass(step, first, {tokens, lengths.first(count), 0, tokens, output, unpadded}, pool);
    if (unpadded != nullptr) unpadded += count;
    first += tokens;
    lengths = lengths.subspan(count);
  }
}

void ModelSession::Run(const fusenorm_step& step, Pool* pool) {
  CheckInputs(step);
  CheckOutput(step);
  if (model_->causal) return Decode(step, pool);
  Encode(step, LengthsOf(step), pool);
}

}  // namespace fusenorm
