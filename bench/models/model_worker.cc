// Times fusenorm on request. Usage: model_worker WEIGHTS MODEL_DIR THREADS IDS.npy OUT.npy
// WEIGHTS is q8_0, or the stored type.

#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <fstream>
#include <memory>
#include <string>
#include <vector>

#include "fusenorm/model.hpp"
#include "fusenorm/product.h"
#include "runtime/hosts/cli/npy.h"

namespace fusenorm {
namespace {

struct Request {
  size_t sequences = 0, prompt = 0, steps = 0;
  int profile = 0;
};

// The steps alone if there are any, and otherwise the prompts.
double TimedSeconds(Session& session, const Request& request, const std::vector<int32_t>& ids,
                    bool causal, std::vector<float>& output) {
  const std::vector<size_t> lengths(request.sequences, request.prompt);
  fusenorm_step step = fusenorm_step_init();
  step.ids = ids.data();
  step.tokens = request.sequences * request.prompt;
  step.last_only = causal ? 1 : 0;
  step.lengths = causal ? nullptr : lengths.data();
  step.sequences = causal ? 0 : lengths.size();
  step.output = output.data();
  step.output_floats = output.size();

  session.Reset();
  auto start = std::chrono::steady_clock::now();
  session.Run(step);
  if (request.steps > 0) start = std::chrono::steady_clock::now();
  for (size_t i = 0; i < request.steps; ++i) {
    step.ids = &ids.at(request.prompt + i);
    step.tokens = 1;
    session.Run(step);
  }
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double NormShare(const Session& session) {
  double norms = 0, total = 0;
  for (const fusenorm_op_time& op : session.Profile()) {
    total += op.seconds;
    if (op.is_norm != 0) norms += op.seconds;
  }
  return total > 0 ? norms / total : 0;
}

size_t ResidentBytes() {
  size_t pages = 0, resident = 0;
  std::ifstream("/proc/self/statm") >> pages >> resident;
  return resident * static_cast<size_t>(sysconf(_SC_PAGESIZE));
}

void Serve(char** argv) {
  const ThreadPool pool(std::stoul(argv[2]));
  fusenorm_model_options loading = fusenorm_model_options_init();
  if (std::string_view(argv[0]) == "q8_0") loading.weights = argv[0];
  const size_t before = ResidentBytes();
  const Model model = Model::Load(argv[1], pool, loading);
  const size_t loaded = ResidentBytes() - before;
  const char* kernel = nullptr;
  Check(
      fusenorm_product_kernel(loading.weights != nullptr ? FUSENORM_Q8_0 : FUSENORM_F32, &kernel));
  const bool causal = model.info().causal != 0;
  const std::vector<int64_t> wide_ids = cli::ReadNpy<int64_t>(argv[3]).values;
  const std::vector<int32_t> ids(wide_ids.begin(), wide_ids.end());

  std::unique_ptr<Session> session;
  fusenorm_session_options options = fusenorm_session_options_init();
  for (Request request; std::scanf("%zu %zu %zu %d", &request.sequences, &request.prompt,
                                   &request.steps, &request.profile) == 4;) {
    if (options.context != request.prompt + request.steps || options.profile != request.profile) {
      options.context = request.prompt + request.steps;
      options.profile = request.profile;
      session.reset();
    }
    if (!session) session = std::make_unique<Session>(model, pool, options);
    std::vector<float> output((causal ? 1 : request.sequences * request.prompt) *
                              model.info().output_cols);
    const double seconds = TimedSeconds(*session, request, ids, causal, output);
    cli::WriteNpy(argv[4], std::vector{output.size()}, output);
    std::printf(R"({"seconds": %g, "norm_share": %g, "arena": %zu, "cache": %zu, )"
                R"("loaded": %zu, "version": "%s, %s"})"
                "\n",
                seconds, NormShare(*session), session->info().arena_bytes,
                session->info().cache_bytes, loaded, fusenorm_version(), kernel);
    std::fflush(stdout);
  }
}

}  // namespace
}  // namespace fusenorm

int main(int argc, char** argv) {
  try {
    if (argc != 6) throw std::runtime_error("expected WEIGHTS MODEL_DIR THREADS IDS.npy OUT.npy");
    fusenorm::Serve(argv + 1);
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "model_worker: %s\n", error.what());
    return 1;
  }
}
