// Merges key blocks into each query's result: as they are computed, or from the scratch.

#include "simd/attention/attention.h"

#include <algorithm>

#include "simd/attention/key_block-inl.h"

FUSENORM_BEGIN_TARGET
namespace {

constexpr size_t kResultFloats = kMostQueries * 128;
// A wider head is taken in ranges of columns, each of which computes the scores again.
constexpr size_t kMostCols = kResultFloats / kTileRows / kChunk * kChunk;

size_t MostQueries(size_t head_dim) {
  const size_t fit = kResultFloats / RoundUp(std::min(head_dim, kMostCols), kChunk);
  return std::min(kMostQueries, fit / kTileRows * kTileRows);
}

// Some columns of some queries' results, over the key blocks so far.
class Results {
 public:
  HWY_INLINE Results(Range queries, Range cols)
      : queries_(queries), cols_(cols), stride_(RoundUp(cols.size(), kChunk)) {
    std::fill_n(sums_, queries.size() * stride_, 0.0f);
  }

  // Brings the next key block and all before it to the same peak. Add then takes its sums.
  HWY_INLINE void Merge(const Softmaxes& next) {
    for (size_t r = 0; r < queries_.size(); r += kLanes) {
      const Floats old_peak = hn::Load(df, so_far_.peak + r);
      const Floats next_peak = hn::Load(df, next.peak + r);
      const Floats peak = hn::Max(old_peak, next_peak);
      const Floats of_old = ExpNonPositive(hn::Sub(old_peak, peak));
      const Floats of_next = ExpNonPositive(hn::Sub(next_peak, peak));
      const Floats added = hn::Mul(hn::Load(df, next.total + r), of_next);
      hn::Store(Fma(hn::Load(df, so_far_.total + r), of_old, added), df, so_far_.total + r);
      hn::Store(peak, df, so_far_.peak + r);
      hn::Store(of_old, df, of_old_ + r);
      hn::Store(of_next, df, of_next_ + r);
    }
  }

  HWY_INLINE void Add(size_t r, size_t col, const Chunk& next) {
    float* sums = sums_ + r * stride_ + col - cols_.begin;
    StoreChunk(MakeChunk([&](size_t k) FUSENORM_LAMBDA {
                 return Fma(hn::Load(df, sums + k * kLanes), hn::Set(df, of_old_[r]),
                            hn::Mul(next.v[k], hn::Set(df, of_next_[r])));
               }),
               sums);
  }

  HWY_NOINLINE void Write(const AttentionCall& call, size_t kv_head) {
    for (size_t r = 0; r < queries_.size(); ++r) {
      const Floats total = hn::Set(df, so_far_.total[r] == 0 ? 1 : so_far_.total[r]);
      for (size_t c = 0; c < stride_; c += kLanes) {
        float* sum = sums_ + r * stride_ + c;
        // Adding 0 clears the sign of a zero, which hidden keys can change.
        hn::Store(hn::Add(hn::Div(hn::Load(df, sum), total), hn::Zero(df)), df, sum);
      }
    }
    const size_t group = call.group();
    const TypeInfo& info = InfoOf(call.y.type);
    const size_t head_bytes = info.BytesOf(call.head_dim);
    auto* y = static_cast<std::byte*>(call.y.data) + kv_head * group * head_bytes +
              info.BytesOf(cols_.begin);
    // Quantizing is quicker in bulk.
    QuantBlockQ8_0 quantized[kResultFloats / kChunk];
    if (!IsFloat(call.y.type)) NarrowRow(sums_, queries_.size() * stride_, call.y.type, quantized);
    size_t token = queries_.begin / group, head = queries_.begin % group;
    for (size_t r = 0; r < queries_.size(); ++r) {
      std::byte* to = y + token * call.y.stride + head * head_bytes;
      if (IsFloat(call.y.type)) {
        NarrowRow(sums_ + r * stride_, cols_.size(), call.y.type, to);
      } else {
        std::copy_n(quantized + r * stride_ / kChunk, stride_ / kChunk,
                    reinterpret_cast<QuantBlockQ8_0*>(to));
      }
      if (++head == group) head = 0, ++token;
    }
  }

 private:
  HWY_ALIGN float sums_[kResultFloats];  // Not yet divided by the totals.
  HWY_ALIGN float of_old_[kMostQueries];
  HWY_ALIGN float of_next_[kMostQueries];
  Softmaxes so_far_;
  Range queries_;
  Range cols_;
  size_t stride_;
};

// Calls visit(queries, cols, key_blocks) for pieces that fit a Results.
template <class Visitor>
HWY_INLINE void ForEachPiece(const AttentionCall& call, Range all, const Visitor& visit) {
  const size_t most = MostQueries(call.head_dim);
  for (size_t first = all.begin; first < all.end; first += most) {
    const Range queries{first, std::min(first + most, all.end)};
    const Range key_blocks =
        call.KeyBlocksOf({first / call.group(), DivCeil(queries.end, call.group())});
    for (size_t col = 0; col < call.head_dim; col += kMostCols) {
      visit(queries, Range{col, std::min(col + kMostCols, call.head_dim)}, key_blocks);
    }
  }
}

void Attend(const AttentionCall& call, size_t kv_head, Range all) {
  ForEachPiece(call, all, [&](Range queries, Range cols, Range key_blocks) FUSENORM_LAMBDA {
    KeyBlockAttention attention(call, kv_head, queries);
    Results results(queries, cols);
    for (size_t key_block = key_blocks.begin; key_block < key_blocks.end; ++key_block) {
      if (!attention.Start(key_block)) continue;
      results.Merge(attention.softmaxes());
      attention.SumValues(cols, [&](size_t r, size_t col, const Chunk& sums)
                                    FUSENORM_LAMBDA { results.Add(r, col, sums); });
    }
    results.Write(call, kv_head);
  });
}

void AttendInPart(const AttentionCall& call, size_t kv_head, Range key_blocks) {
  const size_t dim = call.head_dim;
  for (size_t first = 0; first < call.queries_of_head(); first += kMostQueries) {
    const Range queries{first, std::min(first + kMostQueries, call.queries_of_head())};
    KeyBlockAttention attention(call, kv_head, queries);
    for (size_t key_block = key_blocks.begin; key_block < key_blocks.end; ++key_block) {
      const bool seen = attention.Start(key_block);
      float* states = call.State(kv_head, key_block, first);
      for (size_t r = 0; r < queries.size(); ++r) {
        states[r * call.state_floats()] = attention.softmaxes().peak[r];
        states[r * call.state_floats() + 1] = attention.softmaxes().total[r];
      }
      if (!seen) continue;
      attention.SumValues({0, dim}, [&](size_t r, size_t col, const Chunk& sums) FUSENORM_LAMBDA {
        OutputElements(states + r * call.state_floats() + 2, FUSENORM_F32)
            .Store(sums, col, std::min(kChunk, dim - col));
      });
    }
  }
}

void MergeStates(const AttentionCall& call, size_t kv_head, Range all) {
  ForEachPiece(call, all, [&](Range queries, Range cols, Range key_blocks) FUSENORM_LAMBDA {
    Results results(queries, cols);
    Softmaxes next;
    for (size_t key_block = key_blocks.begin; key_block < key_blocks.end; ++key_block) {
      const float* states = call.State(kv_head, key_block, queries.begin);
      for (size_t r = 0; r < queries.size(); ++r) {
        next.peak[r] = states[r * call.state_floats()];
        next.total[r] = states[r * call.state_floats() + 1];
      }
      results.Merge(next);
      for (size_t r = 0; r < queries.size(); ++r) {
        if (next.total[r] == 0) continue;
        const InputElements sums(states + r * call.state_floats() + 2 + cols.begin, FUSENORM_F32);
        ForEachChunk(cols.size(), [&](size_t i, size_t n) FUSENORM_LAMBDA {
          results.Add(r, cols.begin + i, sums.Load(i, n));
        });
      }
    }
    results.Write(call, kv_head);
  });
}

}  // namespace

const AttentionKernels kAttentionKernels = {kTileRows, MostQueries, Attend, AttendInPart,
                                            MergeStates};

FUSENORM_END_TARGET
