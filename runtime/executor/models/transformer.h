// A whole model: its graph, the weights that the graph points to, and what it takes as input.

#ifndef FUSENORM_RUNTIME_EXECUTOR_MODELS_TRANSFORMER_H_
#define FUSENORM_RUNTIME_EXECUTOR_MODELS_TRANSFORMER_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "fusenorm/model.h"
#include "runtime/executor/graph/graph.h"
#include "runtime/executor/models/greedy_rules.h"
#include "runtime/executor/models/special_ids.h"
#include "runtime/executor/models/weight_store.h"

namespace fusenorm {

// The fields that fusenorm_model_info also has mean the same here.
struct Transformer {
  explicit Transformer(const fusenorm_model_options& options);

  std::string family;
  bool causal = true;
  size_t layers = 0;
  size_t hidden = 0;
  size_t vocabulary = 0;
  size_t token_types = 0;
  size_t max_positions = SIZE_MAX;
  size_t trained_positions = SIZE_MAX;  // Only a default: rotary models run past it.
  SpecialIds special_ids;
  GreedyRules greedy_rules;
  WeightStore weights;
  Graph graph;
  std::string graph_text;

  // Once the graph is whole: fuses it, and reads the weights that it declared.
  void Finish(const fusenorm_model_options& options, Pool* pool);
};

std::shared_ptr<const Transformer> LoadTransformer(const std::string& folder,
                                                   const fusenorm_model_options& options,
                                                   Pool* pool);

std::shared_ptr<const Transformer> StackBlocks(const fusenorm_block_config& config,
                                               std::span<const fusenorm_block_weights> blocks,
                                               const fusenorm_model_options& options, Pool* pool);

}  // namespace fusenorm

#endif  // FUSENORM_RUNTIME_EXECUTOR_MODELS_TRANSFORMER_H_
