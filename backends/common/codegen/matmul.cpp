#include <fmt/format.h>

#include <cmath>

#include "engines.hpp"
#include "formulas.hpp"
#include "loops.hpp"
#include "texts.hpp"

namespace kbay::codegen {
namespace {

// Must match kernels/matmul.inc.
constexpr Index kTile = 64;
constexpr Index kDepth = 16;

std::string definitions(kbay_dtype dtype, const std::string& name) {
  const char* wrapping = dtype == KBAY_I64 ? "u64" : "u32";
  return fmt::format("#define ENTRY {}\nenum {{ kElementBytes = {} }};\ntypedef {} Total;\n{}",
                     name, sdk::size_of(dtype),
                     sdk::is_float(dtype) ? name_of(compute_dtype_of(dtype)) : wrapping,
                     element_access(dtype, "Total"));
}

}  // namespace

void propose_matmul(const sdk::Proposal& proposal) {
  constexpr double kSlowdown = 64;  // relative to the device's peak matmul rate; a guess
  const sdk::Graph& graph = proposal.graph;
  if (!graph.matches(0, {"matmul"}) || graph.output(0).dtype == KBAY_BOOL)
    return proposal.decline("it runs matmul on numbers");
  // One block loops over all of K, and each K tile adds the latency of two global loads.
  const kbay_device_info& device = *proposal.target.device;
  const auto trips = static_cast<double>(divide_up(sdk::shape(graph.input(0)).back(), kDepth));
  proposal.offer({.seconds = sdk::estimate_seconds(
                                 graph, {0}, kSlowdown * sdk::matmul_flops(graph, 0), device) +
                             trips * device.launch_seconds / 4,
                  .notes = KBAY_NOTE_CAPTURABLE});
}

Program lower_matmul(const sdk::Graph& graph) {
  const kbay_tensor& a = graph.input(0, 0);
  const kbay_tensor& b = graph.input(0, 1);
  const kbay_tensor& c = graph.output(0);
  const int rows = c.rank - 2;
  const int columns = c.rank - 1;
  const Index m = c.shape[rows];
  const Index n = c.shape[columns];
  const Index k = a.shape[columns];
  Loops batch;
  for (int axis = 0; axis < rows; ++axis)
    batch.push_back({c.shape[axis], {a.strides[axis], b.strides[axis], c.strides[axis]}});
  batch = simplified(batch, 3, 2);

  // Each operand spans only two of M, N and K, so 64-bit indexing is decided for each pair.
  const auto is_wide = [&](const Loop& first, const Loop& second) {
    Loops loops = batch;
    loops.insert(loops.end(), {first, second});
    return needs_wide_index(loops);
  };
  const Loop down{m, {a.strides[rows], 0, c.strides[rows]}};
  const Loop across{n, {0, b.strides[columns], c.strides[columns]}};
  const Loop deep{k, {a.strides[columns], b.strides[rows], 0}};
  Arguments arguments(is_wide(down, across) || is_wide(down, deep) || is_wide(across, deep));
  arguments.put_axes(batch, 3);
  for (const auto& [side, operand] : {std::pair(down, 0), std::pair(across, 1)}) {
    const Index stride = side.strides[operand];
    const Index depth_stride = deep.strides[operand];
    arguments.put({side.size, divide_up(side.size, kTile), stride, depth_stride,
                   std::abs(depth_stride) < std::abs(stride) ? 1 : 0, side.strides[2]});
  }
  const auto root = static_cast<Index>(std::sqrt(static_cast<double>(k)));
  arguments.put({k, divide_up(root + 1, kDepth) * kDepth});

  const std::string name = fmt::format("kbay_matmul_{}", name_of(c.dtype));
  const kbay_node& node = graph.node(0);
  return {{{{name, arguments.definitions(3) + definitions(c.dtype, name) + texts::matmul},
            iterations(batch) * divide_up(m, kTile) * divide_up(n, kTile),
            arguments.bytes(),
            {{node.inputs[0]}, {node.inputs[1]}, {node.outputs[0]}}}}};
}

}  // namespace kbay::codegen
