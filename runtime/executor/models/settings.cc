#include "runtime/executor/models/settings.h"

#include <limits>
#include <utility>

#include "runtime/executor/formats/checkpoint.h"

namespace fusenorm {

void Refuse(const io::Config& config, std::string_view key, const std::string& supported) {
  Fail(FUSENORM_UNSUPPORTED, "%s, which is not supported; it must be %s",
       config.Describe(key).c_str(), supported.c_str());
}

void RequireFlag(const io::Config& config, std::string_view key, bool supported) {
  if (!config.Has(key) || config.Bool(key, supported) == supported) return;
  Refuse(config, key, supported ? "true" : "false");
}

void RefuseUnimplemented(const io::Config& config) {
  if (config.Has("quantization_config")) {
    Refuse(config, "quantization_config", "absent: use the unquantized checkpoint");
  }
  const auto overrides = config.Object("per_layer_config");
  if (overrides && !overrides->Keys().empty()) Refuse(config, "per_layer_config", "empty");
  RequireFlag(config, "add_cross_attention", false);
  RequireFlag(config, "use_bidirectional_attention", false);
  if (config.Number("partial_rotary_factor", 1) != 1) Refuse(config, "partial_rotary_factor", "1");
}

void RefuseOtherWeights(const io::Config& config, const std::string& folder) {
  constexpr std::string_view kKey = "transformers_weights";
  if (!config.Has(kKey)) return;
  const std::string named = config.String(kKey), found(io::WeightsFileIn(folder));
  if (named != io::kSingleFile && named != io::kIndexFile) {
    Refuse(config, kKey, std::string(io::kSingleFile) + " or " + io::kIndexFile);
  }
  if (!found.empty() && named != found) Refuse(config, kKey, found + ", which the folder has");
}

void RefuseOtherConfigs(const io::Config& config) {
  constexpr std::string_view kKey = "configuration_files";
  for (const std::string& name : config.Strings(kKey)) {
    if (name == "config.json") continue;
    Refuse(config, kKey,
           "absent: save the config that applies, such as " + io::Printable(name) +
               ", as config.json without that key");
  }
}

void RefuseAdapter(const std::string& folder) {
  const std::string path = io::PathIn(folder, "adapter_config.json");
  if (!io::Exists(path)) return;
  Fail(
      FUSENORM_UNSUPPORTED,
      "%s describes an adapter, which is not supported; merge it into the weights with peft: "
      "PeftModel.from_pretrained(base_model, folder).merge_and_unload().save_pretrained(new_folder)"
      ". To run the base model alone, move that file away",
      path.c_str());
}

fusenorm_function ReadActivation(const io::Config& config, std::string_view key,
                                 std::string_view fallback) {
  constexpr std::pair<std::string_view, fusenorm_function> kNames[] = {
      {"gelu", FUSENORM_APPLY_GELU},
      {"gelu_python", FUSENORM_APPLY_GELU},
      {"gelu_new", FUSENORM_APPLY_GELU_TANH},
      {"gelu_fast", FUSENORM_APPLY_GELU_TANH},
      {"gelu_accurate", FUSENORM_APPLY_GELU_TANH},
      {"gelu_pytorch_tanh", FUSENORM_APPLY_GELU_TANH},
      {"quick_gelu", FUSENORM_APPLY_QUICK_GELU},
      {"silu", FUSENORM_APPLY_SILU},
      {"swish", FUSENORM_APPLY_SILU},
      {"relu", FUSENORM_APPLY_RELU},
  };
  const std::string wanted = config.String(key, fallback);
  std::string known;
  for (const auto& [name, activation] : kNames) {
    if (name == wanted) return activation;
    known.append(known.empty() ? "" : ", ").append(name);
  }
  Refuse(config, key, "one of " + known);
}

float ReadEps(const io::Config& config, std::string_view key, double fallback) {
  const double eps = config.Number(key, fallback);
  if (eps >= 0 && eps <= std::numeric_limits<float>::max()) return static_cast<float>(eps);
  config.Reject(key, "finite and not negative");
}

double ReadPositive(const io::Config& config, std::string_view key, double fallback) {
  using Limits = std::numeric_limits<float>;
  const double value = fallback == 0 ? config.Number(key) : config.Number(key, fallback);
  if (value >= Limits::min() && value <= Limits::max()) return value;
  config.Reject(key, "finite and positive");
}

size_t ReadDivisor(const io::Config& config, std::string_view key, size_t fallback, size_t whole,
                   std::string_view whole_name) {
  const size_t size = config.Size(key, fallback);
  if (whole % size == 0) return size;
  config.Reject(key, "a divisor of " + std::string(whole_name) + ", " + std::to_string(whole));
}

}  // namespace fusenorm
