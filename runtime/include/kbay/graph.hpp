#pragma once

#include <concepts>
#include <kbay/types.hpp>
#include <map>
#include <memory>
#include <string_view>
#include <variant>

namespace kbay {

namespace detail {
struct Access;
struct GraphData;
using Number = std::variant<bool, std::int64_t, double>;
}  // namespace detail

class Graph;

/// A symbolic tensor in a graph, or a scalar number, which takes the dtype of the tensor that it is
/// combined with.
class KBAY_API Value {
 public:
  Value() = default;
  template <std::floating_point T>
  Value(T number) : number_(static_cast<double>(number)), id_(kNumber) {}
  template <std::integral T>
  Value(T number)
      : number_(static_cast<std::conditional_t<std::same_as<T, bool>, bool, std::int64_t>>(number)),
        id_(kNumber) {}

  [[nodiscard]] DType dtype() const;
  [[nodiscard]] Shape shape() const;
  /// The graph that this value belongs to. A scalar number has none.
  [[nodiscard]] Graph graph() const;

 private:
  friend struct detail::Access;
  static constexpr std::int32_t kUnset = -1;
  static constexpr std::int32_t kNumber = -2;
  std::shared_ptr<detail::GraphData> graph_;
  detail::Number number_;
  std::int32_t id_ = kUnset;
};

/// A named input or output of a graph or plan.
struct Port {
  std::string name{};
  TensorSpec spec{};
  /// For an output made by `overwrite`, the index of the input that it aliases.
  int overwrites = -1;
  /// For an input used as indices or lengths, the exclusive upper bound of its values; otherwise 0.
  std::int64_t index_limit = 0;
  /// For an input of bytes that the graph decodes, their format.
  BlockFormat format = BlockFormat::none;
};

/// Ops over tensors of known shape and dtype. A graph holds no data and is independent of any
/// backend. Copies refer to the same graph, and only one thread at a time may add to it.
class KBAY_API Graph {
 public:
  Graph();

  /// Parses graph text. A name that the text uses without declaring it is looked up in `known`. A
  /// declared name must agree with `known`, and takes its strides from there, if any. Errors show
  /// the line and column, prefixed by `source` if it is given.
  static Graph parse(std::string_view text, const std::map<std::string, TensorSpec>& known = {},
                     std::string_view source = {});
  /// As above. `sizes` gives values to named sizes, as in `x: f32[M,K]`, that `known` leaves open.
  static Graph parse(std::string_view text, const std::map<std::string, TensorSpec>& known,
                     std::string_view source, const std::map<std::string, std::int64_t>& sizes);

  Value input(const std::string& name, const TensorSpec& spec);
  void output(const std::string& name, const Value& value, const Strides& strides = {});

  [[nodiscard]] std::vector<Port> inputs() const;
  [[nodiscard]] std::vector<Port> outputs() const;
  /// Text that `parse` turns back into this graph.
  [[nodiscard]] std::string to_text() const;

 private:
  friend struct detail::Access;
  std::shared_ptr<detail::GraphData> data_;
};

/// Adds context to errors. While the scope is alive, an error from an op on this thread shows
/// `name` and the source line that created the scope. Scopes nest.
class KBAY_API ErrorScope {
 public:
  explicit ErrorScope(std::string name = {}, const char* file = __builtin_FILE(),
                      int line = __builtin_LINE());
  ErrorScope(const ErrorScope&) = delete;
  ErrorScope& operator=(const ErrorScope&) = delete;
  ~ErrorScope();
};

}  // namespace kbay
