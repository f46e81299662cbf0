// Conversion between the element formats of files and tensors.
#include <bit>
#include <optional>
#include <utility>

#include "base/dtype.hpp"
#include "base/layout.hpp"
#include "io/formats.hpp"
#include "tensor/tensor_data.hpp"

namespace kbay::detail {
namespace {

static_assert(std::endian::native == std::endian::little);

template <class Stored, class Wide>
Tensor widened(const Tensor& raw, const Shape& shape) {
  Tensor result = Tensor::empty(dtype_of<Wide>(), shape);
  const auto* from = static_cast<const Stored*>(raw.data());
  auto* to = static_cast<Wide*>(result.mutable_data());
  for (std::int64_t i = 0, count = result.size(); i < count; ++i) {
    if (!std::in_range<Wide>(from[i])) bad_file("the value ", from[i], " does not fit in i64");
    to[i] = static_cast<Wide>(from[i]);
  }
  return result;
}

}  // namespace

std::optional<DType> own_type(StoredType type) {
  for (const DTypeTraits& traits : kDTypes) {
    if (traits.kind == type.kind && traits.bytes == type.bytes) return traits.dtype;
  }
  return std::nullopt;
}

Tensor read_elements(const ByteSource& source, std::int64_t available, StoredType type,
                     const Shape& shape) {
  try {
    validate_shape(shape);
  } catch (const Error& error) {
    fail(error.code() == ErrorCode::limit ? ErrorCode::limit : ErrorCode::file, error.what());
  }
  const std::int64_t bytes = element_count(shape) * type.bytes;
  if (bytes > available)
    bad_file("shape ", shape, " needs ", bytes, " bytes of data, and there are ", available);

  const std::optional<DType> dtype = own_type(type);
  Tensor raw = dtype ? Tensor::empty(*dtype, shape) : Tensor::empty(DType::u8, {bytes});
  auto* data = static_cast<unsigned char*>(raw.mutable_data());
  source(data, bytes);
  for (std::int64_t i = 0; type.big_endian && i < bytes; i += type.bytes)
    std::reverse(data + i, data + i + type.bytes);
  if (dtype) return dtype == DType::boolean ? raw.to_host() : raw;

  if (type.kind == 'i') return widened<std::int16_t, std::int32_t>(raw, shape);
  if (type.bytes == 2) return widened<std::uint16_t, std::int32_t>(raw, shape);
  return type.bytes == 4 ? widened<std::uint32_t, std::int64_t>(raw, shape)
                         : widened<std::uint64_t, std::int64_t>(raw, shape);
}

Tensor map_elements(const InputFile& file, std::int64_t start, StoredType type,
                    const Shape& shape) {
  const std::optional<DType> dtype = own_type(type);
  const std::int64_t bytes = element_count(shape) * type.bytes;
  if (!dtype || dtype == DType::boolean || type.big_endian || start % type.bytes != 0 ||
      bytes < kLeastMappedBytes)
    return {};
  return make_mapped_constant(std::make_shared<MappedBytes>(file, start, bytes), {*dtype, shape});
}

Tensor dense_on_host(const Tensor& tensor) {
  const bool ready = tensor.on_host() && tensor.dtype() != DType::boolean &&
                     is_dense(tensor.shape(), tensor.strides());
  return ready ? tensor : tensor.to_host();
}

std::string_view bytes_of(const Tensor& dense) {
  return {static_cast<const char*>(dense.data()),
          static_cast<std::size_t>(dense.size() * size_of(dense.dtype()))};
}

}  // namespace kbay::detail
