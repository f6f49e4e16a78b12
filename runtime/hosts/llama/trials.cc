#include "runtime/hosts/llama/trials.h"

#include <cmath>

namespace fusenorm::llama {
namespace {

constexpr int64_t kTokens = 3, kDim = 32, kKeys = 32;
constexpr float kEps = 0.1f;  // Large enough to show.

// Of `ne2` planes of `ne1` rows, with the strides of `all`.
Tensor* PartOf(Context* c, Tensor* all, int64_t ne0, int64_t ne1, int64_t ne2, size_t first) {
  return ggml.view_4d(c, all, ne0, ne1, ne2, 1, all->nb[1], all->nb[2], all->nb[3],
                      first * sizeof(float));
}

Ops Norms(Leaves& leaves, Context* c) {
  Tensor* sum = ggml.add(c, leaves.Floats(kDim, kTokens), leaves.Floats(kDim, kTokens));
  Tensor* scaled = ggml.mul(c, ggml.norm(c, sum, kEps), leaves.Floats(kDim));
  Tensor* rms = ggml.rms_norm(c, leaves.Floats(kDim, kTokens), kEps);
  return {layouts.has_use_counts ? ggml.add(c, scaled, leaves.Floats(kDim)) : scaled->src[0], rms};
}

Ops Ropes(Leaves& leaves, Context* c) {
  Ops all;
  for (const int mode : {kNormalRope, kNeoxRope}) {
    all.push_back(ggml.rope_ext(c, leaves.Floats(kDim, 2, kTokens), leaves.Of(ggml.i32, kTokens),
                                nullptr, 20, mode, 16, 10.0f, 0.5f, 1.0f, 1.1f, 32.0f, 1.0f));
  }
  return all;
}

Ops MultimodalRopes(Leaves& leaves, Context* c) {
  Ops all;
  int sections[] = {3, 2, 2, 1};
  for (const int mode : {kMropeRope, kVisionRope, kImropeRope}) {
    all.push_back(ggml.rope_multi(c, leaves.Floats(kDim, 2, kTokens),
                                  leaves.Of(ggml.i32, 4 * kTokens), nullptr, 16, sections, mode, 0,
                                  10.0f, 1.0f, 0.0f, 1.0f, 0.0f, 0.0f));
  }
  return all;
}

Ops Products(Leaves& leaves, Context* c) {
  Ops all;
  for (const TypeNumber type : {ggml.f32, ggml.f16, ggml.bf16, ggml.q8_0, ggml.q4_k})
    all.push_back(ggml.mul_mat(c, leaves.Of(type, 256, 16), leaves.Floats(256, kTokens)));
  for (const auto& apply : {ggml.silu, ggml.relu, ggml.gelu, ggml.gelu_erf, ggml.gelu_quick}) {
    if (layouts.has_use_counts)
      all.push_back(
          apply(c, ggml.mul_mat(c, leaves.Floats(kDim, 16), leaves.Floats(kDim, kTokens))));
  }
  return all;
}

Ops Glus(Leaves& leaves, Context* c) {
  Tensor* x = leaves.Floats(kDim, kTokens);
  Ops all{ggml.swiglu(c, ggml.mul_mat(c, leaves.Floats(kDim, 32), x))};
  for (const auto& apply : {ggml.swiglu_split, ggml.reglu_split, ggml.geglu_split,
                            ggml.geglu_erf_split, ggml.geglu_quick_split}) {
    all.push_back(apply(c, ggml.mul_mat(c, leaves.Floats(kDim, 16), x),
                        ggml.mul_mat(c, leaves.Floats(kDim, 16), x)));
  }
  return all;
}

Ops Experts(Leaves& leaves, Context* c) {
  Tensor* ids = leaves.Of(ggml.i32, 2, kTokens);
  Tensor* up =
      ggml.mul_mat_id(c, leaves.Of(ggml.q8_0, kDim, kDim, 3), leaves.Floats(kDim, 1, kTokens), ids);
  return {ggml.mul_mat_id(c, leaves.Floats(kDim, 16, 3), up, ids)};
}

Ops BiasedExperts(Leaves& leaves, Context* c) {
  Tensor *ids = leaves.Of(ggml.i32, 2, kTokens), *x = leaves.Floats(kDim, 1, kTokens);
  const auto linear = [&] {
    return ggml.add_id(c, ggml.mul_mat_id(c, leaves.Floats(kDim, 16, 3), x, ids),
                       leaves.Floats(16, 3), ids);
  };
  return {ggml.swiglu_oai(c, linear(), linear(), 1.702f, 1.5f)};
}

Ops WeightedSum(Leaves& leaves, Context* c) {
  Tensor* terms = ggml.mul(c, leaves.Floats(kDim, 2, kTokens), leaves.Floats(1, 2, kTokens));
  const auto term = [&](size_t k) {
    return ggml.view_4d(c, terms, kDim, kTokens, 1, 1, terms->nb[2], terms->nb[3], terms->nb[3],
                        k * terms->nb[1]);
  };
  return {ggml.add(c, term(0), term(1))};
}

// Older versions want a mask of 64 rows.
Tensor* Flash(Leaves& leaves, Context* c, float alibi, float cap) {
  return ggml.flash_attn_ext(
      c, leaves.Floats(kDim, kTokens, 6), leaves.Of(ggml.f16, kDim, kKeys, 2),
      leaves.Of(ggml.f16, kDim, kKeys, 2), leaves.Of(ggml.f16, kKeys, 64), 0.8f, alibi, cap);
}

Ops Attentions(Leaves& leaves, Context* c) {
  return {Flash(leaves, c, 0, 0), Flash(leaves, c, 2, 1.5f)};
}

Tensor* Unfused(Leaves& leaves, Context* c, Tensor* sinks) {
  Tensor* scores =
      ggml.mul_mat(c, leaves.Of(ggml.f16, kDim, kKeys, 2), leaves.Floats(kDim, kTokens, 6));
  Tensor* softmax = ggml.soft_max_ext(c, scores, leaves.Floats(kKeys, 64), 0.8f, 2.0f);
  if (sinks != nullptr) ggml.soft_max_add_sinks(softmax, sinks);
  return ggml.cont(c, ggml.permute(c, ggml.mul_mat(c, leaves.Of(ggml.f16, kKeys, kDim, 2), softmax),
                                   0, 2, 1, 3));
}

Ops UnfusedAttention(Leaves& leaves, Context* c) { return {Unfused(leaves, c, nullptr)}; }

Ops Sinks(Leaves& leaves, Context* c) {
  Tensor* sinks = leaves.Floats(6);
  for (float& sink : std::span(static_cast<float*>(sinks->data), 6)) sink += 4;
  Ops all{Flash(leaves, c, 0, 0)};
  ggml.flash_attn_ext_add_sinks(all[0], sinks);
  if (IsProven(Kind::kUnfusedAttention)) all.push_back(Unfused(leaves, c, sinks));
  return all;
}

Ops KeyIndices(Leaves& leaves, Context* c) {
  Tensor* keys = leaves.Of(ggml.f16, kDim, 3);
  return {ggml.flash_attn_ext_rows(c, leaves.Floats(kDim, kTokens), keys, keys,
                                   leaves.Of(ggml.f16, kKeys, 64), leaves.Of(ggml.i32, kKeys), 0.8f,
                                   0.0f, 0.0f)};
}

Ops GatedNorm(Leaves& leaves, Context* c) {
  return {ggml.mul(c, ggml.rms_norm(c, leaves.Floats(kDim, kTokens), kEps),
                   ggml.silu(c, leaves.Floats(kDim, kTokens)))};
}

Ops Convolution(Leaves& leaves, Context* c) {
  Tensor* cache = leaves.Floats(3 * kDim, 3);
  Tensor* state =
      ggml.reshape_4d(c, ggml.get_rows(c, cache, leaves.Of(ggml.i32, 1)), 3, kDim, 1, 1);
  Tensor* joined = ggml.concat(c, state, ggml.transpose(c, leaves.Floats(kDim, kTokens)), 0);
  Tensor* store =
      ggml.cpy(c, PartOf(c, joined, 3, kDim, 1, kTokens), PartOf(c, cache, 3 * kDim, 1, 1, 0));
  return {store, ggml.silu(c, ggml.ssm_conv(c, joined, leaves.Floats(4, kDim)))};
}

// A version without snapshots ignores the last argument.
template <bool kFlatState>
Ops DeltaNet(Leaves& leaves, Context* c) {
  const auto keys = [&] {
    return ggml.scale(c, ggml.rms_norm(c, leaves.Floats(kDim, 2, kTokens), kEps),
                      1 / std::sqrt(float{kDim}));
  };
  Tensor* state = kFlatState ? leaves.Floats(kDim * kDim * 4) : leaves.Floats(kDim, kDim, 4);
  return {ggml.gated_delta_net(c, keys(), keys(), leaves.Floats(kDim, 4, kTokens),
                               leaves.Floats(1, 4, kTokens), leaves.Floats(1, 4, kTokens), state,
                               kFlatState ? 1 : 2)};
}

constexpr Trial kTrials[] = {
    {Kind::kNorm, "norms", Norms},
    {Kind::kRope, "RoPE", Ropes},
    {Kind::kMultimodalRope, "multimodal RoPE", MultimodalRopes},
    {Kind::kProduct, "products", Products},
    {Kind::kGlu, "GLUs", Glus},
    {Kind::kExperts, "experts", Experts},
    {Kind::kExpertBias, "experts with biases", BiasedExperts},
    {Kind::kWeightedSum, "weighted sums", WeightedSum},
    {Kind::kAttention, "flash attention", Attentions},
    {Kind::kUnfusedAttention, "unfused attention", UnfusedAttention},
    {Kind::kSinks, "attention sinks", Sinks},
    {Kind::kKeyIndices, "attention by key indices", KeyIndices},
    {Kind::kGatedNorm, "gated norms", GatedNorm},
    {Kind::kConvolution, "short convolutions", Convolution},
    {Kind::kDeltaNet, "delta nets", DeltaNet<false>},
    {Kind::kDeltaNet, "delta nets", DeltaNet<true>},
};

}  // namespace

Tensor* Leaves::Of(TypeNumber type, int64_t ne0, int64_t ne1, int64_t ne2, int64_t ne3) {
  Tensor* leaf = ggml.new_tensor_4d(context(), type, ne0, ne1, ne2, ne3);
  std::vector<float> values(ggml.nelements(leaf));
  for (size_t i = 0; i < values.size(); ++i) {
    if (type == ggml.i32)
      static_cast<int32_t*>(leaf->data)[i] = static_cast<int32_t>((i + i / 4 + 1) % 3);
    values[i] = static_cast<float>(random_() % 2049) / 1024 - 1;
  }
  if (type != ggml.i32)
    ggml.quantize_chunk(type, values.data(), leaf->data, 0, ggml.nrows(leaf), ne0, nullptr);
  return leaf;
}

std::span<const Trial> Trials() { return kTrials; }

}  // namespace fusenorm::llama
