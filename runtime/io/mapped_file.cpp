#include "base/dtype.hpp"
#include "base/layout.hpp"
#include "io/formats.hpp"
#include "tensor/tensor_data.hpp"

namespace kbay {

using namespace detail;

struct MappedFile::Data {
  std::string context;
  std::shared_ptr<const InputFile> file;
  std::optional<MappedBytes> whole;

  explicit Data(const std::string& path) : context(cat("cannot read ", quote(path))) {
    within(context, [&] {
      file = std::make_shared<InputFile>(path);
      if (file->size() > 0) whole.emplace(*file, 0, file->size());
    });
  }
};

MappedFile::MappedFile(const std::string& path) : data_(std::make_shared<Data>(path)) {}

std::span<const std::byte> MappedFile::bytes() const {
  if (!data_->whole) return {};
  return {static_cast<const std::byte*>(data_->whole->data()),
          static_cast<std::size_t>(data_->file->size())};
}

Tensor MappedFile::tensor(std::int64_t offset, DType dtype, const Shape& shape) const {
  return within(data_->context, [&] {
    const InputFile& file = *data_->file;
    validate_shape(shape);
    const std::int64_t bytes = element_count(shape) * size_of(dtype);
    if (offset < 0 || offset > file.size() || bytes > file.size() - offset)
      bad_file("it has ", file.size(), " bytes, and no ", TensorSpec{dtype, shape}, " at ", offset);
    const StoredType type{traits_of(dtype).kind, size_of(dtype)};
    if (Tensor mapped = map_elements(file, offset, type, shape)) return mapped;
    if (bytes >= kLeastMappedBytes && dtype != DType::boolean)
      return make_mapped_constant(std::make_shared<MappedBytes>(data_->file, offset, bytes),
                                  {dtype, shape});
    const ByteSource source = [&](void* to, std::int64_t count) { file.read(offset, to, count); };
    return read_elements(source, bytes, type, shape).as_constant();
  });
}

}  // namespace kbay
