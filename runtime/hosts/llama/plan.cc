#include "runtime/hosts/llama/plan.h"

#include <algorithm>
#include <map>
#include <unordered_map>
#include <utility>

namespace fusenorm::llama {
namespace {

Match MatchAt(const GraphView& graph, size_t first) {
  for (const auto kind : {MatchRope, MatchNorm, MatchProduct, MatchAttention}) {
    if (Match match = kind(graph, first); match.chain != nullptr) return match;
  }
  return {};
}

// Dense rows have the same quant blocks in any shape, as long as no block spans two rows.
const ggml_tensor* BeforeReshaping(const ggml_tensor* x, fusenorm_type type) {
  size_t block = 0;
  fusenorm_type_name(type, &block, nullptr);
  while (x->op == GGML_OP_RESHAPE && x->src[0]->ne[0] % block == 0) x = x->src[0];
  return x;
}

// A tensor, as one type.
using Rows = std::pair<const ggml_tensor*, fusenorm_type>;

// Staged rows, from the item that writes them to the last that reads them.
struct Lifetime {
  Rows rows;
  Chain* writer;
  size_t first;
  size_t last;
  std::vector<Chain*> readers;
};

// Counts, for each tensor and type, the readers that need nothing but its rows as that type.
class StagedReads {
 public:
  StagedReads(const GraphView& graph, const std::vector<Plan::Item>& items) : graph_(graph) {
    for (const Plan::Item& item : items) {
      if (item.chain == nullptr || item.chain->x == nullptr) continue;
      for (const ggml_tensor* op : item.ops) {
        if (op->op == GGML_OP_MUL_MAT) Count({op->src[1], item.chain->staged_x.type});
      }
    }
  }

  bool AreAll(const Rows& rows) const {
    const auto found = counts_.find(rows);
    return found != counts_.end() && graph_.IsReadOnlyBy(rows.first, found->second);
  }

 private:
  void Count(const Rows& rows) {
    const auto [tensor, type] = rows;
    ++counts_[rows];
    if (BeforeReshaping(tensor, type) != tensor && AreAll(rows)) Count({tensor->src[0], type});
  }

  const GraphView& graph_;
  std::map<Rows, int> counts_;
};

// Scratch 0 is for within a chain. Each of the others holds one Lifetime at a time.
void Place(std::vector<Lifetime> all, std::deque<Scratch>& scratch) {
  std::ranges::sort(all, {}, &Lifetime::first);
  std::vector<size_t> free_from;
  for (const Lifetime& lifetime : all) {
    const auto free =
        std::ranges::find_if(free_from, [&](size_t item) { return item <= lifetime.first; });
    const size_t index = free - free_from.begin();
    free_from.resize(std::max(free_from.size(), index + 1));
    free_from[index] = lifetime.last + 1;
    scratch.resize(std::max(scratch.size(), index + 2));
    Scratch& memory = scratch[index + 1];
    memory.Reserve(RowBytes(lifetime.rows.second, ggml_nelements(lifetime.rows.first)));
    lifetime.writer->staged_result.memory = &memory;
    for (Chain* reader : lifetime.readers) reader->staged_x.memory = &memory;
  }
}

}  // namespace

Plan::Plan(const GraphView& graph, std::deque<Scratch>& scratch) {
  for (size_t first = 0; first < graph.ops().size();) {
    Match match = MatchAt(graph, first);
    std::vector<ggml_tensor*> ops(&graph.ops()[first], &graph.ops()[first] + match.ops);
    if (match.chain != nullptr && ops.back()->op == GGML_OP_ROPE)
      match.chain->angles = AnglesOf(ops.back());
    items_.push_back({std::move(match.chain), std::move(ops)});
    first += match.ops;
  }
  scratch.resize(std::max<size_t>(scratch.size(), 1));
  StageInputs(graph, scratch);
  for (const Item& item : items_) {
    if (item.chain == nullptr) continue;
    scratch[0].Reserve(item.chain->ScratchBytes());
    item.chain->scratch = &scratch.front();
  }
}

// The first op to need them has them computed just before it.
const float* Plan::AnglesOf(const ggml_tensor* rope) {
  for (const Angles& angles : angles_) {
    if (angles.AreThoseOf(rope)) return angles.data();
  }
  items_.push_back({nullptr, {angles_.emplace_back(rope).node()}});
  return angles_.back().data();
}

// Each product's x is staged once for each type: by the chain that makes it if that can, or else by
// one of its own.
void Plan::StageInputs(const GraphView& graph, std::deque<Scratch>& scratch) {
  const StagedReads reads(graph, items_);
  std::vector<Item> items;
  std::vector<Lifetime> all;
  std::unordered_map<const ggml_tensor*, size_t> makers;  // Into `items`, while they stage nothing.
  std::map<Rows, size_t> current;                         // Into `all`.
  for (Item& item : items_) {
    if (item.chain != nullptr && item.chain->x != nullptr) {
      const fusenorm_type type = item.chain->staged_x.type;
      const Rows rows{BeforeReshaping(item.chain->x, type), type};
      if (!current.contains(rows)) {
        const auto made = makers.find(rows.first);
        const Chain::Staging how =
            made == makers.end() ? Chain::kNever : items[made->second].chain->StagingAs(type);
        const bool instead = how != Chain::kNever && reads.AreAll(rows);
        size_t writer = items.size();
        if (instead || how == Chain::kInsteadOrAsWell) {
          writer = made->second;
          items[writer].chain->writes_floats = !instead;
          makers.erase(made);
        } else {
          items.push_back({MakeStaging(rows.first), {}});
        }
        items[writer].chain->staged_result.type = type;
        current[rows] = all.size();
        all.push_back({rows, items[writer].chain.get(), writer, writer, {}});
      }
      all[current[rows]].last = items.size();
      all[current[rows]].readers.push_back(item.chain.get());
    }
    // An op in place outdates what was made of the tensor beneath it.
    if (const ggml_tensor* changed = item.ops.back()->view_src;
        changed != nullptr && changed->type == GGML_TYPE_F32) {
      std::erase_if(current,
                    [changed](const auto& entry) { return Whole(entry.first.first) == changed; });
      std::erase_if(makers, [changed](const auto& entry) { return Whole(entry.first) == changed; });
    }
    if (item.chain != nullptr) makers[item.chain->result] = items.size();
    items.push_back(std::move(item));
  }
  items_ = std::move(items);
  Place(std::move(all), scratch);
}

std::string Plan::Report() const {
  std::map<std::string, size_t> counts;
  for (const Item& item : items_) {
    std::string line = item.chain != nullptr ? "took " : "left ";
    for (const ggml_tensor* op : item.ops) {
      line.append(op == item.ops[0] ? "" : " + ").append(ggml_op_desc(op));
      if (op->op != GGML_OP_MUL_MAT && op->op != GGML_OP_MUL_MAT_ID &&
          op->op != GGML_OP_FLASH_ATTN_EXT) {
        continue;
      }
      line.append("(")
          .append(ggml_type_name(op->src[op->op == GGML_OP_FLASH_ATTN_EXT ? 1 : 0]->type))
          .append(")");
    }
    if (item.chain != nullptr && item.chain->staged_result.memory != nullptr) {
      line.append(item.ops.empty() ? "rows to " : " to ")
          .append(fusenorm_type_name(item.chain->staged_result.type, nullptr, nullptr));
    }
    ++counts[line];
  }
  std::string report;
  for (auto entry = counts.rbegin(); entry != counts.rend(); ++entry) {
    report += "fusenorm: " + entry->first + ": " + std::to_string(entry->second) + "\n";
  }
  return report;
}

}  // namespace fusenorm::llama
