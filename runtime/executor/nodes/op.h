// What the executor asks of an op: its shape rule, its memory, and to run.

#ifndef FUSENORM_RUNTIME_EXECUTOR_NODES_OP_H_
#define FUSENORM_RUNTIME_EXECUTOR_NODES_OP_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/ops/prepared_norm.h"
#include "runtime/ops/tensor.h"
#include "runtime/parallel/pool.h"
#include "simd/base/failure.h"
#include "simd/base/types.h"

namespace fusenorm {

// Every value has one row a token.
struct ValueType {
  fusenorm_type type;
  size_t cols;

  static ValueType Floats(size_t cols) { return {FUSENORM_F32, cols}; }
  static ValueType Quantized(size_t cols) { return {FUSENORM_Q8_0, cols}; }
  static ValueType Index() { return {kIndexType, 1}; }

  const TypeInfo& info() const { return type == kIndexType ? kInfoOf<int32_t> : InfoOf(type); }
  bool operator==(const ValueType&) const = default;
};

struct OpCall {
  std::span<const Tensor> inputs;
  std::span<const Tensor> outputs;  // They overlap no input.
  size_t tokens;
  std::span<const size_t> lengths;  // Of the sequences that the tokens belong to.
  size_t position;                  // Of each sequence's first token here.
  size_t context;                   // What the session was planned for.
  std::byte* scratch;
  std::byte* cache;
  Pool* pool;
  const size_t* unpadded = nullptr;  // As in fusenorm_step.
  // Null, or kept for this node from one pass of a single token to the next.
  std::optional<PreparedNorm>* lone_row = nullptr;
};

// Immutable, so that sessions can share it.
class Op {
 public:
  virtual ~Op() = default;

  // A string literal.
  virtual const char* name() const = 0;
  // Its settings, for the graph's text.
  virtual std::string Details() const { return ""; }
  // Fails if the inputs do not suit the op.
  virtual std::vector<ValueType> OutputTypes(std::span<const ValueType> inputs) const = 0;

  // Memory for sequences of up to `context` tokens: for one call, and kept between calls.
  virtual size_t ScratchBytes(size_t /*context*/) const { return 0; }
  virtual size_t CacheBytes(size_t /*context*/) const { return 0; }
  // If not, a row of output depends on that row of the inputs alone.
  virtual bool MixesTokens() const { return false; }
  // Whether a profile counts it towards the norms' share.
  virtual bool IsNorm() const { return false; }

  // Whether its first output may be Q8_0 instead, with the bits that quantizing it would give.
  virtual bool CanQuantize() const { return false; }

  // Allocates nothing.
  virtual void Run(const OpCall& call) const = 0;

 protected:
  void RequireInputs(std::span<const ValueType> inputs,
                     const std::vector<ValueType>& expected) const {
    if (std::vector(inputs.begin(), inputs.end()) == expected) return;
    Fail(FUSENORM_INTERNAL_ERROR, "the op %s was given inputs of the wrong types", name());
  }
};

}  // namespace fusenorm

#endif  // FUSENORM_RUNTIME_EXECUTOR_NODES_OP_H_
