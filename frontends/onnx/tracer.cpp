#include "tracer.hpp"

#include <kbay/evaluate.hpp>
#include <unordered_set>

#include "node.hpp"

namespace kbay::onnx {
namespace {

constexpr std::int64_t kMostEvaluated = 64;  // the limit of kbay::evaluate

/// A graph for one node whose inputs are known.
class Evaluator : public GraphBuilder {
 public:
  Value stored_value(Symbol& symbol) override {
    return symbol.known ? constant(symbol.known) : next_input({symbol.type->dtype, symbol.shape});
  }
  Value constant(const Tensor& tensor) override {
    tensors[std::to_string(count_)] = tensor;
    return next_input({tensor.dtype(), tensor.shape()});
  }
  Value blocks(const Instruction&, BlockFormat format,
               const std::function<Tensor()>& repack) override {
    return next_input({.dtype = DType::u8, .shape = repack().shape(), .format = format});
  }
  Value seed() override { return next_input({DType::i64}); }

  NamedTensors tensors;

 private:
  Value next_input(const TensorSpec& spec) { return graph.input(std::to_string(count_++), spec); }

  int count_ = 0;
};

class Tracer : GraphBuilder {
 public:
  Tracer(const TraceContext& context, const Block& block, const Frame& frame)
      : context_(context), slots_(context.program.slots), block_(block), frame_(frame) {
    for (const auto& [slot, given] : frame)
      symbols_[slot] =
          std::make_shared<Symbol>(Symbol{given.type, given.tensor.shape(), slot,
                                          given.is_static ? given.tensor : Tensor(), false, true});
  }

  Segment trace(std::size_t position) && {
    segment_.is_whole_model = position == 0 && std::ranges::none_of(frame_, [](const auto& entry) {
                                return entry.second.is_static;
                              });
    try {
      while (position < block_.code.size()) {
        const Instruction& instruction = block_.code[position];
        if (instruction.op != nullptr && instruction.op->run_on_host != nullptr) break;
        position = within([&] { return instruction.label; },
                          [&] { return add(instruction, position + 1); });
      }
    } catch (const NeedsValues& need) {
      segment_.needed = need.slot;
    }
    segment_.end = position;
    finish();
    return std::move(segment_);
  }

 private:
  const std::shared_ptr<Symbol>& symbol_in(Slot slot) {
    if (slot == kOmitted) refuse("an input is missing");
    std::shared_ptr<Symbol>& symbol = symbols_[slot];
    if (const TypedTensor& constant = slots_[slot].constant; !symbol && constant.tensor)
      symbol = std::make_shared<Symbol>(
          Symbol{constant.type, constant.tensor.shape(), slot, constant.tensor, true});
    if (!symbol) refuse("{} has no value here", quote(slots_[slot].name));
    return symbol;
  }

  Value new_input(const std::string& name, const TensorSpec& spec, Segment::Input source) {
    segment_.inputs.push_back(std::move(source));
    std::string unique = name;
    while (!names_.insert(unique).second) unique += fmt::format("#{}", segment_.inputs.size());
    return graph.input(unique, spec);
  }

  /// One element becomes a number in the graph, which the passes can match.
  Value known_value(const Tensor& tensor, const std::string& name, bool is_constant) {
    if (tensor.size() == 0) return zeros(graph, tensor.shape(), tensor.dtype());
    if (tensor.size() == 1)
      return full(graph, tensor.shape(),
                  is_float(tensor.dtype()) ? Value(tensor.to_vector<double>()[0])
                                           : Value(tensor.to_vector<std::int64_t>()[0]),
                  tensor.dtype());
    // What follows from a constant is stored. That must not happen once for each input shape.
    const Tensor uploaded = context_.backend.upload(tensor);
    TensorSpec spec = planned_spec(uploaded);
    spec.constant = is_constant;
    return new_input(name, spec, {.held = is_constant ? uploaded.as_constant() : uploaded});
  }

  Value stored_value(Symbol& symbol) override {
    if (symbol.value) return *symbol.value;
    const SlotInfo& info = slots_[symbol.slot];
    if (!symbol.known) {
      symbol.value =
          new_input(info.name, planned_spec(frame_.at(symbol.slot).tensor), {symbol.slot});
    } else if (info.constant.tensor && symbol.known.size() > 1) {
      const Tensor weight = context_.weights.get(info);
      TensorSpec spec = planned_spec(weight);
      spec.constant = true;
      symbol.value = new_input(info.name, spec, {.held = weight});
    } else {
      symbol.value = known_value(symbol.known, info.name, symbol.is_constant);
    }
    return *symbol.value;
  }

  Value constant(const Tensor& tensor) override { return known_value(tensor, "evaluated", false); }

  Value blocks(const Instruction& instruction, BlockFormat format,
               const std::function<Tensor()>& repack) override {
    const Tensor weight = context_.weights.get(&instruction, repack);
    TensorSpec spec = planned_spec(weight);
    spec.constant = true;
    spec.format = format;
    return new_input(slots_[instruction.inputs[1]].name, spec, {.held = weight});
  }

  Value seed() override {
    if (!seed_) seed_ = new_input("random_seed", {.dtype = DType::i64, .alignment = 8}, {});
    return *seed_;
  }

  /// Returns the position of the next instruction.
  std::size_t add(const Instruction& instruction, std::size_t next) {
    switch (instruction.kind) {
      case Instruction::Kind::jump: return instruction.target;
      case Instruction::Kind::branch: {
        const std::vector<Symbol*> condition{symbol_in(instruction.inputs[0]).get()};
        return Node(instruction, condition, *this).integers(0).at(0) != 0 ? next
                                                                          : instruction.target;
      }
      case Instruction::Kind::copy:
        for (std::size_t i = 0; i < instruction.inputs.size(); ++i) {
          if (instruction.outputs[i] != kOmitted)
            symbols_[instruction.outputs[i]] = symbol_in(instruction.inputs[i]);
        }
        return next;
      case Instruction::Kind::op: add_op(instruction);
    }
    return next;
  }

  void add_op(const Instruction& instruction) {
    const unsigned traits = instruction.op->traits;
    std::vector<Symbol*> inputs;
    bool is_small_and_known = (traits & kRandom) == 0;
    bool is_constant = true;
    for (const Slot slot : instruction.inputs) {
      const Symbol* const input =
          inputs.emplace_back(slot == kOmitted ? nullptr : symbol_in(slot).get());
      if (input == nullptr) continue;
      if (!input->type->is_native && (traits & kAnyInteger) == 0)
        unsupported("the element type {} is not supported for this op", input->type->name);
      if ((traits & kReadsFirstOnly) != 0 && inputs.size() > 1) continue;
      is_constant = is_constant && input->is_constant;
      if ((traits & kReadsNoValues) == 0)
        is_small_and_known =
            is_small_and_known && input->known && input->known.size() <= kMostEvaluated;
    }
    if (is_small_and_known) {
      Evaluator evaluator;
      bool is_evaluated = true;
      for (Symbol* const result : translate(instruction, inputs, evaluator)) {
        result->known =
            evaluate(*std::exchange(result->value, {}), evaluator.tensors).value_or(Tensor());
        result->is_constant = is_constant;
        is_evaluated = is_evaluated && result->known;
      }
      if (is_evaluated) return;
    }
    translate(instruction, inputs, *this);
  }

  /// Returns the symbols of the outputs that the node asks for.
  std::vector<Symbol*> translate(const Instruction& instruction, const std::vector<Symbol*>& inputs,
                                 GraphBuilder& builder) {
    Node node(instruction, inputs, builder);
    const Results results = instruction.op->translate(node);
    std::vector<Symbol*> outputs;
    for (std::size_t i = 0; i < instruction.outputs.size(); ++i) {
      if (!node.wants(i)) continue;
      if (i >= results.size()) unsupported("output {} is not supported", i);
      const DType dtype = results[i].dtype();
      const bool has_result_type =
          i < node.typed_results && node.result_type != nullptr && node.result_type->dtype == dtype;
      const Slot slot = instruction.outputs[i];
      symbols_[slot] = std::make_shared<Symbol>(
          Symbol{.type = has_result_type ? node.result_type : &element_type(dtype),
                 .shape = results[i].shape(),
                 .slot = slot,
                 .value = results[i]});
      outputs.push_back(symbols_[slot].get());
    }
    return outputs;
  }

  /// Sorts the live symbols into the next frame, and plans those that have to be computed.
  void finish() {
    const Block& main = context_.program.main;
    // The model's outputs are the caller's to modify, so none may be an input or a constant.
    const bool is_final = &block_ == &main && segment_.end == main.code.size();
    segment_.is_whole_model = segment_.is_whole_model && is_final;
    Values results;
    for (const auto& [slot, symbol] : symbols_) {
      if (!symbol || !block_.is_live(slot, segment_.end) || slots_[slot].constant.tensor) continue;
      if (symbol->is_in_frame &&
          !(is_final && (symbol->known || std::ranges::count(main.inputs, symbol->slot) > 0))) {
        segment_.forwarded[slot] = symbol->slot;
      } else if (symbol->known && symbol->known.size() <= kMostEvaluated && !is_final) {
        segment_.evaluated[slot] = {symbol->known.to_host(), symbol->type, true};
      } else {
        const Value value = stored_value(*symbol);
        results.push_back(value.dtype() == symbol->type->dtype ? value
                                                               : cast(value, symbol->type->dtype));
        segment_.computed.emplace_back(slot, symbol->type);
      }
    }
    if (results.empty()) return segment_.inputs.clear();
    if (context_.options.precision) results = autocast(results, *context_.options.precision);
    for (std::size_t i = 0; i < results.size(); ++i) {
      std::string name = slots_[segment_.computed[i].first].name;
      while (!names_.insert(name).second) name += '#';
      graph.output(name, results[i]);
    }
    segment_.plan = context_.backend.plan(graph, context_.options.plan);
  }

  const TraceContext& context_;
  const std::vector<SlotInfo>& slots_;
  const Block& block_;
  const Frame& frame_;
  std::map<Slot, std::shared_ptr<Symbol>> symbols_;
  std::unordered_set<std::string> names_;
  std::optional<Value> seed_;
  Segment segment_;
};

}  // namespace

Tensor Weights::get(const SlotInfo& slot) {
  const Tensor& original = slot.constant.tensor;
  const bool narrows = precision_ && slot.is_weight && original.dtype() == DType::f32;
  return get(&slot, [&] { return narrows ? original.to_host(*precision_) : original; });
}

Tensor Weights::get(const void* key, const std::function<Tensor()>& make) {
  const std::scoped_lock lock(mutex_);
  Tensor& tensor = tensors_[key];
  if (tensor) return tensor;
  const Tensor uploaded = backend_.upload(make());
  return tensor = uploaded.spec().constant ? uploaded : uploaded.as_constant();
}

TensorSpec planned_spec(const Tensor& tensor) {
  // Few classes of alignment, so that a tensor's address seldom costs a new plan.
  TensorSpec spec = tensor.spec();
  spec.alignment = spec.alignment >= 64 ? 64 : (spec.alignment >= 16 ? 16 : size_of(spec.dtype));
  spec.constant = false;
  return spec;
}

Segment trace(const TraceContext& context, const Block& block, std::size_t start,
              const Frame& frame) {
  return Tracer(context, block, frame).trace(start);
}

}  // namespace kbay::onnx
