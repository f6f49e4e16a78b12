// A row is cut between its groups if that is enough, and otherwise between its stat blocks. Those
// are measured first, and their moments merged in the order that a whole row would merge them.

#include "runtime/ops/row_parts.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <numeric>

#include "runtime/parallel/shard.h"

namespace fusenorm {
namespace {

using simd::kStatBlock;
using simd::Moments;
using simd::NormCall;
using simd::RowPart;

// With this many rows, or groups, they are shared out whole. It bounds the arrays on the stack.
constexpr size_t kEnoughParts = 64;
// A shorter group gains less from threads than it loses by being read twice, on the general path.
constexpr size_t kWorthCuttingNanos = 15'000;

template <class Operand>
void MoveTo(Operand& operand, size_t row, size_t column) {
  if (operand.data == nullptr) return;
  const size_t offset = row * operand.stride + InfoOf(operand.type).BytesOf(column);
  operand.data = reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(operand.data) + offset);
}

// The call over some columns of one row: whole groups, or a part of one group.
NormCall PartOf(const NormCall& call, size_t row, Range columns) {
  NormCall part = call;
  for (fusenorm_input* input : {&part.x, &part.residual, &part.gate})
    MoveTo(*input, row, columns.begin);
  MoveTo(part.x_bias, 0, columns.begin);
  if (call.moments_out == nullptr) {  // Otherwise these are unused, and have not been checked.
    MoveTo(part.sum, row, columns.begin);
    MoveTo(part.y, row, columns.begin);
    MoveTo(part.weight, 0, columns.begin % call.weight_cols);
    MoveTo(part.bias, 0, columns.begin % call.weight_cols);
    MoveTo(part.gain, 0, row);
  }
  part.first_row = row;
  part.rows = 1;
  part.cols = columns.size();
  part.width = std::min(call.width, part.cols);
  part.groups = part.cols / part.width;
  part.weight_cols = std::min(call.weight_cols, part.cols);

  // Of the parts that share an output, the first writes it.
  const size_t index = row * call.groups + columns.begin / call.width;
  const bool starts_group = columns.begin % call.width == 0;
  for (float** output : {&part.mean, &part.inv_std}) {
    *output = *output != nullptr && starts_group ? *output + index : nullptr;
  }
  part.y_scales = call.y_scales != nullptr && columns.begin == 0 ? call.y_scales + row : nullptr;
  if (call.moments != nullptr) part.moments += index;
  if (call.moments_out != nullptr) part.moments_out += index;
  return part;
}

class RowCutter {
 public:
  RowCutter(const NormCall& call, Pool* pool, size_t nanos)
      : call_(call), pool_(pool), nanos_(nanos), kernel_(simd::ActiveNormKernels().rows) {}

  // Into multiples of `unit` columns, which are whole groups.
  void RunByGroups(size_t unit) const {
    Write([&](const auto& run) {
      ForEachRowPart(pool_, call_.rows, call_.cols / unit, nanos_, [&](size_t row, Range units) {
        run(row, {units.begin * unit, units.end * unit}, nullptr);
      });
    });
  }

  void RunByStatBlocks() const {
    const size_t groups = call_.rows * call_.groups;
    const bool measured = call_.moments == nullptr || call_.moments_out != nullptr;
    std::array<Moments, kEnoughParts> moments{};
    if (measured) Measure(moments.data());
    if (call_.moments_out != nullptr) {
      const DefaultFloatMode mode;
      for (size_t i = 0; i < groups; ++i) {
        call_.moments_out[i] = {call_.width, moments[i].mean(), moments[i].m2};
      }
      return;
    }
    Write([&](const auto& run) {
      ForEachRowPart(pool_, groups, StatBlocks(), nanos_, [&](size_t index, Range stat_blocks) {
        run(index / call_.groups, ColumnsOf(index, stat_blocks),
            measured ? &moments[index] : nullptr);
      });
    });
  }

 private:
  // In a group. The last takes in a remainder of less than a chunk.
  size_t StatBlocks() const { return DivCeil(call_.width - (simd::kChunk - 1), kStatBlock); }

  // Of the group at `index`, which is row * groups + group.
  Range ColumnsOf(size_t index, Range stat_blocks) const {
    const size_t start = index % call_.groups * call_.width;
    const size_t end = stat_blocks.end == StatBlocks() ? call_.width : stat_blocks.end * kStatBlock;
    return {start + stat_blocks.begin * kStatBlock, start + end};
  }

  void Run(size_t row, Range columns, const RowPart* shared) const {
    NormCall part = PartOf(call_, row, columns);
    part.part = shared;
    kernel_(part, 0, 1);
  }

  [[gnu::noinline]] void Measure(Moments* moments) const {
    const size_t each = StatBlocks();
    const size_t total = call_.rows * call_.groups * each;
    std::array<Moments, 512> wave;
    for (size_t first = 0; first < total; first += wave.size()) {
      const size_t count = std::min(wave.size(), total - first);
      ForEachRange(pool_, count, nanos_ / 2 / total * count, [&](Range range) {
        ForEachRowOf(
            {first + range.begin, first + range.end}, each, [&](size_t index, Range stat_blocks) {
              const RowPart part{.moments_out = &wave[index * each + stat_blocks.begin - first]};
              Run(index / call_.groups, ColumnsOf(index, stat_blocks), &part);
            });
      });
      const DefaultFloatMode mode;
      for (size_t i = first; i < first + count; ++i) {
        moments[i / each] = Merge(moments[i / each], wave[i - first]);
      }
    }
  }

  // for_each_part(run) calls run(row, columns, their group's moments or null) for every part.
  template <class ForEachPart>
  void Write(const ForEachPart& for_each_part) const {
    const bool per_token = call_.y_scales != nullptr && call_.moments_out == nullptr;
    // Magnitudes are compared as integers, which puts NaN above Inf.
    std::array<std::atomic<uint32_t>, kEnoughParts> largest{};
    if (per_token) {
      for_each_part([&](size_t row, Range columns, const Moments* moments) {
        float found = 0;
        const RowPart part{.moments = moments, .largest_out = &found};
        Run(row, columns, &part);
        const auto bits = std::bit_cast<uint32_t>(found);
        uint32_t most = largest[row].load();
        while (bits > most && !largest[row].compare_exchange_weak(most, bits)) {
        }
      });
    }
    for_each_part([&](size_t row, Range columns, const Moments* moments) {
      const auto most = std::bit_cast<float>(largest[row].load());
      const RowPart part{.moments = moments, .largest = per_token ? &most : nullptr};
      Run(row, columns, per_token || moments != nullptr ? &part : nullptr);
    });
  }

  const NormCall& call_;
  Pool* const pool_;
  const size_t nanos_;
  const decltype(simd::NormKernels::rows) kernel_;
};

}  // namespace

bool RunInRowParts(const NormCall& call, Pool* pool, size_t nanos) {
  const size_t wanted = std::min(ThreadsFor(pool, nanos), kEnoughParts);
  if (call.rows >= wanted || call.takes_whole_rows()) return false;
  // No cut may fall within a quant block.
  const size_t unit =
      std::lcm(call.width, call.moments_out != nullptr ? 1 : InfoOf(call.y.type).values);
  const size_t groups = call.rows * call.groups;
  const RowCutter cutter(call, pool, nanos);
  if (groups < wanted && unit == call.width && call.width > simd::kLongestStatBlock &&
      nanos / groups >= kWorthCuttingNanos) {
    cutter.RunByStatBlocks();
    return true;
  }
  if (unit == call.cols) return false;
  cutter.RunByGroups(unit);
  return true;
}

}  // namespace fusenorm
