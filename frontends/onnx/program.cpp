#include "program.hpp"

#include <unordered_set>

#include "op.hpp"

namespace kbay::onnx {

void analyze(Block& block, std::vector<SlotInfo>& slots) {
  constexpr std::int64_t kLeastTableElements = 1 << 20;
  std::unordered_set<Slot> own(block.inputs.begin(), block.inputs.end());
  for (const Slot output : block.outputs) block.last_use[output] = block.code.size();
  for (std::size_t position = block.code.size(); position-- > 0;) {
    const Instruction& instruction = block.code[position];
    const std::vector<Slot>& inputs = instruction.inputs;
    own.insert(instruction.outputs.begin(), instruction.outputs.end());
    for (const Slot input : inputs) block.last_use.emplace(input, position);
    if (instruction.op == nullptr || inputs.empty() || inputs[0] == kOmitted) continue;
    const unsigned traits = instruction.op->traits;
    const Tensor& first = slots[inputs[0]].constant.tensor;
    const auto is_weight = [&](Slot slot) { return slot != kOmitted && slots[slot].is_weight; };
    if ((traits & kHasWeights) != 0 && inputs.size() > 1 && inputs[1] != kOmitted)
      slots[inputs[1]].is_weight = true;
    if (((traits & kView) != 0 && std::ranges::any_of(instruction.outputs, is_weight)) ||
        (instruction.op->name == "Gather" && first && first.size() >= kLeastTableElements))
      slots[inputs[0]].is_weight = true;
  }
  for (const auto& [slot, position] : block.last_use) {
    if (slot != kOmitted && !own.contains(slot) && !slots[slot].constant.tensor)
      block.captured.push_back(slot);
  }
  std::ranges::sort(block.captured);
}

}  // namespace kbay::onnx
