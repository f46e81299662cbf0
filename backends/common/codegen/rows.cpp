// The engine for work along rows: it translates fused nodes to a RowProgram.
#include <fmt/format.h>

#include <functional>
#include <map>

#include "engines.hpp"
#include "formulas.hpp"
#include "padding.hpp"
#include "row_fusion.hpp"
#include "row_ops.hpp"

namespace kbay::codegen {
namespace {

class Translation {
 public:
  Translation(const sdk::Graph& graph, const RowFusion& fusion)
      : program(fusion.rows.shape, fusion.rows.axes, fusion.rows.real),
        graph_(graph),
        rows_(fusion.rows) {
    for (const int node : fusion.nodes) {
      const auto results = sdk::outputs(graph.node(node));
      if (is_column_sum(graph, node, rows_)) {
        program.write_column_sum(input(node, 0, Role::elements), operand(results[0], Role::list));
        continue;
      }
      const std::vector<int> computed = compute(node);
      const bool is_statistic = sdk::is_reduction(graph, node) ||
                                graph.op(node) == "cross_entropy" ||
                                !rows_.is_shape_of(graph.output(node));
      for (std::size_t i = 0; i < results.size(); ++i) {
        produced_[results[i]] = computed[i];
        if (sdk::leaves(graph, fusion.nodes, results[i]))
          program.write(computed[i],
                        operand(results[i], is_statistic ? Role::statistic : Role::elements));
      }
    }
  }

  RowProgram program;

 private:
  /// A tensor has a value for each element, for each row, or for each column.
  enum class Role { elements, statistic, list };

  [[nodiscard]] RowOperand operand(int id, Role role) const {
    const kbay_tensor& tensor = graph_.tensor(id);
    std::vector<Index> strides(rows_.shape.size());
    const bool has_every_axis = tensor.rank == std::ssize(strides);
    for (Index axis = 0, own = 0; role != Role::list && axis < std::ssize(strides); ++axis) {
      if (role == Role::elements || !rows_.has_axis(axis)) strides[axis] = tensor.strides[own];
      if (has_every_axis || !rows_.has_axis(axis)) ++own;
    }
    if (role == Role::list) strides.back() = tensor.strides[tensor.rank - 1];
    const bool is_uniform =
        role == Role::elements && tensor.producer < 0 &&
        std::ranges::all_of(rows_.axes, [&](Index axis) { return strides[axis] == 0; });
    return {{{id}, tensor.dtype, tensor.alignment}, strides, role == Role::statistic || is_uniform};
  }

  int input(int node, int position, Role role) {
    const int id = graph_.node(node).inputs[position];
    if (const auto known = produced_.find(id); known != produced_.end()) return known->second;
    const kbay_tensor& tensor = graph_.tensor(id);
    const auto [entry, is_new] = loaded_.try_emplace({id, role});
    if (is_new)
      entry->second = tensor.literal != nullptr
                          ? program.literal(tensor.dtype, literal_bits(tensor))
                          : program.read(operand(id, role));
    return entry->second;
  }

  /// A fused operand of a composite op is rounded as a stored one would be, so that a norm and its
  /// gradient see the same values whichever of them is fused.
  int rounded_input(int node, int position) {
    const int value = input(node, position, Role::elements);
    const kbay_tensor& tensor = graph_.input(node, position);
    if (tensor.producer < 0 || !sdk::is_half(tensor.dtype)) return value;
    return program.compute(tensor.dtype,
                           conversion(RowProgram::name(value), KBAY_F32, tensor.dtype), {value});
  }

  int pointwise(int node) {
    const kbay_dtype dtype = graph_.output(node).dtype;
    const Role role = rows_.is_shape_of(graph_.output(node)) ? Role::elements : Role::statistic;
    std::vector<int> inputs;
    std::vector<std::string> names;
    for (int i = 0; i < graph_.node(node).input_count; ++i)
      names.push_back(RowProgram::name(inputs.emplace_back(input(node, i, role))));
    const kbay_dtype from = graph_.input(node, graph_.node(node).input_count - 1).dtype;
    if (const int exponent = small_exponent(graph_, node); exponent > 0)
      return program.compute(
          dtype,
          fmt::format(fmt::runtime(exponent == 2 ? "{0} * {0}" : "{0} * {0} * {0}"), names[0]),
          inputs);
    return program.compute(dtype,
                           graph_.op(node) == "cast" ? conversion(names[0], from, dtype)
                                                     : formula(graph_.op(node), from, names),
                           inputs);
  }

  std::vector<int> compute(int node) {
    const std::string_view op = graph_.op(node);
    const kbay_node& raw = graph_.node(node);
    if (op == "broadcast") return {input(node, 0, Role::statistic)};
    if (is_pointwise(graph_, node)) return {pointwise(node)};
    if (sdk::is_reduction(graph_, node))
      return {
          add_reduction(program, op, graph_.output(node).dtype, input(node, 0, Role::elements))};
    const int first = op.ends_with("_grad") ? 1 : 0;
    const int x = rounded_input(node, first);
    if (op.ends_with("softmax")) return {add_softmax(program, x, op == "log_softmax")};
    if (op.starts_with("cross_entropy")) {
      const int id = input(node, first + 1, Role::statistic);
      const Index ignored = sdk::attribute(raw, "ignore_index")[0];
      return {first == 0 ? add_cross_entropy(program, x, id, ignored)
                         : add_cross_entropy_grad(program, input(node, 0, Role::statistic), x, id,
                                                  ignored)};
    }
    const Norm norm{op.starts_with("layer"), sdk::real_attribute(raw, "eps"), x,
                    input(node, first + 1, Role::list)};
    if (first == 0)
      return {
          add_norm(program, norm,
                   raw.input_count > 2 ? std::optional(input(node, 2, Role::list)) : std::nullopt)};
    const auto [dx, terms] = add_norm_grad(program, norm, rounded_input(node, 0));
    return {dx, terms};
  }

  sdk::Graph graph_;
  const Rows& rows_;
  std::map<int, int> produced_;
  std::map<std::pair<int, Role>, int> loaded_;
};

bool has_op(const sdk::Graph& graph, const sdk::Nodes& nodes, std::string_view start) {
  return std::ranges::any_of(nodes, [&](int node) { return graph.op(node).starts_with(start); });
}

void offer(const sdk::Proposal& proposal, const RowFusion& fusion, const RowProgram& program) {
  const sdk::Graph& graph = proposal.graph;
  const kbay_device_info& device = *proposal.target.device;
  Index elements = 1;
  for (const Index size : fusion.rows.shape) elements *= size;
  // Plain sums of whole tensors, as in a gradient's norm, are better left to be batched.
  if (elements == program.length() && !has_op(graph, fusion.nodes, "broadcast") &&
      std::ranges::none_of(fusion.nodes, std::bind_front(is_row_composite, graph)))
    return proposal.decline("it leaves a reduction of everything to the pointwise engine");
  // One block handles a whole row, so a few long rows cannot fill the GPU. A strided row costs a
  // whole memory sector per element.
  constexpr double kBlocksThatFill = 256;
  const auto row_bytes = static_cast<double>(program.length() * sdk::size_of(fusion.rows.real));
  const double alone = 2 * row_bytes * kBlocksThatFill / device.bytes_per_second;
  sdk::Offer made{
      .nodes = fusion.nodes,
      .seconds = std::max(sdk::estimate_seconds(graph, fusion.nodes, 0, device), alone) +
                 8 * program.strided_bytes() / device.bytes_per_second +
                 (program.has_column_sums() ? device.launch_seconds : 0),
      .notes = KBAY_NOTE_CAPTURABLE |
               (has_op(graph, fusion.nodes, "cross_entropy") ? unsigned{KBAY_NOTE_MAY_FAULT} : 0U),
      .layouts = padded_like_inputs(graph, fusion.nodes)};
  if (fusion.rows.axes.size() > 1) made.layouts.clear();  // they would no longer be evenly spaced
  proposal.offer(made);
  if (!proposal.wants_every_offer() || elements < kElementsWorthTuning) return;
  const std::vector<Index> choices = program.choices_of_held();
  for (const Index held : std::span(choices).subspan(1)) {
    made.knobs = fmt::format("held={}", held);
    proposal.offer(made);
  }
}

}  // namespace

void propose_rows(const sdk::Proposal& proposal) {
  const sdk::Graph& graph = proposal.graph;
  // If a fusion needs too many registers, it is tried without its column sums, and then shorter.
  for (int limit = graph.node_count(); limit > 0;) {
    std::optional<RowFusion> fusion;
    for (const bool with_column_sums : {true, false}) {
      fusion = find_row_fusion(graph, limit, with_column_sums);
      if (!fusion) break;
      const RowProgram program = Translation(graph, *fusion).program;
      if (!program.choices_of_held().empty()) return offer(proposal, *fusion, program);
    }
    limit = fusion ? fusion->nodes.back() : 0;
  }
  proposal.decline("it runs softmax, the norms, cross-entropy and reductions, with pointwise ops");
}

Program lower_rows(const sdk::Graph& graph, const sdk::Knobs& knobs) {
  constexpr std::size_t kLongestName = 56;
  const std::optional<RowFusion> fusion = find_row_fusion(graph, graph.node_count(), true);
  if (!fusion || std::ssize(fusion->nodes) != graph.node_count())
    throw sdk::Failure(KBAY_UNSUPPORTED, "it did not offer this step");
  const RowProgram program = Translation(graph, *fusion).program;
  const std::vector<Index> choices = program.choices_of_held();
  const auto held =
      knobs.contains("held") ? std::ranges::find(choices, knobs.at("held")) : choices.begin();
  if (held == choices.end())
    throw sdk::Failure(KBAY_UNSUPPORTED, "it cannot hold so much of a row");
  std::string name = "kbay_rows";
  for (const int node : fusion->nodes) {
    if (name.size() < kLongestName && graph.op(node) != "broadcast")
      name += fmt::format("_{}", graph.op(node));
  }
  return program.lower(name, *held);
}

}  // namespace kbay::codegen
