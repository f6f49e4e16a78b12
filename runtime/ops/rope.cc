#include "runtime/ops/rope.h"

#include "runtime/ops/operands.h"
#include "runtime/parallel/shard.h"
#include "simd/norm/rope.h"

namespace fusenorm {
namespace {

// Checks the call and resolves its defaults. Returns false if it is empty.
bool Resolve(fusenorm_rope_args& call) {
  const DefaultFloatMode mode;
  CheckEps(call.eps);
  RequireFinite("weight_offset", call.weight_offset);
  if (call.no_norm != 0 && (call.weight.data != nullptr || call.weight_offset != 0)) {
    Fail(FUSENORM_INVALID_ARGUMENT, "no_norm is set, and so is weight or weight_offset");
  }
  if (call.pairs > call.head_dim / 2) {
    Fail(FUSENORM_INVALID_ARGUMENT, "pairs is %zu: it must be at most half of head_dim, %zu",
         call.pairs, call.head_dim);
  }
  if (call.tokens == 0 || call.heads == 0 || call.head_dim == 0) return false;
  if (call.pairs == 0 && call.head_dim % 2 != 0) {
    Fail(FUSENORM_INVALID_ARGUMENT, "head_dim is %zu: it must be even, or pairs be given",
         call.head_dim);
  }
  if (call.pairs == 0) call.pairs = call.head_dim / 2;
  RequireData("x", call.x.data);
  RequireData("cos", call.cos.data);
  RequireData("sin", call.sin.data);
  RequireData("y", call.y.data);
  const size_t cols = CheckedProduct(call.heads, call.head_dim, "heads * head_dim");
  Operands operands;
  const Operands::Set x = operands.AddMatrix("x", call.x, call.tokens, cols);
  operands.AddVector("weight", call.weight, call.head_dim);
  operands.AddMatrix("cos", call.cos, call.tokens, call.pairs);
  operands.AddMatrix("sin", call.sin, call.tokens, call.pairs);
  if (call.y.type != call.x.type) {
    Fail(FUSENORM_INVALID_ARGUMENT, "y.type is %d: it must be x's, %d", call.y.type, call.x.type);
  }
  operands.AddOutput("y", call.y.data, InfoOf(call.y.type), call.tokens, cols, call.y.stride, x);
  return true;
}

}  // namespace

void RunRope(const fusenorm_rope_args& args, Pool* pool) {
  fusenorm_rope_args call = args;
  if (!Resolve(call)) return;
  const auto kernel = simd::ActiveRopeKernels().heads;
  const size_t heads = call.tokens * call.heads;
  ForEachRange(pool, heads, /*nanos=*/heads * call.head_dim / 4,
               [&](Range range) { kernel(call, range); });
}

void RunRopeShard(const fusenorm_rope_args& args, size_t index, size_t count) {
  CheckShard(index, count);
  fusenorm_rope_args call = args;
  if (!Resolve(call)) return;
  const DefaultFloatMode mode;
  simd::ActiveRopeKernels().heads(call, ShardOf(call.tokens * call.heads, index, count));
}

}  // namespace fusenorm
