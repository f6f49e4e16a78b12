// A chain is some ops of ggml's that public calls replace, in shards. Each file beside
// this one matches a kind of chain, and runs it. None knows any model.

#ifndef FUSENORM_RUNTIME_HOSTS_LLAMA_CHAINS_CHAIN_H_
#define FUSENORM_RUNTIME_HOSTS_LLAMA_CHAINS_CHAIN_H_

#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "fusenorm/fusenorm.hpp"
#include "runtime/hosts/llama/graph_view.h"

namespace fusenorm::llama {

// Memory of the plug-in's own. It may grow, and move, until the plan is whole.
class Scratch {
 public:
  void Reserve(size_t bytes) {
    if (bytes <= bytes_) return;
    data_.reset();
    bytes_ = 0;
    data_.reset(new Line[(bytes + sizeof(Line) - 1) / sizeof(Line)]);
    bytes_ = bytes;
  }
  std::byte* data() const { return reinterpret_cast<std::byte*>(data_.get()); }

 private:
  struct alignas(64) Line {
    std::byte bytes[64];
  };
  std::unique_ptr<Line[]> data_;
  size_t bytes_ = 0;
};

// The runner lends it. A thread's own would not last where ggml starts threads for each graph.
inline constinit thread_local Scratch* thread_workspace = nullptr;

// The calling thread's, until it asks again.
inline std::byte* ThreadWorkspace(size_t bytes) {
  thread_workspace->Reserve(bytes);
  return thread_workspace->data();
}

inline size_t RowBytes(fusenorm_type type, size_t cols) {
  size_t values = 0, bytes = 0;
  fusenorm_type_name(type, &values, &bytes);
  return cols / values * bytes;
}

// A tensor's rows as chains take them: dense, rounded or quantized, and in our own memory.
struct Staged {
  const Scratch* memory = nullptr;
  fusenorm_type type = FUSENORM_F32;

  fusenorm_output From(size_t row, size_t cols) const {
    return Output(memory->data() + row * RowBytes(type, cols), type, RowBytes(type, cols));
  }
};

// Rows that a chain reads: where they lie, or else staged.
struct Source {
  const Tensor* tensor = nullptr;
  size_t reads = 1;  // By the chain's ops.
  std::optional<Staged> staged;

  fusenorm_input From(size_t row) const {
    if (!staged) {
      const fusenorm_input rows = RowsOf(tensor);
      return Input(static_cast<const char*>(rows.data) + row * rows.stride, rows.type, rows.stride);
    }
    const fusenorm_output rows = staged->From(row, tensor->ne[0]);
    return Input(rows.data, rows.type, rows.stride);
  }
};

class Chain {
 public:
  // Whether its result can be staged, instead of going to its tensor or as well.
  enum Staging { kNever, kInstead, kInsteadOrAsWell };

  explicit Chain(const Tensor* result) : result(result) {}
  Chain(const Chain&) = delete;
  Chain& operator=(const Chain&) = delete;
  virtual ~Chain() = default;

  virtual Staging StagingAs(fusenorm_type /*type*/) const { return kNever; }
  virtual size_t ScratchBytes() const { return 0; }
  // All threads finish one phase before any starts the next.
  virtual size_t Phases() const { return 1; }
  virtual size_t Shards(size_t threads) const = 0;
  // Throws Error if a call fails.
  virtual void Run(size_t phase, size_t shard, size_t shards) const = 0;

  const Tensor* const result;
  std::vector<Source*> to_stage;

  // The plan sets the rest.
  Staged staged_result;  // Its memory is null if no chain reads it from here.
  bool writes_floats = true;
  const Scratch* scratch = nullptr;
  const float* angles = nullptr;  // Of a RoPE; see Angles.

 protected:
  // The plan then stages it as that type, while it still has its values.
  void Stage(Source& source, fusenorm_type type = FUSENORM_F32) {
    source.staged = Staged{nullptr, type};
    to_stage.push_back(&source);
  }

  // Where the result goes, as dense rows of `cols`, from row `first` on.
  fusenorm_output Target(size_t cols, size_t first = 0) const {
    if (!writes_floats) return staged_result.From(first, cols);
    return Output(static_cast<float*>(result->data) + first * cols, cols * sizeof(float));
  }

  // Several for each thread if there is that much work, so that others can relieve a slow one.
  static size_t ShardsFor(size_t threads, size_t work, size_t least_work) {
    return threads * std::clamp<size_t>(work / threads / least_work, 1, 8);
  }

  // Work on the result's rows that is too short to share stays with the first thread.
  size_t ShardsOfRows(size_t threads) const {
    constexpr size_t kLeastValues = 4096;
    const auto most = std::min<size_t>(ggml.nrows(result), ggml.nelements(result) / kLeastValues);
    return std::clamp<size_t>(most, 1, threads);
  }

  std::pair<size_t, size_t> ShareOfRows(size_t shard, size_t shards) const {
    const size_t count = ggml.nrows(result);
    return {count * shard / shards, count * (shard + 1) / shards};
  }
};

struct Match {
  std::unique_ptr<Chain> chain;  // Null if ggml keeps the op.
  Ops ops;                       // That it replaces, in order. It runs in the place of the last.
};

// Each of these follows operands and readers from op `at`, so other ops may lie between its own.
Match MatchUnfusedAttention(const GraphView& graph, size_t at);
Match MatchConvolution(const GraphView& graph, size_t at);
Match MatchDeltaNet(const GraphView& graph, size_t at);
Match MatchGatedNorm(const GraphView& graph, size_t at);

// Each of these takes consecutive ops, from `first` on.
Match MatchWeightedSum(const GraphView& graph, size_t first);
Match MatchRope(const GraphView& graph, size_t first);
Match MatchNorm(const GraphView& graph, size_t first);
Match MatchProduct(const GraphView& graph, size_t first);
Match MatchAttention(const GraphView& graph, size_t first);

// Stages rows of 32-bit values, and replaces no op.
std::unique_ptr<Chain> MakeStaging(const Tensor* rows);

}  // namespace fusenorm::llama

#endif  // FUSENORM_RUNTIME_HOSTS_LLAMA_CHAINS_CHAIN_H_
