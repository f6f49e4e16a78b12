// The loops around any kernel, for one shard, as blocking.h describes them.

#include <algorithm>
#include <cstring>

#include "simd/dispatch/caches.h"
#include "simd/product/blocking.h"
#include "simd/product/finish-inl.h"
#include "simd/product/parts-inl.h"

FUSENORM_BEGIN_TARGET
namespace {

Range PartFrom(size_t begin, size_t size, size_t end) {
  return {begin, std::min(begin + size, end)};
}

uintptr_t AddressOf(const Matrix& matrix, size_t row, size_t input) {
  return reinterpret_cast<uintptr_t>(matrix.data) + row * matrix.stride +
         InfoOf(matrix.type).BytesOf(input);
}

class Shard {
 public:
  HWY_INLINE Shard(const ProductCall& call, Range rows, Range chunks, std::span<std::byte> memory)
      : call_(call),
        kernel_(*call.kernel),
        blocking_(ChooseBlocking(call, rows.size(), chunks.size(), memory.size())),
        preparer_(blocking_.streamer != nullptr ? blocking_.streamer->preparer
                                                : kernel_.tiles.preparer),
        all_rows_(rows),
        all_chunks_(chunks),
        slab_bytes_(InfoOf(call.weights.type).BytesOf(kSlab)),
        panel_(memory.data()),
        padding_(panel_ + blocking_.panel_bytes),
        sums_(reinterpret_cast<float*>(padding_ + blocking_.padding_bytes)),
        prepared_(padding_ + blocking_.padding_bytes + blocking_.sums_bytes) {}

  HWY_INLINE void Run() {
    const size_t inputs = call_.weights.inputs;
    // Nothing has fetched the first weights.
    Prefetch(call_.weights.At(all_chunks_.begin * kChunk), 0, kLeastAhead);
    for (rows_.end = all_rows_.begin; rows_.end < all_rows_.end;) {
      rows_ = PartFrom(rows_.end, blocking_.rows, all_rows_.end);
      for (chunks_.end = all_chunks_.begin; chunks_.end < all_chunks_.end;) {
        chunks_ = PartFrom(chunks_.end, blocking_.chunks, all_chunks_.end);
        std::memset(sums_, 0, call_.matrices() * MatrixSums() * sizeof(float));
        for (depth_.end = 0; depth_.end < inputs;) {
          depth_ = PartFrom(depth_.end, blocking_.depth, inputs);
          if (depth_.size() < inputs || chunks_.begin == all_chunks_.begin) Prepare();
          blocking_.streamer != nullptr ? Stream() : MultiplyStrips();
        }
        if (blocking_.streamer != nullptr) Finish(call_, sums_, MatrixSums(), rows_, chunks_);
      }
    }
  }

 private:
  // The rows of a matrix that make one panel after another, over the range of depth.
  struct Strip {
    const Matrix& matrix;
    size_t first;    // Row.
    float* sums;     // Its first output's, for the first row of x.
    uintptr_t next;  // Where the next strip starts.
    bool finishes;   // Its chunk.
  };

  HWY_INLINE size_t MatrixSums() const { return chunks_.size() * rows_.size() * kChunk; }

  HWY_NOINLINE void Prepare() {
    const fusenorm_type type = call_.x.type;
    const TypeInfo& info = InfoOf(type);
    const auto row_at = [&, offset = info.BytesOf(depth_.begin)](size_t r) {
      return call_.XAt(rows_.begin + r) + offset;
    };
    if (blocking_.in_place) {
      x_ = {rows_.size(), row_at(0), call_.x.stride, info.BytesOf(kSlab), nullptr};
      return;
    }
    x_ = {rows_.size(), prepared_, preparer_.bytes, rows_.size() * preparer_.bytes, nullptr};
    const size_t values = preparer_.values, given_bytes = info.BytesOf(values);
    const size_t taken_bytes = InfoOf(kernel_.input_type).BytesOf(values);
    for (size_t r = 0; r < rows_.size(); ++r) {
      const std::byte *x = row_at(r), *from = x,
                      *later = r + 2 < rows_.size() ? row_at(r + 2) : nullptr;
      for (size_t part = 0; part * values < depth_.size(); ++part, from += taken_bytes) {
        const size_t left = depth_.size() - part * values;
        if (later != nullptr) Prefetch(later, part * given_bytes, given_bytes);
        if (type != kernel_.input_type && part * values % kQuantizedAtOnce == 0) {
          ConvertRow(x + part * given_bytes, type, std::min(left, kQuantizedAtOnce),
                     kernel_.input_type, converted_);
          from = converted_;
        }
        preparer_.prepare(from, std::min(left, values),
                          prepared_ + part * x_.part_stride + r * x_.row_stride);
      }
    }
  }

  HWY_INLINE void Stream() const {
    const size_t first = chunks_.begin * kChunk;
    const size_t outputs = std::min(chunks_.size() * kChunk, call_.weights.outputs - first);
    InputRows x = x_;
    x.sums = sums_;
    for (size_t m = 0; m < call_.matrices(); ++m, x.sums += MatrixSums()) {
      const Matrix& matrix = m == 0 ? call_.weights : call_.gate;
      if (m != 0) Prefetch(matrix.At(first), 0, kLeastAhead);
      blocking_.streamer->stream({matrix.At(first, depth_.begin), matrix.stride, depth_.size()},
                                 outputs, x, depth_.begin != 0);
    }
  }

  HWY_INLINE void MultiplyStrips() {
    const size_t height = kernel_.panel_rows;
    const bool deepest = depth_.end == call_.weights.inputs;
    for (size_t chunk = chunks_.begin; chunk < chunks_.end; ++chunk) {
      for (size_t m = 0; m < call_.matrices(); ++m) {
        const Matrix& matrix = m == 0 ? call_.weights : call_.gate;
        float* sums = sums_ + m * MatrixSums() + (chunk - chunks_.begin) * rows_.size() * kChunk;
        const size_t end = std::min((chunk + 1) * kChunk, matrix.outputs);
        for (size_t first = chunk * kChunk; first < end; first += height, sums += height) {
          const bool last = first + height >= end, gate_follows = m + 1 < call_.matrices();
          const uintptr_t next = !last ? AddressOf(matrix, first + height, depth_.begin)
                                 : gate_follows
                                     ? AddressOf(call_.gate, chunk * kChunk, depth_.begin)
                                     : AfterChunk(chunk);
          Multiply({matrix, first, sums, next, last && deepest && !gate_follows});
        }
      }
    }
  }

  // Past the shard's end it is the rows that follow, since a thread takes consecutive shards.
  HWY_INLINE uintptr_t AfterChunk(size_t chunk) const {
    const Matrix& weights = call_.weights;
    if (chunk + 1 < chunks_.end) return AddressOf(weights, (chunk + 1) * kChunk, depth_.begin);
    if (depth_.end < weights.inputs) return AddressOf(weights, chunks_.begin * kChunk, depth_.end);
    const bool again = chunks_.end == all_chunks_.end && rows_.end < all_rows_.end;
    return AddressOf(weights, (again ? all_chunks_.begin : chunks_.end) * kChunk, 0);
  }

  // A vector of rows from `first` on, over a slab. Zeros stand for what the matrix lacks of that.
  HWY_INLINE WeightRows SlabOf(const Matrix& matrix, size_t first, size_t slab) const {
    const size_t depth = std::min(kSlab, depth_.size() - slab * kSlab);
    const size_t offset = first * matrix.stride + (depth_.begin / kSlab + slab) * slab_bytes_;
    if (HWY_LIKELY(first + kernel_.lanes <= matrix.outputs && depth % kChunk == 0)) {
      return {matrix.data + offset, matrix.stride, depth};
    }
    const TypeInfo& info = InfoOf(matrix.type);
    const size_t stride = info.BytesOf(RoundUp(depth, kChunk));
    std::memset(padding_, 0, kernel_.lanes * stride);
    for (size_t r = 0; r < kernel_.lanes && first + r < matrix.outputs; ++r) {
      std::memcpy(padding_ + r * stride, matrix.data + offset + r * matrix.stride,
                  info.BytesOf(depth));
    }
    return {padding_, stride, RoundUp(depth, kChunk)};
  }

  HWY_INLINE InputRows InputsOf(const Strip& strip, Range rows, size_t slab) const {
    return {rows.size(), x_.data + slab * x_.part_stride + rows.begin * x_.row_stride,
            x_.row_stride, x_.part_stride, strip.sums + rows.begin * kChunk};
  }

  HWY_INLINE void Multiply(const Strip& strip) const {
    constexpr size_t kSlabChunks = kSlab / kChunk;
    const Matrix& matrix = strip.matrix;
    const size_t slabs = DivCeil(depth_.size(), kSlab),
                 vectors = kernel_.panel_rows / kernel_.lanes;
    const size_t tiles = DivCeil(rows_.size(), kernel_.tiles.rows);
    // The first tiles over a panel can fetch the next one, a row for each chunk of depth. That
    // keeps little in the cache. If there are few, or the next strip is small, they and the decoder
    // share all of that.
    const size_t fetching_tiles = DivCeil(kernel_.panel_rows, kSlabChunks);
    const bool by_strip = (tiles < 4 * fetching_tiles ||
                           kernel_.panel_rows * matrix.stride <= CpuCaches().second / 8) &&
                          IsOneRun(matrix.stride, InfoOf(matrix.type).BytesOf(depth_.size()));
    size_t tile_pace = 0, decode_pace = 0;
    if (by_strip) {
      const size_t bytes =
          DivCeil(kernel_.panel_rows * matrix.stride, DivCeil(depth_.size(), kChunk));
      tile_pace = std::min(kernel_.tiles.fetch_bytes, bytes / (tiles + 1));
      decode_pace = DivCeil(bytes - tiles * tile_pace, vectors);
    }
    Fetch fetch{strip.next, 0};
    for (size_t slab = 0; slab < slabs; ++slab) {
      const bool last = slab + 1 == slabs;
      size_t depth = 0;
      fetch.pace = decode_pace;
      for (size_t v = 0; v < vectors; ++v) {
        const WeightRows weights = SlabOf(matrix, strip.first + v * kernel_.lanes, slab);
        kernel_.tiles.decode(weights, panel_ + v * kernel_.tiles.vector_bytes, fetch);
        depth = weights.depth;
      }
      fetch.pace = tile_pace;
      if (!by_strip) {
        fetch = {
            last ? strip.next : AddressOf(matrix, strip.first, depth_.begin + (slab + 1) * kSlab),
            matrix.stride};
      }
      const bool finishes = last && strip.finishes;
      for (Range rows{0, 0}; rows.end < rows_.size();) {
        const size_t left = rows_.size() - rows.end;
        size_t count = finishes ? 4 * kernel_.tiles.rows : left;
        if (!by_strip && rows.end == 0) count = fetching_tiles * kSlab / depth * kernel_.tiles.rows;
        rows = {rows.end,
                rows.end +
                    (count + kernel_.tiles.rows > left && by_strip ? left : std::min(count, left))};
        const Range finished{rows_.begin + rows.begin, rows_.begin + rows.end};
        const size_t chunk = strip.first / kChunk;
        if (finishes) FetchOutputs(finished, chunk);
        kernel_.tiles.multiply(panel_, depth, InputsOf(strip, rows, slab), fetch);
        if (!by_strip) fetch.pace = 0;
        if (!finishes) continue;
        float* sums = sums_ + ((chunk - chunks_.begin) * rows_.size() + rows.begin) * kChunk;
        Finish(call_, sums, MatrixSums(), finished, {chunk, chunk + 1});
      }
    }
  }

  HWY_INLINE void FetchOutputs(Range rows, size_t chunk) const {
    const size_t bytes = InfoOf(call_.y.type).BytesOf(kChunk);
    for (size_t r = rows.begin; r < rows.end; ++r) {
      Prefetch(call_.y.data, call_.RowOfY(r) * call_.y.stride + chunk * bytes, bytes);
    }
  }

  const ProductCall& call_;
  const ProductKernel& kernel_;
  const Blocking blocking_;
  const Preparer preparer_;
  const Range all_rows_;
  const Range all_chunks_;
  const size_t slab_bytes_;  // Of a row of weights.
  std::byte* const panel_;
  std::byte* const padding_;
  float* const sums_;  // [matrices, chunks_, rows_, kChunk]
  std::byte* const prepared_;

  // Where the loops are.
  Range rows_{};
  Range chunks_{};
  Range depth_{};
  InputRows x_{};
  alignas(kCacheLineBytes) std::byte converted_[kQuantizedAtOnce * sizeof(float)];
};

HWY_NOINLINE void MultiplyIn(const ProductCall& call, Range rows, Range chunks,
                             std::span<std::byte> memory) {
  Shard(call, rows, chunks, memory).Run();
}

HWY_NOINLINE void MultiplyOnStack(const ProductCall& call, Range rows, Range chunks) {
  alignas(kCacheLineBytes) std::byte memory[kProductStackBytes];
  MultiplyIn(call, rows, chunks, memory);
}

void Multiply(const ProductCall& call, Range rows, Range chunks, std::span<std::byte> workspace) {
  workspace.empty() ? MultiplyOnStack(call, rows, chunks)
                    : MultiplyIn(call, rows, chunks, workspace);
}

}  // namespace

const ProductKernels kProductKernels = {FloatKernel, FirstUnfit, PackPart, ConvertRow, Multiply};

FUSENORM_END_TARGET
