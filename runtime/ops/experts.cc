#include "runtime/ops/experts.h"

#include <cmath>
#include <cstring>

#include "runtime/parallel/shard.h"

namespace fusenorm {
namespace {

// Reading and decoding an expert's weights takes about as long as so many rows.
constexpr size_t kRowsOfReading = 6;
constexpr size_t kLeastBandRows = 16, kMostBandRows = 512;

// The rows that chose an expert.
struct Choosers {
  // It keeps them from number `first` on.
  void Find(const Routing& routing, size_t expert, size_t first) {
    size_t found = 0;
    uint32_t gap = UINT32_MAX;
    routing.ForEachId([&](uint32_t row, int32_t id) {
      // An id that is not later wraps round, to more than any that is.
      gap = std::min(gap, static_cast<uint32_t>(id) - static_cast<uint32_t>(expert) - 1);
      if (id != static_cast<int32_t>(expert)) return;
      if (found - first < kMostBandRows) rows[found - first] = row;
      ++found;
    });
    count = found, next_expert = expert + 1 + gap;
  }

  size_t count;
  size_t next_expert;  // That any row chose, or else past the last.
  uint32_t rows[kMostBandRows];
};

}  // namespace

// Its counts leave the stack before the product's memory enters it.
[[gnu::noinline]] ExpertShards::Part ExpertShards::PartOf(size_t shard) const {
  uint32_t counts[FUSENORM_MOST_EXPERTS];
  std::fill_n(counts, routing_.experts, 0);
  routing_.ForEachId([&](uint32_t /*row*/, int32_t id) {
    if (id >= 0) ++counts[id];
  });
  // A crowded expert is cut until a shard has several units.
  const size_t band_rows = std::clamp(routing_.tokens * routing_.used * chunks_ / shards_ / 8,
                                      kLeastBandRows, kMostBandRows);
  const auto bands = [&](size_t expert) -> size_t {
    return counts[expert] <= band_rows ? std::min(counts[expert], 1u)
                                       : DivCeil(counts[expert], band_rows);
  };
  const auto cost = [&](size_t expert) {
    return static_cast<double>(counts[expert] + kRowsOfReading * bands(expert));
  };
  double all = 0;
  for (size_t expert = 0; expert < routing_.experts; ++expert) all += cost(expert);
  size_t expert = 0;
  double before = 0;
  const auto start_of = [&](size_t index) -> Place {
    const double wanted = all * static_cast<double>(index) / static_cast<double>(shards_);
    for (; expert < routing_.experts && before + cost(expert) <= wanted; ++expert)
      before += cost(expert);
    if (expert == routing_.experts || index == shards_) return {routing_.experts, 0};
    return {expert, static_cast<size_t>(std::rint((wanted - before) / cost(expert) *
                                                  static_cast<double>(bands(expert) * chunks_)))};
  };
  const Place begin = start_of(shard);
  return {begin, start_of(shard + 1), band_rows};
}

void ExpertShards::Run(size_t shard, std::span<std::byte> workspace) const {
  if (routing_.allows_no_expert) ClearRowsWithNoExpert(shard);
  const Part part = PartOf(shard);
  Choosers choosers;
  for (size_t expert = part.begin.expert; expert <= part.end.expert && expert < routing_.experts;
       expert = choosers.next_expert) {
    choosers.Find(routing_, expert, 0);
    const size_t count = choosers.count, bands = DivCeil(count, part.band_rows);
    const Range units{expert == part.begin.expert ? part.begin.unit : 0,
                      expert == part.end.expert ? part.end.unit : bands * chunks_};
    ForEachRowOf(units, chunks_, [&](size_t band, Range chunks) {
      const Range rows = ShardOf(count, band, bands);
      const bool kept = count <= kMostBandRows;
      if (!kept) choosers.Find(routing_, expert, rows.begin);
      Multiply(expert, {choosers.rows + (kept ? rows.begin : 0), rows.size()}, chunks, workspace);
    });
  }
}

void ExpertShards::Multiply(size_t expert, std::span<const uint32_t> picks, Range chunks,
                            std::span<std::byte> workspace) const {
  simd::ProductCall call = call_;
  call.weights.data += expert * routing_.stride;
  if (call.gated) call.gate.data += expert * routing_.gate_stride;
  for (fusenorm_input* bias : {&call.bias, &call.gate_bias}) {
    if (bias->data != nullptr)
      bias->data = static_cast<const std::byte*>(bias->data) + expert * bias->stride;
  }
  call.rows = picks.size();
  call.picks = picks.data();
  call.rows_for_each_x = routing_.x_for_each_id ? 1 : routing_.used;
  simd::ActiveProductKernels().multiply(call, {0, picks.size()}, chunks, workspace);
}

void ExpertShards::ClearRowsWithNoExpert(size_t shard) const {
  const Range own = ShardOf(routing_.tokens * routing_.used, shard, shards_);
  routing_.ForEachId([&](uint32_t row, int32_t id) {
    if (id >= 0 || row < own.begin || row >= own.end) return;
    std::memset(static_cast<std::byte*>(call_.y.data) + row * call_.y.stride, 0,
                InfoOf(call_.y.type).BytesOf(call_.weights.outputs));
  });
}

}  // namespace fusenorm
