// Decoding's norm, one plain row, takes less time than checking a call in full. These recognize it
// in a few instructions. Whatever they doubt is left to the full checks, which name what is wrong.

#ifndef FUSENORM_RUNTIME_OPS_LONE_ROW_H_
#define FUSENORM_RUNTIME_OPS_LONE_ROW_H_

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "runtime/parallel/float_mode.h"
#include "simd/base/types.h"
#include "simd/norm/rows.h"

namespace fusenorm {

// The operands that a prepared call takes anew.
struct RowPointers {
  const void* x;
  const void* residual;
  void* sum;
  void* y;

  static RowPointers Of(const fusenorm_args& args) {
    return {args.x.data, args.residual.data, args.sum.data, args.y.data};
  }

  void Into(fusenorm_args& args) const {
    args.x.data = x, args.residual.data = residual, args.sum.data = sum, args.y.data = y;
  }
};

// Whether a call's operands are aligned, and each output is apart from the others or, if
// `in_place`, is just x or the residual. None of them spans more than `bytes`.
[[gnu::always_inline]] inline bool AreSound(const RowPointers& rows, const void* weight,
                                            const void* bias, size_t bytes, size_t alignment,
                                            bool in_place) {
  const auto address = [](const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); };
  // No operand lies that near to null, so an absent one is apart.
  const auto apart = [&](const void* a, const void* b) {
    return address(a) - address(b) + (bytes - 1) > 2 * (bytes - 1);
  };
  const auto may_write = [&](const void* to) {
    return apart(to, weight) && apart(to, bias) &&
           (apart(to, rows.x) || (in_place && to == rows.x)) &&
           (apart(to, rows.residual) || (in_place && to == rows.residual));
  };
  const uintptr_t bits =
      address(rows.x) | address(rows.residual) | address(rows.sum) | address(rows.y);
  return rows.x != nullptr && rows.y != nullptr && (bits & (alignment - 1)) == 0 &&
         may_write(rows.y) &&
         (rows.sum == nullptr || (may_write(rows.sum) && apart(rows.sum, rows.y)));
}

struct LoneCall {
  simd::LoneKernel kernel = nullptr;
  simd::LoneRow row;
  size_t bytes;
  size_t alignment;

  [[gnu::always_inline]] bool Takes(const RowPointers& rows) const {
    return kernel != nullptr && AreSound(rows, row.weight, row.bias, bytes, alignment, true);
  }
  // For the default floating-point mode.
  [[gnu::always_inline]] fusenorm_status Run(const RowPointers& rows) const {
    return kernel(row, rows.x, rows.residual, rows.sum != nullptr ? rows.sum : rows.y, rows.y);
  }
};

// Whether any field from x_bias on has other than its default.
inline bool HasOptions(const fusenorm_args& args) {
  const auto bits = [](auto value) {
    uint64_t word = 0;
    std::memcpy(&word, &value, sizeof(value));  // NOLINT(bugprone-sizeof-expression)
    return word;
  };
  static_assert(sizeof(args) == offsetof(fusenorm_args, sample_rows) + sizeof(size_t),
                "a new field");
  return (bits(args.x_bias.data) | args.groups >> 1 | bits(args.gate.data) |
          bits(args.gate_position) | bits(args.round_normalized) | bits(args.unrounded_sum) |
          bits(args.y_fixed_scale) | bits(args.y_scales) | bits(args.mean) | bits(args.inv_std) |
          bits(args.moments) | bits(args.x_norm) | bits(args.x_weight.data) |
          bits(args.scale.data) | bits(args.shift.data) | bits(args.weight_offset)) != 0 ||
         (bits(args.x_scale) != 0 && bits(args.x_scale) != bits(1.0f)) ||
         (args.weight_cols != 0 && args.weight_cols != args.cols);
}

// It has no kernel unless the call is such a row, and right in all but its RowPointers. Floats are
// compared as bits, since the thread may be in any mode.
[[gnu::always_inline]] inline LoneCall PlanLoneRow(const fusenorm_args& args) {
  const fusenorm_type type = args.x.type;
  const size_t width = args.cols;
  if (args.rows != 1 || width < simd::kChunk || width > simd::kLongestStatBlock || !IsFloat(type))
    return {};
  const size_t element = ElementBytes(type);
  const auto is_plain = [&](const auto& operand) {
    return operand.data == nullptr ||
           (operand.type == type &&
            (operand.stride == 0 ||
             (operand.stride >= width * element && operand.stride < 1 << 30)) &&
            ((reinterpret_cast<uintptr_t>(operand.data) | operand.stride) & (element - 1)) == 0);
  };
  const bool centred = args.kind == FUSENORM_LAYER_NORM, add = args.residual.data != nullptr;
  if (!is_plain(args.x) || !is_plain(args.y) || !is_plain(args.weight) || !is_plain(args.bias) ||
      !is_plain(args.residual) || !is_plain(args.sum) || (args.sum.data != nullptr && !add) ||
      centred != (args.bias.data != nullptr) ||
      static_cast<unsigned>(args.kind) > FUSENORM_L2_NORM ||
      std::bit_cast<uint32_t>(args.eps) >= 0x7F800000 || HasOptions(args) ||
      !DefaultFloatMode::IsOn()) {
    return {};
  }
  const double inverse = 1 / static_cast<double>(static_cast<int64_t>(width));
  return {simd::ActiveNormKernels().lone[type]->For(width, centred, add),
          {args.weight.data, args.bias.data, width, inverse, simd::PerValueOf(args.kind, inverse),
           args.eps, args.kind, type},
          width * element,
          element};
}

}  // namespace fusenorm

#endif  // FUSENORM_RUNTIME_OPS_LONE_ROW_H_
