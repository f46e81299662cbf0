// NumPy's .npy format, versions 1.0 to 3.0.
#include <charconv>
#include <optional>

#include "base/dtype.hpp"
#include "base/layout.hpp"
#include "io/formats.hpp"

namespace kbay::detail {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr std::string_view kBlanks = " \t\r\n";

/// Reads the header, which is a Python dictionary with three known keys.
class HeaderReader {
 public:
  explicit HeaderReader(std::string_view text) : rest_(text) {}

  void expect(std::string_view word) {
    if (!take(word)) malformed();
  }

  bool take(std::string_view word) {
    skip_blanks();
    if (!rest_.starts_with(word)) return false;
    rest_.remove_prefix(word.size());
    return true;
  }

  std::string_view string() {
    const std::string_view mark = take("'") ? "'" : "\"";
    if (mark == "\"") expect(mark);
    const std::string_view text = rest_.substr(0, rest_.find(mark));
    rest_.remove_prefix(text.size());
    expect(mark);
    return text;
  }

  bool boolean() {
    if (take("True")) return true;
    expect("False");
    return false;
  }

  Shape tuple() {
    Shape shape;
    expect("(");
    while (!take(")")) {
      const auto [stop, problem] =
          std::from_chars(rest_.data(), rest_.data() + rest_.size(), shape.emplace_back());
      if (problem != std::errc{}) malformed();
      rest_.remove_prefix(stop - rest_.data());
      take("L");  // written by Python 2
      take(",");
    }
    return shape;
  }

  [[noreturn]] void malformed() const {
    bad_file("the header is malformed at ", quote(rest_.substr(0, 20)));
  }

 private:
  void skip_blanks() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(kBlanks), rest_.size()));
  }

  std::string_view rest_;
};

StoredType stored_type(std::string_view descr, std::optional<DType> declared) {
  constexpr std::string_view kKnown[] = {"f2", "f4", "f8", "i1", "i2", "i4",
                                         "i8", "u1", "u2", "u4", "u8", "b1"};
  const std::string_view code = descr.substr(descr.find_first_of("<>|=") == 0 ? 1 : 0);
  // ml_dtypes saves bfloat16 as two untyped bytes.
  if (code == "V2" && declared == DType::bf16) return {'B', 2, descr[0] == '>'};
  if (std::find(std::begin(kKnown), std::end(kKnown), code) == std::end(kKnown)) {
    fail(ErrorCode::unsupported, "the element type ", quote(descr), " is not supported: ",
         code == "V2"
             ? "NumPy does not record bf16, so declare the input as bf16, or use .safetensors"
             : "use floats of up to 64 bits, integers or bools");
  }
  return {code[0], code[1] - '0', descr[0] == '>'};
}

std::string descr_of(DType dtype) {
  const DTypeTraits& traits = traits_of(dtype);
  return cat(traits.bytes == 1 ? '|' : '<', traits.kind, traits.bytes);
}

/// Reads the header's text, and subtracts the bytes read from `size`.
std::string read_header(const ByteSource& source, std::int64_t& size) {
  const auto read = [&](std::int64_t bytes) {
    if (bytes > size) bad_file("it is cut short in its header");
    std::string text(bytes, '\0');
    source(text.data(), bytes);
    size -= bytes;
    return text;
  };
  if (size == 0) bad_file("it is empty");
  if (size < std::ssize(kMagic) || read(std::ssize(kMagic)) != kMagic)
    bad_file("it is not a .npy file: it does not start with \\x93NUMPY");
  const int version = static_cast<unsigned char>(read(2)[0]);
  if (version < 1 || version > 3)
    fail(ErrorCode::unsupported, ".npy version ", version, " is not supported");
  std::uint32_t length = 0;
  read(version == 1 ? 2 : 4).copy(reinterpret_cast<char*>(&length), sizeof length);
  if (length > kMaxHeaderBytes) fail(ErrorCode::limit, "its header is past the limit of 100 MB");
  return read(length);
}

}  // namespace

Tensor read_npy(const ByteSource& source, std::int64_t size, std::optional<DType> declared) {
  const std::string text = read_header(source, size);
  HeaderReader header(text);
  std::optional<StoredType> type;
  std::optional<bool> fortran;
  std::optional<Shape> shape;
  header.expect("{");
  while (!header.take("}")) {
    const std::string_view key = header.string();
    header.expect(":");
    if (key == "descr") {
      if (header.take("[")) fail(ErrorCode::unsupported, "structured arrays are not supported");
      type = stored_type(header.string(), declared);
    } else if (key == "fortran_order") {
      fortran = header.boolean();
    } else if (key == "shape") {
      shape = header.tuple();
    } else {
      bad_file("the header has the unknown key ", quote(key));
    }
    header.take(",");
  }
  if (!type || !fortran || !shape)
    bad_file("the header lacks one of descr, fortran_order and shape");

  Tensor tensor = read_elements(source, size, *type, *shape);
  if (!*fortran) return tensor;
  // Convert to row-major, so that the file's order cannot affect the choice of engine or the
  // rounding.
  const Strides reversed = dense_strides({shape->rbegin(), shape->rend()});
  return dense_on_host(tensor.view(*shape, {reversed.rbegin(), reversed.rend()}));
}

NpyImage npy_image(const Tensor& tensor) {
  // NumPy has no bf16, and f32 holds each of its values exactly.
  const Tensor data =
      tensor.dtype() == DType::bf16 ? tensor.to_host(DType::f32) : dense_on_host(tensor);
  std::string sizes;
  for (const std::int64_t size : data.shape()) sizes += cat(size, ", ");
  std::string text = cat("{'descr': '", descr_of(data.dtype()),
                         "', 'fortran_order': False, 'shape': (", sizes, "), }");
  constexpr std::int64_t kPreamble = 10;
  const std::int64_t length = round_up(kPreamble + std::ssize(text) + 1, 64) - kPreamble;
  text.resize(length - 1, ' ');
  return {cat(kMagic, '\1', '\0', static_cast<char>(length & 0xff), static_cast<char>(length >> 8),
              text, '\n'),
          data};
}

}  // namespace kbay::detail
