// The commands, over the public API. Each throws an exception whose message is for the user.

#ifndef FUSENORM_RUNTIME_HOSTS_CLI_COMMANDS_H_
#define FUSENORM_RUNTIME_HOSTS_CLI_COMMANDS_H_

#include <cstddef>
#include <optional>
#include <string>

#include "fusenorm/fusenorm.h"

namespace fusenorm::cli {

struct NormOptions {
  std::string input, output;
  std::string kind = "layer";
  std::optional<std::string> weight, bias, residual;
  std::optional<float> eps;
};

struct RunOptions {
  std::string folder;
  std::optional<std::string> ids, output, weights;
  bool profile = false, no_fuse = false, dump_graph = false;
};

struct GenerateOptions {
  std::string folder, ids;
  std::optional<std::string> weights;
  int tokens = 32;
};

void Demo(fusenorm_pool* pool);
void Normalize(const NormOptions& options, fusenorm_pool* pool);
void RunModel(const RunOptions& options, fusenorm_pool* pool);
void Generate(const GenerateOptions& options, fusenorm_pool* pool);

}  // namespace fusenorm::cli

#endif  // FUSENORM_RUNTIME_HOSTS_CLI_COMMANDS_H_
