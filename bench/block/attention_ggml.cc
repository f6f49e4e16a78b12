// ggml's flash attention.

#include "bench/block/attention_problem.h"
#include "bench/block/ggml_call.h"

namespace fusenorm::bench {
namespace {

class Theirs final : public AttentionProblem {
 public:
  using AttentionProblem::AttentionProblem;

  std::vector<Way> Ways(int threads) override {
    return {
        {"flash_attn_ext", [this, threads] { return SetUp(std::make_shared<GgmlCall>(threads)); }}};
  }

 private:
  Call SetUp(const std::shared_ptr<GgmlCall>& graph) {
    const auto heads = [&](ggml_type type, int64_t tokens, int64_t count, void* data) {
      ggml_tensor* tensor = ggml_new_tensor_3d(graph->context(), type, dim, count, tokens);
      tensor->data = data;
      return ggml_permute(graph->context(), tensor, 0, 2, 1, 3);
    };
    ggml_tensor *k = heads(GGML_TYPE_F16, keys, kKvHeads, nullptr),
                *v = heads(GGML_TYPE_F16, keys, kKvHeads, nullptr);
    ggml_tensor* added = ggml_new_tensor_2d(graph->context(), GGML_TYPE_F16, keys, queries);
    added->data = mask.data();
    graph->Finish(
        ggml_flash_attn_ext(graph->context(), heads(GGML_TYPE_F32, queries, kHeads, q.data()), k, v,
                            added, static_cast<float>(1 / std::sqrt(dim)), 0, 0),
        y.data());
    return {[this, graph, k, v] {
      k->data = NextCache();
      v->data = static_cast<char*>(k->data) + Bytes() / 2;
      graph->Run();
    }};
  }
};

}  // namespace
}  // namespace fusenorm::bench

int main(int argc, char** argv) {
  using namespace fusenorm::bench;
  return Main(argc, argv, {GgmlVersion, AttentionEntries<Theirs>()});
}
