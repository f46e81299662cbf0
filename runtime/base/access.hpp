#pragma once

#include <kbay/graph.hpp>
#include <utility>

namespace kbay::detail {

/// Gives the runtime access to the private members of the public handle classes.
struct Access {
  template <class Handle>
  static auto& data(Handle& handle) {
    return handle.data_;
  }

  template <class Handle, class Data>
  static Handle make(Data data) {
    Handle handle;
    handle.data_ = std::move(data);
    return handle;
  }

  static Value value(std::shared_ptr<GraphData> graph, std::int32_t id) {
    Value value;
    value.graph_ = std::move(graph);
    value.id_ = id;
    return value;
  }
  static const std::shared_ptr<GraphData>& graph(const Value& value) { return value.graph_; }
  static std::int32_t id(const Value& value) { return value.id_; }
  /// Null unless the value is a scalar number.
  static const Number* number(const Value& value) {
    return value.id_ == Value::kNumber ? &value.number_ : nullptr;
  }
};

}  // namespace kbay::detail
