// Token ids from the command line, and those that end a sequence.

#ifndef FUSENORM_RUNTIME_HOSTS_CLI_TOKEN_IDS_H_
#define FUSENORM_RUNTIME_HOSTS_CLI_TOKEN_IDS_H_

#include <cstdint>
#include <string>
#include <vector>

namespace fusenorm::cli {

// The value of --ids: "1,2,3", "[1, 2, 3]" or a .npy file of one sequence. Never empty.
std::vector<int32_t> ReadIds(const std::string& argument);

// eos_token_id from generation_config.json, or else from config.json.
std::vector<int64_t> ReadEndIds(const std::string& folder);

}  // namespace fusenorm::cli

#endif  // FUSENORM_RUNTIME_HOSTS_CLI_TOKEN_IDS_H_
