// Runs each kind of chain on a tiny graph, beside ggml's own result, and sets proven_kinds.

#ifndef FUSENORM_RUNTIME_HOSTS_LLAMA_SELF_TEST_H_
#define FUSENORM_RUNTIME_HOSTS_LLAMA_SELF_TEST_H_

#include <string>

namespace fusenorm::llama {

// Returns the names of the kinds that this ggml has and computes otherwise, if any.
std::string ProveKinds();

}  // namespace fusenorm::llama

#endif  // FUSENORM_RUNTIME_HOSTS_LLAMA_SELF_TEST_H_
