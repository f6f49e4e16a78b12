#include "runtime/hosts/llama/self_test.h"

#include <cstdio>
#include <stdexcept>

#include "runtime/hosts/llama/runner.h"
#include "runtime/hosts/llama/trials.h"

namespace fusenorm::llama {
namespace {

// While it lasts, an assertion of ggml's on this thread throws, where it would end the program.
class AbortsThrow {
 public:
  AbortsThrow() {
    if (ggml.set_abort_callback.pointer == nullptr) return;
    on_this_thread = true;
    theirs = ggml.set_abort_callback.pointer([](const char* message) {
      if (on_this_thread) throw std::runtime_error(message);
      theirs != nullptr ? theirs(message) : void(std::fprintf(stderr, "%s\n", message));
    });
  }
  AbortsThrow(const AbortsThrow&) = delete;
  AbortsThrow& operator=(const AbortsThrow&) = delete;
  ~AbortsThrow() {
    if (ggml.set_abort_callback.pointer != nullptr) ggml.set_abort_callback.pointer(theirs);
    on_this_thread = false;
  }

 private:
  static inline AbortFunction theirs = nullptr;
  static inline thread_local bool on_this_thread = false;
};

struct Built {
  explicit Built(const Trial& trial)
      : results(trial.build(leaves, leaves.context())),
        graph(ggml.new_graph_custom(leaves.context(), 128, false)) {
    for (Tensor* result : results) ggml.build_forward_expand(graph, result);
  }

  Leaves leaves;
  Ops results;
  Graph* graph;
};

// Within what rounding to f16 or to a quant block explains.
bool AreClose(const Tensor* ours, const Tensor* theirs) {
  double errors = 0, squares = 0;
  for (int64_t i = 0, count = ggml.nelements(ours); i < count; ++i) {
    const double value = static_cast<const float*>(theirs->data)[i],
                 error = static_cast<const float*>(ours->data)[i] - value;
    errors += error * error, squares += value * value;
  }
  return errors < 1e-4 * squares;
}

bool Passes(const Trial& trial, Backend* stock, Runner& runner) {
  const Built theirs(trial), ours(trial);
  if (ggml.backend_graph_compute_async(stock, theirs.graph) != kSuccess ||
      runner.Compute(ours.graph) != kSuccess)
    return false;
  for (size_t i = 0; i < ours.results.size(); ++i) {
    if (!runner.Took(ours.results[i]) || !AreClose(ours.results[i], theirs.results[i]))
      return false;
  }
  return true;
}

}  // namespace

std::string ProveKinds() {
  const AbortsThrow aborts_throw;
  LoneBackend::Init* init = layouts.init_backend.In(CpuDevice());
  const LoneBackend stock(init);
  std::vector<const Trial*> failed;
  for (const Trial& trial : Trials()) {
    if (IsProven(trial.kind)) continue;
    proven_kinds |= BitOf(trial.kind);
    try {
      if (Passes(trial, stock.get(),
                 *std::make_unique<Runner>(stock.get(), init, /*verbose=*/false)))
        continue;
      failed.push_back(&trial);
    } catch (const Absent&) {  // NOLINT(bugprone-empty-catch): no graph of this ggml's has the op.
    } catch (const std::runtime_error&) {
      failed.push_back(&trial);
    }
    proven_kinds &= ~BitOf(trial.kind);
  }
  std::string names;
  for (const Trial* trial : failed) {
    if (!IsProven(trial->kind) && !names.ends_with(trial->name))
      names.append(names.empty() ? "" : ", ").append(trial->name);
  }
  return names;
}

}  // namespace fusenorm::llama
