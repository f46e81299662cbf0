// The recurrent layers, unrolled over time.
#include <kbay/nn.hpp>

#include "graph/gradient.hpp"

namespace kbay {

using namespace detail;

namespace {

class RecurrentLayer {
 public:
  RecurrentLayer(std::string_view op, std::int64_t gates, const Value& x, const Value& w,
                 const Value& r, const RecurrentOptions& options)
      : options_(options), weights_(r) {
    const Shape steps = x.shape();
    if (steps.size() != 3 || r.shape().size() != 2)
      refuse(op, ": needs x as [T,B,I] and r as [", gates, "H,H], and got ", steps, " and ",
             r.shape());
    width_ = r.shape()[1];
    const auto require = [&](const char* name, const std::optional<Value>& given,
                             const Shape& shape) {
      if (given && given->shape() != shape)
        refuse(op, ": shape mismatch: ", name, " is ", given->shape(), ", and has to be ", shape);
    };
    require("r", r, {gates * width_, width_});
    require("w", w, {gates * width_, steps[2]});
    require("input_bias", options.input_bias, {gates * width_});
    require("hidden_bias", options.hidden_bias, {gates * width_});
    require("hidden", options.hidden, {steps[1], width_});
    require("cell", options.cell, {steps[1], width_});
    require("peepholes", options.peepholes, {3 * width_});
    require("lengths", options.lengths, {steps[1]});
    projected_ = matmul(x, transpose(w));
    if (options.input_bias) projected_ = projected_ + *options.input_bias;
    const Value nothing = zeros_like(projected_, {steps[1], width_});
    hidden = options.hidden.value_or(nothing);
    cell = options.cell.value_or(nothing);
  }

  /// `step` updates `hidden` and `cell` from the projected input of one step.
  Value unrolled(const std::function<void(const Value&)>& step) {
    const std::int64_t count = projected_.shape()[0];
    if (count == 0) return slice(projected_, 2, 0, width_);
    Values outputs(count);
    for (std::int64_t turn = 0; turn < count; ++turn) {
      const std::int64_t time = options_.reverse ? count - 1 - turn : turn;
      const auto [last_hidden, last_cell] = std::pair(hidden, cell);
      step(squeeze(slice(projected_, 0, time, time + 1), {0}));
      Value output = hidden;
      if (options_.lengths) {
        const Value is_running = unsqueeze(*options_.lengths, 1) > time;
        output = where(is_running, hidden, 0);
        hidden = where(is_running, hidden, last_hidden);
        cell = where(is_running, cell, last_cell);
      }
      outputs[time] = unsqueeze(output, 0);
    }
    return concat(outputs);
  }

  [[nodiscard]] Value gate(const Value& all, std::int64_t first, std::int64_t count = 1) const {
    return slice(all, -1, first * width_, (first + count) * width_);
  }

  /// What `state` adds to some gates.
  [[nodiscard]] Value feedback(const Value& state, std::int64_t first, std::int64_t count) const {
    const Value product = matmul(state, gate(transpose(weights_), first, count));
    return options_.hidden_bias ? product + gate(*options_.hidden_bias, first, count) : product;
  }

  [[nodiscard]] Value activated(std::size_t place, Value (*usual)(const Value&),
                                const Value& x) const {
    return place < options_.activations.size() ? options_.activations[place](x) : usual(x);
  }

  Value hidden;
  Value cell;

 private:
  const RecurrentOptions& options_;
  Value weights_;
  Value projected_;
  std::int64_t width_ = 0;
};

Values expand_recurrent(const Call& call) {
  const Attribute* const reset_first = call.attributes.find("reset_first");
  const RecurrentOptions options{call.operand("input_bias"),
                                 call.operand("hidden_bias"),
                                 call.operand("hidden"),
                                 call.operand("lengths"),
                                 call.operand("cell"),
                                 call.operand("peepholes"),
                                 call.attributes.get<bool>("reverse"),
                                 reset_first != nullptr && std::get<bool>(*reset_first)};
  const auto layer = call.op.name == "lstm" ? lstm : (call.op.name == "gru" ? gru : rnn);
  const auto [outputs, hidden, cell] =
      layer(call.inputs[0], call.inputs[1], call.inputs[2], options);
  return layer == lstm ? Values{outputs, hidden, cell} : Values{outputs, hidden};
}

}  // namespace

Recurrent rnn(const Value& x, const Value& w, const Value& r, const RecurrentOptions& options) {
  RecurrentLayer layer("rnn", 1, x, w, r, options);
  const Value outputs = layer.unrolled([&](const Value& input) {
    layer.hidden = layer.activated(0, tanh, layer.feedback(layer.hidden, 0, 1) + input);
  });
  return {outputs, layer.hidden};
}

Recurrent gru(const Value& x, const Value& w, const Value& r, const RecurrentOptions& options) {
  RecurrentLayer layer("gru", 3, x, w, r, options);
  const Value outputs = layer.unrolled([&](const Value& input) {
    const Value fed = layer.feedback(layer.hidden, 0, options.reset_first ? 2 : 3);
    const auto open = [&](std::int64_t gate) {
      return layer.activated(0, sigmoid, layer.gate(fed, gate) + layer.gate(input, gate));
    };
    const Value recalled = options.reset_first ? layer.feedback(open(0) * layer.hidden, 2, 1)
                                               : open(0) * layer.gate(fed, 2);
    const Value fresh = layer.activated(1, tanh, recalled + layer.gate(input, 2));
    const Value kept = open(1);
    layer.hidden = (1 - kept) * fresh + kept * layer.hidden;
  });
  return {outputs, layer.hidden};
}

Recurrent lstm(const Value& x, const Value& w, const Value& r, const RecurrentOptions& options) {
  RecurrentLayer layer("lstm", 4, x, w, r, options);
  const Value outputs = layer.unrolled([&](const Value& input) {
    const Value gates = layer.feedback(layer.hidden, 0, 4) + input;
    const auto open = [&](std::int64_t gate, std::int64_t peephole) {
      const Value own = layer.gate(gates, gate);
      return layer.activated(
          0, sigmoid,
          options.peepholes ? own + layer.gate(*options.peepholes, peephole) * layer.cell : own);
    };
    layer.cell =
        open(1, 1) * layer.cell + open(0, 0) * layer.activated(1, tanh, layer.gate(gates, 2));
    layer.hidden = open(3, 2) * layer.activated(2, tanh, layer.cell);
  });
  return {outputs, layer.hidden, layer.cell};
}

std::vector<OpDef> detail::recurrent_ops() {
  using enum AttributeKind;
  const auto layer = [](std::string_view name, std::vector<AttributeDef> own) {
    own.insert(own.begin(), {{"input_bias", tensor, false},
                             {"hidden_bias", tensor, false},
                             {"hidden", tensor, false},
                             {"lengths", tensor, false},
                             {"reverse", boolean, false}});
    return shorthand(name, 3, std::move(own), expand_recurrent);
  };
  return {layer("rnn", {}), layer("gru", {{"reset_first", boolean, false}}),
          layer("lstm", {{"cell", tensor, false}, {"peepholes", tensor, false}})};
}

}  // namespace kbay
