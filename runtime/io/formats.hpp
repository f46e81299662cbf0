#pragma once

#include "base/file.hpp"
#include "io/tensor_file.hpp"

namespace kbay::detail {

constexpr std::int64_t kMaxHeaderBytes = 100'000'000;
/// A smaller tensor is read instead of mapped, which also aligns it.
constexpr std::int64_t kLeastMappedBytes = std::int64_t{64} << 10;

/// Fills memory with the next bytes of a file, or throws.
using ByteSource = std::function<void(void* to, std::int64_t bytes)>;

/// An element type as a file stores it.
struct StoredType {
  char kind = 'f';  ///< NumPy's f, i, u or b; or B for bfloat16
  std::int64_t bytes = 4;
  bool big_endian = false;
};

/// The dtype that matches the stored type, if there is one.
std::optional<DType> own_type(StoredType type);
/// Memory-maps the file from `start` as a constant. Returns an empty Tensor if the data is
/// misaligned, needs conversion, or is too small to be worth mapping.
Tensor map_elements(const InputFile& file, std::int64_t start, StoredType type, const Shape& shape);
/// Checks `available` against the shape before it allocates. Integer types without a matching dtype
/// are widened.
Tensor read_elements(const ByteSource& source, std::int64_t available, StoredType type,
                     const Shape& shape);
/// The tensor as dense host memory, with no copy if it already is.
Tensor dense_on_host(const Tensor& tensor);
std::string_view bytes_of(const Tensor& dense);

/// A .npy file in two parts, so that the data is never copied.
struct NpyImage {
  std::string header;
  Tensor data;
};
NpyImage npy_image(const Tensor& tensor);
Tensor read_npy(const ByteSource& source, std::int64_t size, std::optional<DType> declared);

TensorFile open_gguf(const std::string& path);
TensorFile open_npz(const std::string& path);
void write_npz(AtomicFile& file, const NamedTensors& tensors);

/// Runs `action`, and puts `context` in front of any error from it.
template <class Action>
auto within(const std::string& context, const Action& action) {
  try {
    return action();
  } catch (const Error& error) {
    fail(error.code() == ErrorCode::invalid_argument ? ErrorCode::file : error.code(), context,
         ": ", error.what());
  }
}

}  // namespace kbay::detail
