// Rounds, quantizes or copies a tensor's rows for chains, where the op that made it could not.

#include "fusenorm/product.h"
#include "runtime/hosts/llama/chains/chain.h"

namespace fusenorm::llama {
namespace {

class Copy final : public Chain {
 public:
  using Chain::Chain;

  size_t Shards(size_t threads) const override { return ShardsOfRows(threads); }

  void Run(size_t /*phase*/, size_t shard, size_t shards) const override {
    const auto [begin, end] = ShareOfRows(shard, shards);
    const size_t cols = result->ne[0], rows = result->ne[1], planes = result->ne[2];
    for (size_t row = begin; row < end;) {
      const size_t plane = row / rows, count = std::min<size_t>(end, (plane + 1) * rows) - row;
      const char* from = static_cast<const char*>(result->data) + row % rows * result->nb[1] +
                         plane % planes * result->nb[2] + plane / planes * result->nb[3];
      Check(fusenorm_convert(count, cols, Input(from, FUSENORM_F32, count > 1 ? result->nb[1] : 0),
                             staged_result.From(row, cols), nullptr));
      row += count;
    }
  }
};

}  // namespace

std::unique_ptr<Chain> MakeStaging(const Tensor* rows) { return std::make_unique<Copy>(rows); }

}  // namespace fusenorm::llama
