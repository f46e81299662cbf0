#include "graph/op.hpp"

#include <algorithm>
#include <kbay/ops.hpp>

#include "base/access.hpp"
#include "base/dtype.hpp"
#include "base/layout.hpp"
#include "graph/defined_ops.hpp"
#include "graph/error_context.hpp"
#include "graph/graph_data.hpp"

namespace kbay::detail {
namespace {

const std::map<std::string_view, OpDef>& registry() {
  // Never destroyed, because a static plan that points into it may outlive it.
  static const auto* const ops = [] {
    auto* all = new std::map<std::string_view, OpDef>;
    for (auto family :
         {matrix_ops,     pointwise_ops,    reduce_ops,    view_ops,        assemble_ops,
          state_ops,      index_ops,        normalize_ops, convolution_ops, pooling_ops,
          attention_ops,  row_gradient_ops, training_ops,  collective_ops,  pointwise_shorthand_ops,
          statistics_ops, sorting_ops,      rearrange_ops, creation_ops,    gather_ops,
          spatial_ops,    resampling_ops,   einsum_ops,    index_nd_ops,    recurrent_ops,
          fourier_ops,    quantization_ops, block_ops}) {
      for (OpDef& op : family()) all->emplace(op.name, std::move(op));
    }
    return all;
  }();
  return *ops;
}

void check_inputs(const Call& call) {
  const OpDef& op = call.op;
  std::size_t count = call.inputs.size();
  for (const AttributeDef& attribute : op.attributes) {
    if (attribute.kind == AttributeKind::tensor && call.attributes.get<bool>(attribute.name))
      --count;
  }
  if (count < op.min_inputs || count > op.max_inputs) {
    call.refuse("takes ", op.min_inputs, op.max_inputs > op.min_inputs ? " or more" : "",
                op.max_inputs == 1 ? " operand" : " operands", ", and got ", count);
  }
  for (const Value& input : call.inputs) {
    if (Access::number(input) != nullptr) continue;
    if (!Access::graph(input)) call.refuse("an operand is an empty Value");
    if (Access::graph(input) != call.graph) call.refuse("the operands belong to different graphs");
  }
}

/// Shape inference for a shorthand op. The ops that it expands into validate the call.
std::vector<Type> no_types(Call& call) {
  const auto is_number = [](const Value& input) { return Access::number(input) != nullptr; };
  if (!call.inputs.empty() && std::ranges::all_of(call.inputs, is_number))
    call.convert(0, call.inputs[0].dtype());
  return {};
}

std::vector<Value> add_call(Call& call) {
  const OpDef& op = call.op;
  GraphData& graph = *call.graph;
  check_inputs(call);
  std::vector<Type> types = op.infer(call);
  for (const Type& type : types) {
    try {
      validate_shape(type.shape);
    } catch (const Error& error) {
      fail(error.code(), op.name, ": ", error.what());
    }
  }

  if (op.expand != nullptr) {
    Marks marks = graph.marks;
    if (marks.written_as.empty() && op.name != "grad" && op.name != "autocast")
      marks.written_as = op.name;
    const MarkScope scope(graph, marks);
    if (std::vector<Value> results = op.expand(call); !results.empty()) return results;
  }

  Node node{.op = &op,
            .attributes = std::move(call.attributes),
            .line = graph.current_line,
            .marks = graph.marks};
  for (std::size_t i = 0; i < call.inputs.size(); ++i) {
    if (Access::number(call.inputs[i]) != nullptr) call.convert(i, call.inputs[i].dtype());
    node.inputs.push_back(Access::id(call.inputs[i]));
  }
  std::vector<Value> outputs;
  for (const ValueId id : graph.add(std::move(node), std::move(types)).outputs)
    outputs.push_back(Access::value(call.graph, id));
  return outputs;
}

/// Ops call other ops. Only the outermost call, the user's, adds context to an error.
struct CallDepth {
  static inline thread_local int depth = 0;
  CallDepth() { ++depth; }
  CallDepth(const CallDepth&) = delete;
  CallDepth& operator=(const CallDepth&) = delete;
  ~CallDepth() { --depth; }
};

}  // namespace

const Attribute* Attributes::find(std::string_view name) const {
  for (const Entry& entry : *this) {
    if (entry.first == name) return &entry.second;
  }
  return nullptr;
}

void Attributes::set(std::string_view name, Attribute value) {
  if (entries_.use_count() != 1) entries_ = std::make_shared<std::vector<Entry>>(begin(), end());
  for (Entry& entry : *entries_) {
    if (entry.first == name) {
      entry.second = std::move(value);
      return;
    }
  }
  entries_->emplace_back(name, std::move(value));
}

OpDef shorthand(std::string_view name, std::size_t inputs, std::vector<AttributeDef> attributes,
                decltype(OpDef::expand) expand) {
  return {.name = name,
          .min_inputs = inputs,
          .max_inputs = inputs,
          .attributes = std::move(attributes),
          .infer = no_types,
          .expand = expand};
}

std::optional<std::size_t> same_axis_unless_scanned(std::size_t, std::size_t axis, const Shapes&,
                                                    const Attributes& attributes) {
  if (std::cmp_equal(axis, attributes.get<std::int64_t>("axis"))) return std::nullopt;
  return axis;
}

const OpDef* find_op(std::string_view name) {
  if (name.find('.') != std::string_view::npos) return find_defined_op(name);
  const auto found = registry().find(name);
  return found == registry().end() ? nullptr : &found->second;
}

const OpDef& op_named(std::string_view name) { return registry().at(name); }

std::vector<std::string_view> op_names() {
  std::vector<std::string_view> names;
  for (const auto& entry : registry()) names.push_back(entry.first);
  return names;
}

Type Call::type(std::size_t input) const { return {inputs[input].dtype(), inputs[input].shape()}; }

void Call::convert(std::size_t input, DType dtype) {
  const Number* number = Access::number(inputs[input]);
  inputs[input] = number != nullptr ? literal(graph, *number, dtype) : cast(inputs[input], dtype);
}

std::size_t Call::axis(std::int64_t axis, const Shape& shape) const {
  const auto rank = static_cast<std::int64_t>(shape.size());
  if (axis < -rank || axis >= rank) refuse("axis ", axis, " is out of range for shape ", shape);
  return static_cast<std::size_t>(axis < 0 ? axis + rank : axis);
}

Type Call::floating(std::size_t input) const {
  const Type found = type(input);
  if (!is_float(found.dtype))
    refuse("needs a floating type, and got ", found.dtype, ": cast the operand");
  return found;
}

void Call::convert_to_match(std::size_t input, DType dtype) {
  const DType own = floating(input).dtype;
  convert(input, own == dtype ? dtype : compute_type(dtype));
}

void Call::convert_indices(std::size_t input, std::string_view name) {
  const DType dtype = type(input).dtype;
  if (is_float(dtype) || dtype == DType::boolean)
    refuse(name, " needs an integer type, and is ", dtype);
  convert(input, DType::i64);
}

double Call::real(std::string_view name, double otherwise) {
  const Attribute& given = *attributes.find(name);
  double value = otherwise;
  if (const auto* whole = std::get_if<std::int64_t>(&given)) value = static_cast<double>(*whole);
  if (const auto* number = std::get_if<double>(&given)) value = *number;
  if (!std::isfinite(value) || given == Attribute(true)) refuse(name, " has to be a finite number");
  attributes.set(name, value);
  return value;
}

Value Call::number(std::string_view name) const {
  const Attribute& given = *attributes.find(name);
  if (const auto* whole = std::get_if<std::int64_t>(&given)) return *whole;
  if (const auto* flag = std::get_if<bool>(&given)) return *flag;
  return std::get<double>(given);
}

std::optional<Value> Call::operand(std::string_view name) const {
  std::size_t place = op.max_inputs;
  for (const AttributeDef& attribute : op.attributes) {
    if (attribute.kind != AttributeKind::tensor || !attributes.get<bool>(attribute.name)) continue;
    if (attribute.name == name) return inputs[place];
    ++place;
  }
  return std::nullopt;
}

std::size_t choice_of(std::string_view op, std::string_view what, std::string_view given,
                      std::initializer_list<std::string_view> choices) {
  const auto* const found = std::ranges::find(choices, given);
  if (found == choices.end())
    refuse(op, ": ", what, " is ", quote(given), ", and has to be one of ",
           join({choices.begin(), choices.end()}, ", "));
  return static_cast<std::size_t>(found - choices.begin());
}

std::int64_t Call::own_axis() const {
  return static_cast<std::int64_t>(axis(attributes.get<std::int64_t>("axis"), type(0).shape));
}

Value widened(const Value& x) { return cast(x, compute_type(x.dtype())); }

Value along_axis(const Value& x, std::size_t axis, std::size_t rank) {
  Shape shape(rank, 1);
  shape[axis] = x.shape()[0];
  return reshape(x, shape);
}

void add_operand(std::vector<Value>& inputs, Attributes& attributes, std::string_view name,
                 const std::optional<Value>& operand) {
  attributes.set(name, operand.has_value());
  if (operand) inputs.push_back(*operand);
}

Value literal(const std::shared_ptr<GraphData>& graph, const Number& number, DType dtype) {
  const Attribute value = std::visit([](auto plain) { return Attribute(plain); }, number);
  return apply(graph, op_named("constant"), {}, {{"value", value}, {"dtype", dtype}}).front();
}

std::vector<Value> apply(const std::shared_ptr<GraphData>& graph, const OpDef& op,
                         std::vector<Value> inputs, const Attributes& attributes) {
  Call call{op, graph, std::move(inputs), {}};
  for (const AttributeDef& attribute : op.attributes) {
    if (const Attribute* given = attributes.find(attribute.name)) {
      call.attributes.set(attribute.name, *given);
    } else if (attribute.fallback) {
      call.attributes.set(attribute.name, *attribute.fallback);
    } else {
      call.refuse("needs ", attribute.name, "=");
    }
  }

  const CallDepth nested;
  try {
    return add_call(call);
  } catch (const Error& error) {
    if (CallDepth::depth > 1) throw;
    const bool names_a_part =
        op.infer == no_types && !std::string_view(error.what()).starts_with(cat(op.name, ":"));
    // The parser shows the source line itself, so graph text needs no further context.
    fail(error.code(), names_a_part ? cat(op.name, ": ") : "", error.what(),
         graph->current_line == 0 ? context_of(call) : "");
  }
}

std::vector<Value> apply_all(std::string_view op, std::vector<Value> inputs,
                             const Attributes& attributes) {
  const auto tensor = std::find_if(inputs.begin(), inputs.end(), [](const Value& input) {
    return Access::graph(input) != nullptr;
  });
  if (tensor == inputs.end()) refuse(op, ": needs an operand that belongs to a graph");
  const std::shared_ptr<GraphData> graph = Access::graph(*tensor);
  return apply(graph, *find_op(op), std::move(inputs), attributes);
}

}  // namespace kbay::detail
