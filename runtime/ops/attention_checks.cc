#include "runtime/ops/attention_checks.h"

#include <cmath>

#include "runtime/ops/operands.h"
#include "runtime/parallel/float_mode.h"

namespace fusenorm {
namespace {

using simd::AttentionCall;

constexpr size_t kMostTokens = size_t{1} << 30;

void CheckSize(const char* name, size_t value, size_t least, size_t most) {
  if (value >= least && value <= most) return;
  Fail(FUSENORM_INVALID_ARGUMENT, "%s is %zu: it must be from %zu to %zu", name, value, least,
       most);
}

const TypeInfo& CacheInfo(const char* name, fusenorm_type type, const char* dim_name, size_t dim) {
  if (!simd::IsCacheType(type)) {
    Fail(FUSENORM_INVALID_ARGUMENT,
         "%s.type is %d: it must be a float type, or a format whose quant blocks have 32 values",
         name, type);
  }
  const TypeInfo& info = InfoOf(type);
  if (dim % info.values == 0) return info;
  Fail(FUSENORM_INVALID_ARGUMENT, "%s is %zu: %s.type %s needs a multiple of its block of %zu",
       dim_name, dim, name, info.name, info.values);
}

// As rows of whichever of tokens and heads lie further apart, each spanning all of the other.
void AddHeads(Operands& operands, const char* name, fusenorm_heads& heads, const TypeInfo& info,
              size_t tokens, size_t count, size_t dim) {
  RequireData(name, heads.data);
  const size_t head_bytes = info.BytesOf(dim);
  if (heads.head_stride == 0) heads.head_stride = head_bytes;
  if (heads.stride == 0) heads.stride = count * head_bytes;
  const auto check = [&](const char* field, size_t stride) {
    if (stride >= head_bytes && stride % info.alignment == 0) return;
    Fail(FUSENORM_INVALID_ARGUMENT,
         "%s.%s is %zu bytes: it must be a multiple of %zu, and at least a head, %zu", name, field,
         stride, info.alignment, head_bytes);
  };
  check("stride", heads.stride);
  check("head_stride", heads.head_stride);
  struct Axis {
    size_t count;
    size_t stride;
  };
  Axis outer{tokens, heads.stride}, inner{count, heads.head_stride};
  if (outer.count == 1 || (inner.count > 1 && inner.stride > outer.stride)) std::swap(outer, inner);
  const size_t units = CheckedProduct(inner.count - 1, inner.stride, name) / info.alignment +
                       head_bytes / info.alignment;
  if (outer.count == 1) outer.stride = 0;
  if (outer.count > 1 && outer.stride / info.alignment < units) {
    Fail(FUSENORM_INVALID_ARGUMENT,
         "%s.stride is %zu bytes and its head_stride %zu: one must span all of the other", name,
         heads.stride, heads.head_stride);
  }
  operands.AddInput(name, heads.data, {info.name, 1, info.alignment, info.alignment}, outer.count,
                    units, outer.stride);
}

// Of k and v.
size_t CheckedTokens(Operands& operands, const AttentionCall& call) {
  if (call.key_indices == nullptr) {
    if (call.stored_tokens == 0) return call.keys;
    Fail(FUSENORM_INVALID_ARGUMENT, "stored_tokens is %zu: it needs key_indices",
         call.stored_tokens);
  }
  CheckSize("stored_tokens", call.stored_tokens, 1, kMostTokens);
  operands.AddInputArray("key_indices", call.key_indices, call.keys);
  const auto stored = static_cast<int32_t>(call.stored_tokens);
  for (size_t i = 0; i < call.keys; ++i) {
    if (call.key_indices[i] < stored) continue;
    Fail(FUSENORM_INVALID_ARGUMENT, "key_indices[%zu] is %d: it must be below stored_tokens, %d", i,
         call.key_indices[i], stored);
  }
  return call.stored_tokens;
}

}  // namespace

AttentionCall ResolveAttentionShape(const fusenorm_attention_args& args) {
  const DefaultFloatMode mode;
  AttentionCall call{args};
  constexpr size_t kMostWidth = size_t{1} << 24;
  CheckSize("queries", call.queries, 0, kMostTokens);
  CheckSize("keys", call.keys, 0, kMostTokens);
  CheckSize("heads", call.heads, 1, kMostWidth);
  CheckSize("head_dim", call.head_dim, 1, kMostWidth);
  CheckSize("heads * head_dim", call.heads * call.head_dim, 1, kMostWidth);
  if (call.value_dim == 0) call.value_dim = call.head_dim;
  CheckSize("value_dim", call.value_dim, 1, kMostWidth / call.heads);
  if (call.kv_heads == 0) call.kv_heads = call.heads;
  if (call.heads % call.kv_heads != 0) {
    Fail(FUSENORM_INVALID_ARGUMENT, "kv_heads is %zu: it must divide heads, %zu", call.kv_heads,
         call.heads);
  }
  RequireFinite("scale", call.scale);
  if (call.scale == 0) call.scale = static_cast<float>(1 / std::sqrt(call.head_dim));
  if (call.soft_cap != 0 && !(std::isnormal(call.soft_cap) && call.soft_cap > 0)) {
    Fail(FUSENORM_INVALID_ARGUMENT, "soft_cap is %g: it must be positive and finite, or 0 for none",
         call.soft_cap);
  }
  if (call.window != 0 && call.causal == 0) {
    Fail(FUSENORM_INVALID_ARGUMENT, "window is %zu: it needs causal", call.window);
  }
  if (call.causal != 0 && call.queries > call.keys) {
    Fail(FUSENORM_INVALID_ARGUMENT, "queries is %zu: with causal it must not exceed keys, %zu",
         call.queries, call.keys);
  }
  return call;
}

AttentionCall ResolveAttention(const fusenorm_attention_args& args) {
  AttentionCall call = ResolveAttentionShape(args);
  if (call.queries == 0) return call;
  Operands operands;
  const char* value_dim = args.value_dim != 0 ? "value_dim" : "head_dim";
  AddHeads(operands, "q", call.q, FloatInfo("q", call.q.type), call.queries, call.heads,
           call.head_dim);
  if (call.keys != 0) {
    const size_t tokens = CheckedTokens(operands, call);
    AddHeads(operands, "k", call.k, CacheInfo("k", call.k.type, "head_dim", call.head_dim), tokens,
             call.kv_heads, call.head_dim);
    AddHeads(operands, "v", call.v, CacheInfo("v", call.v.type, value_dim, call.value_dim), tokens,
             call.kv_heads, call.value_dim);
    operands.AddMatrix("mask", call.mask, call.queries, call.keys);
  } else {
    call.k = call.v = {};
  }
  if (call.slopes.data != nullptr && call.mask.data == nullptr)
    Fail(FUSENORM_INVALID_ARGUMENT, "slopes is given, but mask is absent");
  operands.AddVector("sinks", call.sinks, call.heads);
  operands.AddVector("slopes", call.slopes, call.heads);
  RequireData("y", call.y.data);
  operands.AddOutput("y", call.y.data, FloatOrQ8Info("y", call.y.type, value_dim, call.value_dim),
                     call.queries, call.heads * call.value_dim, call.y.stride, 0);
  if (call.scratch == nullptr && call.scratch_bytes != 0) {
    Fail(FUSENORM_INVALID_ARGUMENT, "scratch is null, but scratch_bytes is %zu",
         call.scratch_bytes);
  }
  if (call.scratch_bytes >= sizeof(float)) {
    operands.AddOutputArray("scratch", static_cast<float*>(call.scratch),
                            call.scratch_bytes / sizeof(float));
  }
  if (call.workspace_bytes != 0)
    operands.AddOutputArray("workspace", static_cast<std::byte*>(call.workspace),
                            call.workspace_bytes);
  return call;
}

}  // namespace fusenorm
