// cpu/integer_matmul: plain loops. Overflow wraps around.
#include "engines.hpp"
#include "kernels.hpp"

namespace kbay::cpu {
namespace {

class IntegerMatmul : public sdk::Kernel {
 public:
  explicit IntegerMatmul(const kbay_step& step)
      : IntegerMatmul(sdk::Graph(*step.graph), *step.target->host) {}

  void run(const kbay_run& run) const override {
    if (c_.dtype == KBAY_I64) return multiply<std::uint64_t>(run);
    c_.dtype == KBAY_I32 ? multiply<std::uint32_t>(run) : multiply<std::uint8_t>(run);
  }

 private:
  IntegerMatmul(const sdk::Graph& graph, const kbay_host& host)
      : host_(host),
        a_(graph.input(0, 0)),
        b_(graph.input(0, 1)),
        c_(graph.output(0)),
        ids_{graph.node(0).inputs[0], graph.node(0).inputs[1], graph.node(0).outputs[0]} {}

  template <class T>
  void multiply(const kbay_run& run) const {
    constexpr Index kTaskWork = 1 << 15;
    const Index cols = sdk::shape(c_).back();
    const Index rows = sdk::element_count(c_) / cols;
    const Index rows_per_task = ceil_div(kTaskWork, cols * (sdk::shape(a_).back() + 1));
    sdk::parallel_for(host_, ceil_div(rows, rows_per_task), [&](Index task, int) {
      for (Index row = task * rows_per_task; row < std::min(rows, (task + 1) * rows_per_task);
           ++row)
        multiply_row<T>(run, row);
    });
  }

  template <class T>
  void multiply_row(const kbay_run& run, Index row) const {
    constexpr Index kCols = 256;
    const T* a = sdk::address<T>(run.buffers[ids_[0]]);
    const T* b = sdk::address<T>(run.buffers[ids_[1]]);
    T* c = sdk::address<T>(run.buffers[ids_[2]]);
    const int last = c_.rank - 1;
    for (int axis = last - 1; axis >= 0; row /= c_.shape[axis--]) {
      const Index index = row % c_.shape[axis];
      a += index * a_.strides[axis];
      b += axis == last - 1 ? 0 : index * b_.strides[axis];
      c += index * c_.strides[axis];
    }
    const Index b_col = b_.strides[last];
    for (Index first = 0; first < c_.shape[last]; first += kCols) {
      const Index cols = std::min(kCols, c_.shape[last] - first);
      T sums[kCols] = {};
      for (Index k = 0; k < a_.shape[last]; ++k) {
        const T factor = a[k * a_.strides[last]];
        const T* row_of_b = b + k * b_.strides[last - 1] + first * b_col;
        for (Index col = 0; col < cols; ++col) sums[col] += factor * row_of_b[col * b_col];
      }
      for (Index col = 0; col < cols; ++col) c[(first + col) * c_.strides[last]] = sums[col];
    }
  }

  const kbay_host& host_;
  kbay_tensor a_;
  kbay_tensor b_;
  kbay_tensor c_;
  int ids_[3];
};

void propose(const sdk::Proposal& proposal) {
  const sdk::Graph& graph = proposal.graph;
  if (!graph.matches(0, {"matmul"}) || sdk::is_float(graph.output(0).dtype))
    return proposal.decline("it runs matmul on integers");
  proposal.offer({.seconds = sdk::estimate_seconds(graph, {0}, 8 * sdk::matmul_flops(graph, 0),
                                                   *proposal.target.device)});
}

}  // namespace

const sdk::Engine kIntegerMatmul{"integer_matmul", propose, sdk::build<IntegerMatmul>};

}  // namespace kbay::cpu
