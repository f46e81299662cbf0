#include "node_order.hpp"

#include <unordered_map>
#include <unordered_set>

#include "errors.hpp"

namespace kbay::onnx {
namespace {

using Names = std::vector<std::string_view>;

Names names_read_by(const onnx_NodeProto* node);

void add_outer_names(const onnx_GraphProto* graph, Names& names) {
  std::unordered_set<std::string_view> own;
  Names read;
  for (const auto* input : all_of(onnx_GraphProto_input, graph))
    own.insert(text_of(onnx_ValueInfoProto_name(input)));
  for (const auto* initializer : all_of(onnx_GraphProto_initializer, graph))
    own.insert(text_of(onnx_TensorProto_name(initializer)));
  for (const auto* output : all_of(onnx_GraphProto_output, graph))
    read.push_back(text_of(onnx_ValueInfoProto_name(output)));
  for (const auto* node : all_of(onnx_GraphProto_node, graph)) {
    for (const upb_StringView output : all_of(onnx_NodeProto_output, node))
      own.insert(text_of(output));
    std::ranges::copy(names_read_by(node), std::back_inserter(read));
  }
  std::ranges::copy_if(read, std::back_inserter(names),
                       [&](auto name) { return !own.contains(name); });
}

/// Its inputs, and what its subgraphs capture.
Names names_read_by(const onnx_NodeProto* node) {
  Names names;
  for (const upb_StringView input : all_of(onnx_NodeProto_input, node)) {
    if (input.size > 0) names.push_back(text_of(input));
  }
  for (const auto* attribute : all_of(onnx_NodeProto_attribute, node)) {
    if (const auto* graph = onnx_AttributeProto_g(attribute)) add_outer_names(graph, names);
  }
  return names;
}

}  // namespace

std::string label_of(const onnx_NodeProto* node) {
  const auto outputs = all_of(onnx_NodeProto_output, node);
  const std::string_view name = text_of(onnx_NodeProto_name(node));
  const std::string op = quote(text_of(onnx_NodeProto_op_type(node)));
  return fmt::format("node {} ({})",
                     quote(name.empty() && !outputs.empty() ? text_of(outputs[0]) : name),
                     op.substr(1, op.size() - 2));
}

std::vector<const onnx_NodeProto*> in_running_order(
    NodeProtos nodes, const std::function<bool(std::string_view)>& is_constant) {
  enum class State { waiting, open, done };
  struct Entry {
    Names unvisited;
    bool reads_constants_only = true;
    State state = State::waiting;
  };
  std::vector<Entry> entries;
  std::unordered_map<std::string_view, std::size_t> producers;
  for (const auto* node : nodes) {
    Entry& entry = entries.emplace_back(Entry{names_read_by(node)});
    std::ranges::reverse(entry.unvisited);
    entry.reads_constants_only = std::ranges::all_of(entry.unvisited, [&](std::string_view name) {
      const auto producer = producers.find(name);
      return producer == producers.end() ? is_constant(name)
                                         : entries[producer->second].reads_constants_only;
    });
    for (const upb_StringView output : all_of(onnx_NodeProto_output, node)) {
      if (output.size > 0 && !producers.emplace(text_of(output), entries.size() - 1).second)
        refuse("{} is the output of two nodes", quote(text_of(output)));
    }
  }

  std::vector<const onnx_NodeProto*> order;
  const auto visit = [&](std::size_t root) {
    for (std::vector<std::size_t> path{root}; !path.empty();) {
      Entry& entry = entries[path.back()];
      if (entry.unvisited.empty()) {
        if (entry.state != State::done) order.push_back(nodes[path.back()]);
        entry.state = State::done;
        path.pop_back();
        continue;
      }
      entry.state = State::open;
      const auto producer = producers.find(entry.unvisited.back());
      entry.unvisited.pop_back();
      if (producer == producers.end()) continue;
      if (entries[producer->second].state == State::open)
        refuse("the graph has a cycle through {}", label_of(nodes[producer->second]));
      path.push_back(producer->second);
    }
  };
  for (const bool constants_too : {false, true}) {
    for (std::size_t node = 0; node < nodes.size(); ++node) {
      if (constants_too || !entries[node].reads_constants_only) visit(node);
    }
  }
  return order;
}

}  // namespace kbay::onnx
