// The settings of config.json that several families share.

#ifndef FUSENORM_RUNTIME_EXECUTOR_MODELS_SETTINGS_H_
#define FUSENORM_RUNTIME_EXECUTOR_MODELS_SETTINGS_H_

#include <cstddef>
#include <string>
#include <string_view>

#include "runtime/executor/formats/config.h"
#include "runtime/executor/nodes/product.h"

namespace fusenorm {

// Fails with FUSENORM_UNSUPPORTED, naming the key, its value and what is `supported`.
[[noreturn]] void Refuse(const io::Config& config, std::string_view key,
                         const std::string& supported);

// Refuses the settings that no family implements.
void RefuseUnimplemented(const io::Config& config);
// Refuses a config that sends transformers to other weights than those that are read here.
void RefuseOtherWeights(const io::Config& config, const std::string& folder);
// Refuses a config that sends transformers to another config, chosen by transformers' version.
void RefuseOtherConfigs(const io::Config& config);
// Refuses a folder with a PEFT adapter, which transformers would apply to the weights.
void RefuseAdapter(const std::string& folder);
// Refuses a flag unless it is absent, null or `supported`.
void RequireFlag(const io::Config& config, std::string_view key, bool supported);

fusenorm_function ReadActivation(const io::Config& config, std::string_view key,
                                 std::string_view fallback);
float ReadEps(const io::Config& config, std::string_view key, double fallback);
// A positive number that float32 can hold. With a fallback of 0, the key is required.
double ReadPositive(const io::Config& config, std::string_view key, double fallback = 0);
// A size that must divide `whole`, which the message calls `whole_name`.
size_t ReadDivisor(const io::Config& config, std::string_view key, size_t fallback, size_t whole,
                   std::string_view whole_name);

}  // namespace fusenorm

#endif  // FUSENORM_RUNTIME_EXECUTOR_MODELS_SETTINGS_H_
