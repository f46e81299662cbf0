#include "base/dtype.hpp"

#include <array>

#include "base/message.hpp"

namespace kbay {
namespace {

struct DTypeInfo {
  std::string_view name;
  std::int64_t bytes;
};
constexpr std::array<DTypeInfo, 8> kDTypes{{{"f64", 8},
                                            {"f32", 4},
                                            {"f16", 2},
                                            {"bf16", 2},
                                            {"i64", 8},
                                            {"i32", 4},
                                            {"u8", 1},
                                            {"bool", 1}}};

const DTypeInfo& info(DType dtype) {
  const auto index = static_cast<std::size_t>(dtype) - 1;
  if (index >= kDTypes.size()) detail::refuse("unknown element type ", static_cast<int>(dtype));
  return kDTypes[index];
}

}  // namespace

std::int64_t size_of(DType dtype) { return info(dtype).bytes; }
std::string to_string(DType dtype) { return std::string(info(dtype).name); }
std::string to_string(const TensorSpec& spec) { return detail::cat(spec.dtype, spec.shape); }

std::optional<DType> detail::parse_dtype(std::string_view name) {
  for (std::size_t i = 0; i < kDTypes.size(); ++i) {
    if (kDTypes[i].name == name) return static_cast<DType>(i + 1);
  }
  return std::nullopt;
}

}  // namespace kbay
