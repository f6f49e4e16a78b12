// A graph of typed values, each assigned once, with its nodes in the order that they run.

#ifndef FUSENORM_RUNTIME_EXECUTOR_GRAPH_GRAPH_H_
#define FUSENORM_RUNTIME_EXECUTOR_GRAPH_GRAPH_H_

#include <cstddef>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "runtime/executor/nodes/op.h"

namespace fusenorm {

// Some consecutive columns of a graph's value, usually all of them. Slicing copies nothing.
struct Value {
  size_t id = 0;
  size_t first_col = 0;
  size_t cols = 0;

  Value Slice(size_t first, size_t count) const { return {id, first_col + first, count}; }
  bool operator==(const Value&) const = default;
};

struct Node {
  std::unique_ptr<const Op> op;
  std::vector<Value> inputs;
  std::vector<Value> outputs;
};

// What a session supplies for each token.
enum class Feed { kIds, kTokenTypes, kPositions, kHidden };

struct Graph {
  std::vector<ValueType> types;  // By value id.
  std::vector<std::pair<Feed, Value>> feeds;
  std::vector<Node> nodes;
  Value output;

  // The value of a feed, which is added on first use.
  Value Input(Feed feed, ValueType type = ValueType::Index());

  // Appends a node, and returns its first output.
  template <class OpType>
  Value Apply(OpType op, const std::vector<Value>& inputs) {
    return Append(std::make_unique<OpType>(std::move(op)), inputs);
  }

  // One line for each feed and node.
  std::string Text() const;

 private:
  Value NewValue(ValueType type);
  Value Append(std::unique_ptr<const Op> op, std::vector<Value> inputs);
};

}  // namespace fusenorm

#endif  // FUSENORM_RUNTIME_EXECUTOR_GRAPH_GRAPH_H_
