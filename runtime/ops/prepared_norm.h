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

  // Null unless that can take the call, which then needs nothing more.
  [[gnu::always_inline]] const LoneCall* LoneCallFor(const RowPointers& rows) const {
    return HasOperands(rows) && lone_.Takes(rows) && DefaultFloatMode::IsOn() ? &lone_ : nullptr;
  }

  void Run(const RowPointers& rows, Pool* pool) const;
  void RunShard(const RowPointers& rows, size_t index, size_t count) const;

 private:
  bool HasOperands(const RowPointers& rows) const {
    const auto is_like = [](const void* now, const void* then) {
      return then != nullptr ? now != nullptr : now == nullptr;
    };
    return is_like(rows.residual, call_.residual.data) && is_like(rows.sum, call_.sum.data);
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
