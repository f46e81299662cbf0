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

/// A tensor in a graph, or a plain number, which takes the type of the tensor that it meets.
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
  /// The graph that it belongs to. A plain number has none.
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
  int overwrites = -1;  ///< for an output made by `overwrite`, the input whose memory it is
  /// For an input that an op takes as indices or lengths, what they have to stay below; else 0.
  std::int64_t index_limit = 0;
};

/// Ops over tensors of known shape and type. It holds no data and knows no backend.
/// Copies refer to the same graph, which one thread at a time may extend.
class KBAY_API Graph {
 public:
  Graph();

  /// Reads graph text. A name that the text uses without declaring it is looked up in `known`;
  /// one that it declares must agree with `known`, and takes any strides from there.
  /// Errors show the line and column, after `source` if that is given.
  static Graph parse(std::string_view text, const std::map<std::string, TensorSpec>& known = {},
                     std::string_view source = {});
  /// The same, with values for named sizes, as in `x: f32[M,K]`, that `known` does not fix.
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

/// While it lives, an error from an op on this thread says where it happened: it shows the name,
/// and the line of source that made the scope. Scopes nest.
class KBAY_API ErrorScope {
 public:
  explicit ErrorScope(std::string name = {}, const char* file = __builtin_FILE(),
                      int line = __builtin_LINE());
  ErrorScope(const ErrorScope&) = delete;
  ErrorScope& operator=(const ErrorScope&) = delete;
  ~ErrorScope();
};

}  // namespace kbay
