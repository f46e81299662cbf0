// Interprets small graphs. Floats are computed as doubles and integers as i64, and each result is
// then converted to its dtype.
#include <kbay/evaluate.hpp>
#include <numeric>

#include "base/access.hpp"
#include "base/dtype.hpp"
#include "base/layout.hpp"
#include "graph/graph_data.hpp"
#include "graph/ops/pointwise_table.hpp"

namespace kbay {

using namespace detail;

namespace {

constexpr std::int64_t kMostEvaluated = 64;

std::int64_t integer_quotient(std::int64_t a, std::int64_t b) {
  return b == 0 || b == -1 ? static_cast<std::int64_t>(std::uint64_t(a) * std::uint64_t(b)) : a / b;
}

std::int64_t integer_remainder(std::int64_t a, std::int64_t b) {
  return b == 0 || b == -1 ? 0 : a % b;
}

/// The result of a formula that the table or this file lacks.
struct NoFormula {};
constexpr auto kNoFormula = [](auto...) { return NoFormula(); };

template <class T>
using Formula = T (*)(T, T, T);

template <class T, class Function>
Formula<T> as_formula(Function) {
  if constexpr (std::is_same_v<std::invoke_result_t<Function, T, T, T>, NoFormula>) {
    return nullptr;
  } else {
    return [](T a, T b, T c) { return static_cast<T>(Function()(a, b, c)); };
  }
}

// NOLINTBEGIN(readability-identifier-naming): the table's formulas use these names
namespace formulas {

using std::acos, std::acosh, std::asin, std::asinh, std::atan, std::atan2, std::atanh, std::ceil,
    std::cos, std::cosh, std::erf, std::exp, std::expm1, std::fabs, std::floor, std::fmod, std::log,
    std::log1p, std::pow, std::rint, std::sin, std::sinh, std::sqrt, std::tan, std::tanh,
    std::trunc, std::isfinite, std::isinf;
using T = std::int64_t;
using U = std::uint64_t;
constexpr NoFormula none;
constexpr auto integer_power = kNoFormula;
constexpr auto random_bits = kNoFormula;
NoFormula operator*(double, NoFormula) { return {}; }

struct Row {
  std::string_view op;
  Formula<double> on_reals;
  Formula<T> on_integers;
};

#define TYPED(function) kNoFormula
#define KBAY_FORMULA(T, text) \
  as_formula<T>(              \
      []([[maybe_unused]] T a, [[maybe_unused]] T b, [[maybe_unused]] T c) { return (text); })
#define KBAY_POINTWISE(name, operands, rule, rounding, cost, domain, derivatives, parts, real, \
                       whole)                                                                  \
  {#name, KBAY_FORMULA(double, real), KBAY_FORMULA(T, whole)},
const Row kRows[] = {
#include "graph/ops/pointwise_table.inc"
};
#undef KBAY_POINTWISE
#undef KBAY_FORMULA
#undef TYPED

}  // namespace formulas
// NOLINTEND(readability-identifier-naming)

template <class T>
Formula<T> formula_of(std::string_view op) {
  const auto* const row = std::ranges::find(formulas::kRows, op, &formulas::Row::op);
  if (row == std::end(formulas::kRows)) return nullptr;
  if constexpr (std::is_integral_v<T>) {
    return row->on_integers;
  } else {
    return row->on_reals;
  }
}

/// One node, on operands that are converted to T.
template <class T>
class Evaluation {
 public:
  Evaluation(const Node& node, const std::vector<Tensor>& operands, const Shape& shape)
      : node_(node), operands_(operands), shape_(shape) {}

  [[nodiscard]] std::optional<std::vector<T>> values() const {
    constexpr std::pair<std::string_view, std::string_view> kReductions[] = {{"sum", "add"},
                                                                             {"max", "maximum"},
                                                                             {"min", "minimum"},
                                                                             {"any", "maximum"},
                                                                             {"all", "minimum"}};
    const std::string_view op = node_.op->name;
    if (op == "concat") return concatenated();
    if (op == "index_select") return selected();
    for (const auto& [reduction, combiner] : kReductions) {
      if (op == reduction) return reduced(formula_of<T>(combiner));
    }
    const Formula<T> formula = formula_of<T>(op);
    if (formula == nullptr) return std::nullopt;
    std::vector<std::vector<T>> inputs;
    for (const Tensor& operand : operands_) {
      const ViewLayout spread =
          op_named("broadcast").view(operand.shape(), operand.strides(), shape_, {}).value();
      inputs.push_back(operand.view(shape_, spread.strides).to_vector<T>());
    }
    std::vector<T> results = inputs[0];
    for (std::size_t i = 0; i < results.size(); ++i)
      results[i] = formula(inputs[0][i], inputs[inputs.size() / 2][i], inputs.back()[i]);
    return results;
  }

 private:
  [[nodiscard]] std::int64_t axis() const { return node_.attributes.get<std::int64_t>("axis"); }
  [[nodiscard]] std::int64_t outer() const {
    return element_count({shape_.begin(), shape_.begin() + axis()});
  }

  [[nodiscard]] std::vector<T> concatenated() const {
    std::vector<T> results;
    for (std::int64_t line = 0; line < outer(); ++line) {
      for (const Tensor& operand : operands_) {
        const std::vector<T> part = operand.to_vector<T>();
        const std::int64_t length = operand.size() / outer();
        results.insert(results.end(), part.begin() + line * length,
                       part.begin() + (line + 1) * length);
      }
    }
    return results;
  }

  [[nodiscard]] std::optional<std::vector<T>> selected() const {
    const std::vector<T> source = operands_[0].to_vector<T>();
    const std::int64_t size = operands_[0].shape()[axis()];
    const std::int64_t length = element_count({shape_.begin() + axis() + 1, shape_.end()});
    std::vector<T> results;
    for (std::int64_t line = 0; line < outer(); ++line) {
      for (const std::int64_t index : operands_[1].to_vector<std::int64_t>()) {
        if (index < 0 || index >= size) return std::nullopt;  // a plan will report it
        const auto first = source.begin() + (line * size + index) * length;
        results.insert(results.end(), first, first + length);
      }
    }
    return results;
  }

  [[nodiscard]] std::optional<std::vector<T>> reduced(Formula<T> combine) const {
    const Shape& from = operands_[0].shape();
    if (operands_[0].size() == 0) return std::nullopt;
    Shape kept = from;
    for (const std::int64_t reduced : node_.attributes.get<Axes>("axes")) kept[reduced] = 1;
    const Strides strides =
        op_named("broadcast").view(kept, dense_strides(kept), from, {}).value().strides;
    std::vector<T> results;
    for (std::int64_t i = 0; const T term : operands_[0].to_vector<T>()) {
      const Shape position = position_of(i++, from);
      const std::int64_t place =
          std::inner_product(position.begin(), position.end(), strides.begin(), std::int64_t{0});
      if (place == std::ssize(results)) {
        results.push_back(term);
      } else {
        results[place] = combine(results[place], term, term);
      }
    }
    return results;
  }

  const Node& node_;
  const std::vector<Tensor>& operands_;
  const Shape& shape_;
};

template <class T>
Tensor computed_as(const Node& node, const std::vector<Tensor>& operands, const Type& type) {
  const std::optional<std::vector<T>> values = Evaluation<T>(node, operands, type.shape).values();
  return values ? Tensor::from(*values, type.shape).to_host(type.dtype) : Tensor();
}

/// Returns an empty Tensor for an op that is not known here.
Tensor result_of(const Node& node, const std::vector<Tensor>& operands, const Type& type) {
  const std::string_view op = node.op->name;
  if (element_count(type.shape) == 0) return Tensor::empty(type.dtype, type.shape);
  if (op == "iota") {
    std::vector<std::int64_t> positions(type.shape[0]);
    std::iota(positions.begin(), positions.end(), 0);
    return Tensor::from(positions, type.shape);
  }
  if (op == "constant") {
    return std::visit(
        [&]<class T>(const T& number) {
          if constexpr (std::is_arithmetic_v<T>)
            return Tensor::wrap(&number, {dtype_of<T>()}).to_host(type.dtype);
          return Tensor();
        },
        *node.attributes.find("value"));
  }
  if (op == "cast") return operands[0].to_host(type.dtype);
  if (node.op->kind == OpKind::view) {
    const Tensor& x = operands[0];
    const auto layout = node.op->view(x.shape(), x.strides(), type.shape, node.attributes);
    return layout ? x.view(type.shape, layout->strides, layout->offset)
                  : x.to_host().view(type.shape);
  }
  const auto holds_floats = [](const Tensor& operand) { return is_float(operand.dtype()); };
  return std::ranges::any_of(operands, holds_floats)
             ? computed_as<double>(node, operands, type)
             : computed_as<std::int64_t>(node, operands, type);
}

}  // namespace

std::optional<Tensor> evaluate(const Value& value, const NamedTensors& inputs) {
  const Graph handle = value.graph();
  const GraphData& graph = *Access::data(handle);
  std::unordered_map<ValueId, Tensor> known;
  for (const auto& [name, tensor] : inputs) {
    const auto input = graph.input_names.find(name);
    if (input == graph.input_names.end()) continue;
    if (Type{tensor.dtype(), tensor.shape()} != graph.values[input->second].type ||
        !tensor.on_host())
      refuse("evaluate: input ", quote(name), " is not on the host, or has another dtype or shape");
    if (tensor.size() <= kMostEvaluated) known[input->second] = tensor;
  }
  for (const NodeId id : graph.ancestors({Access::id(value)}, [](ValueId) { return true; })) {
    const Node& node = graph.nodes[id];
    const Type& type = graph.values[node.outputs[0]].type;
    if (node.outputs.size() > 1 || element_count(type.shape) > kMostEvaluated) return std::nullopt;
    std::vector<Tensor> operands;
    for (const ValueId input : node.inputs) {
      if (!operands.emplace_back(known[input])) return std::nullopt;
    }
    known[node.outputs[0]] = result_of(node, operands, type);
  }
  const Tensor& result = known[Access::id(value)];
  return result ? std::optional(result.to_host()) : std::nullopt;
}

}  // namespace kbay
