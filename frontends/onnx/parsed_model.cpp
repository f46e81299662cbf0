#include "parsed_model.hpp"

#include <onnx-ml.upb_minitable.h>

#include "errors.hpp"

namespace kbay::onnx {

ParsedModel::ParsedModel(std::span<const std::byte> bytes)
    : upb_alloc{allocate},
      bytes_left_((std::size_t{256} << 20) + std::min(16 * bytes.size(), std::size_t{4} << 30)),
      arena_(upb_Arena_Init(nullptr, 0, this), upb_Arena_Free) {
  if (bytes.size() >= std::size_t{1} << 31)
    fail(ErrorCode::limit, "it is past the limit of 2 GiB; save its weights as external data");
  proto = arena_ ? onnx_ModelProto_new(arena_.get()) : nullptr;
  if (proto == nullptr) throw std::bad_alloc();
  const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  if (text.starts_with("version https://git-lfs"))
    fail(ErrorCode::file, "it is a Git LFS pointer; fetch the model with 'git lfs pull'");
  const upb_DecodeStatus status =
      upb_Decode(text.data(), text.size(), UPB_UPCAST(proto), &onnx__ModelProto_msg_init, nullptr,
                 kUpb_DecodeOption_AliasString |
                     static_cast<int>(upb_DecodeOptions_MaxDepth(4 * kDeepestNesting)),
                 arena_.get());
  if (status == kUpb_DecodeStatus_OutOfMemory || status == kUpb_DecodeStatus_MaxDepthExceeded)
    fail(ErrorCode::limit, "it has too many parts, or they are nested too deeply");
  if (status != kUpb_DecodeStatus_Ok || !onnx_ModelProto_has_graph(proto))
    fail(ErrorCode::file, "it is truncated, or not an ONNX model");
}

void* ParsedModel::allocate(upb_alloc* self, void* old, std::size_t old_size, std::size_t size,
                            std::size_t* actual_size) {
  std::size_t& left = static_cast<ParsedModel*>(self)->bytes_left_;
  if (size > left) return nullptr;
  left -= size;
  return upb_alloc_global.func(&upb_alloc_global, old, old_size, size, actual_size);
}

}  // namespace kbay::onnx
