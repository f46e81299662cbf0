#include "try/kernel_check.hpp"

#include <barrier>
#include <future>
#include <random>
#include <set>

#include "base/message.hpp"
#include "check/guarded_tensor.hpp"
#include "conform/guard_pages.hpp"
#include "conform/trial.hpp"
#include "tensor/random.hpp"

namespace kbay::cli {
namespace {

using conform::Edge;
using detail::cat;
using detail::GuardedTensor;

constexpr char kNanBytes = '\xff';
constexpr char kLargeBytes = '\x55';  // shows a stale read that NaN may not, as in a maximum

/// Indices, quantized blocks and bools keep their usual values.
Tensor test_input(const Port& port, std::uint64_t seed, InputKind kind) {
  using enum InputKind;
  const DType dtype = port.spec.dtype;
  if (kind == extreme) return conform::data_for(port, conform::Data::special, seed);
  Tensor tensor = detail::random_for(port, seed);
  if (kind == normal || port.index_limit > 0 || port.format != BlockFormat::none ||
      dtype == DType::boolean || tensor.size() == 0)
    return tensor;
  if (to_string(dtype).find('f') == std::string::npos) {
    if (kind != large) return tensor;
    // Any value of the dtype, to which the conversion wraps. An i64 is more likely a count or a
    // position.
    std::vector<std::int64_t> values(tensor.size());
    std::ranges::generate(values, [random = std::mt19937(seed)]() mutable {
      return static_cast<std::int32_t>(random());
    });
    return dtype == DType::i64 ? tensor : Tensor::from(values, tensor.shape()).to_host(dtype);
  }
  std::vector<double> values = tensor.to_vector<double>();
  for (double& value : values) {
    if (kind == large || kind == small) value *= kind == large ? 50 : 1e-3;
    if (kind == negative) value = -1 - std::round(2 * std::abs(value));
  }
  if (kind == with_nan || kind == with_infinity)
    values[values.size() / 3] = kind == with_nan ? NAN : HUGE_VAL;
  if (kind == with_infinity) values[0] = -HUGE_VAL;
  return Tensor::from(values, tensor.shape()).to_host(dtype);
}

std::vector<Tensor> test_inputs(const Graph& graph, std::uint64_t seed, InputKind kind) {
  std::vector<Tensor> inputs;
  for (const Port& port : graph.inputs())
    inputs.push_back(test_input(port, seed * 1'000'003 + inputs.size(), kind));
  return inputs;
}

/// One call's tensors, each between guards.
class GuardedCall {
 public:
  GuardedCall(const LoadedKernel& kernel, const TestData& data, Edge edge, char fill)
      : kernel_(kernel), data_(data), edge_(edge), fill_(fill) {
    for (std::size_t i = 0; const Port& port : data.graph.inputs())
      place("input", port).set_elements(data.inputs[i++]);
    for (const Port& port : data.graph.outputs()) place("output", port).restore();
  }

  void run(std::int64_t repeats = 1) const {
    std::vector<Tensor> tensors;
    for (const GuardedTensor& guarded : tensors_) tensors.push_back(guarded.tensor);
    (void)kernel_.run(kernel_.arguments_for(tensors, data_.sizes), repeats);
  }

  [[nodiscard]] std::vector<Tensor> outputs() const {
    std::vector<Tensor> all;
    for (std::size_t i = data_.inputs.size(); i < tensors_.size(); ++i)
      all.push_back(tensors_[i].tensor);
    return all;
  }

  [[nodiscard]] std::string stray_write() const {
    for (std::size_t i = 0; i < tensors_.size(); ++i) {
      if (!tensors_[i].guards_intact()) return "out of bounds: it wrote next to " + names_[i];
      if (i < data_.inputs.size() && !tensors_[i].is_untouched())
        return "it wrote into " + names_[i];
    }
    return "";
  }

  /// Describes the first output that still has elements with the bytes that it was filled with.
  [[nodiscard]] std::string unwritten_elements() const {
    for (std::size_t i = data_.inputs.size(); i < tensors_.size(); ++i) {
      const Tensor& tensor = tensors_[i].tensor;
      const std::string untouched(size_of(tensor.dtype()), fill_);
      const std::string bytes = tensors_[i].element_bytes();
      std::int64_t count = 0;
      std::int64_t first = 0;
      // A single byte may well equal the fill by chance.
      for (std::int64_t at = tensor.size() - 1; at >= 0 && untouched.size() > 1; --at) {
        if (bytes.compare(at * untouched.size(), untouched.size(), untouched) != 0) continue;
        ++count;
        first = at;
      }
      Shape position = tensor.shape();
      for (std::size_t axis = position.size(); count > 0 && axis-- > 0;
           first /= tensor.shape()[axis])
        position[axis] = first % tensor.shape()[axis];
      if (count > 0)
        return cat("it never writes ", count, " of the ", tensor.size(), " elements of ", names_[i],
                   "; the first is ", position);
    }
    return "";
  }

 private:
  GuardedTensor& place(const char* role, const Port& port) {
    const std::string& name = names_.emplace_back(cat(role, " '", port.name, "'"));
    const std::int64_t alignment = size_of(port.spec.dtype);
    const auto between_pages = [&](const detail::Extent& extent) {
      const auto held =
          std::make_shared<conform::GuardedPages>(name, extent.bytes(), 0, alignment, edge_);
      const std::span<char> pages = held->pages();
      return detail::HostBlock{
          {held, pages.data()}, std::ssize(pages), held->buffer() - pages.data()};
    };
    return tensors_.emplace_back(
        kernel_.backend,
        TensorSpec{
            port.spec.dtype, port.spec.shape, {}, kernel_.backend.name() == "cpu" ? alignment : 0},
        detail::GuardOptions{fill_, true, between_pages});
  }

  const LoadedKernel& kernel_;
  const TestData& data_;
  Edge edge_;
  char fill_;
  std::vector<GuardedTensor> tensors_;
  std::vector<std::string> names_;
};

/// Looks for one of the usual causes of a wrong result.
std::string diagnosis(const LoadedKernel& kernel, const TestData& data) {
  constexpr int kRepeats = 8;
  std::set<std::string> results;
  for (int repeat = 0; repeat < (kernel.uses_threads ? kRepeats : 0); ++repeat) {
    const GuardedCall call(kernel, data, Edge::end, kLargeBytes);
    call.run();
    results.insert(data.judge(call.outputs()));
  }
  // It has just failed once, so one success shows a race too.
  if (results.size() > 1 || results.contains("")) return kDataRace;
  const GuardedCall zeroed(kernel, data, Edge::end, 0);
  zeroed.run();
  const GuardedCall dirty(kernel, data, Edge::end, kLargeBytes);
  dirty.run();
  // Adding a small number leaves the large fill as it is, so that case is told apart first.
  const bool has_values = std::ranges::any_of(zeroed.outputs(), [](const Tensor& output) {
    return std::ranges::count(output.to_vector<double>(), 0.0) < output.size();
  });
  if (has_values && data.judge(zeroed.outputs()).empty())
    return "it is right only if the outputs start as zeros: write every element before you add to "
           "it";
  return dirty.unwritten_elements();
}

}  // namespace

TestData::TestData(Graph at_sizes, Sizes values, const Backend& oracle, std::uint64_t seed,
                   InputKind kind)
    : graph(std::move(at_sizes)),
      sizes(std::move(values)),
      inputs(test_inputs(graph, seed, kind)),
      checker(graph, inputs, oracle) {}

std::string TestData::judge(const std::vector<Tensor>& outputs, double* error) const {
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const Comparison result = checker.judge(i, outputs[i]);
    if (!result.passed) return cat("in '", graph.outputs()[i].name, "', ", result.reason);
    if (error != nullptr) *error = std::max(*error, result.relative_error);
  }
  return "";
}

std::string check_kernel(const LoadedKernel& kernel, const TestData& data, double* error) {
  for (const auto& [edge, fill] : {std::pair{Edge::end, kNanBytes}, {Edge::start, kLargeBytes}}) {
    const GuardedCall call(kernel, data, edge, fill);
    call.run();
    if (std::string fault = call.stray_write(); !fault.empty()) return fault;
    if (const std::string fault = data.judge(call.outputs(), error); !fault.empty()) {
      const std::string cause = diagnosis(kernel, data);
      return cause.empty() ? fault : cat(cause, "\n", fault);
    }
  }
  return "";
}

bool is_reentrant(const LoadedKernel& kernel, const TestData& first, const TestData& second) {
  constexpr int kRounds = 16;
  std::barrier together(2);
  const auto is_always_right = [&](const TestData& data) {
    const std::shared_ptr<void> leave(nullptr, [&](void*) { together.arrive_and_drop(); });
    const GuardedCall call(kernel, data, Edge::end, kLargeBytes);
    for (int round = 0; round < kRounds; ++round) {
      together.arrive_and_wait();
      call.run(1 + round);
      if (!data.judge(call.outputs()).empty()) return false;
    }
    return true;
  };
  std::future<bool> other = std::async(std::launch::async, is_always_right, std::cref(second));
  const bool is_right = is_always_right(first);
  return other.get() && is_right;
}

}  // namespace kbay::cli
