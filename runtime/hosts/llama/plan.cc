#include "runtime/hosts/llama/plan.h"

#include <algorithm>
#include <map>
#include <unordered_map>
#include <utility>

#include "runtime/hosts/llama/patterns.h"

namespace fusenorm::llama {
namespace {

// Dense rows have the same quant blocks in any shape, as long as no block spans two rows.
const ggml_tensor* BeforeReshaping(const ggml_tensor* x) {
  while (x->op == GGML_OP_RESHAPE && x->src[0]->ne[0] % ggml_blck_size(GGML_TYPE_Q8_0) == 0)
    x = x->src[0];
  return x;
}

// The Q8_0 of one tensor, from the item that writes it to the last that reads it.
struct Quantized {
  const ggml_tensor* source;
  Step* writer;
  size_t first;
  size_t last;
  std::vector<Step*> readers;
};

// Counts, for each tensor, its readers that need nothing but its Q8_0.
class QuantizedReads {
 public:
  QuantizedReads(const GraphView& graph, const std::vector<Plan::Item>& items) : graph_(graph) {
    for (const Plan::Item& item : items) {
      for (const ggml_tensor* op : item.ops) {
        if (item.step != nullptr && op->op == GGML_OP_MUL_MAT) Count(op->src[1]);
      }
    }
  }

  bool AreAll(const ggml_tensor* tensor) const {
    const auto found = counts_.find(tensor);
    return graph_.whole() && found != counts_.end() && graph_.IsReadOnlyBy(tensor, found->second);
  }

 private:
  void Count(const ggml_tensor* tensor) {
    ++counts_[tensor];
    if (BeforeReshaping(tensor) != tensor && AreAll(tensor)) Count(tensor->src[0]);
  }

  const GraphView& graph_;
  std::unordered_map<const ggml_tensor*, int> counts_;
};

// Scratch 0 is for within a step. Each of the others holds one Quantized at a time.
void Place(const std::vector<Quantized>& all, std::deque<Scratch>& scratch) {
  std::vector<const Quantized*> in_order;
  in_order.reserve(all.size());
  for (const Quantized& quantized : all) in_order.push_back(&quantized);
  std::ranges::sort(in_order, {}, &Quantized::first);
  std::vector<size_t> free_from;
  for (const Quantized* quantized : in_order) {
    const auto free =
        std::ranges::find_if(free_from, [&](size_t item) { return item <= quantized->first; });
    const size_t index = free - free_from.begin();
    free_from.resize(std::max(free_from.size(), index + 1));
    free_from[index] = quantized->last + 1;
    scratch.resize(std::max(scratch.size(), index + 2));
    Scratch& memory = scratch[index + 1];
    memory.Reserve(ggml_row_size(GGML_TYPE_Q8_0, ggml_nelements(quantized->source)));
    quantized->writer->quantized_result = &memory;
    for (Step* reader : quantized->readers) reader->quantized_x = &memory;
  }
}

}  // namespace

std::vector<Weights*> WeightsToPack(const GraphView& graph) {
  std::vector<Weights*> found;
  for (const ggml_tensor* op : graph.ops()) {
    for (int i = 0; i < GGML_MAX_SRC; ++i) {
      Weights* weights = op->src[i] == nullptr ? nullptr : WeightsOf(Whole(op->src[i]));
      if (weights == nullptr || weights->layout != Weights::kUndecided) continue;
      if (i == 0 && op->src[0]->view_src == nullptr && CanReadPacked(op)) {
        found.push_back(weights);
      } else {
        weights->layout = Weights::kPlain;
      }
    }
  }
  std::erase_if(found, [](const Weights* weights) { return weights->layout == Weights::kPlain; });
  std::ranges::sort(found);
  found.erase(std::unique(found.begin(), found.end()), found.end());
  return found;
}

Plan::Plan(const GraphView& graph, std::deque<Scratch>& scratch) {
  for (size_t first = 0; first < graph.ops().size();) {
    Match match = MatchAt(graph, first);
    std::vector<ggml_tensor*> ops(&graph.ops()[first], &graph.ops()[first] + match.ops);
    if (match.step == nullptr) ops[0] = WithPlainSources(ops[0]);
    if (match.step != nullptr && ops.back()->op == GGML_OP_ROPE)
      match.step->angles = AnglesOf(ops.back());
    items_.push_back({std::move(match.step), std::move(ops)});
    first += match.ops;
  }
  scratch.resize(std::max<size_t>(scratch.size(), 1));
  PassQuantized(graph, scratch);
  for (const Item& item : items_) {
    if (item.step == nullptr) continue;
    scratch[0].Reserve(item.step->ScratchBytes());
    item.step->scratch = &scratch.front();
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

// For weights that were packed for an earlier graph, and that this one gives to an op of ggml's.
ggml_tensor* Plan::WithPlainSources(ggml_tensor* op) {
  ggml_tensor* copy = nullptr;
  for (int i = 0; i < GGML_MAX_SRC; ++i) {
    Weights* weights = op->src[i] == nullptr ? nullptr : WeightsOf(Whole(op->src[i]));
    if (weights == nullptr || weights->layout != Weights::kPacked) continue;
    if (copy == nullptr) copy = &copies_.emplace_back(*op);
    ggml_tensor& source = copies_.emplace_back(*op->src[i]);
    source.data = weights->PlainCopy() + source.view_offs;
    copy->src[i] = &source;
  }
  return copy != nullptr ? copy : op;
}

// Each product's x is quantized once: by the step that makes it if that can, or else by one of its
// own.
void Plan::PassQuantized(const GraphView& graph, std::deque<Scratch>& scratch) {
  const QuantizedReads reads(graph, items_);
  std::vector<Item> items;
  std::vector<Quantized> all;
  std::unordered_map<const ggml_tensor*, size_t> makers, current;  // Into `items`, and into `all`.
  for (Item& item : items_) {
    if (item.step != nullptr && item.step->x != nullptr) {
      const ggml_tensor* source = BeforeReshaping(item.step->x);
      if (!current.contains(source)) {
        const auto made = makers.find(source);
        size_t writer = made == makers.end() ? items.size() : made->second;
        Step* maker = made == makers.end() ? nullptr : items[writer].step.get();
        const Step::Quantizing how = maker == nullptr ? Step::kNever : maker->quantizing();
        if (how != Step::kNever && reads.AreAll(source)) {
          maker->writes_floats = false;
        } else if (how != Step::kInsteadOrAsWell) {
          writer = items.size();
          items.push_back({MakeQuantize(source), {}});
        }
        current[source] = all.size();
        all.push_back({source, items[writer].step.get(), writer, writer, {}});
      }
      all[current[source]].last = items.size();
      all[current[source]].readers.push_back(item.step.get());
    }
    // An op in place outdates what was made of the tensor beneath it.
    if (const ggml_tensor* changed = item.ops.back()->view_src) {
      const auto outdated = [changed](const auto& entry) { return Whole(entry.first) == changed; };
      if (changed->type == GGML_TYPE_F32)
        std::erase_if(current, outdated), std::erase_if(makers, outdated);
    }
    if (item.step != nullptr) makers[item.step->result] = items.size();
    items.push_back(std::move(item));
  }
  items_ = std::move(items);
  Place(all, scratch);
}

std::string Plan::Report() const {
  std::map<std::string, size_t> counts;
  for (const Item& item : items_) {
    std::string line = item.step != nullptr ? "took " : "left ";
    for (const ggml_tensor* op : item.ops) {
      line.append(op == item.ops[0] ? "" : " + ").append(ggml_op_desc(op));
      if (op->op != GGML_OP_MUL_MAT && op->op != GGML_OP_MUL_MAT_ID && op->op != GGML_OP_GET_ROWS &&
          op->op != GGML_OP_FLASH_ATTN_EXT) {
        continue;
      }
      line.append("(")
          .append(ggml_type_name(op->src[op->op == GGML_OP_FLASH_ATTN_EXT ? 1 : 0]->type))
          .append(")");
    }
    if (item.step != nullptr && item.step->quantized_result != nullptr) {
      line += item.ops.empty() ? "rows to q8_0" : " to q8_0";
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
