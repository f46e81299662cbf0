// What the translation of an op sees of its node.
#pragma once

#include <kbay/nn.hpp>

#include "errors.hpp"
#include "op.hpp"

namespace kbay::onnx {

/// A tensor while a block is being traced.
struct Symbol {
  const ElementType* type = nullptr;
  Shape shape{};
  Slot slot = kOmitted;      ///< the slot that first held it
  Tensor known{};            ///< its values, if the plan may depend on them
  bool is_constant = false;  ///< it follows from the model's constants alone
  bool is_in_frame = false;  ///< it exists before the plan runs
  std::optional<Value> value{};
};

/// The graph that a node is added to.
class GraphBuilder {
 public:
  virtual ~GraphBuilder() = default;
  /// A weight may have a narrower dtype than the model's; see ModelOptions::precision.
  virtual Value stored_value(Symbol& symbol) = 0;
  virtual Value constant(const Tensor& tensor) = 0;
  /// Quantized weights that `repack` makes from the constants of an instruction, once for a model.
  virtual Value blocks(const Instruction& instruction, BlockFormat format,
                       const std::function<Tensor()>& repack) = 0;
  /// An i64 scalar that differs from run to run.
  virtual Value seed() = 0;

  Graph graph;
};

/// Thrown when a translation needs the values of an input that is yet to be computed.
struct NeedsValues : std::exception {
  explicit NeedsValues(Slot needed) : slot(needed) {}
  Slot slot;
};

class Attributes {
 public:
  explicit Attributes(const Instruction& instruction) : instruction(instruction) {}

  [[nodiscard]] std::int64_t opset() const { return instruction.opset; }
  [[nodiscard]] bool has(std::string_view name) const {
    return instruction.attributes.contains(name);
  }

  template <class T>
  [[nodiscard]] T get(std::string_view name,
                      const std::optional<std::type_identity_t<T>>& fallback = std::nullopt) const {
    const auto found = instruction.attributes.find(name);
    if (found == instruction.attributes.end() && fallback) return *fallback;
    if (found == instruction.attributes.end()) refuse("it needs the attribute '{}'", name);
    if (!std::holds_alternative<T>(found->second))
      refuse("the attribute '{}' has the wrong type", name);
    return std::get<T>(found->second);
  }
  [[nodiscard]] std::int64_t integer(std::string_view name,
                                     std::optional<std::int64_t> fallback = {}) const;
  /// An integer from `least` to 2^31.
  [[nodiscard]] std::int64_t size(std::string_view name, std::int64_t least,
                                  std::optional<std::int64_t> fallback = {}) const;
  [[nodiscard]] bool flag(std::string_view name, bool fallback = false) const;
  [[nodiscard]] double real(std::string_view name, double fallback) const;
  /// A text that has to be one of `choices`. The first is the default.
  [[nodiscard]] std::string choice(std::string_view name,
                                   std::initializer_list<std::string_view> choices) const;

  const Instruction& instruction;
};

class Node : public Attributes {
 public:
  /// An omitted input is null.
  Node(const Instruction& instruction, const std::vector<Symbol*>& inputs, GraphBuilder& builder);

  [[nodiscard]] std::size_t input_count() const { return inputs_.size(); }
  [[nodiscard]] bool given(std::size_t input) const;
  [[nodiscard]] bool wants(std::size_t output) const;

  [[nodiscard]] Value operator[](std::size_t input) const;
  [[nodiscard]] std::optional<Value> optional(std::size_t input) const;
  /// Like operator[], but a weight keeps the dtype that it is stored in.
  [[nodiscard]] Value stored(std::size_t input) const {
    return builder_.stored_value(symbol(input));
  }
  [[nodiscard]] const Shape& shape(std::size_t input = 0) const { return symbol(input).shape; }
  [[nodiscard]] std::int64_t rank(std::size_t input = 0) const { return std::ssize(shape(input)); }
  [[nodiscard]] const ElementType& type(std::size_t input = 0) const { return *symbol(input).type; }
  [[nodiscard]] DType dtype(std::size_t input = 0) const { return type(input).dtype; }
  /// The attribute "axis", as an axis of the first input.
  [[nodiscard]] std::int64_t axis(std::optional<std::int64_t> fallback = {}) const;

  // The values of an input. If they are not known yet, the plan ends before this node.
  [[nodiscard]] bool is_known(std::size_t input) const { return bool(symbol(input).known); }
  [[nodiscard]] bool is_constant(std::size_t input) const {
    return is_known(input) && symbol(input).is_constant;
  }
  [[nodiscard]] const Tensor& known(std::size_t input) const;
  [[nodiscard]] Shape integers(std::size_t input) const;
  [[nodiscard]] std::vector<double> reals(std::size_t input) const;
  /// A list that was an attribute in early opsets, and is an input in later ones. It may be empty.
  [[nodiscard]] Shape list(std::string_view attribute, std::size_t input) const;

  [[nodiscard]] const Graph& graph() const { return builder_.graph; }
  [[nodiscard]] Value constant(const Tensor& tensor) const { return builder_.constant(tensor); }
  [[nodiscard]] Value blocks(BlockFormat format, const std::function<Tensor()>& repack) const {
    return builder_.blocks(instruction, format, repack);
  }
  [[nodiscard]] Value seed() const { return builder_.seed(); }
  /// 0, 1, ... size - 1.
  [[nodiscard]] Value positions(std::int64_t size, DType dtype = DType::i64) const;

  /// The type of the results that have its dtype. By default, that of the first input.
  const ElementType* result_type = nullptr;
  /// `result_type` applies to no more results than this.
  std::size_t typed_results = kVariadic;

 private:
  [[nodiscard]] Symbol& symbol(std::size_t input) const;

  const std::vector<Symbol*>& inputs_;
  GraphBuilder& builder_;
};

/// What an op that runs on the host sees of its node.
class HostCall : public Attributes {
 public:
  using RunBlock = std::function<TypedTensors(const Block&, Frame)>;

  HostCall(const Instruction& instruction, TypedTensors inputs, RunBlock run_block)
      : Attributes(instruction), inputs(std::move(inputs)), run_block(std::move(run_block)) {}

  [[nodiscard]] bool given(std::size_t input) const {
    return input < inputs.size() && inputs[input].tensor;
  }
  [[nodiscard]] const Tensor& operator[](std::size_t input) const;

  TypedTensors inputs;  ///< followed by those that a body captures
  RunBlock run_block;
};

}  // namespace kbay::onnx
