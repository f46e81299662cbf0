#include "base/dtype.hpp"

namespace kbay {

std::int64_t size_of(DType dtype) { return detail::traits_of(dtype).bytes; }
std::string to_string(DType dtype) { return std::string(detail::traits_of(dtype).name); }
std::string to_string(const TensorSpec& spec) { return detail::cat(spec.dtype, spec.shape); }

std::optional<DType> detail::parse_dtype(std::string_view name) {
  for (const DTypeTraits& traits : kDTypes) {
    if (traits.name == name) return traits.dtype;
  }
  return std::nullopt;
}

}  // namespace kbay
