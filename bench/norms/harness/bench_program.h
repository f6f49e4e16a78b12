// A library's part in the norms' cases, as a program for the driver.

#ifndef FUSENORM_BENCH_NORMS_HARNESS_BENCH_PROGRAM_H_
#define FUSENORM_BENCH_NORMS_HARNESS_BENCH_PROGRAM_H_

#include <string>
#include <vector>

#include "bench/driver/program.h"
#include "bench/norms/harness/answer_check.h"

namespace fusenorm::bench {

struct NormProgram {
  std::string (*version)();
  bool (*enters)(const Case&);
  std::vector<Way> (*ways)(Workload&, int threads);
  void (*use_threads)(int) = [](int) {};
  double (*error)(const Workload&) = AnswerError;
};

int NormMain(int argc, char** argv, const NormProgram& norms);

// The topics of plain LayerNorm and RMSNorm, in which every library takes part.
inline bool IsPlainRowCase(const Case& spec) {
  return spec.topic == "rows" || spec.topic == "odd" || spec.topic == "asleep" ||
         spec.topic == "large_mean";
}

inline bool IsPlainRowOrImageCase(const Case& spec) {
  return IsPlainRowCase(spec) || spec.is_image();
}

}  // namespace fusenorm::bench

#endif  // FUSENORM_BENCH_NORMS_HARNESS_BENCH_PROGRAM_H_
