#include "loops.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <numeric>
#include <span>

#include "texts.hpp"

namespace kbay::codegen {

const char* common_text() { return texts::common; }

Loops simplified(Loops loops, std::size_t operands, std::size_t leader) {
  const auto distance = [&](const Loop& loop) {
    const Index stride = loop.strides[leader];
    return stride == 0 ? std::numeric_limits<Index>::max() : std::abs(stride);
  };
  std::stable_sort(loops.begin(), loops.end(),
                   [&](const Loop& a, const Loop& b) { return distance(a) > distance(b); });
  loops = sdk::merged(loops);
  std::reverse(loops.begin(), loops.end());
  if (loops.empty()) loops.push_back({1, std::vector<Index>(operands)});
  return loops;
}

bool needs_wide_index(const Loops& loops) {
  constexpr Index kLimit = Index{1} << 30;  // leaves headroom for a loop's last increment
  for (std::size_t operand = 0; operand < loops.front().strides.size(); ++operand) {
    Index reach = 0;
    for (const Loop& loop : loops)
      reach += std::max<Index>(loop.size - 1, 0) * std::abs(loop.strides[operand]);
    if (reach >= kLimit) return true;
  }
  Index positions = 1;
  for (const Loop& loop : loops) positions *= std::max<Index>(loop.size, 1);
  return positions >= kLimit;
}

Index vectorize(Loops& loops, Index width, Index steps) {
  Loop& row = loops[0];
  if (row.strides[0] != 1 || row.strides[1] != 1 || row.strides[2] != 0 ||
      iterations(loops) < kElementsWorthSpecializing)
    return 1;
  for (const Loop& loop : std::span(loops).subspan(1)) steps |= loop.strides[0] | loop.strides[1];
  width = std::gcd(width, row.size | steps);
  row.size /= width;
  for (Index& stride : row.strides) stride *= width;
  return width;
}

template <class T>
void Arguments::append(T value) {
  for (const std::byte byte : std::bit_cast<std::array<std::byte, sizeof value>>(value))
    bytes_.push_back(byte);
}

void Arguments::put_bits(std::uint64_t bits) { append(bits); }

void Arguments::put(Index value) {
  wide_ ? append(value) : append(static_cast<std::int32_t>(value));
}

void Arguments::put(const std::vector<Index>& values) {
  for (const Index value : values) put(value);
}

void Arguments::put_axes(Loops loops, std::size_t operands) {
  put(iterations(loops));
  put(std::max<Index>(std::ssize(loops), 1));
  loops.resize(KBAY_MAX_RANK, {1, std::vector<Index>(operands)});
  for (const Loop& loop : loops) {
    // The multiplier and shift for Granlund-Montgomery fast division. Only 32-bit kernels use them.
    const auto size = static_cast<std::uint64_t>(wide_ ? 1 : std::max<Index>(loop.size, 1));
    const auto shift = static_cast<Index>(std::bit_width(size - 1));
    put({loop.size, static_cast<Index>(((std::bit_ceil(size) - size) << 32) / size + 1), shift});
    put(loop.strides);
  }
}

std::string Arguments::definitions(std::size_t operands, std::size_t rank) const {
  return fmt::format("typedef {} Index;\nenum {{ kOperands = {}, kRank = {} }};\n\n{}\n",
                     wide_ ? "i64" : "i32", operands,
                     rank <= 4 && rank > 0 ? std::bit_ceil(rank) : 0, texts::axes);
}

std::vector<std::byte> Arguments::bytes() const {
  std::vector<std::byte> padded = bytes_;
  padded.resize(divide_up(std::ssize(bytes_), 8) * 8);
  return padded;
}

}  // namespace kbay::codegen
