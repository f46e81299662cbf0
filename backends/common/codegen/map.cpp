#include <fmt/format.h>

#include "lower_chain.hpp"
#include "slots.hpp"
#include "texts.hpp"

namespace kbay::codegen {

Launch lower_map(const Chain& chain, const Loops& loops, Index slots_wanted) {
  constexpr Index kMostRegisters = 48;  // for the inputs and the offsets of a thread's slots
  const std::size_t operands = chain.operands().size();
  const Loops merged = simplified(loops, operands, operands - 1);  // the last operand is an output
  if (std::optional<Launch> tiled = lower_transposition(chain, merged)) return *std::move(tiled);

  const auto fitting = [&](Index slots, Index words) {
    return std::clamp<Index>(kMostRegisters / (words + static_cast<Index>(operands)), 1, slots);
  };
  const bool is_scalar = !suits_vectors(chain, merged);
  const Slots slots(chain, merged, is_scalar ? 1 : chain.width());
  const Index scalar_slots = fitting(slots.is_regular() ? 8 : 4, static_cast<Index>(operands));
  const Index vector_slots =
      slots.is_regular() && is_scalar ? scalar_slots : fitting(slots_wanted, chain.input_words());
  Arguments arguments(needs_wide_index(merged));
  for (const std::uint64_t bits : chain.literals()) arguments.put_bits(bits);
  slots.put_row(arguments);
  arguments.put_axes(slots.loops(), operands);
  arguments.put(is_scalar ? 1 : 0);

  const std::string name = "kbay_map" + chain.label();
  const std::string counts =
      fmt::format("enum {{ kVectorSlots = {}, kScalarSlots = {}, kMostSlots = {} }};\n",
                  vector_slots, scalar_slots, std::max(vector_slots, scalar_slots));
  Launch launch{
      {name, entry_macros(name, operands) + counts + slots.definitions(arguments, merged.size()) +
                 chain.functions({}) + texts::map},
      divide_up(iterations(slots.loops()), kThreads * (is_scalar ? scalar_slots : vector_slots)),
      arguments.bytes()};
  for (const Operand& operand : chain.operands()) launch.buffers.push_back(operand.place);
  return launch;
}

Launch lower_copy(const kbay_tensor& source, const Operand& from, const Operand& to,
                  std::span<const Index> to_strides) {
  Chain chain;
  chain.write(chain.read(from), to);
  Loops loops;
  for (int axis = 0; axis < source.rank; ++axis)
    loops.push_back({source.shape[axis], {source.strides[axis], to_strides[axis]}});
  return lower_map(chain, loops);
}

}  // namespace kbay::codegen
