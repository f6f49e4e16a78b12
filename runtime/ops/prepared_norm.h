// A norm that is checked and planned once, as fusenorm.h's fusenorm_prepared holds it.

#ifndef FUSENORM_RUNTIME_OPS_PREPARED_NORM_H_
#define FUSENORM_RUNTIME_OPS_PREPARED_NORM_H_

#include "runtime/ops/lone_row.h"
#include "runtime/parallel/pool.h"

namespace fusenorm {

class PreparedNorm {
 public:
  // Throws Failure as RunNorm would.
  explicit PreparedNorm(const fusenorm_args& args);

  // It throws nothing, and leaves to Run all that it has not done.
  [[gnu::always_inline]] LoneCall::Outcome TryLoneRow(const RowPointers& rows) const {
    return HasOperands(rows) && DefaultFloatMode::IsOn() ? lone_.Try(rows) : LoneCall::kUntouched;
  }

  void Run(const RowPointers& rows, Pool* pool) const {
    if (const LoneCall::Outcome outcome = TryLoneRow(rows); outcome != LoneCall::kDone)
      Finish(rows, outcome, pool);
  }
  void Finish(const RowPointers& rows, LoneCall::Outcome so_far, Pool* pool) const;
  void RunShard(const RowPointers& rows, size_t index, size_t count) const;

 private:
  bool HasOperands(const RowPointers& rows) const {
    return (rows.residual == nullptr) == (call_.residual.data == nullptr) &&
           (rows.sum == nullptr) == (call_.sum.data == nullptr);
  }
  // Returns false for an empty call.
  bool Bind(const RowPointers& rows, simd::NormCall& call) const;

  LoneCall lone_;
  simd::NormCall call_;
  // For AreSound. The span is 0 if the call has operands that this does not cover.
  size_t span_ = 0;
  bool in_place_ = false;
};

}  // namespace fusenorm

#endif  // FUSENORM_RUNTIME_OPS_PREPARED_NORM_H_
