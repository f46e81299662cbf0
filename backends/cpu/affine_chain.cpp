#include "affine_chain.hpp"

#include <cmath>
#include <kbay/half.hpp>

namespace kbay::cpu {

/// Takes the nodes in order. `value_` is the tensor that the chain has computed so far.
class AffineChain::Matcher {
 public:
  Matcher(const sdk::Graph& graph, const sdk::Nodes& nodes, const std::vector<int>& operands,
          const std::vector<kbay_dtype>& dtypes)
      : graph_(graph), rest_(nodes), operands_(operands), value_(operands[0]) {
    chain_.dtypes_ = dtypes;
    chain_.converts_ = std::ranges::count(dtypes, KBAY_F32) < std::ssize(dtypes);
  }

  std::optional<AffineChain> match(const Kernels& kernels) {
    if (chain_.dtypes_[0] == KBAY_I32) {
      for (int& offset : chain_.offsets_) take_operand("sub", offset);
      if (!take_cast(KBAY_F32)) return std::nullopt;
    }
    take_cast(KBAY_F32);
    if (!has_leaky_relu()) take_operand("mul", chain_.factor_);
    int terms = 0;
    while (terms < 2 && take_operand("add", chain_.terms_[terms])) ++terms;
    const int sum = value_;
    const AffineBlock::Activation activation = take_activation();
    const int activated = value_;
    // The store rounds the result.
    if (!take_cast(KBAY_F32) && !take_cast(KBAY_BF16)) take_cast(KBAY_F16);
    chain_.result_ = cursor_of(value_);
    if (activation != AffineBlock::clamp && sum != operands_[0]) chain_.sum_ = cursor_of(sum);
    if (activated != value_ && activated != operands_[0]) chain_.unrounded_ = cursor_of(activated);
    const int results =
        1 + (chain_.sum_ == kAbsent ? 0 : 1) + (chain_.unrounded_ == kAbsent ? 0 : 1);
    const auto is_written = [&](int id) { return id != operands_[0] && is_computed(id); };
    // The GEMM result may be an output too, and then it has a second cursor.
    if (!rest_.empty() || chain_.result_ == kAbsent ||
        std::ranges::count(operands_, operands_[0]) > 1 ||
        std::ranges::count_if(operands_, is_written) != results ||
        (chain_.unrounded_ != kAbsent && !chain_.converts_))
      return std::nullopt;
    chain_.clamps_ = activation == AffineBlock::clamp;
    chain_.loop_ = chain_.converts_ ? kernels.converting_affine(activation)
                                    : kernels.affine(activation, chain_.factor_ != kAbsent, terms);
    return chain_;
  }

 private:
  [[nodiscard]] bool is_computed(int id) const { return graph_.tensor(id).producer >= 0; }

  [[nodiscard]] int cursor_of(int id) const {
    const auto found = std::ranges::find(operands_, id);
    return found == operands_.end() ? kAbsent : static_cast<int>(found - operands_.begin());
  }

  /// The cursor of the other input of a node that reads `value_`, or kAbsent.
  [[nodiscard]] int partner(int node, std::string_view op, bool uniform) const {
    if (graph_.op(node) != op) return kAbsent;
    const auto ids = sdk::inputs(graph_.node(node));
    const int other = ids[ids[0] == value_ ? 1 : 0];
    const bool fits = (ids[0] == value_ || (ids[1] == value_ && op != "gt" && op != "sub")) &&
                      !is_computed(other) && is_uniform(graph_.tensor(other)) == uniform;
    return fits ? cursor_of(other) : kAbsent;
  }

  void advance(std::size_t nodes) {
    value_ = graph_.node(rest_[nodes - 1]).outputs[0];
    rest_ = rest_.subspan(nodes);
  }

  bool take(std::string_view op, int& cursor, bool uniform = false) {
    if (!rest_.empty()) cursor = partner(rest_[0], op, uniform);
    if (cursor != kAbsent) advance(1);
    return cursor != kAbsent;
  }

  /// Takes an op whose other input may vary, and then a cast that widens its result.
  bool take_operand(std::string_view op, int& cursor) {
    if (!take(op, cursor) && !(chain_.converts_ && take(op, cursor, true))) return false;
    if (sdk::is_half(graph_.tensor(value_).dtype)) take_cast(KBAY_F32);
    return true;
  }

  bool take_cast(kbay_dtype dtype) {
    return !rest_.empty() && graph_.output(rest_[0]).dtype == dtype && take("cast");
  }

  bool take(std::string_view op) {
    if (rest_.empty() || graph_.op(rest_[0]) != op || graph_.node(rest_[0]).inputs[0] != value_)
      return false;
    advance(1);
    return true;
  }

  /// where(x > threshold, x, x * slope), with the mul first or second.
  [[nodiscard]] bool has_leaky_relu() const {
    if (rest_.size() < 3 || graph_.op(rest_[2]) != "where") return false;
    const auto ids = sdk::inputs(graph_.node(rest_[2]));
    const auto is_from = [&](int id, std::string_view op) {
      const int node = graph_.tensor(id).producer;
      return (node == rest_[0] || node == rest_[1]) && partner(node, op, true) != kAbsent;
    };
    return ids[1] == value_ && is_from(ids[0], "gt") && is_from(ids[2], "mul");
  }

  AffineBlock::Activation take_activation() {
    if (has_leaky_relu()) {
      chain_.low_ = partner(graph_.input(rest_[2], 0).producer, "gt", true);
      chain_.high_ = partner(graph_.input(rest_[2], 2).producer, "mul", true);
      advance(3);
      return AffineBlock::leaky_relu;
    }
    if (take("silu")) return AffineBlock::silu;
    if (take("gelu")) return AffineBlock::gelu;
    if (take("gelu_tanh")) return AffineBlock::gelu_tanh;
    if (!rest_.empty() && graph_.op(rest_[0]) == "clamp") {
      const auto ids = sdk::inputs(graph_.node(rest_[0]));
      const auto is_limit = [&](int id) {
        return !is_computed(id) && is_uniform(graph_.tensor(id));
      };
      if (is_limit(ids[1]) && is_limit(ids[2]) && take("clamp")) {
        chain_.low_ = cursor_of(ids[1]);
        chain_.high_ = cursor_of(ids[2]);
      }
      return AffineBlock::clamp;
    }
    chain_.is_relu_ = take("relu");
    if (!chain_.is_relu_) take("maximum", chain_.low_, true);
    take("minimum", chain_.high_, true);
    return AffineBlock::clamp;
  }

  const sdk::Graph& graph_;
  std::span<const std::int32_t> rest_;
  const std::vector<int>& operands_;
  int value_;
  AffineChain chain_;
};

std::optional<AffineChain> AffineChain::match(const sdk::Graph& graph, const sdk::Nodes& nodes,
                                              const std::vector<int>& operands,
                                              const std::vector<kbay_dtype>& dtypes,
                                              const Kernels& kernels) {
  const auto is_readable = [](kbay_dtype dtype) {
    return dtype == KBAY_F32 || dtype == KBAY_I32 || sdk::is_half(dtype);
  };
  if (nodes.empty() || !std::ranges::all_of(dtypes, is_readable)) return std::nullopt;
  return Matcher(graph, nodes, operands, dtypes).match(kernels);
}

bool AffineChain::describe(AffineBlock& block, const Cursor* cursors, Index rows,
                           Index cols) const {
  bool is_contiguous = true;
  const auto rows_at = [&](int cursor) -> AffineBlock::Rows {
    if (cursor == kAbsent) return {};
    const Cursor& at = cursors[cursor];
    const bool is_broadcast = converts_ && at.col_stride == 0;
    is_contiguous = is_contiguous && (at.col_stride == 1 || is_broadcast);
    return {at.data, at.row_stride, dtypes_[cursor], is_broadcast};
  };
  const auto number_at = [&](int cursor, float otherwise) {
    if (cursor == kAbsent) return otherwise;
    const auto as = [&]<class Stored>(Stored) {
      return static_cast<float>(*reinterpret_cast<const Stored*>(cursors[cursor].data));
    };
    if (dtypes_[cursor] == KBAY_F32) return as(float{});
    return dtypes_[cursor] == KBAY_BF16 ? as(BFloat16{}) : as(Float16{});
  };
  block = {rows,
           cols,
           rows_at(0),
           {rows_at(offsets_[0]), rows_at(offsets_[1])},
           rows_at(factor_),
           {rows_at(terms_[0]), rows_at(terms_[1])},
           rows_at(sum_),
           rows_at(unrounded_),
           rows_at(result_),
           number_at(low_, is_relu_ ? 0 : -HUGE_VALF),
           number_at(high_, HUGE_VALF)};
  return is_contiguous && !std::isnan(block.low) && !std::isnan(block.high);
}

bool AffineChain::run(const Cursor* cursors, Index rows, Index cols) const {
  AffineBlock block;
  if (!describe(block, cursors, rows, cols)) return false;
  loop_(block);
  return true;
}

}  // namespace kbay::cpu
