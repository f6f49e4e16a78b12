#include "runtime/hosts/llama/chains/recurrent.h"

#include <cstdlib>
#include <cstring>
#include <stdexcept>
#include <string>

namespace fusenorm::llama {
namespace {

int32_t IntegerAt(const Source& source, size_t index) {
  return static_cast<const int32_t*>(source.From(0).data)[index];
}

}  // namespace

Tensor* GatherOf(const GraphView& graph, const Tensor* states, const Tensor* reader,
                 int64_t sequences) {
  Tensor* gather = graph.Free(BeforeViews(states), Op::kGetRows);
  if (gather == nullptr || !HasOnly(gather, 2, 0) || !IsDense(gather)) return nullptr;
  const Tensor *cache = gather->src[0], *rows = gather->src[1];
  const Ops readers = graph.ReadersOf(gather);
  return IsDense(cache) && ggml.is_matrix(cache) && IsConstant(cache) && rows->type == ggml.i32 &&
                 ggml.is_vector(rows) && ggml.is_contiguous(rows) && rows->ne[0] == sequences &&
                 readers.size() == 1 && readers[0] == reader
             ? gather
             : nullptr;
}

Recurrent::Recurrent(States states, size_t work, const Tensor* result)
    : Chain(result),
      states_(std::move(states)),
      work_(work),
      bytes_(ggml.nbytes(states_.given) / states_.sequences) {
  // ggml reuses the memory of an input once the ops that it knows of have read it.
  if (states_.gathers) rows_.tensor = states_.given->src[1], Stage(rows_);
  if (states_.slots != nullptr) slots_.tensor = states_.slots, Stage(slots_);
}

// The same number for each sequence.
size_t Recurrent::Shards(size_t threads) const {
  const size_t wanted = ShardsFor(threads, work_, /*least_work=*/4 << 20);
  return (wanted + states_.sequences - 1) / states_.sequences * states_.sequences;
}

const char* Recurrent::StateOf(size_t sequence) const {
  if (!states_.gathers) return static_cast<const char*>(states_.given->data) + sequence * bytes_;
  const Tensor* cache = states_.given->src[0];
  const int32_t row = IntegerAt(rows_, sequence);
  if (row < 0 || row >= cache->ne[1])
    throw std::out_of_range("the cache of states has no row " + std::to_string(row));
  return static_cast<const char*>(cache->data) + row * bytes_;
}

char* Recurrent::PlaceOf(const Stop& stop, size_t sequence) const {
  const size_t slot = stop.index == SIZE_MAX ? 0 : IntegerAt(slots_, stop.index);
  return stop.first + slot * stop.slot_bytes + sequence * stop.stride;
}

bool Recurrent::IsInTheWay(size_t sequence) const {
  const auto state = reinterpret_cast<intptr_t>(StateOf(sequence));
  for (size_t other = 0; other < states_.sequences; ++other) {
    for (const Stop& stop : states_.stops) {
      const size_t apart = std::abs(reinterpret_cast<intptr_t>(PlaceOf(stop, other)) - state);
      if (other != sequence && apart < bytes_) return true;
    }
  }
  return false;
}

void Recurrent::Run(size_t phase, size_t shard, size_t shards) const {
  const size_t each = shards / states_.sequences, sequence = shard / each, part = shard % each;
  const void* state = StateOf(sequence);
  if (Phases() == 2 && IsInTheWay(sequence)) {
    std::byte* aside = scratch->data() + sequence * bytes_;
    const size_t begin = bytes_ * part / each, end = bytes_ * (part + 1) / each;
    if (phase == 0)
      std::memcpy(aside + begin, static_cast<const char*>(state) + begin, end - begin);
    state = aside;
  }
  if (phase + 1 < Phases()) return;
  size_t done = 0;
  for (const Stop& stop : states_.stops) {
    auto* next = reinterpret_cast<float*>(PlaceOf(stop, sequence));
    Advance({sequence * states_.stops.back().tokens + done, stop.tokens - done,
             static_cast<const float*>(state), next},
            part, each);
    state = next, done = stop.tokens;
  }
}

}  // namespace fusenorm::llama
