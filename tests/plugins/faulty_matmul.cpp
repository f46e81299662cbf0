// A matmul engine with the one bug that KBAY_TEST_FAULT names. Most of its results are right.
#include <cmath>
#include <cstdlib>
#include <kbay/sdk.hpp>

namespace {

namespace sdk = kbay::sdk;
using Index = std::int64_t;

class Matmul : public sdk::Kernel {
 public:
  explicit Matmul(const kbay_step& step) {
    const sdk::Graph graph(*step.graph);
    a_ = graph.node(0).inputs[0];
    b_ = graph.node(0).inputs[1];
    y_ = graph.node(0).outputs[0];
    m_ = graph.input(0, 0).shape[0];
    k_ = graph.input(0, 0).shape[1];
    n_ = graph.input(0, 1).shape[1];
    if (const char* const fault = std::getenv("KBAY_TEST_FAULT")) fault_ = fault;
  }

  [[nodiscard]] Index workspace_bytes() const override { return n_ * Index{sizeof(double)}; }

  void run(const kbay_run& run) const override {
    const auto* const a = sdk::address<const float>(run.buffers[a_]);
    const auto* const b = sdk::address<const float>(run.buffers[b_]);
    auto* const y = sdk::address<float>(run.buffers[y_]);
    auto* const sums = sdk::address<double>(run.workspace);
    for (Index row = 0; row < m_; ++row) {
      const bool forgets = fault_ == "stale_workspace" && row == 0;
      std::fill_n(sums, forgets ? n_ / 4 * 4 : n_, 0.0);
      add_row(a + row * k_, row + 1 < m_, b, sums);
      const Index written = fault_ == "n_tail" && n_ % 64 == 37 ? n_ - 1 : n_;
      std::copy_n(sums, written, y + row * n_);
    }
    if (fault_ == "large" && m_ >= 512 && n_ >= 512) y[m_ * n_ / 2] += 1;
    if (fault_ == "read_past_input") touch(a + m_ * k_ + 14);
    if (fault_ == "read_before_input") touch(b - 1);
    if (fault_ == "read_past_output") touch(y + m_ * n_ + 15);
    if (fault_ == "read_past_workspace") touch(reinterpret_cast<float*>(sums + n_) + 64);
  }

 private:
  void add_row(const float* row, bool has_next, const float* b, double* sums) const {
    const bool drops_last =
        (fault_ == "k_tail" && k_ % 16 == 15) || (fault_ == "long_k" && k_ > 4096);
    const bool hides_nan = fault_ == "hidden_nan";
    for (Index i = 0; i < k_ - (drops_last ? 1 : 0); ++i) {
      const double factor = hides_nan && std::isnan(row[i]) ? 0 : row[i];
      for (Index col = 0; col < n_; ++col) sums[col] += factor * b[i * n_ + col];
    }
    // Mimics a kernel that zero-pads K in only one operand.
    if (fault_ == "nan_from_next_row" && has_next && k_ > 32 && k_ % 32 != 0)
      sums[0] += 0 * row[k_];
  }

  static void touch(const volatile float* place) { [[maybe_unused]] const float seen = *place; }

  int a_, b_, y_;
  Index m_, k_, n_;
  std::string fault_;
};

void propose(const sdk::Proposal& proposal) {
  const sdk::Graph& graph = proposal.graph;
  if (sdk::match(graph, {"matmul"}, KBAY_F32).empty())
    return proposal.decline("it runs matmul on f32");
  for (const int id :
       {graph.node(0).inputs[0], graph.node(0).inputs[1], graph.node(0).outputs[0]}) {
    const kbay_tensor& tensor = graph.tensor(id);
    if (tensor.rank != 2 || sdk::element_count(tensor) == 0 ||
        !sdk::has_strides(tensor, sdk::dense_layout(graph, id)))
      return proposal.decline("it takes dense matrices");
  }
  proposal.offer({.workspace_bytes = graph.output(0).shape[1] * Index{sizeof(double)}});
}

constexpr sdk::Engine kMatmul{"matmul", propose, sdk::build<Matmul>};

}  // namespace

const kbay_plugin* kbay_plugin_entry() { return sdk::plugin<kMatmul>("faulty", "1", "cpu"); }
