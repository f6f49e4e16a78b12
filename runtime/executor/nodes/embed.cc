#include "runtime/executor/nodes/embed.h"

#include "runtime/parallel/shard.h"
#include "simd/base/elements.h"
#include "simd/pointwise/pointwise.h"

namespace fusenorm {

std::vector<ValueType> EmbedOp::OutputTypes(std::span<const ValueType> inputs) const {
  RequireInputs(inputs, std::vector(tables_.size(), ValueType::Index()));
  return {ValueType::Floats(tables_[0]->inputs)};
}

void EmbedOp::Run(const OpCall& call) const {
  const auto gather = simd::ActivePointwiseKernels().gather;
  const Tensor& y = call.outputs[0];
  ForEachRange(call.pool, call.tokens, /*nanos=*/call.tokens * y.cols, [&](Range range) {
    for (size_t token = range.begin; token < range.end; ++token) {
      for (size_t i = 0; i < tables_.size(); ++i) {
        const PackedMatrix& table = *tables_[i];
        const size_t start = table.ColumnStart(static_cast<size_t>(call.inputs[i].Index(token)));
        gather(table.data + start * ElementBytes(table.type), table.type, table.panel_cols, y.cols,
               scale_, /*accumulate=*/i > 0, y.Row(token));
      }
    }
  });
}

}  // namespace fusenorm
