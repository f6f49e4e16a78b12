#include "runtime/hosts/llama/rounds.h"

#include <algorithm>
#include <string_view>

namespace fusenorm::llama {
namespace {

// Further back, there is seldom a round that an item could join.
constexpr size_t kRoundsInReach = 8;

struct Bytes {
  explicit Bytes(const Tensor* tensor)
      : begin(reinterpret_cast<uintptr_t>(tensor->data)), end(begin + ggml.nbytes(tensor)) {}

  uintptr_t begin;
  uintptr_t end;
};

bool Meet(const std::vector<Bytes>& some, const std::vector<Bytes>& others) {
  return std::ranges::any_of(some, [&](const Bytes& a) {
    return std::ranges::any_of(others,
                               [&](const Bytes& b) { return a.begin < b.end && b.begin < a.end; });
  });
}

// The host's memory that an item may touch.
struct Footprint {
  Footprint(const GraphView& graph, const Item& item) : item(&item) {
    if (item.ops.empty()) reads.emplace_back(item.chain->result);
    for (const Tensor* op : item.ops) {
      if (!graph.IsPrivateTo(op, item.ops)) writes.emplace_back(op);
      for (const Tensor* source : op->src) {
        const auto makes = [source](const Tensor* own) { return Shows(source, own); };
        if (source != nullptr && std::ranges::none_of(item.ops, makes)) reads.emplace_back(source);
      }
    }
  }

  bool Follows(const Footprint& earlier) const {
    return std::ranges::count(item->awaits, earlier.item) != 0 || Meet(writes, earlier.writes) ||
           Meet(writes, earlier.reads) || Meet(reads, earlier.writes);
  }

  const Item* item;
  std::vector<Bytes> reads;
  std::vector<Bytes> writes;
  bool alone = false;
};

// Whether one thread does it in about the time that it would take to share it.
bool IsSmall(const Tensor* op) {
  constexpr int64_t kMostValues = 4096;
  const auto small = [](const Tensor* tensor) {
    return tensor == nullptr || ggml.nelements(tensor) <= kMostValues;
  };
  if (op->op == Op::kSetRows) return small(op->src[0]);
  return small(op) && (op->op == Op::kGetRows || std::ranges::all_of(op->src, small));
}

// A host's own function may touch anything.
bool IsCustom(const Tensor* op) {
  return std::string_view(ggml.op_name(op->op)).find("CUSTOM") != std::string_view::npos;
}

class Rounds {
 public:
  explicit Rounds(bool has_lone_backend) : has_lone_backend_(has_lone_backend) {}

  void Add(Item& item, Footprint footprint) {
    const Chain* chain = item.chain.get();
    const bool fence = item.is_fence || (chain == nullptr && IsCustom(item.ops[0]));
    footprint.alone = chain != nullptr ? chain->Phases() == 1 && chain->Shards(/*threads=*/2) == 1
                                       : !fence && has_lone_backend_ && IsSmall(item.ops[0]);
    size_t round = chain == nullptr && !footprint.alone ? rounds_.size() : EarliestFor(footprint);
    for (size_t phase = 0; phase < (chain != nullptr ? chain->Phases() : 1); ++phase, ++round) {
      while (round < rounds_.size() && (rounds_[round].theirs != nullptr ||
                                        rounds_[round].shared.size() == Round::kMostShared))
        ++round;
      if (round == rounds_.size()) rounds_.emplace_back(), footprints_.emplace_back();
      if (footprint.alone) {
        rounds_[round].alone.push_back(&item);
      } else if (chain != nullptr) {
        rounds_[round].shared.push_back({chain, phase});
      } else {
        rounds_[round].theirs = item.ops[0];
      }
      footprints_[round].push_back(footprint);
      if (phase == 0) item.first_round = round;
      item.last_round = round;
    }
    if (fence) floor_ = rounds_.size();
  }

  std::vector<Round> Take() { return std::move(rounds_); }

 private:
  size_t EarliestFor(const Footprint& footprint) {
    floor_ = std::max(floor_, rounds_.size() - std::min(rounds_.size(), kRoundsInReach));
    for (size_t round = rounds_.size(); round-- > floor_;) {
      bool joins = false;
      for (const Footprint& earlier : footprints_[round]) {
        if (!footprint.Follows(earlier)) continue;
        if (!footprint.alone || !earlier.alone) return round + 1;
        joins = true;
      }
      if (joins) return round;
    }
    return floor_;
  }

  bool has_lone_backend_;
  size_t floor_ = 0;  // No item joins an earlier round.
  std::vector<Round> rounds_;
  std::vector<std::vector<Footprint>> footprints_;
};

}  // namespace

std::vector<Round> InRounds(const GraphView& graph, std::deque<Item>& items,
                            bool has_lone_backend) {
  Rounds rounds(has_lone_backend);
  for (Item& item : items) rounds.Add(item, Footprint(graph, item));
  return rounds.Take();
}

}  // namespace fusenorm::llama
