// What an op is. Each is defined once, in its family's file under ops/.
#pragma once

#include <functional>
#include <kbay/graph.hpp>
#include <optional>
#include <span>

#include "base/message.hpp"

struct kbay_op;

namespace kbay::detail {

struct Type {
  DType dtype = DType::f32;
  Shape shape{};

  bool operator==(const Type&) const = default;
};

struct Attribute : std::variant<bool, std::int64_t, double, Shape, DType> {
  using variant::variant;

  Attribute() = default;
  // GCC 12's own copy of such a variant crashes if the list cannot be allocated.
  Attribute(const Attribute& other)
      : variant(std::visit([](const auto& value) { return variant(value); }, other)) {}
  Attribute(Attribute&&) = default;
  Attribute& operator=(const Attribute&) = default;
  Attribute& operator=(Attribute&&) = default;
  ~Attribute() = default;
};

class Attributes {
 public:
  using Entry = std::pair<std::string_view, Attribute>;  // the names are the ops' own, and static

  Attributes() = default;
  Attributes(std::initializer_list<Entry> entries) : entries_(entries) {}

  [[nodiscard]] const Attribute* find(std::string_view name) const;
  void set(std::string_view name, Attribute value);
  template <class T>
  [[nodiscard]] const T& get(std::string_view name) const {
    return std::get<T>(*find(name));
  }
  [[nodiscard]] auto begin() const { return entries_.begin(); }
  [[nodiscard]] auto end() const { return entries_.end(); }

 private:
  std::vector<Entry> entries_;
};

enum class AttributeKind {
  boolean,
  integer,
  number,
  integers,
  dtype,
  /// An optional operand. The attribute is a bool that says whether it is there. Those that are
  /// follow the other inputs, in the order of their attributes.
  tensor,
};

struct AttributeDef {
  std::string_view name;
  AttributeKind kind;
  std::optional<Attribute> fallback{};
};

struct Backward;
struct OpDef;

/// One use of an op, on its way into a graph.
struct Call {
  const OpDef& op;
  std::shared_ptr<GraphData> graph;
  std::vector<Value> inputs;
  Attributes attributes;

  [[nodiscard]] Type type(std::size_t input) const;
  /// Replaces an input, which may be a plain number, by a tensor of `dtype`.
  void convert(std::size_t input, DType dtype);
  /// `axis` counted from the front.
  [[nodiscard]] std::size_t axis(std::int64_t axis, const Shape& shape) const;
  /// Refuses an input that is not of a floating type.
  [[nodiscard]] Type floating(std::size_t input) const;
  /// Converts a float beside one of `dtype`, unless it has that type or its f32 for a half type.
  void convert_beside(std::size_t input, DType dtype);
  /// Converts an input of an integer type to i64, and refuses any other.
  void convert_indices(std::size_t input, std::string_view name);
  /// Makes a number attribute a double. `false` stands for one that was not given.
  double real(std::string_view name, double otherwise = 0);
  /// A number attribute as a plain number.
  [[nodiscard]] Value number(std::string_view name) const;
  /// The attribute `axis`, counted from the front of the first input.
  [[nodiscard]] std::int64_t own_axis() const;
  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const;
};

/// Where a view's elements lie, relative to the first element of what it views.
struct ViewLayout {
  Strides strides;
  std::int64_t offset = 0;
};

enum class OpKind {
  pointwise,
  compute,  ///< any other op that engines run
  view,
  literal,
  overwrite,
};

/// How an engine's result may differ from the exact one. docs/numerics.md gives the bounds.
enum class Rounding {
  exact,
  cast,
  arithmetic,
  elementary,
  periodic,  ///< as elementary, but the result need not be monotonic between two near inputs
  gated,
  accumulated,
  as_decomposed,
  normwise
};

/// The strides of a result of rank 4 that is not an output of the graph.
enum class MemoryOrder {
  dense,
  channels_last,
  channels_as_inputs,  ///< last if they are in an input
  heads_as_queries,    ///< [B,S,H,D] in memory if the first input is
};

/// The types in which autocast gives an op its inputs.
enum class Autocast {
  original,
  follows,  ///< as they come
  low,
};

using Shapes = std::vector<Shape>;

/// An input that holds indices, which have to be below a limit.
struct IndexInput {
  std::size_t input;
  std::int64_t limit;
};

struct OpDef {
  static constexpr std::size_t kAny = 1U << 30;

  std::string_view name;
  OpKind kind = OpKind::compute;
  std::size_t min_inputs = 1;
  std::size_t max_inputs = 1;
  std::vector<AttributeDef> attributes{};
  /// Checks the call, promotes its inputs, normalizes its attributes, and gives the outputs' types.
  std::vector<Type> (*infer)(Call&) = nullptr;
  /// For a call that is only shorthand: what it stands for. Empty leaves the node as it is.
  std::vector<Value> (*expand)(const Call&) = nullptr;
  /// The shape to which an input is broadcast before engines see it.
  Shape (*operand_shape)(const Shape& input, const Shape& output) = nullptr;
  /// For a view; empty if these strides allow none.
  std::optional<ViewLayout> (*view)(const Shape& from, const Strides& strides, const Shape& to,
                                    const Attributes&) = nullptr;
  /// For a composite: the same results from simpler ops.
  std::function<std::vector<Value>(const std::vector<Value>&, const Attributes&)> decompose{};
  /// Each element of the first output combines this many terms. By default, one.
  std::int64_t (*terms)(const Shapes& inputs, const Shape& output, const Attributes&) = nullptr;
  /// The axis of the first output whose every index needs only the same index of this axis of an
  /// input, if there is one. It lets a check take a sample. A pointwise op need not say.
  std::optional<std::size_t> (*carries)(std::size_t input, std::size_t axis, const Shapes& inputs,
                                        const Attributes&) = nullptr;
  std::optional<IndexInput> (*indices)(const Shapes& inputs, const Attributes&) = nullptr;
  double flops_per_term = 1;
  Rounding rounding = Rounding::exact;
  /// The input whose weights an engine may round to a half type before it adds them up.
  std::optional<std::size_t> weighted_input{};
  MemoryOrder order = MemoryOrder::dense;
  /// Without one, a composite is differentiated through its decomposition.
  std::vector<Value> (*gradient)(const Backward&) = nullptr;
  Autocast autocast = Autocast::original;
  /// On a half type, an engine may round what goes into and out of its later matmuls to that type.
  bool rounds_between_products = false;
  /// All ranks run it together, so it is never fused, raced, reordered or dropped.
  bool is_collective = false;
  /// Engines usually fuse the pointwise ops that follow it.
  bool takes_epilogue = false;
  const kbay_op* definition = nullptr;  ///< of an op that is not the runtime's own

  /// Whether an engine runs it.
  [[nodiscard]] bool computes() const {
    return kind == OpKind::pointwise || kind == OpKind::compute;
  }
};

template <class... Parts>
void Call::refuse(const Parts&... parts) const {
  detail::refuse(op.name, ": ", parts...);
}

const OpDef* find_op(std::string_view name);
const OpDef& op_named(std::string_view name);
std::vector<std::string_view> op_names();

std::vector<OpDef> matrix_ops();
std::vector<OpDef> pointwise_ops();
std::vector<OpDef> reduce_ops();
std::vector<OpDef> view_ops();
std::vector<OpDef> assemble_ops();
std::vector<OpDef> state_ops();
std::vector<OpDef> index_ops();
std::vector<OpDef> normalize_ops();
std::vector<OpDef> convolution_ops();
std::vector<OpDef> pooling_ops();
std::vector<OpDef> attention_ops();
std::vector<OpDef> row_gradient_ops();
std::vector<OpDef> training_ops();
std::vector<OpDef> collective_ops();
std::vector<OpDef> pointwise_shorthand_ops();
std::vector<OpDef> statistics_ops();
std::vector<OpDef> sorting_ops();
std::vector<OpDef> rearrange_ops();
std::vector<OpDef> creation_ops();
std::vector<OpDef> gather_ops();

/// An op that always expands into others as the graph is built, so no engine ever sees it.
OpDef shorthand(std::string_view name, std::size_t inputs, std::vector<AttributeDef> attributes,
                decltype(OpDef::expand) expand);

/// OpDef::carries, for an op that mixes elements only along its attribute `axis`.
std::optional<std::size_t> carries_all_but_axis(std::size_t input, std::size_t axis,
                                                const Shapes& inputs, const Attributes& attributes);

/// Adds a node to `graph`.
std::vector<Value> apply(const std::shared_ptr<GraphData>& graph, const OpDef& op,
                         std::vector<Value> inputs, const Attributes& attributes = {});
/// Adds a node to the graph of its inputs.
std::vector<Value> apply_all(std::string_view op, std::vector<Value> inputs,
                             const Attributes& attributes = {});
inline Value apply_one(std::string_view op, std::vector<Value> inputs,
                       const Attributes& attributes = {}) {
  return apply_all(op, std::move(inputs), attributes).front();
}

/// A tensor of rank 0 that holds `number`.
Value literal(const std::shared_ptr<GraphData>& graph, const Number& number, DType dtype);
/// The i64 numbers from 0 to `size` - 1, in the graph of `sibling`.
Value iota(const Value& sibling, std::int64_t size);
/// 64 bits that depend on both integers, and pass for random.
Value random_bits(const Value& key, const Value& counter);
/// `indices`, after a run has made sure that they are below `limit`.
Value checked_indices(const Value& indices, std::int64_t limit);
/// `gather`, for indices that are known to be in range.
Value gather_unchecked(const Value& x, const Value& index, std::int64_t axis);
/// `index_copy` with a list of indices for each index of the first axis.
Value batched_index_copy(const Call& call);
/// `x`, of rank 1, with axes of size 1 around it.
Value along_axis(const Value& x, std::size_t axis, std::size_t rank);
/// `x` in the type in which it is computed.
Value widened(const Value& x);
/// Appends an optional operand, and sets its attribute.
void add_operand(std::vector<Value>& inputs, Attributes& attributes, std::string_view name,
                 const std::optional<Value>& operand);

}  // namespace kbay::detail
