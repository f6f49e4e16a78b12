// A row is read twice, the second time from the cache: for its statistics and the means of g and
// g * z, and to write its gradients. z is formed as in the forward pass, with the mean in two
// floats.

#include "simd/norm/backward.h"

#include <algorithm>
#include <cmath>

#include "simd/norm/paths-inl.h"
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

template <bool kCentred>
HWY_NOINLINE Moments MomentsOfRow(const BackwardCall& call, size_t row) {
  return InlineVisitFloat(call.x.type, [&]<class T>(T) FUSENORM_LAMBDA {
    return MomentsOfValues<kCentred>(static_cast<const T*>(InputElements(call.x, row).At(0)),
                                     call.cols, call.eps);
  });
}

// Rows that are written together, and so share each load of the weight and of the sums.
constexpr size_t kGroupRows = 2;

// What a row's gradients need of the whole row.
struct RowTerms {
  Scale scale;
  float mean_g;
  float less;  // Minus the mean of g * z.
};

template <bool kCentred>
HWY_INLINE Chunk ZOf(const Chunk& x, const Scale& scale) {
  return MakeChunk([&](size_t k) FUSENORM_LAMBDA {
    return Normalized<kCentred>(x.v[k], hn::Set(df, scale.mean), hn::Set(df, scale.factor),
                                hn::Set(df, scale.shift));
  });
}

// Over a row, with d = x under some scale.
struct RowSums {
  Sums of_d;
  double g;
  double gd;
};

// Whether rows are whole chunks, and x, dy and a weight that is used as it is have one type.
HWY_INLINE bool IsUsual(const BackwardCall& call) {
  return !FUSENORM_SCALAR && call.cols % kChunk == 0 && call.weight.data != nullptr &&
         call.weight_offset == 0 && call.weight.type == call.x.type && call.dy.type == call.x.type;
}

// d_at(i, n) and g_at(i, n) give a chunk, with zeros past n.
template <bool kCentred, bool kInTwoLoops, class DAt, class GAt>
HWY_INLINE RowSums SumChunks(size_t cols, const DAt& d_at, const GAt& g_at) {
  RowSums sums{};
  for (size_t first = 0; first < cols; first += kRun<false>) {
    const auto run = [&]<bool kOfD, bool kOfG>() FUSENORM_LAMBDA {
      const Chunk zeros = MakeChunk([](size_t) FUSENORM_LAMBDA { return hn::Zero(df); });
      Chunk sum_d = zeros, sum_d2 = zeros, sum_g = zeros, sum_gd = zeros;
      ForEachChunk(std::min(kRun<false>, cols - first), [&](size_t i, size_t n) FUSENORM_LAMBDA {
        const Chunk d = d_at(first + i, n), g = kOfG ? g_at(first + i, n) : d;
        FUSENORM_UNROLL
        for (size_t k = 0; k < kVectors; ++k) {
          sum_d.v[k] = hn::Add(sum_d.v[k], d.v[k]);
          sum_g.v[k] = hn::Add(sum_g.v[k], g.v[k]);
          sum_d2.v[k] = Fma(d.v[k], d.v[k], sum_d2.v[k]);
          sum_gd.v[k] = Fma(g.v[k], d.v[k], sum_gd.v[k]);
        }
      });
      if (kOfD && kCentred) sums.of_d.d += TotalOf(sum_d);
      if (kOfG && kCentred) sums.g += TotalOf(sum_g);
      if (kOfD) sums.of_d.d2 += TotalOf(sum_d2);
      if (kOfG) sums.gd += TotalOf(sum_gd);
    };
    if constexpr (kInTwoLoops) {
      run.template operator()<false, true>();
      run.template operator()<true, false>();
    } else {
      run.template operator()<true, true>();
    }
  }
  return sums;
}

HWY_INLINE Chunk Times(const Chunk& a, const Chunk& b) {
  return MakeChunk([&](size_t k) FUSENORM_LAMBDA { return hn::Mul(a.v[k], b.v[k]); });
}

template <bool kCentred>
HWY_NOINLINE RowSums SumRow(const BackwardCall& call, size_t row, Scale scale) {
  const InputElements x(call.x, row), dy(call.dy, row), weight(call.weight);
  const InputElements ones(kKeepLast<float>.data() + kChunk, FUSENORM_F32);
  const float offset = call.weight_offset;
  RowSums sums;
  const auto loop = [&](const auto& typed) FUSENORM_LAMBDA {
    sums = SumChunks<kCentred, false>(
        call.cols,
        [&](size_t i, size_t n) FUSENORM_LAMBDA {
          const Chunk d = ZOf<kCentred>(typed(x).Load(i, n), scale);
          return n == kChunk ? d : Times(d, ones.Load(0, n));
        },
        [&](size_t i, size_t n) FUSENORM_LAMBDA {
          return Times(typed(dy).Load(i, n), LoadParameter(typed(weight), i, n, 1.0f, offset));
        });
  };
  WithCommonType(loop, x, dy, weight);
  return sums;
}

// The same for a call that IsUsual, where d is x.
template <bool kCentred, class T>
HWY_NOINLINE RowSums SumUsualRow(const BackwardCall& call, size_t row) {
  const T *x = RowOf<T>(call.x, row), *dy = RowOf<T>(call.dy, row),
          *weight = RowOf<T>(call.weight, 0);
  // Four chunks of sums would fill the registers of a target with narrow vectors.
  return SumChunks < kCentred,
         kCentred &&
             !kWholeLineVectors > (
                                      call.cols,
                                      [&](size_t i, size_t /*n*/)
                                          FUSENORM_LAMBDA { return LoadChunk(x + i); },
                                      [&](size_t i, size_t /*n*/) FUSENORM_LAMBDA {
                                        return Times(LoadChunk(dy + i), LoadChunk(weight + i));
                                      });
}

// One read about a pivot suits ordinary rows. Others have their moments found first, as in the
// forward pass. Returns false if float32 cannot hold the row's terms.
template <bool kCentred>
HWY_INLINE bool FindTerms(const BackwardCall& call, size_t row, RowTerms& terms) {
  const auto count = static_cast<double>(call.cols);
  const double inverse = 1 / count;
  const float pivot = !kCentred || call.cols < kChunk
                          ? 0
                          : InlineVisitFloat(call.x.type, [&]<class T>(T) FUSENORM_LAMBDA {
                              return PivotOf<T>(PlainSource<T>{
                                  static_cast<const T*>(InputElements(call.x, row).At(0))});
                            });
  RowSums sums =
      pivot == 0 && IsUsual(call)
          ? VisitFloat(call.x.type, [&]<class T>(T) { return SumUsualRow<kCentred, T>(call, row); })
          : SumRow<kCentred>(call, row, {pivot, 1, -0.0f});
  Moments moments = MomentsOf(sums.of_d, pivot, count, inverse);
  double factor = InverseStd(moments.m2 * inverse, call.eps);
  double sum_gz = (sums.gd - moments.offset * sums.g) * factor;
  constexpr double kLargestFactor =
      0x1p20;  // Past it, g * d could underflow where g * z would not.
  if (!Trustworthy(sums.of_d, inverse, call.eps) || factor > kLargestFactor ||
      !std::isfinite(sum_gz)) {
    moments = MomentsOfRow<kCentred>(call, row);
    factor = InverseStd(moments.m2 * inverse, call.eps);
    if (!FitsFloat(factor)) return false;
    sums = SumRow<kCentred>(call, row, RowScaleOf(moments, factor));
    sum_gz = sums.gd;
  }
  terms = {RowScaleOf(moments, factor), static_cast<float>(sums.g * inverse),
           static_cast<float>(-sum_gz * inverse)};
  return std::isfinite(sums.g + sum_gz);
}

template <bool kCentred>
HWY_INLINE Floats DxOf(const RowTerms& terms, Floats z, Floats g, Floats dsum) {
  if (kCentred) g = hn::Sub(g, hn::Set(df, terms.mean_g));
  return Fma(Fma(z, hn::Set(df, terms.less), g), hn::Set(df, terms.scale.factor), dsum);
}

// WriteRows for two rows whose means need no subtracting, of a call that IsUsual and that wants
// every gradient. Their terms stay in registers.
template <bool kCentred, bool kHasDsum, class T>
HWY_NOINLINE void WriteUsualRows(const BackwardCall& call, size_t row, const RowTerms* given) {
  const RowTerms first = given[0], second = given[1];
  const T *x = RowOf<T>(call.x, row), *dy = RowOf<T>(call.dy, row),
          *weight = RowOf<T>(call.weight, 0);
  const T* dsum = kHasDsum ? RowOf<T>(call.dsum, row) : nullptr;
  T* dx = RowOf<T>(call.dx, row);
  const size_t x_stride = call.x.stride / sizeof(T), dy_stride = call.dy.stride / sizeof(T);
  const size_t dsum_stride = call.dsum.stride / sizeof(T), dx_stride = call.dx.stride / sizeof(T);
  float *dweight = call.WeightSums(row / kPieceRows), *dbias = call.BiasSums(row / kPieceRows);
  for (size_t i = 0, cols = call.cols; i != cols; i += kLanes) {
    const Floats w = Widen(weight + i);
    Floats weight_sum = Widen(dweight + i), bias_sum = kCentred ? Widen(dbias + i) : w;
    const auto dx_of = [&](const RowTerms& t, size_t r) FUSENORM_LAMBDA {
      const Floats shift = hn::Set(df, t.scale.shift), of_y = Widen(dy + r * dy_stride + i);
      const Floats z = Normalized<kCentred, false>(Widen(x + r * x_stride + i), shift,
                                                   hn::Set(df, t.scale.factor), shift);
      weight_sum = Fma(of_y, z, weight_sum);
      bias_sum = hn::Add(of_y, bias_sum);
      return DxOf<kCentred>(t, z, hn::Mul(of_y, w),
                            kHasDsum ? Widen(dsum + r * dsum_stride + i) : hn::Set(df, -0.0f));
    };
    const Floats of_first = dx_of(first, 0), of_second = dx_of(second, 1);
    Narrow(of_first, dx + i);
    Narrow(of_second, dx + dx_stride + i);
    Narrow(weight_sum, dweight + i);
    if (kCentred) Narrow(bias_sum, dbias + i);
  }
}

// Writes dx for rows of one piece, and adds them in order to the piece's sums.
template <bool kCentred>
HWY_NOINLINE void WriteRows(const BackwardCall& given, Range rows, const RowTerms* terms) {
  if (rows.size() == 0) return;
  const auto is_like_x = [&](const auto& operand) {
    return operand.data != nullptr && operand.type == given.x.type;
  };
  if (rows.size() == 2 && terms[0].scale.mean == 0 && terms[1].scale.mean == 0 && IsUsual(given) &&
      is_like_x(given.dx) && (given.dsum.data == nullptr || is_like_x(given.dsum)) &&
      given.dweight.data != nullptr && (given.dbias.data != nullptr) == kCentred) {
    return VisitFloat(given.x.type, [&]<class T>(T) {
      (given.dsum.data != nullptr ? WriteUsualRows<kCentred, true, T>
                                  : WriteUsualRows<kCentred, false, T>)(given, rows.begin, terms);
    });
  }
  const BackwardCall call = given;  // Which no store can change.
  const InputElements weight(call.weight);
  const OutputElements dweight(call.WeightSums(rows.begin / kPieceRows), FUSENORM_F32);
  const OutputElements dbias(call.BiasSums(rows.begin / kPieceRows), FUSENORM_F32);
  const auto loop = [&](const auto& typed) FUSENORM_LAMBDA {
    ForEachChunk(call.cols, [&](size_t i, size_t n) FUSENORM_LAMBDA {
      const Chunk w = LoadParameter(typed(weight), i, n, 1.0f, call.weight_offset);
      Chunk weight_sums = dweight.present() ? dweight.Load(i, kChunk) : w;
      Chunk bias_sums = dbias.present() ? dbias.Load(i, kChunk) : w;
      for (size_t row = rows.begin; row < rows.end; ++row) {
        const RowTerms& t = terms[row - rows.begin];
        const Chunk z = ZOf<kCentred>(typed(InputElements(call.x, row)).Load(i, n), t.scale);
        const Chunk dy = typed(InputElements(call.dy, row)).Load(i, n);
        weight_sums = MakeChunk(
            [&](size_t k) FUSENORM_LAMBDA { return Fma(dy.v[k], z.v[k], weight_sums.v[k]); });
        bias_sums =
            MakeChunk([&](size_t k) FUSENORM_LAMBDA { return hn::Add(dy.v[k], bias_sums.v[k]); });
        if (call.dx.data == nullptr) continue;
        const Chunk dsum = LoadParameter(typed(InputElements(call.dsum, row)), i, n, -0.0f, 0.0f);
        const Chunk dx = MakeChunk([&](size_t k) FUSENORM_LAMBDA {
          return DxOf<kCentred>(t, z.v[k], hn::Mul(dy.v[k], w.v[k]), dsum.v[k]);
        });
        typed(OutputElements(call.dx, row)).Store(dx, i, n);
      }
      if (dweight.present()) dweight.Store(weight_sums, i, kChunk);
      if (dbias.present()) dbias.Store(bias_sums, i, kChunk);
    });
  };
  WithCommonType(loop, InputElements(call.x), weight, InputElements(call.dy),
                 InputElements(call.dsum), OutputElements(call.dx));
}

// The slow path.
HWY_NOINLINE void WriteRowInDouble(const BackwardCall& call, size_t row, const Moments& moments) {
  const double factor = InverseStd(moments.m2 / moments.count, call.eps);
  const InputElements x(call.x, row), dy(call.dy, row), dsum(call.dsum, row), weight(call.weight);
  const OutputElements dx(call.dx, row);
  float* dweight = call.WeightSums(row / kPieceRows);
  float* dbias = call.BiasSums(row / kPieceRows);
  const auto z = [&](size_t i) { return ((x.Value(i) - moments.pivot) - moments.offset) * factor; };
  const auto g = [&](size_t i) {
    return double{dy.Value(i)} * ((weight.present() ? weight.Value(i) : 1) + call.weight_offset);
  };
  double sum_g = 0, sum_gz = 0;
  for (size_t i = 0; i < call.cols; ++i) {
    if (call.kind == FUSENORM_LAYER_NORM) sum_g += g(i);
    sum_gz += g(i) * z(i);
  }
  for (size_t i = 0; i < call.cols; ++i) {
    if (dweight != nullptr) dweight[i] = static_cast<float>(dweight[i] + dy.Value(i) * z(i));
    if (dbias != nullptr) dbias[i] += dy.Value(i);
    if (!dx.present()) continue;
    const double value = factor * (g(i) - (sum_g + z(i) * sum_gz) / moments.count) +
                         (dsum.present() ? dsum.Value(i) : 0);
    VisitFloat(dx.type(), [&]<class T>(T) {
      *static_cast<T*>(dx.At(i)) = FromFloat<T>(static_cast<float>(value));
    });
  }
}

template <bool kCentred>
HWY_NOINLINE void RunRowGroup(const BackwardCall& call, Range rows) {
  RowTerms terms[kGroupRows];
  size_t first = rows.begin;  // Not yet written.
  for (size_t row = rows.begin; row < rows.end; ++row) {
    if (FindTerms<kCentred>(call, row, terms[row - first])) continue;
    WriteRows<kCentred>(call, {first, row}, terms);
    WriteRowInDouble(call, row, MomentsOfRow<kCentred>(call, row));
    first = row + 1;
  }
  WriteRows<kCentred>(call, {first, rows.end}, terms);
}

void Pieces(const BackwardCall& call, Range pieces) {
  static_assert(kPieceRows % kGroupRows == 0);
  const size_t end = std::min(call.rows, pieces.end * kPieceRows);
  for (size_t row = pieces.begin * kPieceRows; row < end; row += kGroupRows) {
    if (row % kPieceRows == 0 && call.totals() != 0) {
      std::fill(call.Sums(row / kPieceRows, 0), call.Sums(row / kPieceRows + 1, 0), 0.0f);
    }
    const Range rows{row, std::min(row + kGroupRows, end)};
    call.kind == FUSENORM_LAYER_NORM ? RunRowGroup<true>(call, rows)
                                     : RunRowGroup<false>(call, rows);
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
