#include "tensor/random.hpp"

#include <cstring>
#include <numbers>
#include <random>

#include "base/dtype.hpp"

namespace kbay {

// The C++ standard fixes the output of mt19937_64 but not of its distributions, so they are
// implemented here to get the same values everywhere.
Tensor Tensor::random(DType dtype, const Shape& shape, std::uint64_t seed, std::int64_t limit) {
  Tensor tensor = empty(dtype, shape);
  const std::int64_t count = tensor.size();
  std::mt19937_64 engine(seed);
  detail::visit_dtype(dtype, [&]<class T>(T) {
    T* values = static_cast<T*>(tensor.mutable_data());
    if constexpr (std::is_integral_v<T>) {
      constexpr std::int64_t kUsualChoices = std::is_same_v<T, bool> ? 2 : 17;
      const std::int64_t lowest = std::is_signed_v<T> && limit <= 0 ? -8 : 0;
      const std::uint64_t choices =
          limit <= 0
              ? kUsualChoices
              : std::min<std::uint64_t>(limit, std::numeric_limits<T>::max() + std::uint64_t{1});
      for (std::int64_t i = 0; i < count; ++i) {
        values[i] = static_cast<T>(lowest + static_cast<std::int64_t>(engine() % choices));
      }
    } else {
      using Real = std::conditional_t<std::is_same_v<T, double>, double, float>;
      for (std::int64_t i = 0; i < count; i += 2) {
        const std::uint64_t bits = engine();
        const Real radius =
            std::sqrt(-2 * std::log((static_cast<Real>(bits >> 40) + Real{1}) * Real{0x1p-24}));
        const Real angle =
            static_cast<Real>(bits & 0xffffff) * (std::numbers::pi_v<Real> * Real{0x1p-23});
        values[i] = detail::convert<T>(radius * std::cos(angle));
        if (i + 1 < count) values[i + 1] = detail::convert<T>(radius * std::sin(angle));
      }
    }
  });
  return tensor;
}

Tensor detail::random_for(const Port& port, std::uint64_t seed) {
  if (port.format == BlockFormat::none)
    return Tensor::random(port.spec.dtype, port.spec.shape, seed, port.index_limit);
  const BlockTraits& format = traits_of(port.format);
  Tensor tensor = Tensor::random(DType::u8, port.spec.shape, seed, 256);
  const std::int64_t blocks = tensor.size() / format.bytes;
  const int count = std::max(format.scales, 1);
  const std::vector<float> scales =
      Tensor::random(DType::f32, {blocks, count}, seed).to_vector<float>();
  for (std::int64_t i = 0; i < std::ssize(scales); ++i)
    store_scale(static_cast<std::uint8_t*>(tensor.mutable_data()) + i / count * format.bytes,
                format, scales[i] / static_cast<float>(format.elements),
                static_cast<int>(i % count));
  return tensor;
}

}  // namespace kbay
