#include "runtime/executor/models/rope_settings.h"

#include <cmath>
#include <numbers>
#include <optional>
#include <vector>

#include "runtime/executor/models/settings.h"
#include "runtime/executor/nodes/rope_angles.h"

namespace fusenorm {
namespace {

// An empty object counts as none.
std::optional<io::Config> Section(const io::Config& config, std::string_view key) {
  std::optional<io::Config> section = config.Object(key);
  return section && !section->Keys().empty() ? section : std::nullopt;
}

constexpr const char* kOriginal = "original_max_position_embeddings";

// Takes each key from the first of `sections` that has it. A kOriginal in `outer` comes before all.
RopeSettings Combine(const io::Config* outer, size_t positions, double theta,
                     std::initializer_list<std::optional<io::Config>> sections) {
  std::vector<io::Config> given;
  for (const std::optional<io::Config>& section : sections) {
    if (section) given.push_back(*section);
  }
  RopeSettings rope{.theta = theta};
  if (given.empty()) return rope;
  const auto holder = [&](std::string_view key, std::string_view alias = {}) -> const io::Config& {
    for (const io::Config& section : given) {
      if (section.Has(key) || (!alias.empty() && section.Has(alias))) return section;
    }
    return given[0];
  };
  const auto read = [&](std::string_view key, double fallback = 0) {
    return ReadPositive(holder(key), key, fallback);
  };

  for (const char* key : {"full_attention", "sliding_attention"}) {
    if (holder(key).Has(key)) Refuse(holder(key), key, "absent: these settings are not per layer");
  }
  RefuseUnimplemented(holder("partial_rotary_factor"));
  rope.theta = read("rope_theta", theta);
  const io::Config& typed = holder("rope_type", "type");
  const char* kind_key = typed.Has("rope_type") ? "rope_type" : "type";
  const std::string kind = typed.String(kind_key, "default");
  if (kind == "default") return rope;
  if (kind != "linear" && kind != "llama3") Refuse(typed, kind_key, "default, linear or llama3");
  rope.factor = read("factor");
  if (kind == "linear") return rope;

  rope.original_positions = outer != nullptr && outer->Has(kOriginal)
                                ? ReadPositive(*outer, kOriginal)
                                : read(kOriginal, static_cast<double>(positions));
  rope.low_turns = read("low_freq_factor");
  rope.high_turns = read("high_freq_factor");
  if (rope.high_turns < rope.low_turns) {
    holder("high_freq_factor").Reject("high_freq_factor", "at least low_freq_factor");
  }
  return rope;
}

// The share of a frequency that escapes scaling.
double Unscaled(const RopeSettings& rope, double frequency) {
  const double turns = rope.original_positions * frequency / (2 * std::numbers::pi);
  if (turns <= rope.low_turns) return 0;
  if (turns >= rope.high_turns) return 1;
  return (turns - rope.low_turns) / (rope.high_turns - rope.low_turns);
}

}  // namespace

RopeSettings ReadRope(const io::Config& config, size_t positions) {
  const std::optional<io::Config> scaling = Section(config, "rope_scaling");
  return Combine(&config, positions, ReadPositive(config, "rope_theta", 1e4),
                 {scaling ? scaling : Section(config, "rope_parameters")});
}

RopeSettings ReadLayerRope(const io::Config& config, size_t positions, bool sliding) {
  std::optional<io::Config> own;
  if (const std::optional<io::Config> all = Section(config, "rope_parameters")) {
    for (const char* key : {"rope_type", "type", "rope_theta"}) {
      if (all->Has(key)) Refuse(*all, key, "under full_attention or sliding_attention");
    }
    own = Section(*all, sliding ? "sliding_attention" : "full_attention");
  }
  // For settings by layer type, transformers does not look at a kOriginal of the top level.
  if (sliding) {
    return Combine(nullptr, positions, ReadPositive(config, "rope_local_base_freq", 1e4), {own});
  }
  return Combine(nullptr, positions, ReadPositive(config, "rope_theta", 1e6),
                 {Section(config, "rope_scaling"), own});
}

Value RopeAngles(Graph& g, const RopeSettings& settings, size_t head_dim) {
  std::vector<float> frequencies(head_dim / 2);
  for (size_t j = 0; j < frequencies.size(); ++j) {
    // Rounded where transformers rounds: late positions multiply a frequency's last bit.
    const double exponent = static_cast<float>(2 * j) / static_cast<float>(head_dim);
    const double frequency = 1.0f / static_cast<float>(std::pow(settings.theta, exponent));
    const double unscaled = Unscaled(settings, frequency);
    frequencies[j] = static_cast<float>(frequency * (unscaled + (1 - unscaled) / settings.factor));
  }
  return g.Apply(RopeAnglesOp(std::move(frequencies)), {g.Input(Feed::kPositions)});
}

}  // namespace fusenorm
