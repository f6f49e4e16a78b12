// fusenorm run and fusenorm generate.

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <optional>
#include <span>
#include <vector>

#include "fusenorm/model.hpp"
#include "runtime/hosts/cli/commands.h"
#include "runtime/hosts/cli/files.h"
#include "runtime/hosts/cli/message.h"
#include "runtime/hosts/cli/npy.h"
#include "runtime/hosts/cli/stopwatch.h"
#include "runtime/hosts/cli/token_ids.h"

namespace fusenorm::cli {
namespace {

Model Load(const std::string& folder, const std::optional<std::string>& weights, bool no_fuse,
           fusenorm_pool* pool) {
  fusenorm_model_options options = fusenorm_model_options_init();
  options.no_fuse = no_fuse ? 1 : 0;
  options.weights = weights ? weights->c_str() : nullptr;
  return Model::Load(folder, pool, options);
}

// The library would say the same of a session's context, which is no word of the command line.
void RequirePositions(const Model& model, size_t tokens, const char* what) {
  if (tokens <= model.info().max_positions) return;
  Throw(FUSENORM_INVALID_ARGUMENT, what, " a context of ", tokens, " tokens; this model has only ",
        model.info().max_positions, " positions");
}

Session SessionToGenerate(const Model& model, fusenorm_pool* pool, size_t context) {
  RequirePositions(model, context, "--ids and -n need");
  try {
    return Session(model, pool, context);
  } catch (const Error& error) {
    if (error.status() != FUSENORM_OUT_OF_MEMORY) throw;
    Throw(FUSENORM_OUT_OF_MEMORY, "out of memory for a context of ", context,
          " tokens; try a smaller -n");
  }
}

void PrintProfile(std::vector<fusenorm_op_time> times, size_t tokens) {
  std::sort(times.begin(), times.end(),
            [](const auto& a, const auto& b) { return a.seconds > b.seconds; });
  double total = 0, norms = 0;
  for (const fusenorm_op_time& time : times) {
    total += time.seconds;
    norms += time.is_norm != 0 ? time.seconds : 0;
  }
  std::printf("%-16s %7s %11s %7s\n", "op", "calls", "ms", "share");
  for (const fusenorm_op_time& time : times) {
    std::printf("%-16s %7" PRIu64 " %11.3f %6.1f%%\n", time.op, time.calls, 1e3 * time.seconds,
                100 * time.seconds / total);
  }
  std::printf("norms, with their residual adds: %.2f%% of %.3f ms (%zu tokens, %.0f tokens/s)\n",
              100 * norms / total, 1e3 * total, tokens, tokens / total);
}

// A decoder's logits can be far larger than the model, so few of their rows are held at a time.
void RunInPieces(const Model& model, Session& session, std::span<const int32_t> ids,
                 OutputFile* file) {
  constexpr size_t kMaxHeldFloats = size_t{16} << 20;
  fusenorm_step step = fusenorm_step_init();
  step.ids = ids.data();
  step.tokens = ids.size();
  Check(fusenorm_session_check(session.get(), &step));  // What goes into a pipe stays there.

  const size_t cols = model.info().output_cols;
  const size_t rows = model.info().causal == 0 ? ids.size()
                                               : std::clamp<size_t>(kMaxHeldFloats / cols, 1,
                                                                    session.info().chunk_tokens);
  std::vector<float> output(rows * cols);
  step.output = output.data();
  step.output_floats = output.size();
  const size_t shape[] = {ids.size(), cols};
  if (file != nullptr) AppendNpyHeader(*file, shape);
  for (size_t first = 0; first < ids.size(); first += rows) {
    step.ids = &ids[first];
    step.tokens = std::min(rows, ids.size() - first);
    session.Run(step);
    if (file != nullptr) AppendNpyValues(*file, {output.data(), step.tokens * cols});
  }
  if (file != nullptr) file->Commit();
}

}  // namespace

void RunModel(const RunOptions& options, fusenorm_pool* pool) {
  const std::vector<int32_t> ids = options.ids ? ReadIds(*options.ids) : std::vector<int32_t>{};
  std::optional<OutputFile> file;
  if (options.output) file.emplace(*options.output);
  const Model model = Load(options.folder, options.weights, options.no_fuse, pool);
  if (options.dump_graph) std::fputs(model.info().graph, stdout);
  if (ids.empty()) return;

  RequirePositions(model, ids.size(), "--ids needs");
  fusenorm_session_options running = fusenorm_session_options_init();
  running.context = ids.size();
  running.profile = options.profile ? 1 : 0;
  Session session(model, pool, running);
  RunInPieces(model, session, ids, file ? &*file : nullptr);
  if (options.profile) PrintProfile(session.Profile(), ids.size());
}

void Generate(const GenerateOptions& options, fusenorm_pool* pool) {
  const std::vector<int32_t> prompt = ReadIds(options.ids);
  const Model model = Load(options.folder, options.weights, /*no_fuse=*/false, pool);
  if (model.info().causal == 0) {
    Throw(FUSENORM_INVALID_ARGUMENT, options.folder, " is a ", model.info().family,
          " encoder, and generate needs a decoder; use `fusenorm run`");
  }
  const std::span<const int32_t> end_ids = model.SpecialIds(FUSENORM_END_TOKEN);
  // The last new token is never fed back.
  const size_t context = prompt.size() + std::max(options.tokens - 1, 0);
  Session session = SessionToGenerate(model, pool, context);

  const Stopwatch watch;
  std::vector<float> logits = session.ForwardLast(prompt);
  const double prompt_seconds = watch.Seconds();
  int steps = 0;
  int32_t id = 0;
  std::vector<int32_t> sequence = prompt;
  for (; options.tokens > 0; ++steps) {
    id = sequence.emplace_back(model.NextToken(logits, sequence, steps));
    std::printf("%s%" PRId32, steps == 0 ? "" : ",", id);
    std::fflush(stdout);
    if (steps + 1 == options.tokens || std::count(end_ids.begin(), end_ids.end(), id) != 0) break;
    logits = session.ForwardLast({&id, 1});
  }
  const double step_seconds = watch.Seconds() - prompt_seconds;
  std::puts("");
  std::fflush(stdout);
  if (steps + 1 < options.tokens) {
    std::fprintf(stderr, "stopped after %d of %d tokens: %" PRId32 " is an end-of-sequence id\n",
                 steps + 1, options.tokens, id);
  }
  if (steps > 0) std::fprintf(stderr, "decode: %.1f tokens/s; ", steps / step_seconds);
  std::fprintf(stderr, "prompt: %.1f tokens/s\n", prompt.size() / prompt_seconds);
}

}  // namespace fusenorm::cli
