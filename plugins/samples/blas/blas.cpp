// f32 matmul by OpenBLAS, on the runtime's threads. docs/plugins.md walks through it.
#include <cblas.h>

#include <kbay/sdk.hpp>
#include <utility>

namespace {

namespace sdk = kbay::sdk;

// BLAS adds up a long K one term after another, which loses accuracy. So it gets K in parts.
constexpr std::int64_t kLongestPart = 2048;

std::int64_t parts_of(std::int64_t k, std::int64_t wanted) {
  return std::max(wanted, (k + kLongestPart - 1) / kLongestPart);
}

// The knob `parts` splits the K dimension. With 1, the threads share out the rows instead.
void propose(const sdk::Proposal& proposal) {
  const sdk::Graph& graph = proposal.graph;
  const sdk::Nodes nodes = sdk::match(graph, {"matmul"}, KBAY_F32);
  if (nodes.empty() || graph.output(0).rank != 2)
    return proposal.decline("it multiplies two f32 matrices");
  const std::int64_t k = graph.input(0).shape[1];
  const std::int64_t results = sdk::element_count(graph.output(0));
  if (k == 0 || std::max(k, results) > INT32_MAX)
    return proposal.decline("BLAS takes sizes from 1 to 2^31 - 1");

  // BLAS needs rows that are contiguous, so the runtime copies any other layout.
  const kbay_node& node = graph.node(0);
  sdk::Offer offer{.nodes = nodes,
                   .seconds = sdk::estimate_seconds(graph, nodes, sdk::matmul_flops(graph, 0),
                                                    *proposal.target.device),
                   .layouts = {sdk::dense_layout(graph, node.inputs[0]),
                               sdk::dense_layout(graph, node.outputs[0])}};
  if (node.inputs[1] != node.inputs[0])
    offer.layouts.push_back(sdk::dense_layout(graph, node.inputs[1]));
  for (const std::int64_t wanted : {1, proposal.target.host->threads}) {
    const std::int64_t parts = std::min(parts_of(k, wanted), k);
    const std::string knobs = "parts=" + std::to_string(parts);
    if (std::exchange(offer.knobs, knobs) == knobs) continue;
    offer.workspace_bytes = parts == 1 ? 0 : parts * results * std::int64_t{sizeof(float)};
    proposal.offer(offer);
  }
}

void run(const sdk::Call& call) {
  const sdk::View<const float> a = call.input<float>(0);
  const sdk::View<const float> b = call.input<float>(1);
  float* const y = call.output<float>().data();
  const std::int64_t m = a.size(0), k = a.size(1), n = b.size(1);
  const auto multiply = [&](std::int64_t row, std::int64_t rows, std::int64_t term,
                            std::int64_t terms, float* to) {
    const auto size = [](std::int64_t number) { return static_cast<blasint>(number); };
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, size(rows), size(n), size(terms), 1,
                a.data() + row * k + term, size(k), b.data() + term * n, size(n), 0, to, size(n));
  };

  const std::int64_t parts = call.knob("parts", 1);
  if (parts == 1) {
    const std::int64_t tasks = std::min<std::int64_t>(call.threads(), m);
    return call.parallel_for(tasks, [&](std::int64_t task, int) {
      const std::int64_t row = m * task / tasks;
      multiply(row, m * (task + 1) / tasks - row, 0, k, y + row * n);
    });
  }
  auto* const partial = sdk::address<float>(call.workspace);
  call.parallel_for(parts, [&](std::int64_t part, int) {
    const std::int64_t term = k * part / parts;
    multiply(0, m, term, k * (part + 1) / parts - term, partial + part * m * n);
  });
  std::copy_n(partial, m * n, y);
  for (std::int64_t part = 1; part < parts; ++part) {
    for (std::int64_t i = 0; i < m * n; ++i) y[i] += partial[part * m * n + i];
  }
}

constexpr sdk::Engine kSgemm{"sgemm", propose, sdk::build<sdk::Function<run>>};

}  // namespace

const kbay_plugin* kbay_plugin_entry() {
  openblas_set_num_threads(1);  // its own threads would compete with the runtime's
  return sdk::plugin<kSgemm>("blas", "1.0", "cpu");
}
