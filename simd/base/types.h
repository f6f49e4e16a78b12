// The one table of types, and the switch from a float type to its C++ type.

#ifndef FUSENORM_SIMD_BASE_TYPES_H_
#define FUSENORM_SIMD_BASE_TYPES_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <utility>

#include "fusenorm/fusenorm.h"
#include "simd/base/format_list.h"

namespace fusenorm {

struct Bf16 {
  uint16_t bits;
};
struct F16 {
  uint16_t bits;
};

// How a type lies in memory: `values` of it, one or a quant block, take `bytes`.
struct TypeInfo {
  const char* name;
  size_t values;
  size_t bytes;
  size_t alignment;

  // For a multiple of `values`.
  constexpr size_t BytesOf(size_t count) const { return count / values * bytes; }
};

#define FUSENORM_FORMAT_CASE(NAME, ...) case FUSENORM_##NAME:

// The labels of every type that is not a float. No switch over types has a default, so the compiler
// names each one that a new type has to join.
#define FUSENORM_QUANTIZED_CASES                 \
  FUSENORM_FOR_EACH_FORMAT(FUSENORM_FORMAT_CASE) \
  case FUSENORM_I8:                              \
  case FUSENORM_Q8_K

// By fusenorm_type. A type without a row here is refused at the front door.
inline constexpr auto kTypeTable = [] {
  using Row = std::pair<fusenorm_type, TypeInfo>;
#define FUSENORM_FORMAT_ROW(NAME, name, values, bytes) \
  {FUSENORM_##NAME, {#name, values, bytes, 2 - (bytes) % 2}},
  constexpr Row kRows[] = {
      {FUSENORM_F32, {"f32", 1, 4, 4}},       {FUSENORM_F16, {"f16", 1, 2, 2}},
      {FUSENORM_BF16, {"bf16", 1, 2, 2}},     {FUSENORM_I8, {"i8", 1, 1, 1}},
      {FUSENORM_Q8_K, {"q8_k", 256, 292, 4}}, FUSENORM_FOR_EACH_FORMAT(FUSENORM_FORMAT_ROW)};
#undef FUSENORM_FORMAT_ROW
  std::array<TypeInfo, std::size(kRows)> table{};
  for (const auto& [type, info] : kRows) table.at(type) = info;
  return table;
}();

constexpr bool IsKnown(fusenorm_type type) { return static_cast<size_t>(type) < kTypeTable.size(); }

// Whether it is one of the quantized formats of weights.
constexpr bool IsFormat(fusenorm_type type) {
  switch (type) {
    FUSENORM_FOR_EACH_FORMAT(FUSENORM_FORMAT_CASE)
    return true;
    case FUSENORM_F32:
    case FUSENORM_F16:
    case FUSENORM_BF16:
    case FUSENORM_I8:
    case FUSENORM_Q8_K:
      break;
  }
  return false;
}

// For a type that IsKnown.
constexpr const TypeInfo& InfoOf(fusenorm_type type) { return kTypeTable[type]; }

// For arrays of what is no fusenorm_type, such as indices and moments.
template <class T>
inline constexpr TypeInfo kInfoOf = {"", 1, sizeof(T), alignof(T)};

constexpr bool IsFloat(fusenorm_type type) {
  switch (type) {
    case FUSENORM_F32:
    case FUSENORM_F16:
    case FUSENORM_BF16:
      return true;
    FUSENORM_QUANTIZED_CASES:
      break;
  }
  return false;
}

constexpr bool IsWeightType(fusenorm_type type) { return IsFloat(type) || IsFormat(type); }

// Whether a product's x can have it.
constexpr bool IsRowType(fusenorm_type type) {
  return IsFloat(type) || type == FUSENORM_Q8_0 || type == FUSENORM_Q8_K;
}

// For a type that IsFloat.
constexpr size_t ElementBytes(fusenorm_type type) { return InfoOf(type).bytes; }

// A macro, because kernels need a copy that is compiled with their target's instructions.
#define FUSENORM_SWITCH_ON_FLOAT(type, visit) \
  switch (type) {                             \
    case FUSENORM_F32:                        \
      return visit(float{});                  \
    case FUSENORM_BF16:                       \
      return visit(Bf16{});                   \
    case FUSENORM_F16:                        \
      return visit(F16{});                    \
    FUSENORM_QUANTIZED_CASES:                 \
      break;                                  \
  }                                           \
  __builtin_unreachable()

// Calls visit(T{}) with the C++ type of a type that IsFloat.
template <class Visitor>
decltype(auto) VisitFloat(fusenorm_type type, Visitor&& visit) {
  FUSENORM_SWITCH_ON_FLOAT(type, visit);
}

}  // namespace fusenorm

#endif  // FUSENORM_SIMD_BASE_TYPES_H_
