// What the chains of a recurrent layer share. llama.cpp gathers each sequence's state from a cache,
// and afterwards copies new states back: the last, and for rollback some before it. These chains
// read and write the cache itself.

#ifndef FUSENORM_RUNTIME_HOSTS_LLAMA_CHAINS_RECURRENT_H_
#define FUSENORM_RUNTIME_HOSTS_LLAMA_CHAINS_RECURRENT_H_

#include <vector>

#include "runtime/hosts/llama/chains/chain.h"

namespace fusenorm::llama {

// The GET_ROWS that gathers just `states`, if only `reader` reads them, or else null.
Tensor* GatherOf(const GraphView& graph, const Tensor* states, const Tensor* reader,
                 int64_t sequences);

// Where each sequence's state is written after some of its tokens.
struct Stop {
  size_t tokens;
  char* first;  // Sequence's.
  size_t stride;
  // If it has an index, `first` moves on by that many slots.
  size_t index = SIZE_MAX;
  size_t slot_bytes = 0;
};

struct States {
  const Tensor* given;  // Dense, or else a GET_ROWS that the chain replaces.
  bool gathers;
  size_t sequences;
  std::vector<Stop> stops;        // In order. The last has all the tokens.
  const Tensor* slots = nullptr;  // Int32, which the stops index.
};

class Recurrent : public Chain {
 public:
  Recurrent(States states, size_t work, const Tensor* result);

  // One sequence's new state may replace another's old one, so a first phase sets those aside.
  size_t Phases() const override { return states_.gathers && states_.sequences > 1 ? 2 : 1; }
  size_t ScratchBytes() const override { return Phases() == 2 ? states_.sequences * bytes_ : 0; }
  size_t Shards(size_t threads) const override;
  void Run(size_t phase, size_t shard, size_t shards) const override;

 protected:
  struct Leg {
    size_t row;  // Of the first token, among those of all the sequences.
    size_t tokens;
    const float* state;
    float* next_state;
  };
  virtual void Advance(const Leg& leg, size_t shard, size_t shards) const = 0;

 private:
  const char* StateOf(size_t sequence) const;
  char* PlaceOf(const Stop& stop, size_t sequence) const;
  bool IsInTheWay(size_t sequence) const;

  States states_;
  size_t work_;   // Multiplications, for all the sequences.
  size_t bytes_;  // Of one's state.
  Source rows_;   // Of the cache.
  Source slots_;
};

}  // namespace fusenorm::llama

#endif  // FUSENORM_RUNTIME_HOSTS_LLAMA_CHAINS_RECURRENT_H_
