// Attention by key blocks with a running softmax, so that only one key block's scores ever exist.
//
// Key blocks start at fixed positions, and a key that a query does not see adds an exact zero. That
// is why a sequence gives the same bits however it is cut into steps and tiles.

#include "simd/attention/attention.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "simd/vec/activation-inl.h"
#include "simd/vec/partial-inl.h"
#include "simd/vec/tile-inl.h"

FUSENORM_BEGIN_TARGET
namespace {

// A key block holds its keys as panels of [head_dim, kPanelCols], then its values as panels of
// [kKeyBlock, kPanelCols]. Both products are then the matrix product's tile.
constexpr size_t kKeyBlock = 128;
constexpr size_t kFetchAheadBytes = 2048;

size_t KeyBlockFloats(size_t head_dim) {
  return kKeyBlock * (head_dim + hwy::RoundUpTo(head_dim, kPanelCols));
}

size_t HeadFloats(size_t head_dim, size_t context) {
  return hwy::RoundUpTo(context, kKeyBlock) / kKeyBlock * KeyBlockFloats(head_dim);
}

float* KeyBlockOf(const AttentionCall& call, size_t kv_head, size_t position) {
  return call.cache + kv_head * call.head_floats +
         position / kKeyBlock * KeyBlockFloats(call.shape.head_dim);
}

// A head is a short piece of a long row, often last written by another core, and the hardware does
// not see the next one coming. Fetches the same head `rows` further on.
HWY_INLINE void FetchHead(const float* head, size_t dim, size_t rows, size_t stride) {
  constexpr size_t kLineFloats = 16;
  for (size_t i = 0; i < dim; i += kLineFloats) {
    Prefetch(reinterpret_cast<uintptr_t>(head) + (rows * stride + i) * sizeof(float));
  }
}

void Store(const AttentionCall& call, size_t kv_head, size_t token) {
  const size_t dim = call.shape.head_dim;
  const size_t slot = (call.position + token) % kKeyBlock;
  float* key_block = KeyBlockOf(call, kv_head, call.position + token);
  const float* k = call.k + token * call.k_stride + kv_head * dim;
  const float* v = call.v + token * call.v_stride + kv_head * dim;
  FetchHead(k, dim, kTileRows, call.k_stride);
  FetchHead(v, dim, kTileRows, call.v_stride);
  float* key = key_block + slot / kPanelCols * kPanelCols * dim + slot % kPanelCols;
  for (size_t i = 0; i < dim; ++i) key[i * kPanelCols] = k[i];
  float* value = key_block + kKeyBlock * dim + slot * kPanelCols;
  for (size_t i = 0; i < hwy::RoundUpTo(dim, kPanelCols); i += kLanes) {
    hn::StoreU(i < dim ? LoadUpTo(v + i, dim - i) : hn::Zero(df), df,
               value + i / kPanelCols * kPanelCols * kKeyBlock + i % kPanelCols);
  }
}

struct Keys {
  size_t begin;
  size_t end;

  // Those in the key block that starts at `base`, counted from there.
  Keys Within(size_t base) const {
    return {std::clamp(begin, base, base + kKeyBlock) - base,
            std::clamp(end, base, base + kKeyBlock) - base};
  }
};

Keys SeenBy(const AttentionCall& call, size_t token) {
  if (!call.shape.causal) return {0, call.position + call.tokens};
  const size_t end = call.position + token + 1;
  return {call.shape.window != 0 && end > call.shape.window ? end - call.shape.window : 0, end};
}

// One query's softmax so far. Its output holds the weighted values, not yet divided by the total.
struct Query {
  float peak;           // The largest score.
  float total[kLanes];  // Of exp(score - peak), spread over the lanes.
  float decay;          // What the latest key block's higher peak multiplies earlier terms by.
  Keys seen;
  float* y;
};

// Turns the `computed` scores of a key block into weights, which are zero outside `seen`.
HWY_INLINE void Weigh(const AttentionShape& shape, Keys computed, Keys seen, float* scores,
                      Query& query) {
  if (shape.soft_cap != 0) {
    for (size_t i = computed.begin; i < computed.end; i += kLanes) {
      hn::Store(SoftCap(hn::Load(df, scores + i), shape.scale, shape.soft_cap), df, scores + i);
    }
  }
  constexpr float kHidden = -std::numeric_limits<float>::infinity();
  for (size_t i = computed.begin; i < seen.begin; ++i) scores[i] = kHidden;
  for (size_t i = seen.end; i < computed.end; ++i) scores[i] = kHidden;

  const Floats old_peak = hn::Set(df, query.peak);
  Floats peak = old_peak;
  for (size_t i = computed.begin; i < computed.end; i += kLanes) {
    peak = hn::Max(peak, hn::Load(df, scores + i));
  }
  peak = hn::MaxOfLanes(df, peak);
  const Floats scale = hn::Set(df, shape.soft_cap != 0 ? 1.0f : shape.scale);
  const Floats decay = ExpNonPositive(hn::Mul(hn::Sub(old_peak, peak), scale));
  query.decay = hn::GetLane(decay);
  query.peak = hn::GetLane(peak);
  Floats total = hn::Mul(hn::LoadU(df, query.total), decay);
  for (size_t i = computed.begin; i < computed.end; i += kLanes) {
    const Floats weight = ExpNonPositive(hn::Mul(hn::Sub(hn::Load(df, scores + i), peak), scale));
    hn::Store(weight, df, scores + i);
    total = hn::Add(total, weight);
  }
  hn::StoreU(total, df, query.total);
}

HWY_INLINE Lookahead Beyond(const float* panel) {
  return {reinterpret_cast<uintptr_t>(panel) + kFetchAheadBytes, kPanelCols * sizeof(float)};
}

// Adds the key block that starts at `base` to each query's softmax and output.
void AttendToKeyBlock(const AttentionCall& call, size_t kv_head, size_t base, const float* const* q,
                      Query* queries, size_t count) {
  const size_t dim = call.shape.head_dim;
  const float* key_block = KeyBlockOf(call, kv_head, base);
  const Keys any = Keys{queries[0].seen.begin, queries[count - 1].seen.end}.Within(base);
  const Keys computed{any.begin / kPanelCols * kPanelCols, hwy::RoundUpTo(any.end, kPanelCols)};

  HWY_ALIGN float scores[kTileRows * kKeyBlock];
  for (size_t key = computed.begin; key < computed.end; key += kPanelCols) {
    const float* panel = key_block + key * dim;
    MultiplyTile(count, q, panel, dim, Beyond(panel), scores + key, kKeyBlock);
  }
  const float* weights[kTileRows];
  for (size_t r = 0; r < count; ++r) {
    Weigh(call.shape, computed, queries[r].seen.Within(base), scores + r * kKeyBlock, queries[r]);
    weights[r] = scores + r * kKeyBlock + any.begin;
  }

  HWY_ALIGN float sums[kTileRows * kPanelCols];
  for (size_t col = 0; col < dim; col += kPanelCols) {
    const float* panel = key_block + (dim + col) * kKeyBlock + any.begin * kPanelCols;
    MultiplyTile(count, weights, panel, any.end - any.begin, Beyond(panel), sums, kPanelCols);
    for (size_t r = 0; r < count; ++r) {
      for (size_t c = col; c < std::min(dim, col + kPanelCols); c += kLanes) {
        float* y = queries[r].y + c;
        const Floats sum = hn::Load(df, sums + r * kPanelCols + c - col);
        StoreUpTo(Fma(LoadUpTo(y, dim - c), hn::Set(df, queries[r].decay), sum), y, dim - c);
      }
    }
  }
}

// Returns whether the outputs are free of NaN.
bool AttendTile(const AttentionCall& call, size_t kv_head, size_t first_query, size_t count) {
  const size_t dim = call.shape.head_dim;
  const size_t group = call.shape.heads / call.shape.kv_heads;
  const size_t tile_tokens = hwy::DivCeil(kTileRows, group);
  const float* q[kTileRows];
  Query queries[kTileRows];
  for (size_t r = 0; r < count; ++r) {
    const size_t token = (first_query + r) / group;
    const size_t col = (kv_head * group + (first_query + r) % group) * dim;
    q[r] = call.q + token * call.q_stride + col;
    Query& query = queries[r];
    query.peak = std::numeric_limits<float>::lowest();
    hn::StoreU(hn::Zero(df), df, query.total);
    query.seen = SeenBy(call, token);
    query.y = call.y + token * call.y_stride + col;
    std::fill_n(query.y, dim, 0.0f);
    FetchHead(q[r], dim, tile_tokens, call.q_stride);
    FetchHead(query.y, dim, tile_tokens, call.y_stride);
  }
  const size_t begin = SeenBy(call, first_query / group).begin;
  const size_t end = SeenBy(call, (first_query + count - 1) / group).end;
  for (size_t base = begin / kKeyBlock * kKeyBlock; base < end; base += kKeyBlock) {
    AttendToKeyBlock(call, kv_head, base, q, queries, count);
  }
  auto nan = hn::FirstN(df, 0);
  for (size_t r = 0; r < count; ++r) {
    const Floats total = hn::SumOfLanes(df, hn::LoadU(df, queries[r].total));
    for (size_t c = 0; c < dim; c += kLanes) {
      const Floats y = hn::Div(LoadUpTo(queries[r].y + c, dim - c), total);
      StoreUpTo(y, queries[r].y + c, dim - c);
      nan = hn::Or(nan, hn::IsNaN(y));
    }
  }
  return hn::AllFalse(df, nan);
}

void Attend(const AttentionCall& call, size_t kv_head, size_t first_query, size_t count) {
  if (AttendTile(call, kv_head, first_query, count)) return;
  // Zero times a value that is not finite is NaN, and would reach queries that do not see it.
  for (size_t r = 0; r < count; ++r) AttendTile(call, kv_head, first_query + r, 1);
}

}  // namespace

const AttentionKernels kAttentionKernels = {kTileRows, HeadFloats, Store, Attend};

FUSENORM_END_TARGET
