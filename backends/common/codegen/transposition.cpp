#include <fmt/format.h>

#include <kbay/sdk/graph.hpp>

#include "lower_chain.hpp"
#include "slots.hpp"
#include "texts.hpp"

namespace kbay::codegen {
namespace {

constexpr Index kSector = 32;
constexpr Index kWarp = 32;
constexpr Index kSharedBytes = 48 << 10;

// A tile of two rows has a pitch of three.
Index tile_capacity(Index side) { return side * side * 3 / 2; }

/// The source of the struct Tiles, and of the functions that move an element in and out of it.
std::string staging(const Chain& chain, const std::vector<std::size_t>& staged, Index side) {
  std::string fields;
  std::string reads;
  std::string writes;
  std::string copies;
  for (const std::size_t i : staged) {
    const Index size = sdk::size_of(chain.operands()[i].dtype);
    fields += fmt::format("  u{} t{}[{}];\n", 8 * size, i, tile_capacity(side));
    reads += fmt::format(
        "  set_lane(words->w{0}, {1}, 0, load_bits(p{0} + (i64)offset[{0}] * {1}, {1}));\n", i,
        size);
    writes += fmt::format("  tiles->t{0}[at] = lane(words->w{0}, {1}, 0);\n", i, size);
    copies += fmt::format("  set_lane(words->w{0}, {1}, 0, tiles->t{0}[at]);\n", i, size);
  }
  return fmt::format(
      "typedef struct {{\n{}}} Tiles;\n\n"
      "INLINE void load_staged(Words* words, const Index* offset, BUFFER_PARAMETERS) {{\n{}}}\n\n"
      "INLINE void stage(IN_SHARED Tiles* tiles, int at, const Words* words) {{\n{}}}\n\n"
      "INLINE void unstage(Words* words, IN_SHARED const Tiles* tiles, int at) {{\n{}}}\n\n",
      fields, reads, writes, copies);
}

}  // namespace

std::optional<Launch> lower_transposition(const Chain& chain, const Loops& loops) {
  const std::size_t operands = chain.operands().size();
  const auto size_of = [&](std::size_t i) { return sdk::size_of(chain.operands()[i].dtype); };
  Index side = 0;
  Index shared_bytes = 0;
  std::size_t across = 0;
  std::vector<std::size_t> staged;
  for (std::size_t i = 0; i < operands; ++i) {
    const auto own = static_cast<std::size_t>(
        std::ranges::find(loops, 1, [&](const Loop& loop) { return loop.strides[i]; }) -
        loops.begin());
    if (!chain.reads(i) || std::abs(loops[0].strides[i]) <= 1 || !is_large(loops, i) ||
        own == loops.size() || (across != 0 && own != across))
      continue;
    if (staged.empty())
      side = size_of(i) <= 4 && std::min(size_of(i), size_of(operands - 1)) <= 2 ? 64 : 32;
    shared_bytes += tile_capacity(side) * size_of(i);
    if (shared_bytes > kSharedBytes) break;
    across = own;
    staged.push_back(i);
  }
  if (staged.empty() || iterations(loops) == 0) return std::nullopt;

  Loops tiles = loops;
  for (Loop& loop : tiles) loop.strides.resize(operands + 2);
  tiles[0].strides[operands] = tiles[across].strides[operands + 1] = 1;
  const Loop columns = tiles[0];
  const Loop rows = tiles[across];
  // If one side is short, the other grows.
  const auto extent_of = [&](const Loop& own, const Loop& other) {
    return std::min(own.size, side / std::min(other.size, side) * side);
  };
  const Index tile_columns = extent_of(columns, rows);
  const Index tile_rows = extent_of(rows, columns);
  const Slots slots(chain, tiles, 1);
  for (const auto& [loop, extent] :
       {std::pair(&tiles[0], tile_columns), {&tiles[across], tile_rows}}) {
    loop->size = divide_up(loop->size, extent);
    for (Index& stride : loop->strides) stride *= extent;
  }

  // Offsets are also computed for the places of a tile that lie outside the tensor.
  const Loops beyond{{side * side, columns.strides}, {side * side, rows.strides}};
  Arguments arguments(needs_wide_index(loops) || needs_wide_index(beyond));
  for (const std::uint64_t bits : chain.literals()) arguments.put_bits(bits);
  slots.put_row(arguments);
  arguments.put_axes(tiles, operands + 2);
  arguments.put(columns.strides);
  arguments.put(rows.strides);
  arguments.put({columns.size, rows.size, tile_columns, tile_rows});
  const bool is_square =
      iterations(loops) >= kElementsWorthSpecializing && tile_columns == side && tile_rows == side;
  std::string constants = fmt::format("enum {{ kSide = {}, kBatch = {} }};\n", is_square ? side : 0,
                                      is_square ? side / 8 : 1);
  const auto put_walk = [&](const char* walk, std::size_t operand, Index length, Index lines,
                            Index line_stride) {
    const Index elements = kSector / size_of(operand);
    const bool shifts = size_of(operand) <= 2 && length % kWarp == 0 && line_stride % elements != 0;
    const Index pitch = length + (shifts ? kWarp : 0);
    const Index mask = shifts ? elements - 1 : 0;
    arguments.put({pitch, pitch * lines, mask});
    constants += fmt::format("enum {{ k{0}Pitch = {1}, k{0}Mask = {2} }};\n", walk,
                             is_square ? pitch : 0, is_square ? mask : 0);
  };
  put_walk("Read", staged[0], tile_rows, tile_columns, columns.strides[staged[0]]);
  put_walk("Write", operands - 1, tile_columns, tile_rows, rows.strides[operands - 1]);

  const std::string name = "kbay_transpose" + chain.label();
  Launch launch{
      {name, entry_macros(name, operands) + slots.definitions(arguments, tiles.size()) +
                 chain.functions({}, staged) + staging(chain, staged, side) +
                 fmt::format("enum {{ kRead = {}, kWritten = {} }};\n", staged[0], operands - 1) +
                 constants + texts::transposition},
      iterations(tiles),
      arguments.bytes()};
  for (const Operand& operand : chain.operands()) launch.buffers.push_back(operand.place);
  return launch;
}

}  // namespace kbay::codegen
