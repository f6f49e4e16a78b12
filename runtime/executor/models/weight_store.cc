#include "runtime/executor/models/weight_store.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <memory>
#include <type_traits>
#include <utility>

#include "runtime/parallel/shard.h"
#include "simd/base/elements.h"
#include "simd/matmul/matmul.h"

namespace fusenorm {
namespace {

// Rows are read in row groups that stay in L2 until they are packed.
constexpr size_t kRowGroupBytes = 256 << 10;

template <class To, class From>
To Convert(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else {
    return ToFloat(value);
  }
}

size_t StoredRows(const MatrixSource& source) {
  return source.transposed ? source.inputs : source.outputs;
}
size_t StoredCols(const MatrixSource& source) {
  return source.transposed ? source.outputs : source.inputs;
}

}  // namespace

size_t PackedMatrix::ColumnStart(size_t column) const {
  const size_t within = column % panel_cols;
  const size_t in_pair = within % (2 * paired_lanes);
  const size_t slot = within - in_pair + in_pair % paired_lanes * 2 + in_pair / paired_lanes;
  return (column - within) * inputs + slot;
}

size_t PackedMatrix::Bytes() const { return panels * panel_cols * inputs * ElementBytes(type); }

size_t WeightStore::Part::Column(size_t output) const {
  if (!matrix->gated) return first_column + output;
  const size_t half = matrix->panel_cols / 2;
  return output / half * matrix->panel_cols + first_column + output % half;
}

void WeightStore::Part::Pack(size_t first_row, size_t rows) const {
  const size_t cols = StoredCols(source);
  const size_t step = matrix->panel_cols;
  const auto pack = [&]<class From, class To>(const From* from, To* to) {
    if (source.transposed) {
      for (size_t c = 0; c < cols; ++c) {
        To* column = to + matrix->ColumnStart(Column(c)) + first_row * step;
        for (size_t r = 0; r < rows; ++r) column[r * step] = Convert<To>(from[r * cols + c]);
      }
      return;
    }
    for (size_t r = 0; r < rows; ++r) {
      To* column = to + matrix->ColumnStart(Column(first_row + r));
      for (size_t c = 0; c < cols; ++c) column[c * step] = Convert<To>(from[r * cols + c]);
    }
  };
  VisitFloat(source.type, [&]<class T>(T) {
    const auto stored = std::make_unique_for_overwrite<T[]>(rows * cols);
    source.read(first_row, rows, stored.get());
    if (matrix->type == source.type) return pack(stored.get(), reinterpret_cast<T*>(matrix->data));
    pack(stored.get(), reinterpret_cast<float*>(matrix->data));
  });
}

const PackedMatrix* WeightStore::Declare(Packing packing, std::vector<MatrixSource> sources) {
  PackedMatrix& matrix = matrices_.emplace_back();
  matrix.inputs = sources[0].inputs;
  matrix.type = sources[0].type;
  matrix.gated = packing == Packing::kGated;
  size_t columns = 0;
  for (const MatrixSource& source : sources) {
    columns += source.outputs;
    if (source.type != matrix.type) matrix.type = FUSENORM_F32;
  }
  matrix.outputs = matrix.gated ? columns / 2 : columns;
  if (packing != Packing::kRows) {
    const simd::MatmulKernels& kernels = simd::ActiveMatmulKernels();
    matrix.panel_cols = kernels.panel_cols;
    if (matrix.type == FUSENORM_BF16) matrix.paired_lanes = kernels.lanes;
  }
  matrix.panels = RoundUp(columns, matrix.panel_cols) / matrix.panel_cols;

  size_t first_column = 0;
  for (MatrixSource& source : sources) {
    const Part& part = parts_.emplace_back(Part{std::move(source), &matrix, first_column});
    first_column += matrix.gated ? matrix.panel_cols / 2 : part.source.outputs;
    const std::vector<float>& bias = part.source.bias;
    if (!bias.empty()) matrix.bias.resize(matrix.panels * matrix.panel_cols);
    for (size_t i = 0; i < bias.size(); ++i) matrix.bias[part.Column(i)] = bias[i];
  }
  return &matrix;
}

void WeightStore::Fill(Pool* pool) {
  size_t bytes = 0;
  for (const PackedMatrix& matrix : matrices_) bytes += RoundUp(matrix.Bytes(), kCacheLineBytes);
  pages_ = Pages(bytes, Pages::kHuge, "the weights");
  std::byte* next = pages_.data();
  for (PackedMatrix& matrix : matrices_) {
    matrix.data = next;
    next += RoundUp(matrix.Bytes(), kCacheLineBytes);
  }

  struct RowGroup {
    const Part* part;
    size_t first_row;
    size_t rows;
  };
  std::vector<RowGroup> row_groups;
  for (const Part& part : parts_) {
    const size_t row_bytes = StoredCols(part.source) * ElementBytes(part.source.type);
    const size_t each = RoundUp(kRowGroupBytes / row_bytes + 1, part.matrix->panel_cols);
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
