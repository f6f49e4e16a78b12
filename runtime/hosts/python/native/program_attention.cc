#include "runtime/hosts/python/native/program_attention.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "fusenorm/attention.hpp"

namespace fusenorm::python {
namespace {

constexpr float kHidden = -INFINITY;
constexpr size_t kQueriesAtOnce = 256;  // Whose mask is widened together.

// Writes the sequence's rows to the end of its cache, with zeros for the tokens that are left out.
fusenorm_heads Append(const ArrayView& cache, const Group& sequence, fusenorm_output rows) {
  const size_t heads = cache.shape()[1], dim = cache.shape()[3],
               past = cache.shape()[2] - sequence.length, bytes = dim * cache.element_bytes();
  char* first = cache.data() + sequence.tokens[0] / sequence.length * cache.stride(0);
  for (size_t head = 0; head < heads; ++head) {
    char* own = first + head * cache.stride(1) + past * bytes;
    if (sequence.tokens.size() != sequence.length) std::memset(own, 0, sequence.length * bytes);
    for (size_t i = 0, count = 0; i < sequence.tokens.size(); i += count) {
      count = sequence.RunFrom(i);
      const fusenorm_input from =
          Input(static_cast<const float*>(FromRow(rows, i).data) + head * dim, rows.stride);
      Check(fusenorm_convert(
          count, dim, from,
          Output(own + sequence.tokens[i] % sequence.length * bytes, TypeOf(cache)), nullptr));
    }
  }
  return {first, TypeOf(cache), bytes, cache.stride(1)};
}

// transformers hides a key with the least value of the mask's type, which swallows any score. So a
// query that has no other key weighs all of those alike. Returns whether it is such a query.
bool WidenMask(const ArrayView& mask, size_t sequence, size_t token, float* to) {
  const char* row = mask.data() + sequence * mask.stride(0) + token * mask.stride(2);
  const size_t keys = mask.shape()[3];
  if (mask.element() == Element::kU8) {
    for (size_t i = 0; i < keys; ++i) to[i] = row[i] != 0 ? 0 : kHidden;
    return false;
  }
  Check(fusenorm_convert(1, keys, Input(row, TypeOf(mask)), Output(to), nullptr));
  const float least = mask.element() == Element::kF16 ? -65'504 : -3e38f;
  const bool blind = std::all_of(to, to + keys, [least](float value) { return value <= least; });
  for (size_t i = 0; i < keys; ++i)
    to[i] = !(to[i] <= least) ? to[i] : blind && to[i] != kHidden ? 0 : kHidden;
  return blind;
}

// Moves the kept tokens' values to the front, if `packs`. Returns false if another token is seen.
bool DropOthers(const Group& sequence, bool packs, float* own) {
  for (size_t token = 0, kept = 0; token < sequence.length; ++token) {
    if (kept < sequence.tokens.size() &&
        sequence.tokens[kept] - sequence.tokens[0] + sequence.tokens[0] % sequence.length ==
            token) {
      if (packs) own[kept] = own[token];
      ++kept;
    } else if (own[token] != kHidden) {
      return false;
    }
  }
  return true;
}

}  // namespace

bool ProgramAttention::Run(const Call& call, const Instruction& instruction, const Group& group,
                           const Operands& rows) {
  for (size_t first = 0, end = 0; first < group.tokens.size(); first = end) {
    const size_t next = (group.tokens[first] / group.length + 1) * group.length;
    end = std::ranges::lower_bound(group.tokens, next) - group.tokens.begin();
    const Operands own{FromRow(rows.q, first), FromRow(rows.k, first), FromRow(rows.v, first),
                       FromRow(rows.y, first)};
    if (!RunSequence(call, instruction, {group.tokens.subspan(first, end - first), group.length},
                     own))
      return false;
  }
  return true;
}

bool ProgramAttention::RunSequence(const Call& call, const Instruction& instruction,
                                   const Group& sequence, const Operands& rows) {
  const std::vector<size_t>& widths = call.program->widths;
  const size_t count = sequence.tokens.size();
  const bool cached = call.keys.is_open();
  fusenorm_attention_args args = fusenorm_attention_args_init(
      count, cached ? call.keys.shape()[2] : count, widths[instruction.x] / instruction.head_dim,
      instruction.head_dim);
  args.kv_heads = widths[instruction.second] / instruction.head_dim;
  args.scale = instruction.scale, args.soft_cap = instruction.cap;
  args.narrow = call.narrow ? 1 : 0;
  args.q = {rows.q.data, FUSENORM_F32, rows.q.stride, 0};
  args.k = cached ? Append(call.keys, sequence, rows.k)
                  : fusenorm_heads{rows.k.data, FUSENORM_F32, 0, 0};
  args.v = cached ? Append(call.values, sequence, rows.v)
                  : fusenorm_heads{rows.v.data, FUSENORM_F32, 0, 0};
  args.y = rows.y;
  if (call.mask.is_open()) return RunMasked(call, sequence, args);
  if (count != sequence.length) return false;
  args.causal = instruction.causal && count > 1 ? 1 : 0;
  Attend(args);
  return true;
}

bool ProgramAttention::RunMasked(const Call& call, const Group& sequence,
                                 fusenorm_attention_args args) {
  const size_t all_keys = call.mask.shape()[3], count = sequence.tokens.size();
  float* mask = mask_.Get<float>(std::min(count, kQueriesAtOnce) * all_keys);
  for (size_t first = 0; first < count; first += kQueriesAtOnce) {
    fusenorm_attention_args part = args;
    part.queries = std::min(kQueriesAtOnce, count - first);
    part.q.data = static_cast<const char*>(args.q.data) + first * args.q.stride;
    part.y = FromRow(args.y, first);
    bool plain = true;
    for (size_t i = 0; i < part.queries; ++i) {
      const size_t token = sequence.tokens[first + i];
      float* row = mask + i * all_keys;
      if (WidenMask(call.mask, token / sequence.length, token % sequence.length, row)) {
        std::memset(const_cast<char*>(static_cast<const char*>(part.q.data)) + i * args.q.stride, 0,
                    args.heads * args.head_dim * sizeof(float));
      }
      if (count != sequence.length &&
          !DropOthers(sequence, !call.keys.is_open(), row + all_keys - sequence.length))
        return false;
      plain = plain && std::all_of(row, row + args.keys, [](float value) { return value == 0; });
    }
    if (!plain) part.mask = Input(mask, all_keys * sizeof(float));
    Attend(part);
  }
  return true;
}

void ProgramAttention::Attend(fusenorm_attention_args args) {
  args.scratch = scratch_.Get(args.scratch_bytes = ScratchBytes(args));
  args.workspace =
      workspace_.Get(args.workspace_bytes = WorkspaceBytes(args, fusenorm_pool_threads(pool_)));
  fusenorm::Run(args, pool_);
}

}  // namespace fusenorm::python
