// The rotary embedding's frequencies, and both spellings of their settings in config.json.

#ifndef FUSENORM_RUNTIME_EXECUTOR_MODELS_ROPE_SETTINGS_H_
#define FUSENORM_RUNTIME_EXECUTOR_MODELS_ROPE_SETTINGS_H_

#include <cstddef>

#include "runtime/executor/formats/config.h"
#include "runtime/executor/graph/graph.h"

namespace fusenorm {

struct RopeSettings {
  double theta = 0;
  double factor = 1;  // Divides the frequencies.
  // Llama 3's scaling, if original_positions is not 0. A frequency that turns fewer than low_turns
  // times in that many positions is divided in full, and one past high_turns not at all.
  double original_positions = 0;
  double low_turns = 0;
  double high_turns = 0;
};

// For a family whose layers all share them. `positions` is its max_position_embeddings.
RopeSettings ReadRope(const io::Config& config, size_t positions);
// For Gemma 3, whose sliding and full layers differ.
RopeSettings ReadLayerRope(const io::Config& config, size_t positions, bool sliding);

// Adds the node that turns positions into angles.
Value RopeAngles(Graph& g, const RopeSettings& settings, size_t head_dim);

}  // namespace fusenorm

#endif  // FUSENORM_RUNTIME_EXECUTOR_MODELS_ROPE_SETTINGS_H_
