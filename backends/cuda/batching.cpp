#include "batching.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <climits>
#include <cstring>
#include <kbay/sdk/boundary.hpp>
#include <map>
#include <numeric>
#include <utility>

#include "texts.hpp"

namespace kbay::cuda {
namespace {

using codegen::Index;
using codegen::Launch;

// Parameters are copied for each launch, so a small batch gets a kernel with a small struct.
constexpr std::size_t kSmallCapacity = 4;

std::size_t member_bytes(const Launch& launch) {
  return launch.arguments.size() + launch.buffers.size() * sizeof(char*);
}

std::size_t capacity_for(const Launch& launch, std::size_t count) {
  if (count <= kSmallCapacity) return count == 1 ? 0 : kSmallCapacity;
  const std::size_t most =
      (kMostParameterBytes - sizeof(std::uint64_t)) / (member_bytes(launch) + 4);
  return most / 2 * 2;  // an even number keeps the members aligned
}

void replace_all(std::string& text, std::string_view old, std::string_view with) {
  for (std::size_t at = 0; (at = text.find(old, at)) != std::string::npos; at += with.size())
    text.replace(at, old.size(), with);
}

/// For each node, the first node of its connected part.
std::vector<int> parts_of(const sdk::Graph& graph) {
  std::vector<int> first(graph.node_count());
  std::iota(first.begin(), first.end(), 0);
  const auto root = [&](int node) {
    while (first[node] != node) node = first[node];
    return node;
  };
  for (int node = 0; node < graph.node_count(); ++node) {
    for (const int id : sdk::inputs(graph.node(node))) {
      if (graph.tensor(id).producer < 0) continue;
      const int a = root(node);
      const int b = root(graph.tensor(id).producer);
      first[std::max(a, b)] = std::min(a, b);
    }
  }
  for (int node = 0; node < graph.node_count(); ++node) first[node] = root(node);
  return first;
}

}  // namespace

bool is_idle(const Launch& launch, const kbay_run& run) {
  if (!launch.is_idle_in_place) return launch.blocks == 0;
  return sdk::address(launch.buffers[0].in(run)) == sdk::address(launch.buffers[1].in(run)) ||
         launch.blocks == 0;
}

codegen::Source Batch::source() const {
  const Launch& first = members[0];
  if (capacity == 0) return first.source;
  const std::string name = first.source.name + "_batch";
  std::string text = first.source.text;
  replace_all(text, "#define ENTRY " + first.source.name, "#define ENTRY " + name);
  replace_all(text, "KERNEL ENTRY(BY_VALUE(Arguments) a",
              "INLINE void run_member(u32 block, const Arguments& a");
  replace_all(text, "BLOCK", "block");
  std::vector<std::string> buffers;
  for (std::size_t i = 0; i < first.buffers.size(); ++i)
    buffers.push_back(fmt::format("member.buffer[{}]", i));
  return {name, fmt::format(
                    "{}\n#define MEMBER_BUFFERS {}\nenum {{ kBuffers = {}, kCapacity = {} }};\n{}",
                    text, fmt::join(buffers, ", "), buffers.size(), capacity, texts::batch)};
}

Index Batch::write_parameter(const kbay_run& run, std::byte* parameter) const {
  std::byte* const first_blocks = parameter + sizeof(std::uint64_t);
  std::byte* next = first_blocks + capacity * sizeof(std::uint32_t);
  std::uint64_t count = 0;
  Index blocks = 0;
  for (const Launch& member : members) {
    if (is_idle(member, run)) continue;
    const auto first = static_cast<std::uint32_t>(std::exchange(blocks, blocks + member.blocks));
    std::memcpy(first_blocks + count++ * sizeof first, &first, sizeof first);
    next = std::ranges::copy(member.arguments, next).out;
    for (const codegen::Binding& buffer : member.buffers) {
      const char* const address = sdk::address(buffer.in(run));
      std::memcpy(next, static_cast<const void*>(&address), sizeof address);
      next += sizeof address;
    }
  }
  std::memcpy(parameter, &count, sizeof count);
  return blocks;
}

std::int64_t BatchedProgram::count_launches(const kbay_buffer* places) const {
  const auto is_busy = [&](const Launch& launch) {
    if (!launch.is_idle_in_place || launch.blocks == 0) return launch.blocks > 0;
    const kbay_buffer from = places[launch.buffers[0].tensor];
    const kbay_buffer to = places[launch.buffers[1].tensor];
    return from.handle != to.handle || from.offset != to.offset;
  };
  return std::ranges::count_if(
      batches, [&](const Batch& batch) { return std::ranges::any_of(batch.members, is_busy); });
}

BatchedProgram batched(std::vector<codegen::Program> programs) {
  BatchedProgram whole;
  // A program's launches run in phases. Those of one phase and one kernel can share a launch.
  std::map<std::pair<int, std::string>, std::vector<Launch>> phases;
  for (codegen::Program& program : programs) {
    const Index start = codegen::divide_up(whole.workspace_bytes, 16) * 16;
    whole.workspace_bytes = start + program.workspace_bytes;
    int phase = 0;
    for (Launch& launch : program.launches) {
      phase += launch.joins_previous ? 0 : 1;
      if (launch.blocks == 0 && programs.size() > 1) continue;
      for (codegen::Binding& buffer : launch.buffers)
        buffer.offset += buffer.tensor == codegen::Binding::kWorkspace ? start : 0;
      phases[{phase, launch.source.text}].push_back(std::move(launch));
    }
  }
  for (auto& [key, launches] : phases) {
    const std::size_t capacity = capacity_for(launches[0], launches.size());
    Index blocks = INT_MAX;
    for (Launch& launch : launches) {
      if (blocks + launch.blocks >= INT_MAX || whole.batches.back().members.size() == capacity) {
        whole.batches.push_back({{}, capacity});
        blocks = 0;
      } else {
        launch.source = {};
      }
      blocks += launch.blocks;
      whole.batches.back().members.push_back(std::move(launch));
    }
  }
  return whole;
}

std::vector<codegen::Program> lower_each(
    const sdk::Graph& graph, const std::function<codegen::Program(const sdk::Graph&)>& lower) {
  // A part keeps the numbers of all the tensors, and has its own numbers for its nodes.
  const std::vector<int> first = parts_of(graph);
  std::map<int, std::vector<const kbay_node*>> parts;
  std::vector<kbay_tensor> tensors;
  std::vector<const kbay_tensor*> pointers;
  for (int id = 0; id < graph.tensor_count(); ++id) tensors.push_back(graph.tensor(id));
  for (const kbay_tensor& tensor : tensors) pointers.push_back(&tensor);
  for (int node = 0; node < graph.node_count(); ++node) {
    std::vector<const kbay_node*>& part = parts[first[node]];
    for (const int id : sdk::outputs(graph.node(node)))
      tensors[id].producer = static_cast<int>(part.size());
    part.push_back(&graph.node(node));
  }
  std::vector<codegen::Program> programs;
  for (const auto& [leader, nodes] : parts) {
    const kbay_graph part{sizeof part, static_cast<std::int32_t>(nodes.size()),
                          graph.tensor_count(), nodes.data(), pointers.data()};
    programs.push_back(lower(sdk::Graph(part)));
  }
  return programs;
}

}  // namespace kbay::cuda
