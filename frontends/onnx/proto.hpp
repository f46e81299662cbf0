// Helpers for the C accessors that upb generates from ONNX's schema.
#pragma once

#include <onnx-ml.upb.h>

#include <span>
#include <string_view>

namespace kbay::onnx {

inline std::string_view text_of(upb_StringView view) { return {view.data, view.size}; }

/// A repeated field.
template <class Message, class Element>
std::span<const Element> all_of(const Element* (*field)(const Message*, std::size_t*),
                                const Message* message) {
  std::size_t size = 0;
  const Element* const first = field(message, &size);
  return {first, size};
}

}  // namespace kbay::onnx
