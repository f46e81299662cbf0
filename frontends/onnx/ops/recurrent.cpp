// RNN, GRU and LSTM.
#include <strings.h>

#include "node.hpp"
#include "ops/activations.hpp"
#include "ops/shapes.hpp"

namespace kbay::onnx {
namespace {

using Function = std::function<Value(const Value&)>;

struct Layer {
  Recurrent (*run)(const Value&, const Value&, const Value&, const RecurrentOptions&);
  Axes gates;  ///< ONNX's position of each gate, in PyTorch's order
  std::vector<std::string> activations;
};

/// `lists` holds the parameters that are not taken yet: the alphas, and the betas.
Function named_activation(const std::string& name, std::array<std::span<const double>, 2>& lists) {
  using X = const Value&;
  std::vector<Activation> known{
      {"Affine", {{"alpha", 1}, {"beta", 0}}, [](X x, double a, double b) { return a * x + b; }},
      {"Relu", {}, [](X x, double, double) { return relu(x); }},
      {"ScaledTanh",
       {{"alpha", 1}, {"beta", 1}},
       [](X x, double a, double b) { return a * tanh(b * x); }},
      {"Sigmoid", {}, [](X x, double, double) { return sigmoid(x); }},
      {"Softplus", {}, [](X x, double, double) { return softplus(x); }},
      {"Tanh", {}, [](X x, double, double) { return tanh(x); }}};
  std::ranges::copy(activations(), std::back_inserter(known));
  for (const Activation& activation : known) {
    if (strcasecmp(name.c_str(), std::string(activation.name).c_str()) != 0) continue;
    std::array<double, 2> numbers{};
    for (std::size_t i = 0; i < activation.parameters.size(); ++i) {
      numbers[i] = lists[i].empty() ? activation.parameters[i].second : lists[i].front();
      if (!lists[i].empty()) lists[i] = lists[i].subspan(1);
    }
    return [numbers, apply = activation.apply](X x) { return apply(x, numbers[0], numbers[1]); };
  }
  unsupported("the activation {} is not supported", quote(name));
}

/// Those of all directions, one after the other.
std::vector<Function> chosen_activations(const Node& node, const Layer& layer,
                                         std::size_t directions) {
  const auto alphas = node.get<std::vector<double>>("activation_alpha", std::vector<double>());
  const auto betas = node.get<std::vector<double>>("activation_beta", std::vector<double>());
  std::array<std::span<const double>, 2> lists{alphas, betas};
  const auto names = node.get<std::vector<std::string>>("activations", layer.activations);
  const std::size_t count = layer.activations.size();
  std::vector<Function> functions;
  for (std::size_t i = 0; i < directions * count; ++i) {
    const Function function =
        named_activation(names.at(node.has("activations") ? i : i % count), lists);
    const double bound = node.real("clip", 0);
    const bool is_of_cell_state = i % count == 2;
    functions.push_back(!node.has("clip") || is_of_cell_state ? function : [=](const Value& x) {
      return function(clamp(x, -bound, bound));
    });
  }
  return functions;
}

Value in_gate_order(const Value& stacked, const Axes& order) {
  const std::int64_t size = exact_quotient(stacked.shape().at(0), std::ssize(order));
  Values gates;
  for (const std::int64_t gate : order)
    gates.push_back(slice(stacked, 0, gate * size, (gate + 1) * size));
  return concat(gates);
}

Results recurrent_layer(const Node& node, const Layer& layer) {
  if (node.flag("input_forget")) unsupported("input_forget is not supported");
  const std::string direction = node.choice("direction", {"forward", "reverse", "bidirectional"});
  const std::int64_t directions = direction == "bidirectional" ? 2 : 1;
  const std::vector<Function> functions = chosen_activations(node, layer, directions);
  const auto time_major = [&](const Value& x) {
    return node.flag("layout") ? permute(x, {1, 0, 2}) : x;
  };
  Values outputs;
  Values hidden;
  Values cells;
  for (std::int64_t side = 0; side < directions; ++side) {
    const auto own = [&](std::size_t input) { return element_at(node[input], 0, side); };
    RecurrentOptions options{.lengths = node.optional(4),
                             .reverse = direction == "reverse" || side == 1,
                             .reset_first = !node.flag("linear_before_reset")};
    if (node.given(3)) {
      const Value biases = reshape(own(3), {2, -1});
      options.input_bias = in_gate_order(element_at(biases, 0, 0), layer.gates);
      options.hidden_bias = in_gate_order(element_at(biases, 0, 1), layer.gates);
    }
    if (node.given(5)) options.hidden = element_at(time_major(node[5]), 0, side);
    if (node.given(6)) options.cell = element_at(time_major(node[6]), 0, side);
    if (node.given(7)) options.peepholes = in_gate_order(own(7), {0, 2, 1});
    options.activations.assign(functions.begin() + side * std::ssize(layer.activations),
                               functions.end());
    const Recurrent result = layer.run(time_major(node[0]), in_gate_order(own(1), layer.gates),
                                       in_gate_order(own(2), layer.gates), options);
    outputs.push_back(unsqueeze(result.outputs, 1));
    hidden.push_back(unsqueeze(result.hidden, 0));
    if (layer.run == lstm) cells.push_back(unsqueeze(result.cell, 0));
  }
  const Value y = concat(outputs, 1);
  Results results{node.flag("layout") ? permute(y, {2, 0, 1, 3}) : y, time_major(concat(hidden))};
  if (layer.run == lstm) results.push_back(time_major(concat(cells)));
  return results;
}

}  // namespace

Ops recurrent_ops() {
  const std::string common =
      "activation_alpha activation_beta activations clip direction hidden_size layout ";
  return {
      {"GRU", 6, common + "linear_before_reset",
       [](Node& node) { return recurrent_layer(node, {gru, {1, 0, 2}, {"Sigmoid", "Tanh"}}); }},
      {"LSTM", 8, common + "input_forget",
       [](Node& node) {
         return recurrent_layer(node, {lstm, {0, 2, 3, 1}, {"Sigmoid", "Tanh", "Tanh"}});
       }},
      {"RNN", 6, common, [](Node& node) { return recurrent_layer(node, {rnn, {0}, {"Tanh"}}); }}};
}

}  // namespace kbay::onnx
