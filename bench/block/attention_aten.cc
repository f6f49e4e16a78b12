// PyTorch's scaled_dot_product_attention, over a cache that keeps each head whole, as transformers'
// does.

#include <ATen/Parallel.h>
#include <ATen/Version.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <c10/core/InferenceMode.h>

#include "bench/block/attention_problem.h"

namespace fusenorm::bench {
namespace {

class Theirs final : public AttentionProblem {
 public:
  using AttentionProblem::AttentionProblem;

  std::vector<Way> Ways(int /*threads*/) override {
    std::vector<Way> ways = {{"float32", [this] { return SetUp(at::kFloat); }}};
    // Many queries in 16 bits take it far longer without AVX-512.
    if (queries <= 4 || at::get_cpu_capability() == "AVX512") {
      ways.push_back({"bfloat16", [this] { return SetUp(at::kBFloat16); }});
      ways.push_back({"float16", [this] { return SetUp(at::kHalf); }});
    }
    return ways;
  }

 private:
  Call SetUp(at::ScalarType type) {
    const auto heads = [&](float* data, int64_t sets, int64_t tokens, int64_t count) {
      return at::from_blob(data, {sets, tokens, count, dim}).transpose(1, 2);
    };
    const at::Tensor query = heads(q.data(), 1, queries, kHeads).to(type);
    const at::Tensor caches = heads(cache.data(), 2, keys, kKvHeads)
                                  .to(type)
                                  .contiguous()
                                  .repeat({static_cast<int64_t>(copies), 1, 1, 1});
    const bool causal = queries == keys;
    std::optional<at::Tensor> added;
    if (queries > 1 && !causal)
      added = at::from_blob(mask.data(), {queries, keys}, at::kHalf).to(type);
    const auto result = std::make_shared<at::Tensor>();
    return {[=, this] {
              const auto first = static_cast<int64_t>(2 * NextCopy());
              *result = at::scaled_dot_product_attention(query, caches.narrow(0, first, 1),
                                                         caches.narrow(0, first + 1, 1), added, 0,
                                                         causal, std::nullopt, /*enable_gqa=*/true);
            },
            [result, to = heads(y.data(), 1, queries, kHeads)] { to.copy_(*result); }};
  }
};

}  // namespace
}  // namespace fusenorm::bench

int main(int argc, char** argv) {
  using namespace fusenorm::bench;
  const c10::InferenceMode inference;
  return Main(argc, argv,
              {at::get_cpu_capability, AttentionEntries<Theirs>(), at::set_num_threads});
}
