#include "runtime/executor/graph/memory_plan.h"

#include <algorithm>
#include <numeric>

#include "runtime/system/pages.h"

namespace fusenorm {

// First fit in order of birth. Few values are alive at once, so this is close to linear.
MemoryPlan PlanMemory(std::span<const Lifetime> lifetimes) {
  std::vector<size_t> order(lifetimes.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](size_t a, size_t b) { return lifetimes[a].first < lifetimes[b].first; });

  MemoryPlan plan{std::vector<size_t>(lifetimes.size())};
  std::vector<size_t> alive;  // In order of offset.
  for (const size_t born : order) {
    const Lifetime& lifetime = lifetimes[born];
    if (lifetime.bytes == 0) continue;
    std::erase_if(alive, [&](size_t i) { return lifetimes[i].last < lifetime.first; });
    size_t offset = 0;
    auto above = alive.begin();
    for (; above != alive.end() && offset + lifetime.bytes > plan.offsets[*above]; ++above) {
      offset = RoundUp(plan.offsets[*above] + lifetimes[*above].bytes, kCacheLineBytes);
    }
    alive.insert(above, born);
    plan.offsets[born] = offset;
    plan.bytes = std::max(plan.bytes, offset + lifetime.bytes);
  }
  return plan;
}

}  // namespace fusenorm
