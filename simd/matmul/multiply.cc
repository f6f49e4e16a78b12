// The loops around any kernel's tile. Many rows pass over one L2 block of weights after another.
// A few rows are one tile, which streams the weights.

#include <algorithm>

#include "simd/dispatch/caches.h"
#include "simd/matmul/finish-inl.h"
#include "simd/matmul/parts-inl.h"

FUSENORM_BEGIN_TARGET
namespace {

// The stack holds the sums that are not finished, and one tile's inputs.
constexpr size_t kSumChunks = 384;
constexpr size_t kInputBytes = 32 << 10;
// An L2 block has at least this many chunks, to spread the cost of bringing each input to it.
constexpr size_t kFewestChunks = 4;

// The size of each loop's steps. None changes a bit.
struct Steps {
  size_t chunks;     // Of outputs, in an L2 block.
  size_t depth;      // Of an L2 block.
  size_t rows;       // Whose sums are kept from one range of depth to the next.
  size_t tile_rows;  //
};

size_t EvenStep(size_t total, size_t most, size_t unit) {
  return RoundUp(DivCeil(total, DivCeil(total, std::max(most / unit, size_t{1}) * unit)), unit);
}

Steps ChooseSteps(const MatmulCall& call, size_t rows, size_t chunks) {
  const PackedMatrix& weights = call.weights;
  const ProductKernel& kernel = *weights.kernel;
  const size_t matrices = call.gate == nullptr ? 1 : 2;
  const size_t unit = std::max(kChunk, InfoOf(weights.type).values);
  const size_t tile_rows = rows <= kStreamedRows ? rows : std::min(rows, kernel.tile_rows);
  const bool in_place = kernel.prepare == nullptr && call.x.type == FUSENORM_F32;
  const size_t deepest =
      in_place ? weights.inputs + unit : kInputBytes / (tile_rows * kernel.prepared_bytes) * kChunk;
  size_t most_chunks = kSumChunks / tile_rows;
  size_t most_depth = deepest;
  if (rows > tile_rows) {
    // The second level also takes the next L2 block, on its way in.
    const size_t room = CpuCaches().second / 2 / kChunk;
    const size_t fit = room / weights.row_bytes();
    if (fit >= kFewestChunks && weights.inputs <= deepest) {
      most_chunks = std::min(most_chunks, fit);
    } else {
      most_chunks = kFewestChunks;
      most_depth =
          std::min(deepest, room / kFewestChunks / InfoOf(weights.type).BytesOf(unit) * unit);
    }
  }
  Steps steps{EvenStep(chunks, most_chunks / matrices, 1),
              EvenStep(weights.inputs, most_depth, unit), rows, tile_rows};
  if (steps.depth < weights.inputs) {
    steps.rows = EvenStep(rows, kSumChunks / (steps.chunks * matrices), tile_rows);
  }
  return steps;
}

// Points the tile at those rows of x as its kernel reads them, in `buffer` if need be.
HWY_NOINLINE void Prepare(const MatmulCall& call, Range rows, Range depth, std::byte* buffer,
                          Tile& tile) {
  const ProductKernel& kernel = *call.weights.kernel;
  const auto [data, type, stride] = call.x;
  const TypeInfo& info = InfoOf(type);
  const std::byte* x =
      static_cast<const std::byte*>(data) + rows.begin * stride + info.BytesOf(depth.begin);
  if (kernel.prepare == nullptr && type == FUSENORM_F32) {
    tile.inputs = x;
    tile.input_stride = stride;
    return;
  }
  tile.inputs = buffer;
  tile.input_stride = RoundUp(depth.size(), kChunk) * sizeof(float);
  for (size_t r = 0; r < rows.size(); ++r, x += stride) {
    if (rows.end + r < call.rows) Prefetch(x, rows.size() * stride, info.BytesOf(depth.size()));
    if (kernel.prepare == nullptr) {
      WidenRow(x, type, depth.size(), reinterpret_cast<float*>(buffer + r * tile.input_stride));
    } else if (type == kernel.input_type) {
      kernel.prepare(x, {0, depth.size()}, r, rows.size(), buffer);
    } else {
      for (size_t i = 0; i < depth.size(); i += kQuantizedAtOnce) {
        const size_t count = std::min(kQuantizedAtOnce, depth.size() - i);
        QuantBlockQ8_0 quantized[kQuantizedAtOnce / kChunk];
        ConvertRow(x + info.BytesOf(i), type, count, FUSENORM_Q8_0, quantized);
        kernel.prepare(quantized, {i, i + count}, r, rows.size(), buffer);
      }
    }
  }
}

Range StepFrom(size_t begin, size_t size, size_t end) {
  return {begin, std::min(begin + size, end)};
}

class Shard {
 public:
  HWY_INLINE Shard(const MatmulCall& call, Range rows, Range chunks)
      : call_(call),
        kernel_(*call.weights.kernel),
        steps_(ChooseSteps(call, rows.size(), chunks.size())),
        row_bytes_(call.weights.row_bytes()),
        chunk_bytes_(kernel_.panel_rows * kChunk * InfoOf(call.weights.type).bytes /
                     InfoOf(call.weights.type).values),
        y_bytes_(InfoOf(call.y.type).BytesOf(kChunk)),
        rows_(rows),
        chunks_(chunks) {}

  HWY_INLINE void Run() {
    const size_t inputs = call_.weights.inputs;
    for (size_t chunk = chunks_.begin; chunk < chunks_.end; chunk += steps_.chunks) {
      const Range chunks = StepFrom(chunk, steps_.chunks, chunks_.end);
      for (size_t row = rows_.begin; row < rows_.end; row += steps_.rows) {
        const Range rows = StepFrom(row, steps_.rows, rows_.end);
        for (size_t input = 0; input < inputs; input += steps_.depth) {
          const Range depth = StepFrom(input, steps_.depth, inputs);
          const size_t next = depth.end < inputs
                                  ? OffsetOf(chunk, depth.end)
                                  : OffsetOf(rows.end < rows_.end ? chunk : chunks.end, 0);
          PassOver(chunks, depth, rows, next);
        }
      }
    }
  }

 private:
  HWY_INLINE size_t OffsetOf(size_t chunk, size_t input) const {
    return chunk * kChunk * row_bytes_ + input / kChunk * chunk_bytes_;
  }

  // Takes rows over one L2 block. Their tiles share the fetching of the one at offset `next`.
  HWY_INLINE void PassOver(Range chunks, Range depth, Range all_rows, size_t next) {
    const size_t offset = OffsetOf(chunks.begin, depth.begin);
    const size_t matrices = call_.gate == nullptr ? 1 : 2;
    const bool last = depth.end == call_.weights.inputs;
    const size_t tiles = DivCeil(all_rows.size(), steps_.tile_rows);
    const size_t shared_bytes = DivCeil(chunk_bytes_, tiles);
    Range rows{0, all_rows.begin};
    for (size_t t = 0; t < tiles; ++t) {
      // Of near-equal sizes, since a small tile waits for its weights.
      rows = {rows.end, all_rows.begin + (t + 1) * all_rows.size() / tiles};
      const size_t kept = depth.size() < call_.weights.inputs ? rows.begin - all_rows.begin : 0;
      float* sums = sums_ + kept * matrices * chunks.size() * kChunk;
      const bool stream = tiles == 1 || !started_;
      const size_t skip = t * shared_bytes * (depth.size() / kChunk);
      Tile tile{.rows = rows.size(),
                .depth = depth.size(),
                .inputs = nullptr,
                .input_stride = 0,
                .weights = call_.weights.data + offset,
                .panel_stride = kernel_.panel_rows * row_bytes_,
                .chunks = chunks.size(),
                .sums = sums,
                .resume = depth.begin > 0,
                .ahead = static_cast<ptrdiff_t>(stream ? stream_ahead_ : next - offset + skip),
                .ahead_bytes = stream ? chunk_bytes_ : shared_bytes,
                .y = static_cast<std::byte*>(call_.y.data) + rows.begin * call_.y.stride +
                     chunks.begin * y_bytes_,
                .y_stride = call_.y.stride,
                .y_bytes = last ? y_bytes_ : 0};
      Prepare(call_, rows, depth, prepared_, tile);
      kernel_.multiply(tile);
      if (call_.gate != nullptr) {
        tile.weights = call_.gate + offset;
        tile.sums += chunks.size() * rows.size() * kChunk;
        tile.y_bytes = 0;
        kernel_.multiply(tile);
      }
      started_ = true;
      if (last) Finish(call_, sums, rows, chunks);
    }
  }

  alignas(kCacheLineBytes) float sums_[kSumChunks * kChunk];
  alignas(kCacheLineBytes) std::byte prepared_[kInputBytes];
  const MatmulCall& call_;
  const ProductKernel& kernel_;
  Steps steps_;
  size_t row_bytes_;
  size_t chunk_bytes_;  // Of a panel, for a chunk of depth.
  size_t y_bytes_;      // For a chunk of outputs.
  // One stream with much on its way is faster than several, which the hardware fetches by itself.
  size_t stream_ahead_ = CpuCaches().first / 6;
  Range rows_;
  Range chunks_;
  bool started_ = false;  // Until then, nothing has been fetched.
};

void Multiply(const MatmulCall& call, Range rows, Range chunks) { Shard(call, rows, chunks).Run(); }

}  // namespace

const MatmulKernels kMatmulKernels = {FloatKernel, FirstUnfit, PackPart,
                                      UnpackRow,   ConvertRow, Multiply};

FUSENORM_END_TARGET
