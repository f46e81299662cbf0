// cuda/cublaslt: a matmul with an optional bias and activation, or a matmul followed by a GELU
// gradient and an optional bias gradient.
#include <cublasLt.h>
#include <fmt/format.h>

#include <codegen/padding.hpp>
#include <ops/basic.hpp>
#include <ops/knobs.hpp>

#include "engines.hpp"
#include "kernel.hpp"
#include "matmul_rates.hpp"

namespace kbay::cuda {
namespace {

using namespace cublaslt;

struct Match {
  sdk::Nodes nodes;
  Product product;
};

Operand operand(const sdk::Graph& graph, int id) { return {id, graph.tensor(id)}; }

// Some kernels fault on a less aligned bias, whatever alignment the heuristics are given.
constexpr Index kBiasAlignment = 16;

/// Adds `node`, which reads the product's result once, to the epilogue if possible. `is_needed`
/// means that the current result has other consumers, and must be stored too.
bool extend(Product& product, const sdk::Graph& graph, int node, bool is_needed) {
  const auto inputs = sdk::inputs(graph.node(node));
  const Operand other =
      operand(graph, inputs.front() == product.result.id ? inputs.back() : inputs.front());
  const bool is_given =
      other.tensor.producer < 0 && other.tensor.dtype == product.left.tensor.dtype;
  const Operand output = operand(graph, graph.node(node).outputs[0]);
  if (product.activation == Activation::gelu_tanh_grad &&
      graph.matches(node, {"sum"}, {"axes", "keepdims"})) {
    if (product.bias || !is_needed || output.tensor.alignment < kBiasAlignment) return false;
    product.bias = output;
    std::ranges::copy(sdk::result_strides(graph, node), product.bias->tensor.strides);
    return true;
  }
  if (product.activation != Activation::none) return false;
  const bool takes_other = !is_needed && !product.bias && is_given;
  if (graph.matches(node, {"gelu_tanh"})) {
    product.activation = Activation::gelu_tanh;
    if (is_needed) product.aux = product.result;
  } else if (!is_needed && graph.matches(node, {"relu"})) {
    product.activation = Activation::relu;
  } else if (takes_other && graph.matches(node, {"add"}) &&
             other.tensor.alignment >= kBiasAlignment) {
    product.bias = other;
  } else if (takes_other && graph.matches(node, {"gelu_tanh_grad"}) &&
             inputs.front() == product.result.id) {
    product.activation = Activation::gelu_tanh_grad;
    product.aux = other;
  } else {
    return false;
  }
  product.result = output;
  return true;
}

/// `match` with one more node, if that continues the epilogue.
std::optional<Match> extended(const sdk::Graph& graph, Match match, int node) {
  const int last = match.product.result.id;
  match.nodes.push_back(node);
  if (std::ranges::count(sdk::inputs(graph.node(node)), last) != 1 ||
      !extend(match.product, graph, node, sdk::leaves(graph, match.nodes, last)))
    return std::nullopt;
  return match;
}

/// The matmul alone, followed by each successively longer epilogue.
std::vector<Match> matches(const sdk::Graph& graph) {
  const kbay_node& matmul = graph.node(0);
  std::vector<Match> found{{{0},
                            {operand(graph, matmul.inputs[0]), operand(graph, matmul.inputs[1]),
                             operand(graph, matmul.outputs[0])}}};
  for (int node = 1; node < graph.node_count(); ++node) {
    if (std::optional<Match> longer = extended(graph, found.back(), node)) found.push_back(*longer);
  }
  return found;
}

constexpr Index kFastAlignment = 16;

/// Without vector loads cuBLASLt cannot use its fast tensor core kernels. The factors are guesses.
double slowdown_from_alignment(const Gemm& gemm, bool uses_tensor_cores) {
  if (std::min({gemm.a.alignment, gemm.b.alignment, gemm.d.alignment}) >= kFastAlignment) return 1;
  return uses_tensor_cores ? 8 : 1.5;
}

void offer(const sdk::Proposal& proposal, const Match& match, sdk::Offer base) {
  const sdk::Graph& graph = proposal.graph;
  const kbay_device_info& device = *proposal.target.device;
  const bool tf32 = may_use_tf32(graph, proposal.target);
  const Activation activation = match.product.activation;
  // NVIDIA documents no accuracy for the GELU epilogue, so it is not used for strict f32 or f64.
  if (activation >= Activation::gelu_tanh && !tf32 && !sdk::is_half(graph.output(0).dtype)) return;
  const std::optional<Gemm> gemm = lower(match.product);
  if (!gemm) return;

  base.nodes = match.nodes;
  const double flops = weighted_flops(graph, tf32) *
                       slowdown_from_alignment(*gemm, tf32 || sdk::is_half(graph.output(0).dtype));
  base.seconds += sdk::estimate_seconds(graph, match.nodes, flops, device) +
                  static_cast<double>(codegen::iterations(gemm->calls) - 1) * device.launch_seconds;
  base.notes = KBAY_NOTE_CAPTURABLE | (tf32 ? KBAY_NOTE_TF32 : 0) |
               (activation == Activation::none ? 0 : KBAY_NOTE_INEXACT_SPECIALS);
  for (int heuristic = 0; heuristic < (proposal.wants_every_offer() ? kHeuristics : 1);
       ++heuristic) {
    base.knobs = fmt::format("heuristic={},tf32={:d}", heuristic, tf32);
    proposal.offer(base);
  }
}

/// Offers the matmul with dense copies of the operands that `needs_copy` selects, at their cost.
void offer_with_copies(const sdk::Proposal& proposal, Match match,
                       bool (*needs_copy)(const kbay_tensor&)) {
  const kbay_device_info& device = *proposal.target.device;
  sdk::Offer base;
  for (Operand* moved : {&match.product.left, &match.product.right, &match.product.result}) {
    kbay_tensor& tensor = moved->tensor;
    if (!needs_copy(tensor)) continue;
    const sdk::Layout& layout =
        base.layouts.emplace_back(sdk::dense_layout(proposal.graph, moved->id));
    std::copy(layout.strides.begin(), layout.strides.end(), tensor.strides);
    const auto bytes = static_cast<double>(sdk::element_count(tensor) * sdk::size_of(tensor.dtype));
    base.seconds += device.launch_seconds + 2 * bytes / device.bytes_per_second;
  }
  if (!base.layouts.empty()) offer(proposal, match, base);
}

/// Offers the match with each misaligned matrix padded. That costs a copy, but for a temporary
/// result.
void offer_padded(const sdk::Proposal& proposal, Match match) {
  constexpr double kFewestFlops = 1 << 26;  // a smaller product takes no longer than a launch
  const std::optional<Gemm> gemm = lower(match.product);
  if (!gemm || match.product.aux || sdk::matmul_flops(proposal.graph, 0) < kFewestFlops) return;
  sdk::Offer base;
  for (Operand* moved : {&match.product.left, &match.product.right, &match.product.result}) {
    const auto is_slow = [&](const Matrix& matrix) {
      return matrix.id == moved->id && matrix.alignment < kFastAlignment;
    };
    if (std::ranges::none_of(std::array{gemm->a, gemm->b, gemm->d}, is_slow)) continue;
    kbay_tensor& tensor = moved->tensor;
    const int last = tensor.rank - 1;
    const sdk::Layout layout = codegen::padded_layout(proposal.graph, moved->id,
                                                      tensor.strides[last] == 1 ? last : last - 1);
    if (std::ranges::count(base.layouts, moved->id, &sdk::Layout::tensor) == 0)
      base.layouts.push_back(layout);
    if (tensor.producer < 0 || !codegen::has_free_layout(tensor))
      base.seconds += sdk::copy_seconds(tensor, *proposal.target.device);
    std::ranges::copy(layout.strides, tensor.strides);
    tensor.alignment = kFastAlignment;
  }
  if (!base.layouts.empty()) offer(proposal, match, base);
}

/// The integer tensor cores need both operands contiguous along K. They also need K, the rows of D
/// and each leading dimension to be multiples of 4.
void offer_int8(const sdk::Proposal& proposal) {
  const sdk::Graph& graph = proposal.graph;
  Match match = matches(graph).front();
  const auto shape = sdk::shape(graph.input(0, 1));
  if (sdk::element_count(graph.input(0)) == 0 || shape[0] % 4 != 0 || shape[1] % 4 != 0)
    return proposal.decline("for int8, K and N have to be multiples of 4");
  // NVIDIA's release notes list these two faults as CUB-8874 and 5541380.
  if (cublasLtGetVersion() < 130002)
    return proposal.decline("before cuBLAS 13.0.2, int8 results may be wrong");
  if (cublasLtGetVersion() < 130200 && graph.input(0).shape[0] > 65536)
    return proposal.decline("before cuBLAS 13.2, an int8 product has at most 65,536 rows");
  if (match.product.left.id == match.product.right.id)
    return proposal.decline("one tensor would need two layouts");
  sdk::Offer base;
  for (Operand* moved : {&match.product.left, &match.product.right, &match.product.result}) {
    kbay_tensor& tensor = moved->tensor;
    const int inner = moved == &match.product.right ? 0 : 1;
    const Index leading = tensor.strides[1 - inner];
    if (tensor.strides[inner] == 1 && leading >= tensor.shape[inner] &&
        leading * sdk::size_of(tensor.dtype) % kFastAlignment == 0 &&
        tensor.alignment >= kFastAlignment)
      continue;
    const sdk::Layout& layout =
        base.layouts.emplace_back(codegen::padded_layout(graph, moved->id, inner));
    base.seconds += sdk::copy_seconds(tensor, *proposal.target.device);
    std::ranges::copy(layout.strides, tensor.strides);
    tensor.alignment = kFastAlignment;
  }
  offer(proposal, match, base);
}

void propose(const sdk::Proposal& proposal) {
  const sdk::Graph& graph = proposal.graph;
  if (graph.matches(0, {"int8_matmul"})) return offer_int8(proposal);
  if (!graph.matches(0, {"matmul"}) || !sdk::is_float(graph.output(0).dtype))
    return proposal.decline("it runs matmul on floating types, and int8_matmul");
  if (sdk::element_count(graph.input(0)) == 0) return proposal.decline("K is 0");
  const std::vector<Match> found = matches(graph);
  for (const Match& match : found) {
    offer(proposal, match, {});
    offer_padded(proposal, match);
  }

  const std::optional<Gemm> plain = lower(found[0].product);
  if (!plain)
    offer_with_copies(proposal, found[0], [](const kbay_tensor& t) { return !is_matrix(t); });
  if (!plain || !plain->calls.empty())
    offer_with_copies(proposal, found[0], [](const kbay_tensor& t) { return !sdk::is_dense(t); });
  if (!plain) proposal.decline("as they lie, the operands are not matrices with a unit stride");
}

std::unique_ptr<sdk::Kernel> build(const kbay_step& step) {
  const sdk::Graph graph(*step.graph);
  const Match match = matches(graph).back();
  const std::optional<Gemm> gemm = lower(match.product);
  if (!gemm || std::ssize(match.nodes) != graph.node_count())
    throw sdk::Failure(KBAY_UNSUPPORTED, "it did not offer this step");
  const sdk::Knobs knobs = sdk::read_knobs(step.knobs);
  return make_kernel(match.product, *gemm, sdk::knob(knobs, "tf32") != 0,
                     static_cast<int>(sdk::knob(knobs, "heuristic")), *step.target);
}

void inspect(const kbay_step& step, const sdk::Listings& listings) {
  const Product product = matches(sdk::Graph(*step.graph)).back().product;
  const Gemm gemm = lower(product).value();
  constexpr const char* kActivations[] = {"none", "RELU", "GELU", "DGELU"};
  std::string text = fmt::format("cublasLtMatmul on {}, column-major, with {}\n",
                                 sdk::name_of(product.left.tensor.dtype), step.knobs);
  for (const auto& [name, matrix] : {std::pair("A", gemm.a), {"B", gemm.b}, {"D", gemm.d}}) {
    text += fmt::format("{}: {} x {}, {}, leading dimension {}, batch stride {}, aligned to {}\n",
                        name, matrix.rows, matrix.columns, matrix.transposed ? "OP_T" : "OP_N",
                        matrix.leading, matrix.batch_stride, matrix.alignment);
  }
  listings.add(
      "config",
      text + fmt::format(
                 "batch: {}, in each of {} call(s)\nepilogue: activation {}, bias {}, aux {}\n",
                 gemm.batch, codegen::iterations(gemm.calls),
                 kActivations[static_cast<int>(product.activation)], product.bias.has_value(),
                 product.aux.has_value()));
}

std::int64_t count_launches(const kbay_step& step, const kbay_buffer*) {
  return codegen::iterations(lower(matches(sdk::Graph(*step.graph)).back().product).value().calls);
}

}  // namespace

const sdk::Engine kCublasLt{"cublaslt", propose, build, inspect, count_launches};

}  // namespace kbay::cuda
