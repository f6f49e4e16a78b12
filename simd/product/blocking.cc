#include "simd/product/blocking.h"

#include <algorithm>

#include "simd/dispatch/caches.h"

namespace fusenorm::simd {
namespace {

// The size of the fewest near-equal parts of `total` that are at most `most`, in whole units.
size_t EvenPart(size_t total, size_t most, size_t unit = 1) {
  if (total <= most) return total;
  return RoundUp(DivCeil(total, DivCeil(total, std::max(most / unit, size_t{1}) * unit)), unit);
}

// The rest of the second level is for the weights on their way in, and for y on its way out.
size_t CacheShare() { return CpuCaches().second / 8 * 5; }

size_t PanelBytes(const ProductKernel& kernel) {
  return RoundUp(kernel.panel_rows / kernel.lanes * kernel.tiles.vector_bytes, kCacheLineBytes);
}

size_t PaddingBytes(const ProductCall& call) {
  const Matrix& weights = call.weights;
  const bool filled = weights.outputs % kChunk == 0 && weights.inputs % kChunk == 0;
  return filled
             ? 0
             : RoundUp(call.kernel->lanes * InfoOf(weights.type).BytesOf(kSlab), kCacheLineBytes);
}

// For one row and chunk.
size_t SumBytes(const ProductCall& call) { return call.matrices() * kChunk * sizeof(float); }

// A few rows finish this many chunks of sums at once, to spread the cost of that.
constexpr size_t kFinishedTogether = 32;

// Null if panels suit that many rows.
const Streamer* StreamerFor(const ProductCall& call, size_t rows) {
  const Streamer &long_rows = call.kernel->for_long_rows, &short_rows = call.kernel->for_short_rows;
  const size_t lanes = call.kernel->lanes;
  const bool can_be_short = rows <= short_rows.most_rows && call.weights.outputs % lanes == 0;
  // One strip of rows in use, and the next on its way in.
  const bool is_short = 2 * lanes * call.weights.row_bytes() <= CpuCaches().first;
  if (can_be_short && (is_short || rows > long_rows.most_rows)) return &short_rows;
  return rows <= long_rows.most_rows ? &long_rows : nullptr;
}

const Preparer& PreparerOf(const ProductCall& call, const Streamer* streamer) {
  return streamer != nullptr ? streamer->preparer : call.kernel->tiles.preparer;
}

bool CanReadInPlace(const ProductCall& call) {
  return IsFloat(call.x.type) && call.x.type == call.kernel->input_type &&
         call.weights.inputs % kChunk == 0 && call.picks == nullptr;
}

}  // namespace

size_t UsefulWorkspaceBytes(const ProductCall& call) {
  if (call.rows == 0) return 0;
  const ProductKernel& kernel = *call.kernel;
  const Preparer& preparer = PreparerOf(call, StreamerFor(call, call.rows));
  const size_t row_bytes =
      DivCeil(call.weights.inputs, preparer.values) * preparer.bytes + SumBytes(call);
  // So many rows are more than any cache holds.
  const size_t rows = std::min(call.rows, CacheShare());
  const size_t whole = PanelBytes(kernel) + PaddingBytes(call) + kCacheLineBytes +
                       kFinishedTogether * SumBytes(call) +
                       std::min(row_bytes, CacheShare()) * rows;
  const size_t bytes = RoundUp(std::min(whole, CacheShare()), kCacheLineBytes);
  return bytes > kProductStackBytes ? bytes : 0;
}

Blocking ChooseBlocking(const ProductCall& call, size_t rows, size_t chunks, size_t bytes) {
  const ProductKernel& kernel = *call.kernel;
  const size_t sum_bytes = SumBytes(call);
  Blocking best{};
  best.streamer = StreamerFor(call, rows);
  const bool streams = best.streamer != nullptr;
  best.panel_bytes = streams ? 0 : PanelBytes(kernel);
  best.padding_bytes = streams ? 0 : PaddingBytes(call);
  const Preparer& preparer = PreparerOf(call, best.streamer);
  const size_t parts = DivCeil(call.weights.inputs, preparer.values), part_bytes = preparer.bytes;
  const size_t room = bytes - best.panel_bytes - best.padding_bytes;
  const auto fits = [&](size_t count) { return count * (parts * part_bytes + sum_bytes) <= room; };
  const size_t few_chunks =
      std::min(chunks, streams ? kFinishedTogether / std::min<size_t>(rows, 4) : 1);

  // A tile finds a copy in fewer cache lines and pages, but the stack has room for little of one.
  best.in_place = CanReadInPlace(call) && (streams || (bytes <= kProductStackBytes && !fits(rows)));
  const size_t x_bytes = best.in_place ? 0 : part_bytes;
  const auto choose = [&](size_t count, size_t kept, size_t deep) {
    best.rows = count, best.chunks = kept, best.depth = deep * preparer.values;
    best.sums_bytes = count * kept * sum_bytes;
    best.inputs_bytes = RoundUp(count * deep * x_bytes, kCacheLineBytes);
  };
  if (best.in_place) {
    const size_t cached = std::max(CacheShare() / (parts * part_bytes), 8 * kernel.tiles.rows);
    choose(EvenPart(rows, std::min(cached, room / sum_bytes), kernel.tiles.rows), few_chunks,
           parts);
    return best;
  }
  if (fits(rows)) {
    choose(rows, std::min(few_chunks, (room / rows - parts * part_bytes) / sum_bytes), parts);
    return best;
  }

  // Against the time that one row of x takes over a slab of one chunk, roughly: decoding that slab,
  // and preparing that row.
  constexpr double kDecoding = 5;
  const double preparing = call.x.type != kernel.input_type ? 1.5 : 0.5;
  double least = 1e30;
  const auto consider = [&](size_t count, size_t kept, size_t deep) {
    const size_t prepared_for = deep == parts ? chunks : kept;
    const double cost = kDecoding / static_cast<double>(count) +
                        preparing / static_cast<double>(prepared_for * call.matrices());
    if (cost < least) least = cost, choose(count, kept, deep);
  };
  const size_t unit = streams ? 1 : kernel.tiles.rows;
  if (!streams && fits(unit)) {
    consider(EvenPart(rows, room / (parts * part_bytes + sum_bytes), unit), 1, parts);
  }
  // Depth is cut. Up to half of the room is for x, and the rest for the sums that wait.
  for (size_t most = std::min(rows, room / 2 / part_bytes);; most /= 2) {
    const size_t count = EvenPart(rows, std::max(most, unit), unit);
    const size_t deep = EvenPart(parts, std::max<size_t>(room / 2 / (count * part_bytes), 1));
    consider(count, EvenPart(chunks, (room / count - deep * part_bytes) / sum_bytes), deep);
    if (streams || count <= 2 * unit) return best;
  }
}

}  // namespace fusenorm::simd
