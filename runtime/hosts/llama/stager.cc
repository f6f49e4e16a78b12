#include "runtime/hosts/llama/stager.h"

#include <algorithm>

namespace fusenorm::llama {

// Dense rows have the same quant blocks in any shape, as long as no block spans two rows.
Stager::Rows Stager::KeyOf(const Source& source) {
  const fusenorm_type type = source.staged.value_or(Staged()).type;
  size_t block = 0;
  fusenorm_type_name(type, &block, nullptr);
  const Tensor* x = source.tensor;
  while (x->op == Op::kReshape && x->src[0]->ne[0] % block == 0) x = x->src[0];
  return {x, type};
}

Stager::Stager(const GraphView& graph, const std::vector<Match>& matches, std::deque<Item>& items)
    : graph_(graph), items_(items) {
  for (const auto& [chain, ops] : matches) {
    if (chain == nullptr) continue;
    for (Source* source : chain->to_stage) {
      staged_reads_[KeyOf(*source)] += source->reads;
      reads_.emplace(FirstReaderOf(source->tensor, ops), Read{chain.get(), source});
    }
  }
}

size_t Stager::Write(const Rows& rows) {
  const auto [tensor, type] = rows;
  const auto made = makers_.find(tensor);
  const Chain::Staging how =
      made == makers_.end() ? Chain::kNever : made->second->chain->StagingAs(type);
  const bool instead = how != Chain::kNever && graph_.IsReadOnlyBy(tensor, staged_reads_[rows]);
  Item* writer = nullptr;
  if (instead || how == Chain::kInsteadOrAsWell) {
    writer = made->second;
    writer->chain->writes_floats = !instead;
    makers_.erase(made);
  } else {
    writer = &items_.emplace_back();
    writer->chain = MakeStaging(tensor);
  }
  writer->chain->staged_result.type = type;
  lifetimes_.push_back(
      {RowBytes(type, ggml.nelements(tensor)), {writer}, {&writer->chain->staged_result.memory}});
  return lifetimes_.size() - 1;
}

void Stager::StageFor(const Tensor* op) {
  for (auto [entry, end] = reads_.equal_range(op); entry != end; ++entry) {
    const auto [chain, source] = entry->second;
    const Rows rows = KeyOf(*source);
    if (!current_.contains(rows)) current_[rows] = Write(rows);
    lifetimes_[current_[rows]].pointers.push_back(&source->staged->memory);
    awaited_.emplace(chain, current_[rows]);
  }
}

void Stager::Add(Match match) {
  Item& item = items_.emplace_back();
  item.chain = std::move(match.chain);
  item.ops = std::move(match.ops);
  for (auto [entry, end] = awaited_.equal_range(item.chain.get()); entry != end; ++entry) {
    std::vector<const Item*>& users = lifetimes_[entry->second].users;
    item.awaits.push_back(users[0]);
    users.push_back(&item);
  }
  // An op in place outdates what was made of the tensor beneath it.
  for (const Tensor* op : item.ops) {
    const Tensor* changed = op->view_src;
    if (changed == nullptr || (changed->type != ggml.f32 && changed->type != ggml.i32)) continue;
    std::erase_if(current_,
                  [changed](const auto& entry) { return Whole(entry.first.first) == changed; });
    std::erase_if(makers_, [changed](const auto& entry) { return Whole(entry.first) == changed; });
  }
  if (item.chain == nullptr) return;
  makers_[item.chain->result] = &item;
  lifetimes_.push_back({item.chain->ScratchBytes(), {&item}, {&item.chain->scratch}});
}

// Each Scratch holds one Lifetime at a time.
void Stager::Place(std::deque<Scratch>& scratch) {
  std::ranges::stable_sort(lifetimes_, {},
                           [](const Lifetime& lifetime) { return lifetime.users[0]->first_round; });
  std::vector<size_t> free_from;
  for (const Lifetime& lifetime : lifetimes_) {
    const auto is_free = [&](size_t round) {
      return lifetime.bytes == 0 || round <= lifetime.users[0]->first_round;
    };
    const size_t index = std::ranges::find_if(free_from, is_free) - free_from.begin();
    free_from.resize(std::max(free_from.size(), index + 1));
    scratch.resize(std::max(scratch.size(), index + 1));
    scratch[index].Reserve(lifetime.bytes);
    for (const Scratch** pointer : lifetime.pointers) *pointer = &scratch[index];
    if (lifetime.bytes == 0) continue;
    for (const Item* user : lifetime.users)
      free_from[index] = std::max(free_from[index], user->last_round + 1);
  }
}

}  // namespace fusenorm::llama
