#include "explore/cost.hpp"

#include <chrono>
#include <set>

#include "base/access.hpp"
#include "base/layout.hpp"
#include "plan/profile.hpp"
#include "tune/timing.hpp"

namespace kbay::detail {
namespace {

bool has_flag(const Node& node, std::string_view name) {
  const Attribute* const attribute = node.attributes.find(name);
  return attribute != nullptr && *attribute == Attribute(true);
}

double dense_bytes(const RegionTensor& tensor) {
  return static_cast<double>(element_count(tensor.spec.shape) * size_of(tensor.spec.dtype));
}

/// The share of an op's terms that are not known to be zero, as those are that a causal mask hides
/// or that fall between the windows of a strided convolution.
double nonzero_share(const Region& region, const Node& node) {
  if (node.op->name == "conv2d_input_grad") {
    const Shape& dy = region.tensors[node.inputs[0]].spec.shape;
    const Shape& dx = region.tensors[node.outputs[0]].spec.shape;
    return std::min(static_cast<double>(dy[2] * dy[3]) /
                        static_cast<double>(std::max<std::int64_t>(dx[2] * dx[3], 1)),
                    1.0);
  }
  if (!has_flag(node, "causal")) return 1;
  const std::size_t query = node.op->name.starts_with("attention_grad") ? 1 : 0;
  const auto queries = static_cast<double>(region.tensors[node.inputs[query]].spec.shape[2]);
  const auto keys = static_cast<double>(region.tensors[node.inputs[query + 1]].spec.shape[2]);
  return keys >= queries ? 1 - (queries - 1) / (2 * keys) : (keys + 1) / (2 * queries);
}

}  // namespace

Work work_of(const Region& region) {
  Work work{.bytes = region.moved_bytes()};
  double most = -1;
  for (std::size_t index = 0; index < region.nodes.size(); ++index) {
    const Node& node = region.nodes[index];
    // A power by a plain number may be a single multiplication.
    const bool is_plain_power = node.op->name == "pow" && region.tensors[node.inputs[1]].literal;
    const double flops = region.flops(index) * nonzero_share(region, node) /
                         (is_plain_power ? node.op->flops_per_term : 1);
    if (flops > most) work.dtype = region.tensors[node.inputs[0]].spec.dtype;
    most = std::max(most, flops);
    work.flops += flops;
    work.depends_on_data = work.depends_on_data || has_flag(node, "length");
    // A lookup reads only some slices of its table.
    if (node.op->name == "index_select")
      work.bytes -= std::max(region.tensors[node.inputs[0]].distinct_bytes() -
                                 dense_bytes(region.tensors[node.outputs[0]]),
                             0.0);
  }
  return work;
}

Work work_of(const Step& step) {
  constexpr double kWinogradShare = 16.0 / 36;  // of the multiplications, for 2x2 tiles
  const Region& region = step.region;
  Work work = work_of(region);
  if (step.info.winograd) work.flops *= kWinogradShare;
  if (step.info.int8) work.dtype = DType::i8;
  for (const Node& node : region.nodes) {
    if (!node.op->name.starts_with("index_") || node.op->name == "index_select") continue;
    const ValueId table = node.inputs[0];
    const ValueId result = node.outputs[0];
    if (step.operands[table].storage != step.operands[result].storage) continue;
    // An update in place touches only some slices.
    const bool is_read_later = std::ranges::count(region.nodes.back().inputs, result) > 0;
    work.bytes += dense_bytes(region.tensors[node.inputs[2]]) -
                  (is_read_later ? 1 : 2) * region.tensors[table].distinct_bytes();
  }
  return work;
}

std::vector<Work> work_by_step(const Plan& plan) {
  std::vector<Work> all;
  for (const Step& step : Access::data(plan)->steps) all.push_back(work_of(step));
  return all;
}

Work total_of(const std::vector<Work>& steps) {
  Work total;
  if (!steps.empty()) total.dtype = std::ranges::max(steps, {}, &Work::flops).dtype;
  for (const Work& step : steps) {
    total.flops += step.flops;
    total.bytes += step.bytes;
    total.depends_on_data = total.depends_on_data || step.depends_on_data;
  }
  return total;
}

std::vector<double> seconds_by_step(const Plan& plan, std::span<const Tensor> inputs,
                                    double budget) {
  using Clock = std::chrono::steady_clock;
  constexpr int kFewestRuns = 3;
  constexpr int kMostRuns = 1001;
  StepTimer timer(plan, inputs);
  std::vector<std::vector<double>> samples(Access::data(plan)->steps.size());
  const auto deadline = Clock::now() + std::chrono::duration<double>(budget);
  for (int run = 0; run < kMostRuns && (run < kFewestRuns || Clock::now() < deadline); ++run) {
    for (std::size_t i = 0; const double seconds : timer.run()) samples[i++].push_back(seconds);
  }
  std::vector<double> medians;
  for (const std::vector<double>& own : samples) medians.push_back(median(own));
  return medians;
}

std::vector<std::vector<int>> lines_by_step(const Plan& plan) {
  std::vector<std::vector<int>> all;
  for (const Step& step : Access::data(plan)->steps) {
    std::set<int> lines;
    for (const Node& node : step.region.nodes) lines.insert(node.line);
    all.emplace_back(lines.upper_bound(0), lines.end());
  }
  return all;
}

double device_seconds(const Backend& backend, const std::function<void(void*)>& launch) {
  Device& device = *Access::data(backend)->device;
  const Device::Handle start = device.create_event();
  const Device::Handle stop = device.create_event();
  {
    const Device::Scope scope(device);
    device.record(start, device.own_stream());
    launch(device.own_stream());
    device.record(stop, device.own_stream());
  }
  backend.synchronize();
  return device.elapsed(start, stop);
}

int host_threads(const Backend& backend) {
  const Device& device = *Access::data(backend)->device;
  return device.is_host() ? device.host().table()->threads : 0;
}

}  // namespace kbay::detail
