// Has each source that a chain wants staged written once for each type: by the chain that makes it
// if that can, or else by one of its own.

#ifndef FUSENORM_RUNTIME_HOSTS_LLAMA_STAGER_H_
#define FUSENORM_RUNTIME_HOSTS_LLAMA_STAGER_H_

#include <deque>
#include <map>
#include <unordered_map>
#include <utility>
#include <vector>

#include "runtime/hosts/llama/rounds.h"

namespace fusenorm::llama {

class Stager {
 public:
  Stager(const GraphView& graph, const std::vector<Match>& matches, std::deque<Item>& items);

  // These follow the graph's order, and add to the items. The first is for every op, since a source
  // is staged where ggml would read it. The second is for a chain at its last op, or an op of
  // ggml's.
  void StageFor(const Tensor* op);
  void Add(Match match);

  // Once the items have their rounds, gives memory to the staged rows and to the chains' own
  // scratch.
  void Place(std::deque<Scratch>& scratch);

 private:
  using Rows = std::pair<const Tensor*, fusenorm_type>;  // A tensor, as one type.
  struct Read {
    const Chain* chain;
    Source* source;
  };
  // Memory, from the item that writes it to the last that reads it.
  struct Lifetime {
    size_t bytes;
    std::vector<const Item*> users;  // The writer first.
    std::vector<const Scratch**> pointers;
  };

  static Rows KeyOf(const Source& source);
  size_t Write(const Rows& rows);

  const GraphView& graph_;
  std::deque<Item>& items_;
  std::map<Rows, size_t> staged_reads_;
  std::unordered_multimap<const Tensor*, Read> reads_;     // By their first op.
  std::unordered_multimap<const Chain*, size_t> awaited_;  // Into lifetimes_.
  std::unordered_map<const Tensor*, Item*> makers_;        // While they stage nothing.
  std::map<Rows, size_t> current_;                         // Into lifetimes_.
  std::vector<Lifetime> lifetimes_;
};

}  // namespace fusenorm::llama

#endif  // FUSENORM_RUNTIME_HOSTS_LLAMA_STAGER_H_
