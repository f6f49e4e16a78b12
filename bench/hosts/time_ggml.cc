// Times 30 Llama blocks of SmolLM2-135M's width in Q8_0 on ggml, with its norm nodes and with ours.

#include <array>
#include <cstdio>
#include <thread>

#include "bench/hosts/host_timing.h"
#include "tests/runtime/hosts/ggml/ggml_llama.h"

namespace {

using fusenorm::testing::GgmlGraph;
using fusenorm::testing::Norms;

constexpr int kLayers = 30;
constexpr int kWidth = 576;

// build(graph, norms) fills and finishes a graph.
template <class Build>
void Compare(const char* what, int tokens, int rounds, Build build) {
  const int threads = static_cast<int>(std::thread::hardware_concurrency());
  std::array<GgmlGraph, 3> graphs;
  fusenorm::bench::Variants variants;
  for (const auto& [name, norms] : {std::pair{"before", Norms::kGgml},
                                    {"after", Norms::kFused},
                                    {"after, to Q8_0", Norms::kFusedQ8}}) {
    GgmlGraph& graph = graphs[variants.size()];
    build(graph, norms);
    variants.emplace_back(name, [&graph, threads] { graph.Compute(threads); });
  }
  const std::string name = "1x" + std::to_string(tokens) + " tokens, " + what;
  std::puts(fusenorm::bench::TimeInTurns(name, variants, rounds).c_str());
}

}  // namespace

int main() {
  fusenorm::testing::RandomTensors random(256);
  const fusenorm::testing::LlamaStack stack(random, kLayers, kWidth, 1536, GGML_TYPE_Q8_0);
  ggml_tensor* gain = random.New(kWidth, 1);
  for (const int tokens : {1, 128}) {
    ggml_tensor* input = random.New(kWidth, tokens);
    Compare("norms", tokens, 201, [&](GgmlGraph& graph, Norms norms) {
      ggml_tensor* hidden = input;
      for (int norm = 0; norm < 2 * kLayers; ++norm) {
        graph.Expand(fusenorm::testing::AddNorm(graph.ctx(), norms, hidden, input, gain));
      }
      graph.Finish({});
    });
    Compare("whole", tokens, tokens == 1 ? 101 : 9, [&](GgmlGraph& graph, Norms norms) {
      graph.Finish({stack.Build(graph.ctx(), norms, input)});
    });
  }
}
