// The loops that apply one pointwise op to a buffer in the compute dtype.
#include "graph/ops/pointwise_table.hpp"
#include "simd/each_vector.hpp"
#include "simd/elementary.hpp"
#include "simd/op_name.hpp"

namespace kbay::cpu::KBAY_ISA {
namespace {

/// The placeholder in the pointwise table for a formula that an op lacks.
struct NoFormula {};
constexpr NoFormula none;  // NOLINT(readability-identifier-naming)

/// A formula on scalars, which the compiler vectorizes. `A` is the type of the first operand.
template <class Formula, class T, class Result = T, class A = T>
void scalar_map(void* out, const void* first, const void* second, const void* third, Index count) {
  const auto* a = static_cast<const A*>(first);
  const auto* b = static_cast<const T*>(second);
  const auto* c = static_cast<const T*>(third);
  auto* result = static_cast<Result*>(out);
#pragma omp simd
  for (Index i = 0; i < count; ++i) {
    // NOLINTNEXTLINE(bugprone-signed-char-misuse): i8 holds numbers
    result[i] = static_cast<Result>(Formula()(a[i], b[i], c[i]));
  }
}

/// A formula on vectors of f32.
template <class Formula, int Operands, bool Streams = false>
void vector_map(void* out, const void* first, const void* second, const void* third, Index count) {
  const auto* a = static_cast<const float*>(first);
  const auto* b = static_cast<const float*>(second);
  const auto* c = static_cast<const float*>(third);
  for_each_vector<Streams>(
      static_cast<float*>(out), count, [=](Index i, auto read) __attribute__((always_inline)) {
        const Floats x = read(a + i);
        return Formula()(x, Operands > 1 ? read(b + i) : x, Operands > 2 ? read(c + i) : x);
      });
}

/// A formula on vectors of f64. Results that are tiny, huge or NaN, and those of subnormal
/// arguments, are computed again one by one, so the vector functions need not handle the edges.
template <class Formula>
void double_map(void* out, const void* first, const void* second, const void*, Index count) {
  const auto* a = static_cast<const double*>(first);
  const auto* b = static_cast<const double*>(second);
  for_each_vector<false>(static_cast<double*>(out), count, [=](Index i, auto read) {
    const Doubles x = read(a + i);
    const Doubles y = read(b + i);
    const Doubles quick = Formula()(x, y, y);
    const auto is_ordinary = (xsimd::abs(quick) > Doubles(1e-6)) &
                             (xsimd::abs(quick) < Doubles(1e300)) &
                             ((xsimd::abs(x) > Doubles(1e-300)) | (x == Doubles(0.0)));
    if (xsimd::all(is_ordinary)) return quick;
    double results[kWidth<double>];
    store(+results, xsimd::select(is_ordinary, quick, Doubles(0.0)));
    for (Index lane = 0; lane < std::min(kWidth<double>, count - i); ++lane) {
      if (results[lane] == 0) results[lane] = Formula()(a[i + lane], b[i + lane], b[i + lane]);
    }
    return load(static_cast<const double*>(results));
  });
}

#define TYPED(function) function
#define KBAY_FORMULA(...)                                                                        \
  []<class T>([[maybe_unused]] auto a, [[maybe_unused]] T b,                                     \
              [[maybe_unused]] T c) __attribute__((always_inline)) {                             \
    using U [[maybe_unused]] = std::conditional_t<sizeof(T) == 8, std::uint64_t, std::uint32_t>; \
    return __VA_ARGS__;                                                                          \
  }

/// Null if the op has no formula for T. Only vector formulas support non-temporal stores.
template <class T, bool Streams, int Operands, int Cost, bool Selects, class Formula>
constexpr Map map_of(Formula) {
  using A = std::conditional_t<Selects, std::int32_t, T>;
  using Result = std::invoke_result_t<Formula, A, T, T>;
  if constexpr (std::is_same_v<Result, NoFormula>) {
    return nullptr;
  } else if constexpr (std::is_same_v<T, float> && Cost >= detail::kVectorCost) {
    return vector_map<Formula, Operands, Streams>;
  } else if constexpr (std::is_same_v<T, double> && Cost >= detail::kVectorCost) {
    return double_map<Formula>;
  } else {
    using Stored = std::conditional_t<std::is_same_v<Result, bool>, std::int32_t, T>;
    return Streams ? nullptr : scalar_map<Formula, T, Stored, A>;
  }
}

template <class T, class Real, class Integer>
constexpr auto formula_for(Real, Integer) {
  return std::conditional_t<std::is_integral_v<T>, Integer, Real>();
}

// NOLINTBEGIN(misc-redundant-expression, readability-implicit-bool-conversion): it is C
#define KBAY_POINTWISE(name, operands, rule, rounding, cost, domain, derivatives, parts, real, \
                       integer)                                                                \
  constexpr auto name##_on_floats = KBAY_FORMULA(real);                                        \
  constexpr auto name##_on_integers = KBAY_FORMULA(integer);
#include "graph/ops/pointwise_table.inc"
#undef KBAY_POINTWISE
// NOLINTEND(misc-redundant-expression, readability-implicit-bool-conversion)

template <class T, bool Streams>
Map table_map(std::string_view op) {
#define KBAY_POINTWISE(name, operands, rule, rounding, cost, ...)        \
  if (is_named(op, #name))                                               \
    return map_of<T, Streams, operands, cost,                            \
                  detail::DTypeRule::rule == detail::DTypeRule::select>( \
        formula_for<T>(name##_on_floats, name##_on_integers));
#include "graph/ops/pointwise_table.inc"
#undef KBAY_POINTWISE
  return nullptr;
}

/// A cheap formula of one or two bytes, computed in i32 without a buffer of those.
template <class Formula, class Byte>
void bytes_in_i32(void* out, const void* first, const void* second, const void*, Index count) {
  const auto* a = static_cast<const Byte*>(first);
  const auto* b = static_cast<const Byte*>(second);
  auto* result = static_cast<Byte*>(out);
#pragma omp simd
  for (Index i = 0; i < count; ++i)
    result[i] =
        static_cast<Byte>(Formula()(std::int32_t{a[i]}, std::int32_t{b[i]}, std::int32_t{b[i]}));
}

template <class Byte, bool IsCheap, class Formula>
constexpr Map byte_map_of(Formula) {
  if constexpr (IsCheap &&
                !std::is_same_v<std::invoke_result_t<Formula, int, int, int>, NoFormula>) {
    return bytes_in_i32<Formula, Byte>;
  } else {
    return nullptr;
  }
}

template <class Byte>
Map byte_map(std::string_view op) {
#define KBAY_POINTWISE(name, operands, rule, rounding, cost, ...) \
  if (is_named(op, #name))                                        \
    return byte_map_of < Byte,                                    \
           (operands) < 3 && (cost) <= 2 &&                       \
               detail::DTypeRule::rule != detail::DTypeRule::predicate > (name##_on_integers);
#include "graph/ops/pointwise_table.inc"
#undef KBAY_POINTWISE
  return nullptr;
}

constexpr auto kReluOfTwo = KBAY_FORMULA(a + b < 0 ? 0 : a + b);
constexpr auto kReluOfThree = KBAY_FORMULA(a + b + c < 0 ? 0 : a + b + c);
constexpr auto kSilu = KBAY_FORMULA(silu(a));
constexpr auto kFma = KBAY_FORMULA(xsimd::fma(a, b, c));
constexpr auto kGeluOfFma = KBAY_FORMULA(gelu(xsimd::fma(a, b, c)));
constexpr auto kGeluTanhOfFma = KBAY_FORMULA(gelu_tanh(xsimd::fma(a, b, c)));
#undef KBAY_FORMULA
#undef TYPED

/// The fused f32 loops, each of which replaces several ops of a chain or of a formula.
template <bool Streams>
Map fused_map(std::string_view op) {
  if (is_named(op, "relu of 2")) return scalar_map<decltype(kReluOfTwo), float>;
  if (is_named(op, "relu of 3")) return scalar_map<decltype(kReluOfThree), float>;
  if (is_named(op, "silu")) return vector_map<decltype(kSilu), 1, Streams>;
  if (is_named(op, "fma")) return vector_map<decltype(kFma), 3, Streams>;
  if (is_named(op, "gelu_fma")) return vector_map<decltype(kGeluOfFma), 3, Streams>;
  if (is_named(op, "gelu_tanh_fma")) return vector_map<decltype(kGeluTanhOfFma), 3, Streams>;
  return table_map<float, Streams>(op);
}

template <class Half>
struct RoundTo {
  KBAY_INLINE Floats operator()(Floats x, Floats, Floats) const {
    Half halves[kWidth<float>];
    store(static_cast<Half*>(halves), x);
    return load(static_cast<const Half*>(halves));
  }
};

template <class To>
struct Convert {
  template <class From>
  auto operator()(From value, From, From) const {
    if constexpr (std::is_same_v<To, Bool>) {
      return value != 0;
    } else if constexpr (std::is_class_v<To>) {
      return static_cast<float>(To(static_cast<float>(value)));
    } else if constexpr (sizeof(To) == 1 && std::is_floating_point_v<From>) {
      // The limits of a byte are exact, so this needs no lanes narrower than i32.
      constexpr From kLeast = std::numeric_limits<To>::min();
      constexpr From kMost = std::numeric_limits<To>::max();
      const From number = std::isnan(value) ? 0 : value;
      const From raised = number < kLeast ? kLeast : number;
      return static_cast<std::int32_t>(raised > kMost ? kMost : raised);
    } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
      using Limits = std::numeric_limits<To>;
      const bool inside =
          value > static_cast<From>(Limits::min()) && value < static_cast<From>(Limits::max());
      const To outside = value > 0 ? Limits::max() : (value < 0 ? Limits::min() : To{0});
      return inside ? static_cast<To>(value) : outside;
    } else {
      return static_cast<To>(value);
    }
  }
};

template <class Stored>
bool unscale(void* out, const void* in, float scale, Index count, bool streams) {
  using T = Lane<Stored>;
  using V = Vector<T>;
  // The least magnitude that rounds to infinity when it is stored.
  T limit = std::numeric_limits<T>::infinity();
  if constexpr (std::is_class_v<Stored>)
    limit = std::is_same_v<Stored, Float16> ? 65520.0F : 0x1.ffp127F;

  const auto* from = static_cast<const Stored*>(in);
  auto* to = static_cast<Stored*>(out);
  const auto sweep = [&](auto divide) {
    typename V::batch_bool_type finite(true);
    const auto checked = [&](Index i, auto read) {
      const V result = divide(read(from + i));
      finite = finite & (xsimd::abs(result) < V(limit));
      return result;
    };
    streams ? for_each_vector<std::is_same_v<Stored, T>>(to, count, checked)
            : for_each_vector<false>(to, count, checked);
    if (streams) finish_streaming();
    return xsimd::all(finite);
  };
  // Only a power of two has an exact reciprocal.
  const bool exact = std::isnormal(scale) && (std::bit_cast<std::uint32_t>(scale) & 0x7fffffU) == 0;
  return exact ? sweep([reciprocal = V(T{1} / scale)](V x) { return x * reciprocal; })
               : sweep([divisor = V(scale)](V x) { return x / divisor; });
}

}  // namespace

Map map_for(std::string_view op, kbay_dtype lane) {
  if (lane == KBAY_F32) return fused_map<false>(op);
  return visit_lane(lane, [&]<class T>(T) { return table_map<T, false>(op); });
}

Map byte_map_for(std::string_view op, kbay_dtype dtype) {
  return dtype == KBAY_U8 ? byte_map<std::uint8_t>(op) : byte_map<std::int8_t>(op);
}

Map streaming_map_for(std::string_view op, kbay_dtype lane) {
  return lane == KBAY_F32 ? fused_map<true>(op) : nullptr;
}

Map cast_for(kbay_dtype lane, kbay_dtype to) {
  if (lane == KBAY_F32 && to == KBAY_F16) return vector_map<RoundTo<Float16>, 1>;
  if (lane == KBAY_F32 && to == KBAY_BF16) return vector_map<RoundTo<BFloat16>, 1>;
  return visit_lane(lane, [&]<class From>(From) {
    return visit_stored(
        to, []<class To>(To) -> Map { return scalar_map<Convert<To>, From, Lane<To>>; });
  });
}

Unscale unscale_for(kbay_dtype dtype) {
  return visit_float(dtype, []<class Stored>(Stored) -> Unscale { return unscale<Stored>; });
}

}  // namespace kbay::cpu::KBAY_ISA
