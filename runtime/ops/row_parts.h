// Shares the rows of a norm call among threads when there are too few to go round. The bits are
// those of whole rows.

#ifndef FUSENORM_RUNTIME_OPS_ROW_PARTS_H_
#define FUSENORM_RUNTIME_OPS_ROW_PARTS_H_

#include "runtime/parallel/pool.h"
#include "simd/norm/rows.h"

namespace fusenorm {

// For a resolved call that takes one thread about `nanos`. Returns false, having done nothing, if
// whole rows suit the pool better.
bool RunInRowParts(const simd::NormCall& call, Pool* pool, size_t nanos);

}  // namespace fusenorm

#endif  // FUSENORM_RUNTIME_OPS_ROW_PARTS_H_
