// Token ids from the command line.

#ifndef FUSENORM_RUNTIME_HOSTS_CLI_TOKEN_IDS_H_
#define FUSENORM_RUNTIME_HOSTS_CLI_TOKEN_IDS_H_

#include <cstdint>
#include <string>
#include <vector>

namespace fusenorm::cli {

// The value of --ids: "1,2,3" or "1 2 3", in any brackets, or a .npy file of one sequence. Never
// empty.
std::vector<int32_t> ReadIds(const std::string& argument);

}  // namespace fusenorm::cli

#endif  // FUSENORM_RUNTIME_HOSTS_CLI_TOKEN_IDS_H_
