#pragma once

#include <memory>

#include "proto.hpp"

namespace kbay::onnx {

constexpr int kDeepestNesting = 32;  ///< of subgraphs and function calls

/// A model's messages, which point into its bytes. A few bytes can stand for a large message, so
/// their memory is capped.
class ParsedModel : upb_alloc {
 public:
  explicit ParsedModel(std::span<const std::byte> bytes);

  onnx_ModelProto* proto = nullptr;

 private:
  static void* allocate(upb_alloc* self, void* old, std::size_t old_size, std::size_t size,
                        std::size_t* actual_size);

  std::size_t bytes_left_;
  std::unique_ptr<upb_Arena, void (*)(upb_Arena*)> arena_;
};

}  // namespace kbay::onnx
