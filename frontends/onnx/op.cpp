#include "op.hpp"

namespace kbay::onnx {

const Op* find_op(std::string_view name) {
  // Never freed, so that models may be used while the process exits.
  static const auto* const table = [] {
    auto* const ops = new std::unordered_map<std::string_view, Op>;
    for (const auto family :
         {attention_ops, creation_ops, host_ops, indexing_ops, loop_ops, matrix_ops, microsoft_ops,
          nbits_ops, normalization_ops, pointwise_ops, quantization_ops, recurrent_ops,
          reduction_ops, resampling_ops, shape_ops, window_ops}) {
      for (const Op& op : family()) ops->emplace(op.name, op);
    }
    return ops;
  }();
  const auto found = table->find(name);
  return found == table->end() ? nullptr : &found->second;
}

}  // namespace kbay::onnx
