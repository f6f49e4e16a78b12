#include "runtime/executor/models/weight_store.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <memory>
#include <utility>

#include "runtime/ops/packing.h"
#include "runtime/parallel/shard.h"
#include "simd/base/types.h"
#include "simd/product/product.h"

namespace fusenorm {
namespace {

// Rows are read in row groups that stay in L2 until they are packed.
constexpr size_t kRowGroupBytes = 256 << 10;

size_t BytesOf(const Linear& matrix) {
  return RoundUp(matrix.outputs * matrix.stride, kCacheLineBytes);
}

size_t StoredRows(const MatrixSource& source) {
  return source.transposed ? source.inputs : source.outputs;
}
size_t StoredCols(const MatrixSource& source) {
  return source.transposed ? source.outputs : source.inputs;
}

}  // namespace

void WeightStore::Part::Pack(size_t first, size_t count) const {
  const size_t cols = StoredCols(source);
  const auto stored =
      std::make_unique_for_overwrite<std::byte[]>(count * cols * ElementBytes(source.type));
  source.read(first, count, stored.get());
  simd::MatrixPart part{{stored.get(), source.type, cols * ElementBytes(source.type)},
                        source.transposed,
                        {first, first + count},
                        {0, cols}};
  if (source.transposed) std::swap(part.rows, part.inputs);
  part.rows = {first_row + part.rows.begin, first_row + part.rows.end};
  CheckWeights(source.name.c_str(), first, part, matrix->type);
  simd::ActiveProductKernels().pack(*matrix, part);
}

Linear& WeightStore::Stack(fusenorm_type type, std::span<MatrixSource> sources) {
  Linear& matrix = matrices_.emplace_back();
  matrix.type = type;
  matrix.inputs = sources[0].inputs;
  matrix.stride = matrix.row_bytes();
  for (MatrixSource& source : sources) {
    if (!source.bias.empty()) {
      matrix.bias.resize(matrix.outputs);
      matrix.bias.insert(matrix.bias.end(), source.bias.begin(), source.bias.end());
    }
    matrix.outputs +=
        parts_.emplace_back(Part{std::move(source), &matrix, matrix.outputs}).source.outputs;
  }
  if (!matrix.bias.empty()) matrix.bias.resize(matrix.outputs);
  return matrix;
}

const Linear* WeightStore::Declare(Packing packing, std::vector<MatrixSource> sources) {
  fusenorm_type type = sources[0].type;
  for (const MatrixSource& source : sources) {
    if (source.type != type) type = FUSENORM_F32;
  }
  if (quantizes_ && sources[0].inputs % InfoOf(FUSENORM_Q8_0).values == 0) type = FUSENORM_Q8_0;
  if (packing != Packing::kGated) return &Stack(type, sources);
  const Linear& gate = Stack(type, std::span(sources).first(1));
  Linear& matrix = Stack(type, std::span(sources).last(1));
  matrix.gate = &gate;
  return &matrix;
}

void WeightStore::Fill(Pool* pool) {
  size_t bytes = 0;
  for (const Linear& matrix : matrices_) bytes += BytesOf(matrix);
  pages_ = Pages(bytes, Pages::kHuge, "the weights");
  std::byte* next = pages_.data();
  for (Linear& matrix : matrices_) {
    matrix.data = next;
    next += BytesOf(matrix);
  }

  struct RowGroup {
    const Part* part;
    size_t first_row;
    size_t rows;
  };
  std::vector<RowGroup> row_groups;
  for (const Part& part : parts_) {
    const size_t row_bytes = StoredCols(part.source) * ElementBytes(part.source.type);
    const size_t each = RoundUp(kRowGroupBytes / row_bytes + 1, simd::kChunk);
    const size_t rows = StoredRows(part.source);
    for (size_t row = 0; row < rows; row += each) {
      row_groups.push_back({&part, row, std::min(each, rows - row)});
    }
  }
  std::atomic<bool> failed = false;
  std::exception_ptr failure;
  ForEachRange(pool, row_groups.size(), /*nanos=*/bytes, [&](Range range) {
    try {
      for (size_t i = range.begin; i < range.end && !failed; ++i) {
        row_groups[i].part->Pack(row_groups[i].first_row, row_groups[i].rows);
      }
    } catch (...) {
      if (!failed.exchange(true)) failure = std::current_exception();
    }
  });
  if (failure) std::rethrow_exception(failure);
  parts_ = std::vector<Part>();
}

}  // namespace fusenorm
