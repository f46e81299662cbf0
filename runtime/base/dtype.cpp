#include "base/dtype.hpp"

#include "base/layout.hpp"

namespace kbay {

std::int64_t size_of(DType dtype) { return detail::traits_of(dtype).bytes; }
std::string to_string(DType dtype) { return std::string(detail::traits_of(dtype).name); }
std::string to_string(const TensorSpec& spec) {
  if (spec.format == BlockFormat::none) return detail::cat(spec.dtype, spec.shape);
  return detail::cat(detail::traits_of(spec.format).name, value_shape(spec));
}

Shape value_shape(const TensorSpec& spec) {
  Shape shape = spec.shape;
  if (spec.format == BlockFormat::none) return shape;
  const detail::BlockTraits& format = detail::traits_of(spec.format);
  if (spec.dtype != DType::u8 || shape.empty() || shape.back() % format.bytes != 0 ||
      shape.back() > std::int64_t{1} << 56)
    detail::refuse(format.name, " needs rows of u8 that are a multiple of ", format.bytes,
                   " long, and got ", spec.dtype, shape);
  shape.back() = shape.back() / format.bytes * format.elements;
  return shape;
}

const detail::BlockTraits& detail::traits_of(BlockFormat format) {
  const BlockTraits* const found = find_block_format(&BlockTraits::format, format);
  if (found == nullptr) refuse("unknown block format ", static_cast<int>(format));
  return *found;
}

TensorSpec detail::blocks_for(const BlockTraits& format, Shape shape) {
  validate_shape(shape);
  if (shape.empty() || shape.back() % format.elements != 0)
    refuse(format.name, " needs rows that are a multiple of ", format.elements,
           " long, and the shape is ", shape);
  shape.back() = shape.back() / format.elements * format.bytes;
  return {.dtype = DType::u8, .shape = std::move(shape), .format = format.format};
}

std::optional<DType> detail::parse_dtype(std::string_view name) {
  for (const DTypeTraits& traits : kDTypes) {
    if (traits.name == name) return traits.dtype;
  }
  return std::nullopt;
}

}  // namespace kbay
