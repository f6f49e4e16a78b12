// A mixture's product as shards of equal work. Each is the usual product, on the rows that chose an
// expert.

#ifndef FUSENORM_RUNTIME_OPS_EXPERTS_H_
#define FUSENORM_RUNTIME_OPS_EXPERTS_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include "simd/product/product.h"

namespace fusenorm {

// A mixture's fields of fusenorm_product_args, checked and with every stride set.
struct Routing {
  const int32_t* ids;
  size_t ids_stride;
  size_t tokens;
  size_t used;
  size_t experts;
  size_t stride;
  size_t gate_stride;
  bool x_for_each_id;
  bool allows_no_expert;

  // Calls visit(row of y, id), in order.
  template <class Visitor>
  void ForEachId(const Visitor& visit) const {
    uint32_t row = 0;
    for (size_t token = 0; token < tokens; ++token) {
      const int32_t* own = ids + token * (ids_stride / sizeof(int32_t));
      for (size_t i = 0; i < used; ++i) visit(row++, own[i]);
    }
  }
};

// The work is in order of expert, then of band of its rows, then of chunk of outputs. A shard finds
// its part from the ids alone, so shards share no memory and wait for nothing.
class ExpertShards {
 public:
  ExpertShards(const simd::ProductCall& call, const Routing& routing, size_t most)
      : call_(call),
        routing_(routing),
        chunks_(DivCeil(call.weights.outputs, simd::kChunk)),
        shards_(std::min({most, routing.tokens * routing.used * chunks_, kMostShards})) {}

  size_t shards() const { return shards_; }
  void Run(size_t shard, std::span<std::byte> workspace) const;

 private:
  static constexpr size_t kMostShards = 4096;

  struct Place {
    size_t expert;
    size_t unit;  // A chunk of a band.
  };
  struct Part {
    Place begin;
    Place end;
    size_t band_rows;  // At most.
  };

  Part PartOf(size_t shard) const;
  void Multiply(size_t expert, std::span<const uint32_t> picks, Range chunks,
                std::span<std::byte> workspace) const;
  void ClearRowsWithNoExpert(size_t shard) const;

  const simd::ProductCall& call_;
  const Routing& routing_;
  size_t chunks_;
  size_t shards_;
};

}  // namespace fusenorm

#endif  // FUSENORM_RUNTIME_OPS_EXPERTS_H_
