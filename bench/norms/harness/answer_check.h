// Compares a workload's outputs with the answer in float64.

#ifndef FUSENORM_BENCH_NORMS_HARNESS_ANSWER_CHECK_H_
#define FUSENORM_BENCH_NORMS_HARNESS_ANSWER_CHECK_H_

#include "bench/norms/harness/workload.h"

namespace fusenorm::bench {

// The largest |output - answer| / (1 + |answer|) over rows or groups spread from the first to the
// last, beyond the half quantum that quantizing costs. A NaN counts as infinity.
double AnswerError(const Workload& work);

// The error up to which an answer counts as right. It admits any sound order of summing and
// rounding, and is far looser than fusenorm's own contract, which the tests hold.
double Tolerance(const Workload& work);

}  // namespace fusenorm::bench

#endif  // FUSENORM_BENCH_NORMS_HARNESS_ANSWER_CHECK_H_
