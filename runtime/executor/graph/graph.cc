#include "runtime/executor/graph/graph.h"

#include <algorithm>

namespace fusenorm {
namespace {

std::string Names(const Graph& graph, const std::vector<Value>& values) {
  std::string text;
  for (const Value& value : values) {
    text.append(text.empty() ? "%" : ", %").append(std::to_string(value.id));
    if (value.cols == graph.types[value.id].cols) continue;
    text.append("[").append(std::to_string(value.first_col));
    text.append(":").append(std::to_string(value.first_col + value.cols)).append("]");
  }
  return text;
}

}  // namespace

Value Graph::NewValue(ValueType type) {
  types.push_back(type);
  return {types.size() - 1, 0, type.cols};
}

Value Graph::Input(Feed feed, ValueType type) {
  for (const auto& [known, value] : feeds) {
    if (known == feed) return value;
  }
  return feeds.emplace_back(feed, NewValue(type)).second;
}

Value Graph::Append(std::unique_ptr<const Op> op, std::vector<Value> inputs) {
  std::vector<ValueType> input_types;
  input_types.reserve(inputs.size());
  for (const Value& input : inputs) input_types.push_back({types[input.id].type, input.cols});
  std::vector<Value> outputs;
  for (const ValueType& type : op->OutputTypes(input_types)) outputs.push_back(NewValue(type));
  nodes.push_back({std::move(op), std::move(inputs), std::move(outputs)});
  return nodes.back().outputs[0];
}

std::string Graph::Text() const {
  constexpr const char* kFeeds[] = {"ids", "token_types", "positions", "hidden"};
  std::string text;
  for (const auto& [feed, value] : feeds) {
    text += Names(*this, {value}) + " = input() " + kFeeds[static_cast<size_t>(feed)] + "\n";
  }
  for (const Node& node : nodes) {
    const std::string details = node.op->Details();
    const bool quantizes =
        std::any_of(node.outputs.begin(), node.outputs.end(),
                    [&](const Value& value) { return types[value.id].type == FUSENORM_Q8_0; });
    text += Names(*this, node.outputs) + " = " + node.op->name() + "(" + Names(*this, node.inputs) +
            ") cols=" + std::to_string(node.outputs[0].cols) + (details.empty() ? "" : " ") +
            details + (quantizes ? " to q8_0\n" : "\n");
  }
  return text;
}

}  // namespace fusenorm
