// Narrow attention's tile, over the target's AddPairs.

#include "simd/attention/short_tile.h"

#include "simd/vec/registers-inl.h"
#include "simd/vec/short_dot-inl.h"

#if defined(FUSENORM_I8MM)
#include "simd/attention/byte_tile-inl.h"
#endif

FUSENORM_BEGIN_TARGET

#if FUSENORM_SCALAR
const ShortKernels kShortKernels = {};
#elif defined(FUSENORM_I8MM)
const ShortKernels kShortKernels = {MultiplyInBytes<false>, MultiplyInBytes<true>};
#else
namespace {

// Its sums take three quarters of the registers.
constexpr size_t kRows = kLanes == 16 ? 8 : 4;
constexpr size_t kMostVectors = 3;

template <bool kTransposed, size_t kWide>
HWY_INLINE void MultiplyTile(const uint32_t* x, size_t row_stride, const uint32_t* panel,
                             size_t words, int32_t* sums) {
  constexpr size_t kWordStride = kTransposed ? kShortUnit : 1;
  Ints totals[kRows][kWide];
  ForEachSum<kRows, kWide>([&](size_t r, size_t v)
                               FUSENORM_LAMBDA { totals[r][v] = hn::Zero(di); });
  const uint32_t* end = panel + words * kGroupQueries;
  do {
    FUSENORM_UNROLL
    for (size_t j = 0; j < 2; ++j, x += kWordStride, panel += kGroupQueries) {
      ForEachSum<kRows, kWide>([&](size_t r, size_t v) FUSENORM_LAMBDA {
        totals[r][v] = InRegister(AddPairs(totals[r][v], hn::Load(du, panel + v * kLanes),
                                           hn::Set(du, x[r * row_stride])));
      });
    }
    x = Opaque(x);  // Or the compiler would keep a pointer for each row and word.
  } while (panel != end);
  ForEachSum<kRows, kWide>([&](size_t r, size_t v) FUSENORM_LAMBDA {
    hn::Store(totals[r][v], di, sums + r * kGroupQueries + v * kLanes);
  });
}

template <bool kTransposed>
void Multiply(const ShortProduct& given) {
  const auto [x, rows, x_stride, panel, words, queries, sums] = given;
  for (size_t row = 0; row < rows; row += kRows) {
    const uint32_t* first =
        x + (kTransposed ? row / kShortUnit * x_stride + row % kShortUnit : row * x_stride);
    for (size_t query = 0; query < queries; query += kMostVectors * kLanes) {
      const ShortProduct tile{first, kRows, kTransposed ? 1 : x_stride,        panel + query,
                              words, 0,     sums + row * kGroupQueries + query};
      WithRows<kMostVectors>((queries - query) / kLanes, [&]<size_t kWide>() FUSENORM_LAMBDA {
        MultiplyTile<kTransposed, kWide>(tile.x, tile.x_stride, tile.panel, tile.words, tile.sums);
      });
    }
  }
}

}  // namespace

const ShortKernels kShortKernels = {Multiply<false>, Multiply<true>};
#endif

FUSENORM_END_TARGET
