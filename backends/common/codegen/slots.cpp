#include "slots.hpp"

#include <fmt/format.h>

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

bool is_large(const Loops& loops, std::size_t operand) {
  constexpr Index kMostRepeats = 8;
  Index repeats = 1;
  for (const Loop& loop : loops) repeats *= loop.strides[operand] == 0 ? loop.size : 1;
  return repeats <= kMostRepeats;
}

bool suits_vectors(const Chain& chain, const Loops& loops) {
  for (std::size_t i = 0; i < chain.operands().size(); ++i) {
    if (loops[0].strides[i] != 0 && is_large(loops, i) &&
        !moves_whole(chain.operands()[i], i, loops, chain.width()))
      return false;
  }
  return true;
}

Slots::Slots(const Chain& chain, const Loops& loops, Index width)
    : loops_(loops),
      kernel_width_(chain.width()),
      is_regular_(iterations(loops) >= kElementsWorthSpecializing && loops[0].size % width == 0),
      literals_(chain.literals().size()),
      steps_(loops[0].strides),
      aligned_(steps_.size()) {
  for (std::size_t i = 0; i < chain.operands().size(); ++i) {
    aligned_[i] = moves_whole(chain.operands()[i], i, loops, width) ? 1 : 0;
    if (width == 1 || aligned_[i] != 0) continue;
    is_regular_ = is_regular_ && steps_[i] == 0 && chain.reads(i);
    uniform_ |= 1U << i;
  }
  if (is_regular_) kernel_width_ = width;

  Loop& row = loops_[0];
  const Index length = row.size;
  row.size = divide_up(length, width);
  if (suits_vectors(chain, loops) || length == 0) {
    counts_ = {length / width, width, length % width};
    for (Index& stride : row.strides) stride *= width;
  } else {
    // The slots are interleaved, so that their scalar accesses coalesce.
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

std::string Slots::definitions(const Arguments& arguments, std::size_t rank) const {
  return fmt::format(
      "enum {{ kWidth = {}, kLiterals = {}, kIsRegular = {:d}, kUniform = {} }};\n{}{}\n",
      kernel_width_, literals_, is_regular_, is_regular_ ? uniform_ : 0,
      arguments.definitions(steps_.size(), is_regular_ ? rank : 0), texts::slots);
}

}  // namespace kbay::codegen
