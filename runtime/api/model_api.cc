// C entry points for models and sessions.

#include <cstring>
#include <memory>
#include <span>
#include <vector>

#include "fusenorm/model.h"
#include "runtime/api/guard.h"
#include "runtime/executor/models/model_session.h"
#include "runtime/executor/models/transformer.h"
#include "runtime/parallel/float_mode.h"

struct fusenorm_model {
  std::shared_ptr<const fusenorm::Transformer> transformer;
};

struct fusenorm_session : fusenorm::ModelSession {
  using ModelSession::ModelSession;
};

namespace {

using fusenorm::Guard;
using fusenorm::ReadSized;
using fusenorm::RequireNonNull;

template <class Options>
Options ReadOptions(const Options* options) {
  return options == nullptr ? Options{} : ReadSized(options, "options");
}

// The size of the caller's version of a struct, checked.
template <class Struct>
size_t CallersSize(const Struct* from, const char* name) {
  ReadSized(from, name);
  return from->size;
}

// Fills as much of a caller's struct as it has.
template <class Info>
void WriteSized(Info from, Info* to) {
  from.size = CallersSize(to, "info");
  std::memcpy(to, &from, from.size);
}

// The elements are as far apart as the caller's version of the struct is long.
std::vector<fusenorm_block_weights> ReadBlocks(const fusenorm_block_weights* first, size_t count) {
  if (count == 0) fusenorm::Fail(FUSENORM_INVALID_ARGUMENT, "count is 0; a stack needs a block");
  const size_t size = CallersSize(first, "blocks");
  std::vector<fusenorm_block_weights> blocks;
  for (size_t i = 0; i < count; ++i) {
    fusenorm_block_weights& block = blocks.emplace_back();
    std::memcpy(&block, reinterpret_cast<const char*>(first) + i * size, size);
    if (block.size == size) continue;
    fusenorm::Fail(FUSENORM_INVALID_ARGUMENT,
                   "blocks[%zu].size is %zu: start each from fusenorm_block_weights_init", i,
                   block.size);
  }
  return blocks;
}

}  // namespace

fusenorm_status fusenorm_model_load(const char* folder, const fusenorm_model_options* options,
                                    fusenorm_pool* pool, fusenorm_model** model) {
  return Guard([&] {
    RequireNonNull(folder, "folder");
    RequireNonNull(model, "model");
    const fusenorm::DefaultFloatMode mode;
    *model = new fusenorm_model{fusenorm::LoadTransformer(folder, ReadOptions(options), pool)};
  });
}

fusenorm_status fusenorm_model_from_blocks(const fusenorm_block_config* config,
                                           const fusenorm_block_weights* blocks, size_t count,
                                           const fusenorm_model_options* options,
                                           fusenorm_pool* pool, fusenorm_model** model) {
  return Guard([&] {
    RequireNonNull(model, "model");
    const fusenorm::DefaultFloatMode mode;
    const fusenorm_block_config whole = ReadSized(config, "config");
    *model = new fusenorm_model{
        fusenorm::StackBlocks(whole, ReadBlocks(blocks, count), ReadOptions(options), pool)};
  });
}

void fusenorm_model_destroy(fusenorm_model* model) { delete model; }

fusenorm_status fusenorm_model_get_info(const fusenorm_model* model, fusenorm_model_info* info) {
  return Guard([&] {
    RequireNonNull(model, "model");
    const fusenorm::Transformer& transformer = *model->transformer;
    WriteSized({.size = 0,
                .family = transformer.family.c_str(),
                .causal = transformer.causal ? 1 : 0,
                .layers = transformer.layers,
                .hidden = transformer.hidden,
                .vocabulary = transformer.vocabulary,
                .token_types = transformer.token_types,
                .output_cols = transformer.graph.output.cols,
                .max_positions = transformer.max_positions,
                .weight_bytes = transformer.weights.bytes(),
                .graph = transformer.graph_text.c_str()},
               info);
  });
}

fusenorm_status fusenorm_model_special_ids(const fusenorm_model* model, fusenorm_token_role role,
                                           const int32_t** ids, size_t* count) {
  return Guard([&] {
    RequireNonNull(model, "model");
    RequireNonNull(ids, "ids");
    RequireNonNull(count, "count");
    const std::span<const int32_t> found = model->transformer->special_ids.Of(role);
    *ids = found.data();
    *count = found.size();
  });
}

fusenorm_status fusenorm_model_next_token(const fusenorm_model* model, const float* logits,
                                          const int32_t* ids, size_t count, size_t generated,
                                          int32_t* token) {
  return Guard([&] {
    RequireNonNull(model, "model");
    RequireNonNull(logits, "logits");
    RequireNonNull(ids, "ids");
    RequireNonNull(token, "token");
    const fusenorm::Transformer& decoder = *model->transformer;
    if (!decoder.causal || decoder.vocabulary == 0)
      fusenorm::Fail(FUSENORM_INVALID_ARGUMENT, "the model gives no logits");
    if (generated > count) {
      fusenorm::Fail(FUSENORM_INVALID_ARGUMENT, "generated is %zu: it must not exceed count, %zu",
                     generated, count);
    }
    for (size_t i = 0; i < count; ++i) {
      if (static_cast<uint32_t>(ids[i]) < decoder.vocabulary) continue;
      fusenorm::Fail(FUSENORM_INVALID_ARGUMENT, "ids[%zu] is %d: it must be below %zu", i, ids[i],
                     decoder.vocabulary);
    }
    *token = decoder.greedy_rules.Next({logits, decoder.vocabulary}, {ids, count}, generated,
                                       decoder.special_ids.Of(FUSENORM_END_TOKEN));
  });
}

fusenorm_status fusenorm_session_create(const fusenorm_model* model,
                                        const fusenorm_session_options* options,
                                        fusenorm_session** session) {
  return Guard([&] {
    RequireNonNull(model, "model");
    RequireNonNull(session, "session");
    *session = new fusenorm_session(model->transformer, ReadOptions(options));
  });
}

void fusenorm_session_destroy(fusenorm_session* session) { delete session; }

fusenorm_status fusenorm_session_run(fusenorm_session* session, const fusenorm_step* step,
                                     fusenorm_pool* pool) {
  return Guard([&] {
    RequireNonNull(session, "session");
    session->Run(ReadSized(step, "step"), pool);
  });
}

fusenorm_status fusenorm_session_check(const fusenorm_session* session, const fusenorm_step* step) {
  return Guard([&] {
    RequireNonNull(session, "session");
    session->CheckInputs(ReadSized(step, "step"));
  });
}

fusenorm_status fusenorm_session_truncate(fusenorm_session* session, size_t position) {
  return Guard([&] {
    RequireNonNull(session, "session");
    session->Truncate(position);
  });
}

fusenorm_status fusenorm_session_reset(fusenorm_session* session) {
  return Guard([&] {
    RequireNonNull(session, "session");
    session->Reset();
  });
}

fusenorm_status fusenorm_session_get_info(const fusenorm_session* session,
                                          fusenorm_session_info* info) {
  return Guard([&] {
    RequireNonNull(session, "session");
    WriteSized({.size = 0,
                .context = session->context(),
                .position = session->position(),
                .arena_bytes = session->executor().arena_bytes(),
                .cache_bytes = session->executor().cache_bytes(),
                .chunk_tokens = session->chunk_tokens()},
               info);
  });
}

fusenorm_status fusenorm_session_profile(const fusenorm_session* session,
                                         const fusenorm_op_time** times, size_t* count) {
  return Guard([&] {
    RequireNonNull(session, "session");
    RequireNonNull(times, "times");
    RequireNonNull(count, "count");
    *times = session->executor().profile().data();
    *count = session->executor().profile().size();
  });
}
