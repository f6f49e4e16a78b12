// The gated delta net. A head's values do not affect each other, so a chunk of them goes through
// all the tokens with its state in the first-level cache. One pass over that state updates it,
// gives the token's result, and finds what the state holds for the next token's key.

#include <algorithm>
#include <cmath>

#include "simd/recurrent/shared-inl.h"
#include "simd/vec/exp-inl.h"

FUSENORM_BEGIN_TARGET
namespace {

constexpr size_t kWidest = FUSENORM_WIDEST_DELTA_KEY;

HWY_INLINE Chunk Zeros() {
  return MakeChunk([](size_t) FUSENORM_LAMBDA { return hn::Zero(df); });
}

// In one order on every target.
HWY_INLINE float SumOf(const Chunk& chunk) {
  HWY_ALIGN float lanes[kChunk];
  StoreChunk(chunk, lanes);
  FUSENORM_UNROLL
  for (const size_t half : {16, 8, 4, 2, 1}) {
    for (size_t i = 0; i < half; ++i) lanes[i] += lanes[i + half];
  }
  return lanes[0];
}

class Values {
 public:
  HWY_INLINE Values(const fusenorm_delta_net_args& call, size_t head, size_t first)
      : call_(call),
        dim_(call.key_dim),
        head_(head),
        key_col_(head % call.key_heads * dim_),
        col_(head * call.value_dim + first),
        count_(std::min(kChunk, call.value_dim - first)) {}

  HWY_NOINLINE void Run() {
    if (call_.state == nullptr || count_ < kChunk) std::fill_n(state_[0], dim_ * kChunk, 0.0f);
    if (call_.state != nullptr)
      Transpose(call_.state + col_ * dim_, dim_, count_, dim_, state_[0], kChunk);
    if (call_.tokens != 0) TakeTokens();
    if (call_.next_state != nullptr)
      Transpose(state_[0], kChunk, dim_, count_, call_.next_state + col_ * dim_, dim_);
  }

 private:
  // Widens a head of q or k. Returns the factor of its L2 norm.
  HWY_INLINE float Read(const fusenorm_input& rows, size_t token, float* to) const {
    const InputElements head = InputElements(rows, token).From(key_col_);
    Chunk squares = Zeros();
    ForEachChunk(dim_, [&](size_t i, size_t n) FUSENORM_LAMBDA {
      Prefetch(head.At(i), 2 * rows.stride, kChunk * sizeof(float));
      const Chunk chunk = head.Load(i, n);
      StoreChunk(chunk, to + i);
      squares = MakeChunk(
          [&](size_t k) FUSENORM_LAMBDA { return Fma(chunk.v[k], chunk.v[k], squares.v[k]); });
    });
    return call_.l2_eps == 0 ? 1 : 1 / std::sqrt(SumOf(squares) + call_.l2_eps);
  }

  // The state times a key, in the order of Update's sum. It also fetches the next chunk's state.
  HWY_INLINE Chunk Recall(const float* key) const {
    Chunk sum = Zeros();
    for (size_t i = 0; i < dim_; ++i) {
      Prefetch(call_.state, ((col_ + count_) * dim_ + i * kChunk) * sizeof(float),
               kChunk * sizeof(float));
      const Chunk row = LoadChunk(state_[i]);
      sum = MakeChunk([&](size_t k)
                          FUSENORM_LAMBDA { return Fma(row.v[k], hn::Set(df, key[i]), sum.v[k]); });
    }
    return sum;
  }

  HWY_INLINE void Update(Floats decay, const float* key, const float* next_key, Chunk& result,
                         Chunk& recalled) {
    result = recalled = Zeros();
    for (size_t i = 0; i < dim_; ++i) {
      const Floats k = hn::Set(df, key[i]), q = hn::Set(df, query_[i]),
                   next = hn::Set(df, next_key[i]);
      FUSENORM_UNROLL
      for (size_t j = 0; j < kVectors; ++j) {
        float* at = state_[i] + j * kLanes;
        const Floats value =
            Fma(k, hn::Load(df, delta_ + j * kLanes), hn::Mul(decay, hn::Load(df, at)));
        hn::Store(value, df, at);
        result.v[j] = Fma(value, q, result.v[j]);
        recalled.v[j] = Fma(value, next, recalled.v[j]);
      }
    }
  }

  HWY_INLINE void TakeTokens() {
    const float scale = 1 / std::sqrt(static_cast<float>(dim_));
    float key_factor = Read(call_.k, 0, keys_[0]);
    Chunk recalled = Recall(keys_[0]), result;
    for (size_t token = 0; token < call_.tokens; ++token) {
      const InputElements v(call_.v, token);
      const OutputElements y(call_.y, token);
      Prefetch(v.At(col_), 2 * call_.v.stride, kChunk * sizeof(float));
      Prefetch(y.At(col_), 0, kChunk * sizeof(float));
      const float exponent = InputElements(call_.decay, token).Value(head_);
      Floats decay = ExpNonPositive(hn::Set(df, -std::abs(exponent)));
      if (exponent > 0) decay = hn::Div(hn::Set(df, 1.0f), decay);
      const Floats taken = hn::Mul(decay, hn::Set(df, -key_factor));
      const Floats rate = hn::Set(df, InputElements(call_.beta, token).Value(head_) * key_factor);
      const Chunk wanted = v.Load(col_, count_);
      StoreChunk(MakeChunk([&](size_t k) FUSENORM_LAMBDA {
                   return hn::Mul(Fma(taken, recalled.v[k], wanted.v[k]), rate);
                 }),
                 delta_);

      const Floats query_factor = hn::Set(df, scale * Read(call_.q, token, query_));
      const bool last = token + 1 == call_.tokens;
      float *key = keys_[token % 2], *next_key = last ? key : keys_[(token + 1) % 2];
      if (!last) key_factor = Read(call_.k, token + 1, next_key);
      Update(decay, key, next_key, result, recalled);
      y.Store(
          MakeChunk([&](size_t k) FUSENORM_LAMBDA { return hn::Mul(result.v[k], query_factor); }),
          col_, count_);
    }
  }

  HWY_ALIGN float state_[kWidest][kChunk];
  HWY_ALIGN float keys_[2][kWidest];
  HWY_ALIGN float query_[kWidest];
  HWY_ALIGN float delta_[kChunk];
  const fusenorm_delta_net_args& call_;
  const size_t dim_;
  const size_t head_;
  const size_t key_col_;  // In a row of q or k.
  const size_t col_;      // In a row of v or y.
  const size_t count_;
};

void DeltaNet(const fusenorm_delta_net_args& call, Range chunks) {
  const size_t each = DivCeil(call.value_dim, kChunk);
  for (size_t chunk = chunks.begin; chunk < chunks.end; ++chunk)
    Values(call, chunk / each, chunk % each * kChunk).Run();
}

}  // namespace

const RecurrentKernels kRecurrentKernels = {Convolve, DeltaNet};

FUSENORM_END_TARGET
