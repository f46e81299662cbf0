// Compiles a chain of nodes to a Program's instructions and registers.
#include <utility>

#include "graph/ops/pointwise_table.hpp"
#include "program.hpp"

namespace kbay::cpu {
namespace {

bool is_move(std::string_view op) { return op == "cast" || op == "copy"; }

// Uses the last input's compute dtype, since the first input of `where` is the condition.
kbay_dtype working_lane(const sdk::Graph& graph, int node) {
  return compute_dtype_of(graph.input(node, graph.node(node).input_count - 1).dtype);
}

bool is_literal(const kbay_tensor& tensor, float value) {
  if (tensor.literal == nullptr) return false;
  if (tensor.dtype == KBAY_F64) return *static_cast<const double*>(tensor.literal) == value;
  return tensor.dtype == KBAY_F32 && *static_cast<const float*>(tensor.literal) == value;
}

Index cost_of(std::string_view op) {
  if (op == "pow") return 32;
  const detail::PointwiseRow* const row = detail::find_pointwise_row(op);
  return op.starts_with("gelu") || (row != nullptr && row->cost >= detail::kVectorCost) ? 8 : 1;
}

/// Whether the op, computed in i32, can overflow an 8-bit dtype.
bool may_leave_range(std::string_view op) {
  using enum detail::DTypeRule;
  const detail::DTypeRule rule = detail::find_pointwise_row(op)->rule;
  return rule != predicate && rule != choice && rule != select;
}

Program::Chain chain_between(const sdk::Graph& graph, int first, int last, int given, int kept) {
  Program::Chain chain{{}, {}, given, kept};
  for (int node = first; node < last; ++node) chain.nodes.push_back(node);
  for (int id = 0; id < graph.tensor_count(); ++id) {
    if (graph.tensor(id).producer < last && sdk::escapes(graph.tensor(id)))
      chain.written.push_back(id);
  }
  return chain;
}

}  // namespace

class Program::Compiler {
 public:
  Compiler(Program& program, const sdk::Graph& graph, const Chain& chain, const Kernels& kernels)
      : program_(program),
        graph_(graph),
        chain_(chain),
        kernels_(kernels),
        value_of_(graph.tensor_count(), kNone) {}

  void compile() {
    const int given = chain_.given;
    if (given != kNone) read(given, compute_dtype_of(graph_.tensor(given).dtype), false);
    for (const int node : chain_.nodes) translate(node);
    if (chain_.kept != kNone) program_.kept_ = value(chain_.kept);
    for (const int id : chain_.written) write(id);
    protect_from_stores();
    fuse();
    assign_registers();
    if (ops_.empty()) program_.find_whole("copy", kernels_);
    if (ops_.size() == 1) program_.find_whole(ops_[0].name, kernels_);
  }

 private:
  struct Op {
    std::string_view name;
    kbay_dtype lane;
    Map map;
    std::vector<int> inputs;
    int result;
  };

  int new_value(kbay_dtype lane) {
    program_.widest_lane_ = std::max(program_.widest_lane_, sdk::size_of(lane));
    return value_count_++;
  }

  int add_operand(int tensor, kbay_dtype dtype, bool written) {
    program_.operands_.push_back({tensor, dtype, written});
    return static_cast<int>(program_.operands_.size()) - 1;
  }

  void read(int id, kbay_dtype dtype, bool uniform) {
    value_of_[id] = new_value(compute_dtype_of(dtype));
    (uniform ? program_.uniforms_ : program_.loads_)
        .push_back({add_operand(id, dtype, false), value_of_[id], dtype == compute_dtype_of(dtype),
                    sdk::size_of(dtype), kernels_.load(dtype)});
  }

  void write(int id) {
    const kbay_dtype dtype = graph_.tensor(id).dtype;
    program_.stores_.push_back({add_operand(id, dtype, true), value_of_[id],
                                dtype == compute_dtype_of(dtype), 0, nullptr, kernels_.store(dtype),
                                kernels_.streaming_store(dtype)});
  }

  int value(int id) {
    if (value_of_[id] == kNone) read(id, graph_.tensor(id).dtype, is_uniform(graph_.tensor(id)));
    return value_of_[id];
  }

  int emit(std::string_view name, kbay_dtype lane, std::vector<int> inputs) {
    return ops_
        .emplace_back(Op{name, lane, kernels_.map(name, lane), std::move(inputs), new_value(lane)})
        .result;
  }

  int emit_cast(int input, kbay_dtype lane, kbay_dtype to) {
    return ops_
        .emplace_back(
            Op{"cast", lane, kernels_.cast(lane, to), {input}, new_value(compute_dtype_of(to))})
        .result;
  }

  [[nodiscard]] bool is_read_again(int id) const {
    for (const int node : chain_.nodes) {
      const auto inputs = sdk::inputs(graph_.node(node));
      if (std::find(inputs.begin(), inputs.end(), id) != inputs.end()) return true;
    }
    return id == chain_.kept;
  }

  void translate(int node) {
    const std::string_view op = graph_.op(node);
    const kbay_dtype lane = working_lane(graph_, node);
    const kbay_dtype dtype = graph_.output(node).dtype;
    const auto ids = sdk::inputs(graph_.node(node));
    const int output = graph_.node(node).outputs[0];
    const int a = value(ids[0]);
    int& result = value_of_[output];
    if (is_move(op)) {
      result = a;
      if (op == "copy" || dtype == lane) return;
      const kbay_dtype source = sdk::is_half(dtype) ? KBAY_F32 : lane;
      if (source != lane) result = emit_cast(a, lane, source);
      // A final cast is free if the store does the same: it rounds halves, and wraps bytes.
      const bool is_as_stored =
          sdk::is_half(dtype) || (lane == KBAY_I32 && (dtype == KBAY_I8 || dtype == KBAY_U8));
      if (!is_as_stored || is_read_again(output)) result = emit_cast(result, source, dtype);
    } else if (op == "clamp" && sdk::is_float(dtype)) {
      const int low = value(ids[1]);
      const int high = value(ids[2]);
      result = emit("minimum", lane, {emit("maximum", lane, {a, low}), high});
    } else if (op == "pow" && is_literal(graph_.input(node, 1), 2)) {
      result = emit("mul", lane, {a, a});
    } else if (op == "pow" && is_literal(graph_.input(node, 1), 3)) {
      result = emit("mul", lane, {emit("mul", lane, {a, a}), a});
    } else {
      std::vector<int> inputs;
      for (const int id : ids) inputs.push_back(value(id));
      result = emit(op, lane, std::move(inputs));
      // A store keeps only the low byte, and a bool's must be 0 or 1.
      if (sdk::size_of(dtype) == 1 && may_leave_range(op) &&
          (dtype == KBAY_BOOL || is_read_again(output)))
        result = emit_cast(result, lane, dtype);
    }
  }

  // An input may be read in place, and an output may alias it. So an input that is passed straight
  // to one result is copied first, if another result could overwrite it.
  void protect_from_stores() {
    if (program_.stores_.size() + (program_.kept_ != kNone ? 1 : 0) < 2) return;
    const auto protect = [&](int& value) {
      for (const Transfer& load : program_.loads_) {
        if (load.value == value && load.is_compute_dtype)
          value = emit("copy", program_.operands_[load.operand].dtype, {value});
      }
    };
    for (Transfer& store : program_.stores_) protect(store.value);
    protect(program_.kept_);
  }

  [[nodiscard]] std::vector<int> count_uses() const {
    std::vector<int> uses(value_count_);
    for (const Op& op : ops_) {
      for (const int input : op.inputs) ++uses[input];
    }
    for (const Transfer& store : program_.stores_) ++uses[store.value];
    if (program_.kept_ != kNone) ++uses[program_.kept_];
    return uses;
  }

  /// Fuses mul + add into an FMA, FMA + GELU, and adds + ReLU, where such a loop exists.
  void fuse() {
    const std::vector<int> uses = count_uses();
    for (Op& op : ops_) {
      const auto absorb = [&](std::size_t input, std::string_view inner, std::string_view fused) {
        const auto producer = std::find_if(ops_.begin(), ops_.end(), [&](const Op& other) {
          return other.result == op.inputs[input];
        });
        const Map map = kernels_.map(fused, op.lane);
        if (map == nullptr || producer == ops_.end() || producer->name != inner ||
            uses[producer->result] != 1)
          return false;
        op.inputs.erase(op.inputs.begin() + static_cast<std::ptrdiff_t>(input));
        op.inputs.insert(op.inputs.begin(), producer->inputs.begin(), producer->inputs.end());
        op.name = fused;
        op.map = map;
        producer->map = nullptr;
        return true;
      };
      if (op.name == "add" && !absorb(0, "mul", "fma")) absorb(1, "mul", "fma");
      if (op.name == "relu" && absorb(0, "add", "relu of 2") && !absorb(0, "add", "relu of 3"))
        absorb(1, "add", "relu of 3");
      if (op.name == "gelu") absorb(0, "fma", "gelu_fma");
      if (op.name == "gelu_tanh") absorb(0, "fma", "gelu_tanh_fma");
    }
    std::erase_if(ops_, [](const Op& op) { return op.map == nullptr; });
  }

  void assign_registers() {
    std::vector<int> uses = count_uses();
    std::vector<int> register_of(value_count_, kNone);
    std::vector<int> free;
    for (Transfer& uniform : program_.uniforms_) {
      ++uses[uniform.value];  // an extra use keeps its register allocated
      uniform.value = register_of[uniform.value] = program_.register_count_++;
    }
    for (Transfer& load : program_.loads_)
      load.value = register_of[load.value] = program_.register_count_++;
    for (const Op& op : ops_) {
      // Allocate before freeing the inputs, since an op that changes width cannot work in place.
      if (free.empty()) free.push_back(program_.register_count_++);
      register_of[op.result] = free.back();
      free.pop_back();
      const auto input = [&](std::size_t i) {
        return register_of[op.inputs[std::min(i, op.inputs.size() - 1)]];
      };
      program_.instructions_.push_back(
          {op.map, register_of[op.result], {input(0), input(1), input(2)}});
      program_.cost_ += cost_of(op.name);
      for (const int used : op.inputs) {
        if (--uses[used] == 0) free.push_back(register_of[used]);
      }
    }
    for (std::size_t i = 0; i < program_.stores_.size(); ++i) {
      Transfer& store = program_.stores_[i];
      if (!ops_.empty() && store.value == ops_.back().result && store.is_compute_dtype)
        program_.direct_store_ = static_cast<int>(i);
      store.value = register_of[store.value];
    }
    // A non-temporal store bypasses the cache, so use it only if nothing reads the result again.
    if (!ops_.empty() && uses[ops_.back().result] == 1)
      program_.streaming_last_ = kernels_.streaming_map(ops_.back().name, ops_.back().lane);
    if (program_.kept_ != kNone) program_.kept_ = register_of[program_.kept_];
  }

  Program& program_;
  const sdk::Graph& graph_;
  const Chain& chain_;
  const Kernels& kernels_;
  std::vector<int> value_of_;  // indexed by tensor id
  std::vector<Op> ops_;
  int value_count_ = 0;
};

bool Program::supports(const sdk::Graph& graph, int node, const Kernels& kernels) {
  const std::string_view op = graph.op(node);
  return node < kMaxNodes && graph.understands(node, {"dtype"}) &&
         graph.node(node).input_count > 0 && !op.ends_with("fma") &&
         (is_move(op) || kernels.map(op, working_lane(graph, node)) != nullptr);
}

Program::Program(const sdk::Graph& graph, int first, int last, const Kernels& kernels, int given,
                 int kept)
    : Program(graph, chain_between(graph, first, last, given, kept), kernels) {}

Program::Program(const sdk::Graph& graph, const Chain& chain, const Kernels& kernels) {
  Compiler(*this, graph, chain, kernels).compile();
  if (chain.kept != kNone || operands_.empty()) return;
  std::vector<int> tensors;
  std::vector<kbay_dtype> dtypes;
  for (const Operand& operand : operands_) {
    tensors.push_back(operand.tensor);
    dtypes.push_back(operand.dtype);
  }
  affine_ = AffineChain::match(graph, chain.nodes, tensors, dtypes, kernels);
}

Program::Program(kbay_dtype dtype, const Kernels& kernels)
    : operands_{{kNone, dtype, false}, {kNone, dtype, true}},
      loads_{{0, 0, dtype == compute_dtype_of(dtype), sdk::size_of(dtype), kernels.load(dtype)}},
      stores_{{1, 0, dtype == compute_dtype_of(dtype), 0, nullptr, kernels.store(dtype),
               kernels.streaming_store(dtype)}},
      register_count_(1),
      widest_lane_(sdk::size_of(compute_dtype_of(dtype))) {
  find_whole("copy", kernels);
}

void Program::find_whole(std::string_view op, const Kernels& kernels) {
  if (!uniforms_.empty() || loads_.empty() || stores_.size() != 1 || kept_ != kNone) return;
  const kbay_dtype from = operands_[loads_[0].operand].dtype;
  const int result = instructions_.empty() ? loads_[0].value : instructions_[0].result;
  if (loads_.size() > 2 || operands_[loads_.back().operand].dtype != from ||
      stores_[0].value != result)
    return;
  if (op == "copy" && from == operands_[stores_[0].operand].dtype && from != KBAY_BOOL)
    copy_rows_ = kernels.copy_rows;
  for (const bool streams : {false, true})
    whole_[streams] = kernels.direct(op, from, operands_[stores_[0].operand].dtype, streams);
}

}  // namespace kbay::cpu
