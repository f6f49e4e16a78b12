// Copies pieces of the host's keys and values into float32 panels, so that both of attention's
// products are the matrix product's tile.

#ifndef FUSENORM_SIMD_ATTENTION_PANELS_INL_H_
#define FUSENORM_SIMD_ATTENTION_PANELS_INL_H_

#include <algorithm>
#include <type_traits>

#include "simd/attention/head_rows-inl.h"

FUSENORM_BEGIN_TARGET

// Of a head's values, that a panel of keys holds at once.
inline constexpr size_t kKeyDepth = 64;

// Fetches a head's rows bit by bit. Decoding waits for memory, and the wait hides the arithmetic
// only if every loop takes its share: half for a turn of packing, and half for that of a tile.
struct RowsAhead {
  // From `token` on, if there is one.
  HWY_INLINE RowsAhead(const HeadRows& rows, size_t token)
      : rows(&rows),
        token(std::min(token, rows.count - 1)),
        row(rows.At(this->token)),
        row_bytes(rows.bytes),
        pace(token < rows.count
                 ? DivCeil(InfoOf(rows.type).BytesOf(kChunk) * kPanelCols, 2 * kChunk)
                 : 0) {}

  const HeadRows* rows;
  size_t token;
  const std::byte* row;
  size_t row_bytes;
  size_t pace;
  size_t offset = 0;
};

HWY_INLINE void FetchAhead(RowsAhead& ahead) {
  Prefetch(reinterpret_cast<uintptr_t>(ahead.row) + ahead.offset);
  ahead.offset += ahead.pace;
  if (ahead.offset < ahead.row_bytes) return;
  ahead.offset = 0;
  if (++ahead.token < ahead.rows->count) ahead.row = ahead.rows->At(ahead.token);
}

struct NothingAhead {};
HWY_INLINE void FetchAhead(NothingAhead& /*ahead*/) {}

// For each chunk of values that is packed.
HWY_INLINE void FetchForChunks(RowsAhead& ahead, size_t chunks) {
  FUSENORM_UNROLL
  for (size_t i = 0; i < chunks * kChunk / kPanelCols; ++i) FetchAhead(ahead);
}

// Where a chunk's panels of [depth, kPanelCols] keep column `col` at depth `k`.
HWY_INLINE size_t InPanels(size_t depth, size_t k, size_t col) {
  return (col / kPanelCols * depth + k) * kPanelCols + col % kPanelCols;
}

#if !FUSENORM_SCALAR

// 16 bytes from each of rows[0], rows[n], rows[2 n] and so on, where n lanes fill 16 bytes.
template <class D, class T>
HWY_INLINE hn::Vec<D> LoadAcross(D d, const T* const* rows, size_t col) {
  using Lane = hn::TFromD<D>;
  if constexpr (hn::MaxLanes(D()) * sizeof(Lane) == 16) {
    return hn::LoadU(d, reinterpret_cast<const Lane*>(rows[0] + col));
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, LoadAcross(half, rows + hn::MaxLanes(half), col),
                       LoadAcross(half, rows, col));
  }
}

// Transposes 16 bytes of each of a chunk of rows, by shuffles that stay within 16 bytes.
template <class T>
HWY_INLINE void TransposeStrip(const T* const* rows, size_t col, float* panels) {
  using Lane = hwy::UnsignedFromSize<sizeof(T)>;
  constexpr size_t kSide = 16 / sizeof(T);
  const hn::ScalableTag<Lane> d;
  constexpr size_t kRows = hn::MaxLanes(hn::ScalableTag<Lane>());
  FUSENORM_UNROLL
  for (size_t first = 0; first < kChunk; first += kRows) {
    hn::Vec<decltype(d)> v[2][kSide];
    FUSENORM_UNROLL
    for (size_t i = 0; i < kSide; ++i) v[0][i] = LoadAcross(d, rows + first + i, col);
    constexpr size_t kRounds = kSide == 4 ? 2 : 3;
    FUSENORM_UNROLL
    for (size_t i = 0; i < kRounds * kSide; i += 2) {
      const auto* from = v[i / kSide % 2] + i % kSide / 2;
      auto* to = v[(i / kSide + 1) % 2] + i % kSide;
      to[0] = hn::InterleaveLower(d, from[0], from[kSide / 2]);
      to[1] = hn::InterleaveUpper(d, from[0], from[kSide / 2]);
    }
    FUSENORM_UNROLL
    for (size_t i = 0; i < kSide; ++i) {
      HWY_ALIGN T column[kRows];
      hn::Store(v[kRounds % 2][i], d, reinterpret_cast<Lane*>(column));
      FUSENORM_UNROLL
      for (size_t j = 0; j < kRows; j += kLanes) {
        hn::Store(Widen(column + j), df, panels + InPanels(kKeyDepth, col + i, first + j));
      }
    }
  }
}

#endif  // !FUSENORM_SCALAR

// The chunk of keys from `first` on, as the columns of panels of [kKeyDepth, kPanelCols]. The
// nearest `readable` key stands in for any other.
template <class T>
HWY_NOINLINE void PackKeysOf(const HeadRows& k, size_t first, Range readable, Range depth,
                             [[maybe_unused]] RowsAhead& moving, float* panels) {
  const T* rows[kChunk];
  for (size_t i = 0; i < kChunk; ++i) {
    const size_t key = std::clamp(first + i, readable.begin, readable.end - 1);
    rows[i] = reinterpret_cast<const T*>(k.At(key)) + depth.begin;
  }
  size_t col = 0;
#if !FUSENORM_SCALAR
  RowsAhead ahead = moving;
  for (; col + 16 / sizeof(T) <= depth.size(); col += 16 / sizeof(T)) {
    FetchForChunks(ahead, 16 / sizeof(T));
    TransposeStrip(rows, col, panels);
  }
  moving = ahead;
#endif
  for (; col < depth.size(); ++col) {
    for (size_t i = 0; i < kChunk; ++i) panels[InPanels(kKeyDepth, col, i)] = ToFloat(rows[i][col]);
  }
}

// Rows of floats on the stack, as those of the keys from `first` on.
HWY_INLINE HeadRows AsKeys(Strided<float> rows, size_t first) {
  const size_t stride = rows.stride * sizeof(float);
  const auto* data =
      reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(rows.data) - first * stride);
  return {{data, FUSENORM_F32, stride, 0}, 0, rows.stride, SIZE_MAX};
}

inline HWY_NOINLINE void PackQuantizedKeys(const HeadRows& k, size_t first, Range readable,
                                           Range depth, RowsAhead& ahead, float* panels) {
  HWY_ALIGN float widened[kChunk * kKeyDepth];
  const Range keys{std::max(first, readable.begin), std::min(first + kChunk, readable.end)};
  WidenRows(k, keys, depth, {widened, kKeyDepth});
  PackKeysOf<float>(AsKeys({widened, kKeyDepth}, keys.begin), first, keys, {0, depth.size()}, ahead,
                    panels);
}

HWY_INLINE void PackKeys(const HeadRows& k, size_t first, Range readable, Range depth,
                         RowsAhead& ahead, float* panels) {
  if (!IsFloat(k.type)) return PackQuantizedKeys(k, first, readable, depth, ahead, panels);
  InlineVisitFloat(k.type, [&]<class T>(T) FUSENORM_LAMBDA {
    PackKeysOf<T>(k, first, readable, depth, ahead, panels);
  });
}

// Up to a chunk of columns of some values of one key block, as panels of [kKeyBlock, kPanelCols].
// Returns whether all are finite.
inline HWY_NOINLINE bool PackFloatValues(HeadRows v, Range keys, Range cols, RowsAhead& moving,
                                         float* panels) {
  RowsAhead ahead = moving;
  auto bits = hn::Zero(df);
  const auto pack = [&](size_t count) FUSENORM_LAMBDA {
    for (size_t key = keys.begin; key < keys.end; ++key) {
      FetchForChunks(ahead, 1);
      const Chunk chunk = v[key].Load(cols.begin, count);
      FUSENORM_UNROLL
      for (size_t i = 0; i < kVectors; ++i) {
        hn::Store(chunk.v[i], df, panels + InPanels(kKeyBlock, key % kKeyBlock, i * kLanes));
        bits = hn::Or(bits, hn::Sub(chunk.v[i], chunk.v[i]));
      }
    }
  };
  cols.size() == kChunk ? pack(kChunk) : pack(cols.size() % kChunk);
  moving = ahead;
  return hn::AllFalse(df, hn::IsNaN(bits));
}

// The same for any type.
inline HWY_NOINLINE bool PackValues(const HeadRows& v, Range keys, Range cols, RowsAhead& ahead,
                                    float* panels) {
  if (IsFloat(v.type)) return PackFloatValues(v, keys, cols, ahead, panels);
  bool finite = true;
  for (size_t first = keys.begin; first < keys.end; first += kStripKeys) {
    HWY_ALIGN float widened[kStripKeys * kChunk];
    const Range strip{first, std::min(first + kStripKeys, keys.end)};
    WidenRows(v, strip, cols, {widened, kChunk});
    finite &= PackFloatValues(AsKeys({widened, kChunk}, first), strip, {0, kChunk}, ahead, panels);
  }
  return finite;
}

FUSENORM_END_TARGET

#endif  // FUSENORM_SIMD_ATTENTION_PANELS_INL_H_
