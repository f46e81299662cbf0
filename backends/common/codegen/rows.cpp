#include <fmt/format.h>

#include <bit>
#include <cfloat>
#include <ops/sequence.hpp>
#include <optional>

#include "engines.hpp"
#include "formulas.hpp"
#include "loops.hpp"
#include "texts.hpp"

namespace kbay::codegen {
namespace {

constexpr Index kSlotsPerThread = 4;  // with fewer, the shared-memory reductions dominate

/// The source of a device function that reads or writes one vector of an operand's row.
std::string access(std::string_view name, kbay_dtype dtype, bool writes) {
  return fmt::format(
      fmt::runtime(
          "INLINE void {verb}_{name}(Real* values, GLOBAL char* tensor, i64 offset, CONSTANT Line* "
          "line, Index start, int count) {{\n"
          "  GLOBAL char* const first = tensor + (offset + (i64)start * line->step) * {size};\n"
          "  const bool whole = count == kWidth && line->aligned;\n"
          "  u32 words[kWidth * {size} / 4] = {{0}};\n" +
          std::string(
              writes
                  ? "  UNROLL for (int i = 0; i < kWidth; ++i) set_lane(words, {size}, i, "
                    "to_{type}(values[i]));\n"
                    "  store_lanes(words, first, {size}, kWidth, line->step, count, whole);\n}}\n"
                  : "  load_lanes(words, first, {size}, kWidth, line->step, count, whole);\n"
                    "  UNROLL for (int i = 0; i < kWidth; ++i) values[i] = from_{type}(lane(words, "
                    "{size}, i));\n}}\n")),
      fmt::arg("verb", writes ? "write" : "read"), fmt::arg("name", name),
      fmt::arg("size", sdk::size_of(dtype)), fmt::arg("type", name_of(dtype)));
}

/// Builds one launch over the rows of x. The argument order matches the structs in both
/// kernels/rows.inc and kernels/row_gradients.inc.
class RowLaunch {
 public:
  /// `op` is a RowOp or a RowGradient.
  template <class Op>
  RowLaunch(const sdk::Graph& graph, const Op& op, const std::vector<int>& lists)
      : graph_(graph),
        x_(graph.tensor(op.x)),
        length_(x_.shape[op.axis]),
        steps_(op.strides_along(graph, op.axis)) {
    for (int axis = 0; axis < x_.rank; ++axis) {
      if (axis != op.axis) rows_.push_back({x_.shape[axis], op.strides_along(graph, axis)});
    }
    rows_ = simplified(rows_, steps_.size(), 0);
    Loops all = rows_;
    all.push_back({length_, steps_});
    const auto is_wide = [&](int id) { return needs_wide_index({{length_, {step_of(id)}}}); };
    arguments = Arguments(needs_wide_index(all) || std::ranges::any_of(lists, is_wide));
    arguments.put_bits(bits_of(op.eps, compute_dtype_of(x_.dtype)));
    arguments.put_bits(op.ignore_index);
    arguments.put_axes(rows_, steps_.size());
    text_ = fmt::format(
        "typedef {real} Real;\n"
        "typedef struct {{ Index step; Index aligned; }} Line;\n"
        "enum {{ kKind = {kind}, kIsGradient = {gradient:d}, kWidth = {width} }};\n"
        "INLINE Real real_of(u64 bits) {{ return from_{real}(bits); }}\n"
        "INLINE Real lowest() {{ return real_of({lowest:#x}); }}\n",
        fmt::arg("real", name_of(compute_dtype_of(x_.dtype))),
        fmt::arg("kind", static_cast<int>(op.kind)),
        fmt::arg("gradient", std::is_same_v<Op, sdk::RowGradient>),
        fmt::arg("width", 16 / sdk::size_of(x_.dtype)),
        fmt::arg("lowest",
                 bits_of(x_.dtype == KBAY_F64 ? -DBL_MAX : -FLT_MAX, compute_dtype_of(x_.dtype))));
  }

  /// `operand` is the tensor's index in the row strides. Omit it for a vector that all rows share,
  /// such as the scale.
  void add_line(std::string_view name, int id, std::optional<std::size_t> operand = {}) {
    const kbay_tensor& tensor = id == sdk::kAbsent ? x_ : graph_.tensor(id);
    const Index step = operand ? steps_[*operand] : step_of(id);
    const auto keeps_alignment = [&](const Loop& loop) {
      return loop.strides[*operand] * sdk::size_of(tensor.dtype) % 16 == 0;
    };
    const bool aligned = step == 1 && tensor.alignment >= 16 &&
                         (!operand || std::ranges::all_of(rows_, keeps_alignment));
    arguments.put({step, aligned ? 1 : 0});
    text_ += access(name, tensor.dtype, false) + access(name, tensor.dtype, true);
  }

  Program finish(const char* kernel, std::vector<Binding> buffers) {
    const Index threads = std::clamp<Index>(
        divide_up(length_ * sdk::size_of(x_.dtype), 16 * kSlotsPerThread), 1, kThreads);
    const auto group_shift =
        static_cast<Index>(std::bit_width(static_cast<std::uint64_t>(threads - 1)));
    arguments.put({length_, group_shift});
    const std::string name = fmt::format("kbay_{}_{}", graph_.op(0), name_of(x_.dtype));
    const std::string text =
        fmt::format("{}#define ENTRY {}\n{}{}{}", arguments.definitions(steps_.size()), name, text_,
                    texts::row_statistics, kernel);
    return {{{{name, text},
              divide_up(iterations(rows_), kThreads >> group_shift),
              arguments.bytes(),
              std::move(buffers)}}};
  }

  Arguments arguments{false};

 private:
  [[nodiscard]] Index step_of(int id) const {
    return id == sdk::kAbsent ? 0 : graph_.tensor(id).strides[0];
  }

  sdk::Graph graph_;
  const kbay_tensor& x_;
  Index length_;
  std::vector<Index> steps_;
  Loops rows_;
  std::string text_;
};

Program lower_gradient(const sdk::Graph& graph) {
  const sdk::RowGradient op(graph);
  RowLaunch launch(graph, op, {op.scale});
  launch.add_line("x", op.x, 0);
  launch.add_line("dy", op.dy, 1);
  launch.add_line("dx", op.dx, 2);
  launch.add_line("terms", op.terms, 3);
  launch.add_line("scale", op.scale);
  const bool has_ids = op.ids != sdk::kAbsent;
  return launch.finish(texts::row_gradients, {{op.x},
                                              {op.dy},
                                              {op.dx},
                                              {has_ids ? op.ids : op.scale},
                                              {has_ids ? Binding::kFault : op.terms}});
}

template <class Op>
void offer(const sdk::Proposal& proposal, const Op& op, const sdk::Nodes& nodes) {
  const sdk::Graph& graph = proposal.graph;
  const kbay_device_info& device = *proposal.target.device;
  const kbay_tensor& x = graph.tensor(op.x);
  // One block handles a whole row, so a few long rows cannot fill the GPU. A strided row costs a
  // whole memory sector per element.
  constexpr double kBlocksThatFill = 256;
  const auto row_bytes = static_cast<double>(x.shape[op.axis] * sdk::size_of(x.dtype));
  const double alone = 3 * row_bytes * kBlocksThatFill / device.bytes_per_second;
  const double spread = std::abs(x.strides[op.axis]) > 1
                            ? 8 * (sdk::copy_seconds(x, device) - device.launch_seconds)
                            : 0;
  proposal.offer(
      {.nodes = nodes,
       .seconds = std::max(sdk::estimate_seconds(graph, nodes, 0, device), alone) + spread,
       .notes =
           KBAY_NOTE_CAPTURABLE | (op.ids == sdk::kAbsent ? 0U : unsigned{KBAY_NOTE_MAY_FAULT})});
}

}  // namespace

void propose_rows(const sdk::Proposal& proposal) {
  const sdk::Graph& graph = proposal.graph;
  if (sdk::RowOp::is_at(graph, 0))
    return offer(proposal, sdk::RowOp(graph), sdk::RowOp::with_cast(graph));
  if (sdk::RowGradient::is_at(graph, 0)) return offer(proposal, sdk::RowGradient(graph), {0});
  proposal.decline(
      "it runs softmax, the norms and cross-entropy, and the gradients of the last two");
}

Program lower_rows(const sdk::Graph& graph) {
  if (sdk::RowGradient::is_at(graph, 0)) return lower_gradient(graph);
  const sdk::RowOp op(graph);
  RowLaunch launch(graph, op, {op.scale, op.bias});
  launch.add_line("x", op.x, 0);
  launch.add_line("result", op.result, 1);
  launch.add_line("scale", op.scale);
  launch.add_line("bias", op.bias);
  launch.arguments.put(op.bias == sdk::kAbsent ? 0 : 1);
  const auto or_x = [&](int id) { return Binding{id == sdk::kAbsent ? op.x : id}; };
  const bool has_ids = op.ids != sdk::kAbsent;
  return launch.finish(texts::rows, {{op.x},
                                     {op.result},
                                     or_x(has_ids ? op.ids : op.scale),
                                     has_ids ? Binding{Binding::kFault} : or_x(op.bias)});
}

}  // namespace kbay::codegen
