#include "arrays.hpp"

#include <Eigen/Core>

namespace kbay::reference {
namespace {

struct Bool {
  std::uint8_t byte;
};

template <class Visit>
void with_storage(kbay_dtype dtype, char* data, Visit visit) {
  switch (dtype) {
    case KBAY_F64: return visit(reinterpret_cast<double*>(data));
    case KBAY_F32: return visit(reinterpret_cast<float*>(data));
    case KBAY_F16: return visit(reinterpret_cast<Eigen::half*>(data));
    case KBAY_BF16: return visit(reinterpret_cast<Eigen::bfloat16*>(data));
    case KBAY_I64: return visit(reinterpret_cast<std::int64_t*>(data));
    case KBAY_I32: return visit(reinterpret_cast<std::int32_t*>(data));
    case KBAY_U8: return visit(reinterpret_cast<std::uint8_t*>(data));
    case KBAY_BOOL: return visit(reinterpret_cast<Bool*>(data));
    case KBAY_I8: return visit(reinterpret_cast<std::int8_t*>(data));
    default: throw sdk::Failure(KBAY_UNSUPPORTED, "the oracle does not know this dtype");
  }
}

template <class T, class Stored>
T widen(Stored value) {
  if constexpr (std::is_same_v<Stored, Bool>) {
    return value.byte != 0 ? 1 : 0;
  } else if constexpr (std::is_class_v<Stored>) {
    return static_cast<T>(static_cast<float>(value));
  } else {
    return static_cast<T>(value);
  }
}

template <class Stored, class T>
Stored narrow(T value) {
  if constexpr (std::is_same_v<Stored, Bool>) {
    return {value != 0};
  } else if constexpr (std::is_class_v<Stored>) {
    return Stored(static_cast<float>(value));
  } else if constexpr (std::is_integral_v<Stored> && std::is_floating_point_v<T>) {
    using Limits = std::numeric_limits<Stored>;
    if (value >= static_cast<double>(Limits::max())) return Limits::max();
    if (value <= static_cast<double>(Limits::min())) return Limits::min();
    return std::isnan(value) ? 0 : static_cast<Stored>(value);
  } else {
    return static_cast<Stored>(value);
  }
}

}  // namespace

template <class T>
std::vector<T> Operand::read() const {
  std::vector<T> values(sdk::element_count(tensor));
  with_storage(tensor.dtype, data, [&](const auto* stored) {
    for_each_offset(sdk::shape(tensor), sdk::strides(tensor),
                    [&](Index i, Index offset) { values[i] = widen<T>(stored[offset]); });
  });
  return values;
}

template <class T>
void Operand::write(const std::vector<T>& values) const {
  with_storage(tensor.dtype, data, [&]<class Stored>(Stored* stored) {
    for_each_offset(sdk::shape(tensor), sdk::strides(tensor),
                    [&](Index i, Index offset) { stored[offset] = narrow<Stored>(values[i]); });
  });
}

template Reals Operand::read() const;
template Integers Operand::read() const;
template void Operand::write(const Reals&) const;
template void Operand::write(const Integers&) const;

}  // namespace kbay::reference
