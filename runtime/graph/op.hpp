// The definition of an op. Each op is defined once, in its family's file under ops/.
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

struct Attribute : std::variant<bool, std::int64_t, double, Shape, DType, std::string> {
  using variant::variant;

  Attribute() = default;
  // Works around GCC 12, whose variant copy constructor crashes if allocating the vector throws.
  Attribute(const Attribute& other)
      : variant(std::visit([](const auto& value) { return variant(value); }, other)) {}
  Attribute(Attribute&&) = default;
  Attribute& operator=(const Attribute&) = default;
  Attribute& operator=(Attribute&&) = default;
  ~Attribute() = default;
};

class Attributes {
 public:
  using Entry = std::pair<std::string_view, Attribute>;  // the names are static strings

  Attributes() = default;
  Attributes(std::initializer_list<Entry> entries)
      : entries_(std::make_shared<std::vector<Entry>>(entries)) {}

  [[nodiscard]] const Attribute* find(std::string_view name) const;
  void set(std::string_view name, Attribute value);
  template <class T>
  [[nodiscard]] const T& get(std::string_view name) const {
    return std::get<T>(*find(name));
  }
  [[nodiscard]] const Entry* begin() const { return entries_ ? entries_->data() : nullptr; }
  [[nodiscard]] const Entry* end() const { return begin() + (entries_ ? entries_->size() : 0); }

 private:
  // Copied on write, because planning copies each node several times.
  std::shared_ptr<std::vector<Entry>> entries_;
};

enum class AttributeKind {
  boolean,
  integer,
  number,
  integers,
  dtype,
  /// An optional operand. The attribute is a bool that says whether it is present. Present operands
  /// follow the other inputs, in the order of their attributes.
  tensor,
  text,  ///< only for an op that expands, since neither engines nor printed graphs have text
};

struct AttributeDef {
  std::string_view name;
  AttributeKind kind;
  std::optional<Attribute> fallback{};
};

/// Whether a keyword in a call means this attribute. PyTorch has both spellings of each of these.
bool names_attribute(std::string_view keyword, std::string_view attribute);

struct Backward;
struct OpDef;

/// A call of an op, while it is being validated and added to a graph.
struct Call {
  const OpDef& op;
  std::shared_ptr<GraphData> graph;
  std::vector<Value> inputs;
  Attributes attributes;

  [[nodiscard]] Type type(std::size_t input) const;
  /// Replaces an input, which may be a scalar number, by a tensor of `dtype`.
  void convert(std::size_t input, DType dtype);
  /// Normalizes a possibly negative `axis`.
  [[nodiscard]] std::size_t axis(std::int64_t axis, const Shape& shape) const;
  /// Returns an input's Type, and throws if its dtype is not floating-point.
  [[nodiscard]] Type floating(std::size_t input) const;
  /// Converts a float input to the compute dtype of `dtype`, unless it already has `dtype`.
  void convert_to_match(std::size_t input, DType dtype);
  /// Converts an integer input to i64, and throws for any other dtype.
  void convert_indices(std::size_t input, std::string_view name);
  /// Converts a number attribute to a double. If it is `false` (not given), it becomes `otherwise`.
  double real(std::string_view name, double otherwise = 0);
  /// A number attribute as a scalar Value.
  [[nodiscard]] Value number(std::string_view name) const;
  /// The optional operand of this name.
  [[nodiscard]] std::optional<Value> operand(std::string_view name) const;
  /// The attribute `axis`, normalized for the rank of the first input.
  [[nodiscard]] std::int64_t own_axis() const;
  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const;
};

/// The strides and offset of a view, relative to the first element of its base.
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
  periodic,  ///< like elementary, but not necessarily monotonic between nearby inputs
  gated,
  accumulated,
  as_decomposed,
  normwise
};

/// The memory format of a rank-4 intermediate result.
enum class MemoryOrder {
  dense,
  channels_last,
  channels_as_inputs,  ///< channels-last if any input is
  heads_as_queries,    ///< [B,S,H,D] in memory if the first input is
};

/// The dtypes in which autocast passes an op its inputs.
enum class Autocast {
  original,
  follows,  ///< whatever dtypes the inputs have after autocast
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
  /// Validates the call, promotes its inputs, normalizes its attributes, and returns the output
  /// dtypes and shapes.
  std::vector<Type> (*infer)(Call&) = nullptr;
  /// Expands a shorthand call into other ops. An empty result keeps the node as it is.
  std::vector<Value> (*expand)(const Call&) = nullptr;
  /// The shape to which an input is broadcast before engines see it.
  Shape (*operand_shape)(const Shape& input, const Shape& output) = nullptr;
  /// For a view op: the view's layout, or nullopt if these strides cannot express it.
  std::optional<ViewLayout> (*view)(const Shape& from, const Strides& strides, const Shape& to,
                                    const Attributes&) = nullptr;
  /// For a composite op: computes the same results from simpler ops.
  std::function<std::vector<Value>(const std::vector<Value>&, const Attributes&)> decompose{};
  /// The number of terms reduced into each element of the first output (K for matmul). By default
  /// 1.
  std::int64_t (*terms)(const Shapes& inputs, const Shape& output, const Attributes&) = nullptr;
  /// The axis of the first output that this input axis maps to one-to-one, as a batch axis does, if
  /// there is one. The correctness check samples along such axes. Not needed for pointwise ops.
  std::optional<std::size_t> (*output_axis_of)(std::size_t input, std::size_t axis,
                                               const Shapes& inputs, const Attributes&) = nullptr;
  std::optional<IndexInput> (*indices)(const Shapes& inputs, const Attributes&) = nullptr;
  double flops_per_term = 1;
  Rounding rounding = Rounding::exact;
  /// The input to a weighted sum, such as attention's V, whose weights an engine may round to f16
  /// or bf16.
  std::optional<std::size_t> weighted_input{};
  MemoryOrder order = MemoryOrder::dense;
  /// The gradient rule. Without one, a composite is differentiated through its decomposition.
  std::vector<Value> (*gradient)(const Backward&) = nullptr;
  Autocast autocast = Autocast::original;
  /// With f16 or bf16 inputs, an engine may round the operands and results of the op's later
  /// matmuls to that dtype.
  bool rounds_between_products = false;
  /// All ranks run it together, so it is never fused, autotuned, reordered or removed.
  bool is_collective = false;
  /// Engines usually fuse the pointwise ops that follow it.
  bool takes_epilogue = false;
  /// Its engines take any strides for the outer axes, so a concat of its results needs no copy.
  bool writes_into_concat = false;
  BlockFormat block_format = BlockFormat::none;  ///< of its last input
  const kbay_op* definition = nullptr;           ///< set for a custom op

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
std::vector<OpDef> spatial_ops();
std::vector<OpDef> resampling_ops();
std::vector<OpDef> einsum_ops();
std::vector<OpDef> index_nd_ops();
std::vector<OpDef> recurrent_ops();
std::vector<OpDef> fourier_ops();
std::vector<OpDef> quantization_ops();
std::vector<OpDef> block_ops();

/// An op that always expands into others as the graph is built, so no engine ever sees it.
OpDef shorthand(std::string_view name, std::size_t inputs, std::vector<AttributeDef> attributes,
                decltype(OpDef::expand) expand);

/// The place of `given` among `choices`. Otherwise the error names `op`, `what` and the choices.
std::size_t choice_of(std::string_view op, std::string_view what, std::string_view given,
                      std::initializer_list<std::string_view> choices);

/// An OpDef::output_axis_of for an op that combines elements only along its attribute `axis`.
std::optional<std::size_t> same_axis_unless_scanned(std::size_t input, std::size_t axis,
                                                    const Shapes& inputs,
                                                    const Attributes& attributes);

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
/// A counter-based RNG: 64 pseudo-random bits from a key and a counter.
Value random_bits(const Value& key, const Value& counter);
/// `indices`, with a run-time check that they are below `limit`.
Value checked_indices(const Value& indices, std::int64_t limit);
/// `gather`, for indices that are known to be in range.
Value gather_unchecked(const Value& x, const Value& index, std::int64_t axis);
/// `index_copy` with a separate list of indices for each entry of the first axis.
Value batched_index_copy(const Call& call);
/// Reshapes the vector `x` to `rank` axes, all of size 1 except `axis`.
Value along_axis(const Value& x, std::size_t axis, std::size_t rank);
/// Casts `x` to its compute dtype, which is f32 for f16 and bf16.
Value widened(const Value& x);
/// Appends an optional operand, and sets its attribute.
void add_operand(std::vector<Value>& inputs, Attributes& attributes, std::string_view name,
                 const std::optional<Value>& operand);

}  // namespace kbay::detail
