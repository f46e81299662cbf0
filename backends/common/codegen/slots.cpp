#include "slots.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <kbay/sdk/graph.hpp>

#include "texts.hpp"

namespace kbay::codegen {
namespace {

bool moves_whole(const Operand& operand, std::size_t index, const Loops& loops, Index width) {
  const Index size = sdk::size_of(operand.dtype);
  const Index access = std::min<Index>(size * width, 16);
  return loops[0].strides[index] == 1 && operand.alignment >= access &&
         std::all_of(loops.begin() + 1, loops.end(),
                     [&](const Loop& loop) { return loop.strides[index] * size % access == 0; });
}

}  // namespace

Slots::Slots(const Chain& chain, const Loops& loops)
    : loops_(loops),
      width_(chain.width()),
      literals_(chain.literals().size()),
      steps_(loops[0].strides),
      aligned_(steps_.size()) {
  // If most contiguous operands are too misaligned for vector access, interleave the slots so that
  // scalar accesses coalesce.
  Index gain = 0;
  for (std::size_t i = 0; i < chain.operands().size(); ++i) {
    const Operand& operand = chain.operands()[i];
    aligned_[i] = moves_whole(operand, i, loops, width_) ? 1 : 0;
    if (std::abs(steps_[i]) == 1) gain += (2 * aligned_[i] - 1) * sdk::size_of(operand.dtype);
  }

  Loop& row = loops_[0];
  const Index length = row.size;
  row.size = divide_up(length, width_);
  if (gain > 0 || length == 0) {
    counts_ = {length / width_, width_, length % width_};
    for (Index& stride : row.strides) stride *= width_;
  } else {
    counts_ = {length % row.size, length / row.size + 1, length / row.size};
    for (Index& step : steps_) step *= row.size;
    std::fill(aligned_.begin(), aligned_.end(), 0);
  }
}

void Slots::put_row(Arguments& arguments) const {
  arguments.put(counts_);
  arguments.put(steps_);
  arguments.put(aligned_);
}

std::string Slots::definitions(const Arguments& arguments, const std::string& name) const {
  std::vector<std::string> buffers;
  std::vector<std::string> places;
  for (std::size_t i = 0; i < steps_.size(); ++i) {
    buffers.push_back(fmt::format("p{}", i));
    places.push_back(fmt::format("PLACE(p{0}, {0})", i));
  }
  return fmt::format(
      "#define ENTRY {}\n#define BUFFERS {}\n#define BUFFER_PARAMETERS GLOBAL char* {}\n"
      "#define PLACE_BUFFERS {}\n"
      "enum {{ kWidth = {}, kLiterals = {} }};\n{}{}\n",
      name, fmt::join(buffers, ", "), fmt::join(buffers, ", GLOBAL char* "),
      fmt::join(places, "; "), width_, literals_, arguments.definitions(steps_.size()), texts::row);
}

}  // namespace kbay::codegen
