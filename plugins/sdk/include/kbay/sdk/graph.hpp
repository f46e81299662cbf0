// Reading a kbay_graph.
#pragma once

#include <kbay/plugin.h>

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <kbay/sdk/boundary.hpp>
#include <span>
#include <string_view>

namespace kbay::sdk {

using Sizes = std::span<const std::int64_t>;

inline Sizes shape(const kbay_tensor& tensor) {
  return {tensor.shape, static_cast<std::size_t>(tensor.rank)};
}
inline Sizes strides(const kbay_tensor& tensor) {
  return {tensor.strides, static_cast<std::size_t>(tensor.rank)};
}
inline std::span<const std::int32_t> inputs(const kbay_node& node) {
  return {node.inputs, static_cast<std::size_t>(node.input_count)};
}
inline std::span<const std::int32_t> outputs(const kbay_node& node) {
  return {node.outputs, static_cast<std::size_t>(node.output_count)};
}

namespace internal {
struct DTypeTraits {
  const char* name;
  std::int64_t bytes;
  bool is_float;
};
/// Indexed by kbay_dtype.
inline constexpr DTypeTraits kDTypes[] = {
    {"", 0, false},    {"f64", 8, true},  {"f32", 4, true}, {"f16", 2, true},   {"bf16", 2, true},
    {"i64", 8, false}, {"i32", 4, false}, {"u8", 1, false}, {"bool", 1, false}, {"i8", 1, false}};
}  // namespace internal

inline bool is_known(kbay_dtype dtype) {
  return dtype > 0 && dtype < std::ssize(internal::kDTypes);
}
inline bool is_float(kbay_dtype dtype) {
  return is_known(dtype) && internal::kDTypes[dtype].is_float;
}
inline bool is_half(kbay_dtype dtype) { return dtype == KBAY_F16 || dtype == KBAY_BF16; }
inline bool escapes(const kbay_tensor& tensor) { return (tensor.flags & KBAY_TENSOR_ESCAPES) != 0; }

/// The dtype's name in graph text.
inline const char* name_of(kbay_dtype dtype) {
  return is_known(dtype) ? internal::kDTypes[dtype].name : "a later release's type";
}

inline std::int64_t size_of(kbay_dtype dtype) {
  if (!is_known(dtype)) throw Failure(KBAY_UNSUPPORTED, "a type is of a later release");
  return internal::kDTypes[dtype].bytes;
}

inline std::int64_t element_count(const kbay_tensor& tensor) {
  std::int64_t count = 1;
  for (const std::int64_t size : shape(tensor)) count *= size;
  return count;
}

/// The alignment of an address `offset` bytes past one that is aligned to `alignment`.
inline std::int64_t alignment_at(std::int64_t offset, std::int64_t alignment) {
  return (offset | alignment) & -(offset | alignment);
}

/// Whether the tensor is contiguous in row-major order.
inline bool is_dense(const kbay_tensor& tensor) {
  std::int64_t expected = 1;
  for (int axis = tensor.rank - 1; axis >= 0; expected *= tensor.shape[axis--]) {
    if (tensor.shape[axis] != 1 && tensor.strides[axis] != expected) return false;
  }
  return true;
}

inline bool same_shape(const kbay_tensor& a, const kbay_tensor& b) {
  return std::equal(a.shape, a.shape + a.rank, b.shape, b.shape + b.rank);
}

inline bool is_one_of(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::find(names.begin(), names.end(), name) != names.end();
}

/// The integers of an attribute, or an empty span if it is missing.
inline Sizes attribute(const kbay_node& node, std::string_view name) {
  for (const kbay_attribute* entry : std::span(node.attributes, node.attribute_count)) {
    if (entry->name == name) return {entry->ints, static_cast<std::size_t>(entry->count)};
  }
  return {};
}

/// The value of a real attribute, or 0.
inline double real_attribute(const kbay_node& node, std::string_view name) {
  for (const kbay_attribute* entry : std::span(node.attributes, node.attribute_count)) {
    if (entry->name == name) return entry->real;
  }
  return 0;
}

/// The buffer's address. Only for a device with KBAY_DEVICE_POINTERS.
template <class T = char>
T* address(const kbay_buffer& buffer) {
  return reinterpret_cast<T*>(static_cast<char*>(buffer.handle) + buffer.offset);
}

class Graph {
 public:
  explicit Graph(const kbay_graph& graph) : graph_(&graph) {}

  [[nodiscard]] int node_count() const { return graph_->node_count; }
  [[nodiscard]] int tensor_count() const { return graph_->tensor_count; }
  [[nodiscard]] const kbay_node& node(int index) const { return *graph_->nodes[index]; }
  [[nodiscard]] const kbay_tensor& tensor(int index) const { return *graph_->tensors[index]; }
  [[nodiscard]] std::string_view op(int index) const { return node(index).op; }
  [[nodiscard]] const kbay_tensor& input(int index, int which = 0) const {
    return tensor(node(index).inputs[which]);
  }
  [[nodiscard]] const kbay_tensor& output(int index, int which = 0) const {
    return tensor(node(index).outputs[which]);
  }

  /// Whether the node is one of `ops`, has no attribute outside `attributes`, and has only dtypes
  /// that this SDK knows. A newer runtime may add ops, attributes and dtypes.
  [[nodiscard]] bool matches(int index, std::initializer_list<std::string_view> ops,
                             std::initializer_list<std::string_view> attributes = {}) const {
    return is_one_of(op(index), ops) && understands(index, attributes);
  }

  [[nodiscard]] bool understands(int index,
                                 std::initializer_list<std::string_view> attributes) const {
    const kbay_node& entry = node(index);
    const auto typed = [&](std::int32_t id) { return is_known(tensor(id).dtype); };
    return std::all_of(entry.inputs, entry.inputs + entry.input_count, typed) &&
           std::all_of(entry.outputs, entry.outputs + entry.output_count, typed) &&
           std::all_of(
               entry.attributes, entry.attributes + entry.attribute_count,
               [&](const kbay_attribute* given) { return is_one_of(given->name, attributes); });
  }

 private:
  const kbay_graph* graph_;
};

}  // namespace kbay::sdk
