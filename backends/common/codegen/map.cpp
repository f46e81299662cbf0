#include "slots.hpp"
#include "sweep.hpp"
#include "texts.hpp"

namespace kbay::codegen {

Launch lower_map(const Chain& chain, const Loops& loops) {
  const std::size_t operands = chain.operands().size();
  const Loops merged = simplified(loops, operands, operands - 1);  // the last operand is an output
  const Slots slots(chain, merged);
  Arguments arguments(needs_wide_index(merged));
  for (const std::uint64_t bits : chain.literals()) arguments.put_bits(bits);
  slots.put_row(arguments);
  arguments.put_axes(slots.loops(), operands);

  const std::string name = "kbay_map" + chain.label();
  Launch launch{{name, slots.definitions(arguments, name) + chain.visitor({}) + texts::map},
                divide_up(iterations(slots.loops()), kThreads),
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
