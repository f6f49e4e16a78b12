#include "runtime/ops/prepared_norm.h"

#include <algorithm>

#include "runtime/ops/norm.h"
#include "runtime/ops/norm_checks.h"
#include "runtime/ops/operands.h"

namespace fusenorm {

PreparedNorm::PreparedNorm(const fusenorm_args& args) : call_(args) {
  const DefaultFloatMode mode;
  simd::ActiveNormKernels();  // It fails for a FUSENORM_TARGET that cannot run.
  if (!ResolveNormCall(call_)) return;
  lone_ = PlanLoneRow(args);
  if (HasOptions(args)) return;
  span_ = call_.cols * sizeof(float);  // Of a weight or a bias, at most.
  in_place_ = true;
  const auto cover = [&](const auto& operand) {
    if (operand.data == nullptr) return;
    span_ = std::max(span_,
                     (call_.rows - 1) * operand.stride + InfoOf(operand.type).BytesOf(call_.cols));
    in_place_ = in_place_ && operand.stride == call_.x.stride &&
                InfoOf(operand.type).bytes == ElementBytes(call_.x.type);
  };
  cover(call_.x), cover(call_.residual), cover(call_.sum), cover(call_.y);
}

bool PreparedNorm::Bind(const RowPointers& rows, simd::NormCall& call) const {
  if (call_.size == 0)
    Fail(FUSENORM_INVALID_ARGUMENT, "prepared is empty: call fusenorm_prepare first");
  if (!HasOperands(rows)) {
    Fail(FUSENORM_INVALID_ARGUMENT,
         "residual and sum must each be null just if they were when the call was prepared");
  }
  rows.Into(call);
  if (span_ != 0 &&
      AreSound(rows, call.weight.data, call.bias.data, span_, alignof(float), in_place_))
    return true;
  const DefaultFloatMode mode;
  return ResolveNormCall(call);
}

void PreparedNorm::Run(const RowPointers& rows, Pool* pool) const {
  if (const LoneCall* lone = LoneCallFor(rows)) return static_cast<void>(lone->Run(rows));
  simd::NormCall call = call_;
  if (Bind(rows, call)) RunResolvedNorm(call, pool);
}

void PreparedNorm::RunShard(const RowPointers& rows, size_t index, size_t count) const {
  CheckShard(index, count);
  simd::NormCall call = call_;
  if (Bind(rows, call)) RunResolvedNormShard(call, index, count);
}

}  // namespace fusenorm
