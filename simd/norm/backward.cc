// A row is read three times, the last two from the cache: for its statistics, for the means of g
// and g * z, and to write its gradients. z is formed as in the forward pass, with the mean in two
// floats.

#include "simd/norm/backward.h"

#include <algorithm>
#include <cmath>

#include "simd/stats/stat_block-inl.h"
#include "simd/vec/chunk-inl.h"

FUSENORM_BEGIN_TARGET
namespace {

HWY_INLINE double TotalOf(const Chunk& chunk) {
  LaneSums lanes;
  FUSENORM_UNROLL
  for (size_t i = 0; i < kPairs; ++i) lanes.pairs[i] = {chunk.v[2 * i], chunk.v[2 * i + 1]};
  return Total<false>(lanes);
}

template <bool kCentred, class T>
HWY_NOINLINE Moments MomentsOfRow(const T* x, size_t cols, float eps) {
  return MomentsOfValues<kCentred>(x, cols, eps);
}

template <bool kCentred>
class Row {
 public:
  HWY_INLINE Row(const BackwardCall& call, size_t row)
      : cols_(call.cols),
        offset_(call.weight_offset),
        x_(call.x, row),
        weight_(call.weight),
        dy_(call.dy, row),
        dsum_(call.dsum, row),
        dx_(call.dx, row),
        dweight_(call.WeightSums(row / kPieceRows)),
        dbias_(call.BiasSums(row / kPieceRows)),
        moments_(InlineVisitFloat(call.x.type,
                                  [&]<class T>(T) FUSENORM_LAMBDA {
                                    return MomentsOfRow<kCentred>(static_cast<const T*>(x_.At(0)),
                                                                  cols_, call.eps);
                                  })),
        factor_(InverseStd(moments_.m2 * (1 / moments_.count), call.eps)) {}

  HWY_INLINE void Run() const {
    bool done = false;
    if (FitsFloat(factor_)) {
      WithCommonType([&](const auto& typed) FUSENORM_LAMBDA { done = RunInFloat(typed); }, x_,
                     weight_, dy_, dsum_, dx_);
    }
    if (!done) Row(*this).RunInDouble();  // On a copy, so that this one stays in registers.
  }

 private:
  // Returns false, having written nothing, if a sum is not finite.
  template <class Typed>
  HWY_INLINE bool RunInFloat(const Typed& typed) const {
    const Scale scale = RowScaleOf(moments_, factor_);
    const Floats mean = hn::Set(df, scale.mean), factor = hn::Set(df, scale.factor),
                 shift = hn::Set(df, scale.shift);
    struct Terms {
      Chunk z, dy, g;
    };
    const auto terms = [&](size_t i, size_t n) FUSENORM_LAMBDA {
      const Chunk x = typed(x_).Load(i, n), dy = typed(dy_).Load(i, n);
      const Chunk w = LoadParameter(typed(weight_), i, n, 1.0f, offset_);
      return Terms{MakeChunk([&](size_t k) FUSENORM_LAMBDA {
                     return Normalized<kCentred>(x.v[k], mean, factor, shift);
                   }),
                   dy,
                   MakeChunk([&](size_t k) FUSENORM_LAMBDA { return hn::Mul(dy.v[k], w.v[k]); })};
    };

    double sum_g = 0, sum_gz = 0;
    for (size_t first = 0; dx_.present() && first < cols_; first += kRun<true>) {
      Chunk g = MakeChunk([](size_t) FUSENORM_LAMBDA { return hn::Zero(df); }), gz = g;
      ForEachChunk(std::min(kRun<true>, cols_ - first), [&](size_t i, size_t n) FUSENORM_LAMBDA {
        const Terms t = terms(first + i, n);
        if (kCentred)
          g = MakeChunk([&](size_t k) FUSENORM_LAMBDA { return hn::Add(g.v[k], t.g.v[k]); });
        gz = MakeChunk([&](size_t k) FUSENORM_LAMBDA { return Fma(t.g.v[k], t.z.v[k], gz.v[k]); });
      });
      if (kCentred) sum_g += TotalOf(g);
      sum_gz += TotalOf(gz);
    }
    if (!std::isfinite(sum_g + sum_gz)) return false;

    const Floats mean_g = hn::Set(df, static_cast<float>(sum_g / moments_.count));
    const Floats less = hn::Set(df, static_cast<float>(-sum_gz / moments_.count));
    ForEachChunk(cols_, [&](size_t i, size_t n) FUSENORM_LAMBDA {
      const Terms t = terms(i, n);
      if (dweight_ != nullptr) {
        StoreChunk(MakeChunk([&](size_t k) FUSENORM_LAMBDA {
                     return Fma(t.dy.v[k], t.z.v[k], Widen(dweight_ + i + k * kLanes));
                   }),
                   dweight_ + i);
      }
      if (dbias_ != nullptr) {
        StoreChunk(MakeChunk([&](size_t k) FUSENORM_LAMBDA {
                     return hn::Add(t.dy.v[k], Widen(dbias_ + i + k * kLanes));
                   }),
                   dbias_ + i);
      }
      if (!dx_.present()) return;
      const Chunk dsum = LoadParameter(typed(dsum_), i, n, -0.0f, 0.0f);
      const Chunk dx = MakeChunk([&](size_t k) FUSENORM_LAMBDA {
        const Floats g = kCentred ? hn::Sub(t.g.v[k], mean_g) : t.g.v[k];
        return Fma(Fma(t.z.v[k], less, g), factor, dsum.v[k]);
      });
      typed(dx_).Store(dx, i, n);
    });
    return true;
  }

  // The slow path.
  HWY_NOINLINE void RunInDouble() const {
    const auto z = [&](size_t i) {
      return ((x_.Value(i) - moments_.pivot) - moments_.offset) * factor_;
    };
    const auto g = [&](size_t i) {
      return double{dy_.Value(i)} * ((weight_.present() ? weight_.Value(i) : 1) + offset_);
    };
    double sum_g = 0, sum_gz = 0;
    for (size_t i = 0; i < cols_; ++i) {
      if (kCentred) sum_g += g(i);
      sum_gz += g(i) * z(i);
    }
    for (size_t i = 0; i < cols_; ++i) {
      if (dweight_ != nullptr) dweight_[i] = static_cast<float>(dweight_[i] + dy_.Value(i) * z(i));
      if (dbias_ != nullptr) dbias_[i] += dy_.Value(i);
      if (!dx_.present()) continue;
      const double dx = factor_ * (g(i) - (sum_g + z(i) * sum_gz) / moments_.count) +
                        (dsum_.present() ? dsum_.Value(i) : 0);
      VisitFloat(dx_.type(), [&]<class T>(T) {
        *static_cast<T*>(dx_.At(i)) = FromFloat<T>(static_cast<float>(dx));
      });
    }
  }

  const size_t cols_;
  const float offset_;
  const InputElements x_, weight_, dy_, dsum_;
  const OutputElements dx_;
  float* const dweight_;
  float* const dbias_;
  const Moments moments_;
  const double factor_;
};

template <bool kCentred>
HWY_NOINLINE void RunRow(const BackwardCall& call, size_t row) {
  Row<kCentred>(call, row).Run();
}

void Pieces(const BackwardCall& call, Range pieces) {
  for (size_t piece = pieces.begin; piece < pieces.end; ++piece) {
    if (call.totals() != 0) std::fill(call.Sums(piece, 0), call.Sums(piece + 1, 0), 0.0f);
    for (size_t row = piece * kPieceRows; row < std::min(call.rows, (piece + 1) * kPieceRows);
         ++row) {
      call.kind == FUSENORM_LAYER_NORM ? RunRow<true>(call, row) : RunRow<false>(call, row);
    }
  }
}

void Finish(const BackwardCall& call, Range chunks) {
  constexpr size_t kAtOnce = 8 * kChunk;
  const size_t end = std::min(call.cols, chunks.end * kChunk);
  const hn::ScalableTag<double> wide;
  const hn::Rebind<float, decltype(wide)> narrow;
  for (size_t total = 0; total < call.totals(); ++total) {
    const OutputElements output(total == 0 && call.dweight.data != nullptr ? call.dweight
                                                                           : call.dbias);
    for (size_t first = chunks.begin * kChunk; first < end; first += kAtOnce) {
      const size_t count = std::min(kAtOnce, end - first);
      alignas(64) double sums[kAtOnce] = {};
      for (size_t piece = 0; piece < call.pieces(); ++piece) {
        const float* part = call.Sums(piece, total) + first;
        for (size_t i = 0; i < count; i += hn::Lanes(wide)) {
          hn::Store(
              hn::Add(hn::Load(wide, sums + i), hn::PromoteTo(wide, hn::LoadU(narrow, part + i))),
              wide, sums + i);
        }
      }
      ForEachChunk(count, [&](size_t i, size_t n) FUSENORM_LAMBDA {
        float rounded[kChunk];
        for (size_t k = 0; k < kChunk; ++k) rounded[k] = static_cast<float>(sums[i + k]);
        output.Store(LoadChunk(rounded), first + i, n);
      });
    }
  }
}

}  // namespace

const BackwardKernels kBackwardKernels = {Pieces, Finish};

FUSENORM_END_TARGET
