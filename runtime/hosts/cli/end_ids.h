// The token ids that end a sequence.

#ifndef FUSENORM_RUNTIME_HOSTS_CLI_END_IDS_H_
#define FUSENORM_RUNTIME_HOSTS_CLI_END_IDS_H_

#include <cstdint>
#include <string>
#include <vector>

namespace fusenorm::cli {

// eos_token_id from generation_config.json, or else from config.json, of a model that has loaded.
std::vector<int64_t> ReadEndIds(const std::string& folder);

}  // namespace fusenorm::cli

#endif  // FUSENORM_RUNTIME_HOSTS_CLI_END_IDS_H_
