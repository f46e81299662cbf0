// A model as the interpreter sees it: flat lists of instructions, with numbered slots for tensors.
// Functions are inlined, and If is a branch and a jump.
#pragma once

#include <kbay/onnx.hpp>
#include <unordered_map>

#include "element_type.hpp"

namespace kbay::onnx {

struct Block;
struct Op;

using Slot = std::int32_t;
constexpr Slot kOmitted = -1;

struct TypedTensor {
  Tensor tensor{};
  const ElementType* type = nullptr;
  /// The tensor is on the host, and a plan may depend on its values.
  bool is_static = false;
};

using Attribute = std::variant<std::int64_t, double, std::string, Shape, std::vector<double>,
                               std::vector<std::string>, TypedTensor, std::shared_ptr<const Block>>;

struct Instruction {
  enum class Kind {
    op,
    copy,    ///< each output becomes the corresponding input
    branch,  ///< goes to `target` if its input is false
    jump,
  };
  Kind kind = Kind::op;
  std::string label{};  ///< for errors
  std::vector<Slot> inputs{};
  std::vector<Slot> outputs{};
  std::size_t target = 0;
  const Op* op = nullptr;
  std::int64_t opset = 0;
  std::map<std::string, Attribute, std::less<>> attributes{};
};

/// The main graph, or the body of a Loop or Scan.
struct Block {
  std::vector<Slot> inputs;
  std::vector<Slot> outputs;
  std::vector<Slot> captured;  ///< slots of outer blocks that it reads, other than constants
  std::vector<ModelPort> declared_outputs;
  std::vector<Instruction> code;
  std::unordered_map<Slot, std::size_t> last_use;

  [[nodiscard]] bool is_live(Slot slot, std::size_t position) const {
    const auto use = last_use.find(slot);
    return use != last_use.end() && use->second >= position;
  }
};

struct SlotInfo {
  std::string name;        ///< unique in the model
  TypedTensor constant{};  ///< from an initializer or a Constant node
  bool is_weight = false;  ///< ModelOptions::precision applies to it
};

/// Fills in `last_use` and `captured`, and marks the weights.
void analyze(Block& block, std::vector<SlotInfo>& slots);

struct Program {
  std::vector<SlotInfo> slots;
  Block main;
  std::vector<ModelPort> inputs;
  std::vector<const ElementType*> input_types;
};

/// The live tensors of a block that is running.
using Frame = std::map<Slot, TypedTensor>;

/// Where a model's bytes come from. `file` is null for a model in memory.
struct Source {
  std::span<const std::byte> bytes;
  const MappedFile* file = nullptr;
  std::string path{};
};

Program read_program(const Source& source);

}  // namespace kbay::onnx
