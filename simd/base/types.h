// The one table of types, and the switch from a float type to its C++ type.

#ifndef FUSENORM_SIMD_BASE_TYPES_H_
#define FUSENORM_SIMD_BASE_TYPES_H_

#include <cstddef>
#include <cstdint>
#include <iterator>

#include "fusenorm/fusenorm.h"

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

// By fusenorm_type. A type without a row here is refused at the front door.
inline constexpr TypeInfo kTypeTable[] = {
    {"f32", 1, 4, 4},       //
    {"f16", 1, 2, 2},       //
    {"bf16", 1, 2, 2},      //
    {"i8", 1, 1, 1},        //
    {"q8_0", 32, 34, 2},    //
    {"q8_k", 256, 292, 4},  //
    {"q4_0", 32, 18, 2},    //
    {"q5_0", 32, 22, 2},    //
    {"q4_k", 256, 144, 2},  //
    {"q5_k", 256, 176, 2},  //
    {"q6_k", 256, 210, 2},  //
};

// The labels of the types that only weights have.
#define FUSENORM_LOW_BIT_CASES \
  case FUSENORM_Q4_0:          \
  case FUSENORM_Q5_0:          \
  case FUSENORM_Q4_K:          \
  case FUSENORM_Q5_K:          \
  case FUSENORM_Q6_K

// The labels of every type that is not a float. No switch over types has a default, so the compiler
// names each one that a new type has to join.
#define FUSENORM_QUANTIZED_CASES \
  case FUSENORM_I8:              \
  case FUSENORM_Q8_0:            \
  case FUSENORM_Q8_K:            \
    FUSENORM_LOW_BIT_CASES

constexpr bool IsKnown(fusenorm_type type) {
  return static_cast<size_t>(type) < std::size(kTypeTable);
}

constexpr bool IsLowBit(fusenorm_type type) {
  switch (type) {
  FUSENORM_LOW_BIT_CASES:
    return true;
    case FUSENORM_F32:
    case FUSENORM_F16:
    case FUSENORM_BF16:
    case FUSENORM_I8:
    case FUSENORM_Q8_0:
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
