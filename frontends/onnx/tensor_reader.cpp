#include "tensor_reader.hpp"

#include <charconv>
#include <cstring>
#include <filesystem>

#include "errors.hpp"

namespace kbay::onnx {
namespace {

namespace fs = std::filesystem;

std::int64_t checked_count(std::span<const std::int64_t> shape) {
  constexpr std::int64_t kMostElements = std::int64_t{1} << 40;
  std::int64_t count = 1;
  for (const std::int64_t size : shape) {
    if (size < 0 || size > kMostElements / count) refuse("its shape, {}, is not possible", shape);
    count *= std::max<std::int64_t>(size, 1);
  }
  return std::ranges::count(shape, 0) > 0 ? 0 : count;
}

std::int64_t stored_bytes(const ElementType& type, const Shape& shape) {
  return (checked_count(shape) * type.bits + 7) / 8;
}

bool is_stored_as_held(const ElementType& type) { return type.bits == 8 * size_of(type.dtype); }

/// A copy of little-endian elements, widened if their type is not native.
Tensor unpacked(std::span<const std::byte> bytes, const ElementType& type, const Shape& shape) {
  if (std::ssize(bytes) != stored_bytes(type, shape))
    refuse("it is {}{}, which takes {} bytes, and has {}", type.name, shape,
           stored_bytes(type, shape), bytes.size());
  if (is_stored_as_held(type)) {
    const DType stored = type.dtype == DType::boolean ? DType::u8 : type.dtype;
    const Tensor tensor = Tensor::empty(stored, shape);
    std::ranges::copy(bytes, static_cast<std::byte*>(tensor.mutable_data()));
    return stored == type.dtype ? tensor : tensor.to_host(type.dtype);
  }
  const Tensor tensor = Tensor::empty(type.dtype, shape);
  const std::int64_t size = size_of(type.dtype);
  for (std::int64_t i = 0, count = tensor.size(); i < count; ++i) {
    std::uint64_t word = 0;
    std::memcpy(&word, &bytes[i * type.bits / 8], (type.bits + 7) / 8);
    word = word >> (i * type.bits % 8) << (64 - type.bits);
    const std::int64_t value = type.is_signed ? static_cast<std::int64_t>(word) >> (64 - type.bits)
                                              : static_cast<std::int64_t>(word >> (64 - type.bits));
    std::memcpy(static_cast<std::byte*>(tensor.mutable_data()) + i * size, &value, size);
  }
  return tensor;
}

/// `bytes` lie in `file`, if there is one.
Tensor mapped_or_unpacked(const MappedFile* file, std::span<const std::byte> bytes,
                          const ElementType& type, const Shape& shape) {
  if (file == nullptr || bytes.empty() || !is_stored_as_held(type) ||
      std::ssize(bytes) != stored_bytes(type, shape))
    return unpacked(bytes, type, shape);
  return file->tensor(bytes.data() - file->bytes().data(), type.dtype, shape);
}

/// The elements of a typed field, in the format of raw_data.
std::vector<std::byte> field_bytes(const onnx_TensorProto* proto, const ElementType& type) {
  std::vector<std::byte> bytes;
  const auto add = [&](auto elements) {
    const std::size_t size = std::max(type.bits / 8, 1);
    for (std::size_t i = 0; size <= sizeof elements[0] && i < elements.size(); ++i) {
      const auto low = std::as_bytes(elements.subspan(i, 1)).first(size);
      bytes.insert(bytes.end(), low.begin(), low.end());
    }
  };
  add(all_of(onnx_TensorProto_float_data, proto));
  add(all_of(onnx_TensorProto_double_data, proto));
  add(all_of(onnx_TensorProto_int32_data, proto));
  add(all_of(onnx_TensorProto_int64_data, proto));
  add(all_of(onnx_TensorProto_uint64_data, proto));
  return bytes;
}

std::size_t byte_count(std::string_view key, std::string_view text) {
  std::size_t count = 0;
  const auto [stop, problem] = std::from_chars(text.begin(), text.end(), count);
  if (problem != std::errc() || stop != text.end())
    refuse("the {} of its external data, {}, is not a number of bytes", key, quote(text));
  return count;
}

bool lies_within(const fs::path& file, const fs::path& folder) {
  return std::ranges::mismatch(folder, file).in1 == folder.end();
}

}  // namespace

const MappedFile& TensorReader::external_file(std::string_view location) {
  if (const auto open = external_files_.find(location); open != external_files_.end())
    return open->second;
  if (source_.file == nullptr)
    unsupported("it has external data, so the model has to be loaded from a path");
  const fs::path folder = fs::absolute(source_.path).parent_path();
  std::error_code problem;
  const fs::path file = fs::weakly_canonical(folder / location, problem);
  // In a model hub's cache, the model and its data are links into one other folder.
  if (problem || fs::path(location).is_absolute() || location.find('\0') != std::string::npos ||
      !(lies_within(file, fs::canonical(folder, problem)) ||
        lies_within(file, fs::canonical(source_.path, problem).parent_path())) ||
      problem)
    fail(ErrorCode::file, "its external data, {}, is outside the model's folder", quote(location));
  return external_files_.emplace(location, file.string()).first->second;
}

Tensor TensorReader::decode(const onnx_TensorProto* proto, const ElementType& type) {
  const std::span<const std::int64_t> sizes = all_of(onnx_TensorProto_dims, proto);
  const Shape shape(sizes.begin(), sizes.end());
  if (onnx_TensorProto_has_segment(proto)) unsupported("segments are not supported");
  if (onnx_TensorProto_data_location(proto) != onnx_TensorProto_EXTERNAL) {
    const std::string_view raw = text_of(onnx_TensorProto_raw_data(proto));
    return raw.empty()
               ? unpacked(field_bytes(proto, type), type, shape)
               : mapped_or_unpacked(source_.file, std::as_bytes(std::span(raw)), type, shape);
  }
  std::map<std::string_view, std::string_view> entries{{"offset", "0"}};
  for (const auto* entry : all_of(onnx_TensorProto_external_data, proto))
    entries[text_of(onnx_StringStringEntryProto_key(entry))] =
        text_of(onnx_StringStringEntryProto_value(entry));
  const MappedFile& file = external_file(entries["location"]);
  const std::size_t offset = byte_count("offset", entries["offset"]);
  const std::size_t length = entries.contains("length") ? byte_count("length", entries["length"])
                                                        : stored_bytes(type, shape);
  if (offset > file.bytes().size() || length > file.bytes().size() - offset)
    fail(ErrorCode::file, "{} has {} bytes, and the tensor needs {} from offset {}",
         quote(entries["location"]), file.bytes().size(), length, offset);
  return mapped_or_unpacked(&file, file.bytes().subspan(offset, length), type, shape);
}

TypedTensor TensorReader::read(const onnx_TensorProto* proto) {
  if (proto == nullptr) refuse("a tensor is missing");
  if (const auto known = tensors_.find(proto); known != tensors_.end()) return known->second;
  const ElementType& type = element_type(onnx_TensorProto_data_type(proto));
  const Tensor tensor = decode(proto, type);
  return tensors_[proto] = {tensor.spec().constant ? tensor : tensor.as_constant(), &type, true};
}

TypedTensor TensorReader::read(const onnx_SparseTensorProto* proto) {
  constexpr std::int64_t kMostDensifiedBytes = std::int64_t{1} << 30;
  if (proto == nullptr) refuse("a tensor is missing");
  if (const auto known = tensors_.find(proto); known != tensors_.end()) return known->second;
  const TypedTensor values = read(onnx_SparseTensorProto_values(proto));
  const Tensor indices = read(onnx_SparseTensorProto_indices(proto)).tensor;
  const std::span<const std::int64_t> sizes = all_of(onnx_SparseTensorProto_dims, proto);
  const std::int64_t count = checked_count(sizes);
  const std::int64_t size = size_of(values.type->dtype);
  densified_bytes_ += count * size;
  if (densified_bytes_ > kMostDensifiedBytes)
    fail(ErrorCode::limit, "its sparse tensors would take over 1 GiB as dense ones");
  // An index is either one position in the flattened tensor, or a row of coordinates.
  const Shape extents =
      indices.shape().size() == 1 ? Shape{count} : Shape(sizes.begin(), sizes.end());
  if (indices.size() != values.tensor.size() * std::ssize(extents))
    refuse("a sparse tensor has {} values, and indices of shape {}", values.tensor.size(),
           indices.shape());
  const Tensor dense = Tensor::empty(values.type->dtype, {sizes.begin(), sizes.end()});
  auto* const elements = static_cast<std::byte*>(dense.mutable_data());
  std::fill_n(elements, count * size, std::byte{0});
  const Tensor listed = values.tensor.to_host();
  const Shape coordinates = indices.to_vector<std::int64_t>();
  for (std::int64_t i = 0, next = 0; i < listed.size(); ++i) {
    std::int64_t place = 0;
    for (const std::int64_t extent : extents) {
      const std::int64_t coordinate = coordinates[next++];
      if (coordinate < 0 || coordinate >= extent)
        refuse("the index {} is outside a sparse tensor of shape {}", coordinate, sizes);
      place = place * extent + coordinate;
    }
    std::memcpy(elements + place * size, static_cast<const std::byte*>(listed.data()) + i * size,
                size);
  }
  return tensors_[proto] = {dense.as_constant(), values.type, true};
}

}  // namespace kbay::onnx
