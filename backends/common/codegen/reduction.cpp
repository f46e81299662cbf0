// Single-pass and multi-pass reductions. They use no atomics, so results are deterministic.
#include <fmt/format.h>

#include <bit>
#include <kbay/sdk/graph.hpp>
#include <numeric>

#include "formulas.hpp"
#include "lower_chain.hpp"
#include "slots.hpp"
#include "texts.hpp"

namespace kbay::codegen {
namespace {

constexpr Index kFewestTerms = 4;  // per thread; with fewer, the shared-memory reduction dominates
constexpr Index kMostTerms = 32;   // per thread, which bounds the rounding error
constexpr Index kEnoughBlocks = 1024;
constexpr Index kAdjacentCells = 32;  // threads that coalesce loads if the innermost axis is kept

Index power_of_two_from(Index count, Index most) {
  const auto bounded = static_cast<std::uint64_t>(std::clamp<Index>(count, 1, most));
  return static_cast<Index>(std::bit_ceil(bounded));
}

Index exponent_of(Index power) { return std::countr_zero(static_cast<std::uint64_t>(power)); }

Loops only(Loops loops, bool reduced) {
  std::erase_if(loops, [&](const Loop& loop) { return loop.reduced != reduced; });
  return loops;
}

/// The operand that has the most distinct elements.
std::size_t largest_operand(const Loops& loops, std::size_t operands) {
  std::vector<Index> sizes(operands, 1);
  for (const Loop& loop : loops) {
    for (std::size_t i = 0; i < operands; ++i) sizes[i] *= loop.strides[i] == 0 ? 1 : loop.size;
  }
  return std::max_element(sizes.begin(), sizes.end()) - sizes.begin();
}

/// The loops of a sum over the rows of a matrix, with so many rows taken as one.
Loops folded(Loops loops, Index rows) {
  loops[0].size *= rows;
  loops[0].strides.back() = 1;
  loops[1].size /= rows;
  for (Index& stride : loops[1].strides) stride *= rows;
  return loops;
}

/// For a sum over the misaligned rows of a tall matrix: how many of them make an aligned one.
Index rows_to_fold(const Chain& chain, const Loops& loops) {
  constexpr Index kFewestRows = 1024;
  if (loops.size() != 2 || loops[0].reduced || !loops[1].reduced || loops[1].size < kFewestRows ||
      suits_vectors(chain, loops))
    return 1;
  for (std::size_t i = 0; i < chain.operands().size(); ++i) {
    if (loops[1].strides[i] != loops[0].strides[i] * loops[0].size) return 1;
  }
  const Index rows = chain.width() / std::gcd(chain.width(), loops[0].size);
  return loops[1].size % rows == 0 && suits_vectors(chain, folded(loops, rows)) ? rows : 1;
}

struct ReductionSplit {
  Index group;
  Index block_cells;
  Index part_blocks;
  Index parts;

  explicit ReductionSplit(const Loops& slots) {
    const Index cells = iterations(only(slots, false));
    const Index terms = iterations(only(slots, true));
    const Index adjacent = slots[0].reduced ? 1 : power_of_two_from(cells, kAdjacentCells);
    group = power_of_two_from(divide_up(terms, kFewestTerms), kThreads / adjacent);
    // Along a short row, fewer threads would each read a sector of their own.
    if (slots[0].reduced) group = std::max(group, power_of_two_from(terms, kAdjacentCells));
    block_cells = kThreads / group;
    part_blocks = divide_up(cells, block_cells);
    parts = std::max<Index>(divide_up(terms, group * kMostTerms), 1);
    // A second pass costs a launch, so split further for occupancy only if it is needed anyway.
    if (parts > 1)
      parts =
          std::max(parts, std::min(terms / (group * kFewestTerms), kEnoughBlocks / part_blocks));
  }
};

class Passes {
 public:
  Passes(const Reduction& reduction, std::uint64_t divisor)
      : reduction_(reduction), lane_(compute_dtype_of(reduction.result.dtype)), divisor_(divisor) {}

  /// Adds a pass and, if it leaves partial results, the passes that reduce them.
  void add(const Chain& chain, int value, const Loops& given) {
    const std::size_t operands = chain.operands().size() + 1;
    const Loops loops = simplified(given, operands, largest_operand(given, operands));
    if (const Index rows = rows_to_fold(chain, loops); rows > 1)
      return add_folded(chain, value, loops, rows);
    const ReductionSplit division(Slots(chain, loops, chain.width()).loops());
    if (division.parts == 1) {
      add_launch(chain, value, loops, division, reduction_.result.place);
      return;
    }

    Loops split = loops;
    Loops next;
    Index results = 1;
    for (Loop& loop : split) {
      if (loop.reduced) continue;
      next.push_back({loop.size, {results, loop.strides.back()}});
      loop.strides.back() = results;
      results *= loop.size;
    }
    next.push_back({division.parts, {results, 0}, true});
    const Binding totals = reserve(division.parts * results);
    add_launch(chain, value, split, division, totals);
    add_totals(totals, next);
  }

  void add_totals(Binding totals, const Loops& loops) {
    Chain chain;
    const int total = chain.read({totals, lane_, 16});
    add(chain, total, loops);
  }

  Program program;

 private:
  Binding reserve(Index totals) {
    const Binding place{Binding::kWorkspace, program.workspace_bytes};
    program.workspace_bytes += divide_up(totals * sdk::size_of(lane_), 16) * 16;
    return place;
  }

  /// The first pass takes so many rows as one, and the second also adds those up.
  void add_folded(const Chain& chain, int value, const Loops& loops, Index rows) {
    const Loops wide = folded(loops, rows);
    const ReductionSplit division(Slots(chain, wide, chain.width()).loops());
    const Binding totals = reserve(division.parts * wide[0].size);
    add_launch(chain, value, wide, division, totals);
    add_totals(totals, {{loops[0].size, {1, loops[0].strides.back()}},
                        {division.parts * rows, {loops[0].size, 0}, true}});
  }

  void add_launch(const Chain& chain, int value, const Loops& loops, const ReductionSplit& division,
                  Binding destination) {
    const std::size_t operands = chain.operands().size() + 1;
    const Slots slots(chain, loops, chain.width());
    const bool reduces_row = loops[0].reduced;
    Arguments arguments(needs_wide_index(loops));
    for (const std::uint64_t bits : chain.literals()) arguments.put_bits(bits);
    arguments.put_bits(divisor_);
    slots.put_row(arguments);
    arguments.put_axes(only(slots.loops(), false), operands);
    arguments.put_axes(only(slots.loops(), true), operands);
    arguments.put({reduces_row ? 1 : 0, division.group,
                   reduces_row ? 0 : exponent_of(division.block_cells),
                   reduces_row ? exponent_of(division.group) : 0, division.block_cells,
                   division.part_blocks, division.parts, iterations(only(loops, false)),
                   destination.tensor == Binding::kWorkspace ? 0 : 1});

    const std::string name = fmt::format("kbay_{}{}", reduction_.op, chain.label());
    Launch launch{{name, entry_macros(name, operands) + slots.definitions(arguments) +
                             definitions(operands) + chain.functions(value) + texts::reduce},
                  division.part_blocks * division.parts,
                  arguments.bytes()};
    for (const Operand& operand : chain.operands()) launch.buffers.push_back(operand.place);
    launch.buffers.push_back(destination);
    program.launches.push_back(std::move(launch));
  }

  [[nodiscard]] std::string definitions(std::size_t operands) const {
    const kbay_dtype dtype = reduction_.result.dtype;
    const bool adds = sdk::is_one_of(reduction_.op, {"sum", "mean"});
    const bool lowers = sdk::is_one_of(reduction_.op, {"min", "all"});
    const char* choice = lowers ? "minimum" : "maximum";
    return fmt::format(
        "#define RESULT p{last}\n"
        "typedef {lane} Total;\n"
        "INLINE Total identity() {{ return {identity}; }}\n"
        "INLINE u64 bits_of_total(Total total) {{ return to_{lane}(total); }}\n"
        "INLINE Total combine(Total a, Total b) {{ return {combine}; }}\n"
        "INLINE void store_total(GLOBAL char* result, i64 at, Total total, bool last, u64 divisor) "
        "{{\n"
        "  if (last) store_bits(result + at * {size}, {size}, to_{type}(total{scaling}));\n"
        "  if (!last) ((GLOBAL Total*)result)[at] = total;\n"
        "}}\n\n",
        fmt::arg("last", operands - 1), fmt::arg("lane", name_of(lane_)),
        fmt::arg("identity", adds ? "0" : extreme(dtype, lowers)),
        fmt::arg("combine", formula(adds ? "add" : choice, dtype, {"a", "b"})),
        fmt::arg("size", sdk::size_of(dtype)), fmt::arg("type", name_of(dtype)),
        fmt::arg("scaling", reduction_.op == "mean"
                                ? fmt::format(" / from_{}(divisor)", name_of(lane_))
                                : ""));
  }

  Reduction reduction_;
  kbay_dtype lane_;
  std::uint64_t divisor_;
};

}  // namespace

Program lower_reduction(Chain chain, const Loops& loops, const Reduction& reduction) {
  const kbay_dtype lane = compute_dtype_of(reduction.result.dtype);
  const Index terms = iterations(only(loops, true));
  // A mean's terms are scaled down by a power of two, which is exact, so that the sum cannot
  // overflow.
  const double scale = 1 / static_cast<double>(power_of_two_from(terms, Index{1} << 62));
  int value = reduction.value;
  if (reduction.op == "mean")
    value = chain.apply("mul", lane, {value, chain.literal(lane, bits_of(scale, lane))});

  Passes passes(reduction, bits_of(static_cast<double>(terms) * scale, lane));
  passes.add(chain, value, loops);
  if (passes.program.launches.size() == 1) {
    passes.add_totals({}, {});
    passes.program.launches.back().blocks = 0;
  }
  return passes.program;
}

}  // namespace kbay::codegen
