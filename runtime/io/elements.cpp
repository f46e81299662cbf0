// Between a file's elements and a tensor's.
#include <bit>
#include <optional>
#include <utility>

#include "base/layout.hpp"
#include "io/formats.hpp"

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
    to[i] = static_cast<Wide>(from[i]);  // NOLINT(bugprone-signed-char-misuse): these are numbers
  }
  return result;
}

std::optional<DType> own_type(StoredType type) {
  constexpr std::pair<char, DType> kKinds[] = {
      {'f', DType::f64}, {'f', DType::f32}, {'f', DType::f16}, {'B', DType::bf16},
      {'i', DType::i64}, {'i', DType::i32}, {'u', DType::u8},  {'b', DType::boolean}};
  for (const auto& [kind, dtype] : kKinds) {
    if (kind == type.kind && size_of(dtype) == type.bytes) return dtype;
  }
  return std::nullopt;
}

}  // namespace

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

  if (type.kind == 'i')
    return type.bytes == 1 ? widened<std::int8_t, std::int32_t>(raw, shape)
                           : widened<std::int16_t, std::int32_t>(raw, shape);
  if (type.bytes == 2) return widened<std::uint16_t, std::int32_t>(raw, shape);
  return type.bytes == 4 ? widened<std::uint32_t, std::int64_t>(raw, shape)
                         : widened<std::uint64_t, std::int64_t>(raw, shape);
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
