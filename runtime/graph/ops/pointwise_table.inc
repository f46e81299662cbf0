// Every pointwise op that engines see, one row each. The includer defines KBAY_POINTWISE. The
// graph, the CPU kernels, the generated GPU kernels and the tests are all made from these rows;
// only the oracle has formulas of its own.
//
// KBAY_POINTWISE(name, operands, dtype rule, rounding, cost, test domain,
//                (derivatives), (decomposition), formula on floats, formula on integers)
//
// dtype rule     A DTypeRule, of pointwise_table.hpp.
// rounding       A Rounding, which selects the error bound of the check.
// cost           Operations for each element. From kVectorCost on, the CPU applies the formula to
//                whole vectors, so it may call functions but cannot use `?:`.
// test domain    Graph text that maps a normally distributed x to where the op is smooth.
// derivatives    For each operand, from dy, the operands a(), b() and c(), and the result y(). At
//                kinks and ties they are PyTorch's.
// decomposition  The result from simpler ops on a, b and c, for devices that lack the op.
// formulas       In the C that C++, CUDA and OpenCL share. T is the type of the operands a, b and
//                c, and U its unsigned twin, which wraps. TYPED(f) is a helper that each backend
//                has for f32 and for f64.

// clang-format off
KBAY_POINTWISE(copy, 1, any, exact, 0, "x", (dy), (), a, a)
KBAY_POINTWISE(add, 2, any, arithmetic, 1, "x", (dy, dy), (), a + b, (U)a + (U)b)
KBAY_POINTWISE(sub, 2, numbers, arithmetic, 1, "x", (dy, -dy), (), a - b, (U)a - (U)b)
KBAY_POINTWISE(mul, 2, any, arithmetic, 1, "x", (times(dy, b()), times(dy, a())), (), a * b, (U)a * (U)b)
KBAY_POINTWISE(div, 2, real, arithmetic, 1, "abs(x) + 0.5", (dy / b(), -dy * (y() / b())), (),
               a / b, none)
KBAY_POINTWISE(pow, 2, power, elementary, 100, "abs(x) + 0.5", (pow_derivatives(at)), (),
               pow(a, b), integer_power(a, b))
KBAY_POINTWISE(neg, 1, numbers, exact, 1, "x", (-dy), (), -a, 0 - (U)a)
KBAY_POINTWISE(abs, 1, numbers, exact, 1, "x", (where(a() > 0, dy, where(a() < 0, -dy, 0))), (),
               fabs(a), a < 0 ? 0 - (U)a : (U)a)
KBAY_POINTWISE(sign, 1, numbers, exact, 2, "x", (), (cast(a > 0, a.dtype()) - cast(a < 0, a.dtype())),
               a > 0 ? 1 : (a < 0 ? -1 : 0), a > 0 ? 1 : (a < 0 ? -1 : 0))
KBAY_POINTWISE(fmod, 2, numbers, periodic, 16, "abs(x) + 0.5",
               (dy, -dy * round((widened(a()) - y()) / b())), (),
               fmod(a, b), integer_remainder(a, b))
KBAY_POINTWISE(trunc_divide, 2, integers, exact, 10, "x", (), (), none, integer_quotient(a, b))

KBAY_POINTWISE(maximum, 2, choice, exact, 1, "x", (extreme_derivatives(dy, a(), b(), true)), (),
               a != a ? a : (a > b ? a : b), a > b ? a : b)
KBAY_POINTWISE(minimum, 2, choice, exact, 1, "x", (extreme_derivatives(dy, a(), b(), false)), (),
               a != a ? a : (a < b ? a : b), a < b ? a : b)
KBAY_POINTWISE(clamp, 3, choice, exact, 2, "x",
               (where((a() >= b()) * (a() <= c()), dy, 0), where((a() < b()) * (b() < c()), dy, 0),
                where((a() > c()) + (b() > c()), dy, 0)),
               (minimum(maximum(a, b), c)),
               (c != c) | (a > c) | (b > c) ? ((a != a) | (b != b) ? a + b : c) : ((b != b) | (a < b) ? b : a),
               (a > c) | (b > c) ? c : (a < b ? b : a))
KBAY_POINTWISE(where, 3, select, exact, 1, "x", (Value(), where(a(), dy, 0), where(a(), 0, dy)), (),
               a ? b : c, a ? b : c)

KBAY_POINTWISE(eq, 2, predicate, exact, 1, "x", (), (), a == b, a == b)
KBAY_POINTWISE(ne, 2, predicate, exact, 1, "x", (), (), a != b, a != b)
KBAY_POINTWISE(lt, 2, predicate, exact, 1, "x", (), (), a < b, a < b)
KBAY_POINTWISE(le, 2, predicate, exact, 1, "x", (), (), a <= b, a <= b)
KBAY_POINTWISE(gt, 2, predicate, exact, 1, "x", (), (), a > b, a > b)
KBAY_POINTWISE(ge, 2, predicate, exact, 1, "x", (), (), a >= b, a >= b)
KBAY_POINTWISE(isfinite, 1, predicate, exact, 1, "x", (), (), isfinite(a), true)
KBAY_POINTWISE(isnan, 1, predicate, exact, 1, "x", (), (apply_one("ne", {a, a})), a != a, false)
KBAY_POINTWISE(isinf, 1, predicate, exact, 1, "x", (), (isfinite(a) != apply_one("eq", {a, a})),
               isinf(a), false)

KBAY_POINTWISE(trunc, 1, numbers, exact, 1, "x", (), (trunc_parts(a)), trunc(a), a)
KBAY_POINTWISE(floor, 1, numbers, exact, 1, "x", (), (where(trunc(a) > a, trunc(a) - 1, trunc(a))),
               floor(a), a)
KBAY_POINTWISE(ceil, 1, numbers, exact, 1, "x", (), (-floor(-a)), ceil(a), a)
KBAY_POINTWISE(round, 1, numbers, exact, 1, "x", (), (round_parts(a)), rint(a), a)

KBAY_POINTWISE(sqrt, 1, real, arithmetic, 4, "abs(x) + 0.5", (dy / (2 * y())), (), sqrt(a), none)
KBAY_POINTWISE(rsqrt, 1, wide_real, arithmetic, 5, "abs(x) + 0.5",
               (-0.5 * dy * pow(widened(y()), 3)), (1 / sqrt(a)), 1 / sqrt(a), none)
KBAY_POINTWISE(exp, 1, wide_real, elementary, 16, "x", (dy * y()), (), exp(a), none)
KBAY_POINTWISE(expm1, 1, wide_real, elementary, 20, "x", (dy * exp(widened(a()))),
               (tanh(0.5 * a) * (exp(a) + 1)), expm1(a), none)
KBAY_POINTWISE(log, 1, wide_real, elementary, 20, "abs(x) + 0.5", (dy / a()), (), log(a), none)
KBAY_POINTWISE(log1p, 1, wide_real, elementary, 24, "abs(x)", (dy / (widened(a()) + 1)),
               (log1p_parts(a)), log1p(a), none)
KBAY_POINTWISE(erf, 1, real, elementary, 30, "x",
               (dy * (2 * std::numbers::inv_sqrtpi) * exp(-square(a()))), (), erf(a), none)

KBAY_POINTWISE(sin, 1, real, periodic, 24, "x", (dy * cos(a())), (), sin(a), none)
KBAY_POINTWISE(cos, 1, real, periodic, 24, "x", (-dy * sin(a())), (), cos(a), none)
KBAY_POINTWISE(tan, 1, wide_real, periodic, 28, "tanh(x)", (dy * (1 + square(y()))), (), tan(a), none)
KBAY_POINTWISE(asin, 1, wide_real, elementary, 24, "0.9 * tanh(x)", (dy * rsqrt(1 - square(a()))), (),
               asin(a), none)
KBAY_POINTWISE(acos, 1, wide_real, elementary, 24, "0.9 * tanh(x)", (-dy * rsqrt(1 - square(a()))), (),
               acos(a), none)
KBAY_POINTWISE(atan, 1, real, elementary, 24, "x", (dy / (1 + square(a()))), (), atan(a), none)
KBAY_POINTWISE(atan2, 2, real, elementary, 30, "abs(x) + 0.5", (atan2_derivatives(dy, a(), b())), (),
               atan2(a, b), none)

KBAY_POINTWISE(sinh, 1, wide_real, elementary, 24, "x", (dy * cosh(a())), (tanh(a) * cosh(a)),
               sinh(a), none)
KBAY_POINTWISE(cosh, 1, wide_real, elementary, 24, "x", (dy * sinh(a())), (cosh_parts(a)),
               cosh(a), none)
KBAY_POINTWISE(tanh, 1, real, elementary, 24, "x", (dy * (1 - square(y()))), (), tanh(a), none)
KBAY_POINTWISE(asinh, 1, real, elementary, 36, "x", (dy * rsqrt(square(a()) + 1)), (asinh_parts(a)),
               asinh(a), none)
KBAY_POINTWISE(acosh, 1, real, elementary, 36, "abs(x) + 1.5", (dy * rsqrt(square(a()) - 1)),
               (acosh_parts(a)), acosh(a), none)
KBAY_POINTWISE(atanh, 1, real, elementary, 30, "0.9 * tanh(x)", (dy / (1 - square(a()))),
               (0.5 * (log1p(a) - log1p(-a))), atanh(a), none)

KBAY_POINTWISE(relu, 1, numbers, exact, 1, "x", (where(y() <= 0, 0, dy)), (maximum(a, 0)),
               a < 0 ? 0 : a, a < 0 ? 0 : a)
KBAY_POINTWISE(sigmoid, 1, real, elementary, 18, "x", (dy * y() * (1 - y())), (1 / (1 + exp(-a))),
               1 / (1 + exp(-a)), none)
KBAY_POINTWISE(silu, 1, floats, gated, 18, "x", (silu_derivative(dy, a())), (a / (1 + exp(-a))),
               a / (1 + exp(-a)), none)
KBAY_POINTWISE(gelu, 1, floats, gated, 32, "x", (apply_one("gelu_grad", {dy, a()})), (gelu_parts(a)),
               TYPED(gelu)(a), none)
KBAY_POINTWISE(gelu_tanh, 1, floats, gated, 22, "x", (apply_one("gelu_tanh_grad", {dy, a()})),
               (gelu_tanh_parts(a)), TYPED(gelu_tanh)(a), none)
KBAY_POINTWISE(gelu_grad, 2, floats, as_decomposed, 48, "x", (), (a * gelu_slope_parts(b)),
               a * TYPED(gelu_slope)(b), none)
KBAY_POINTWISE(gelu_tanh_grad, 2, floats, as_decomposed, 30, "x", (), (a * gelu_tanh_slope_parts(b)),
               a * TYPED(gelu_tanh_slope)(b), none)

KBAY_POINTWISE(bitwise_and, 2, bits, exact, 1, "x", (), (), none, a & b)
KBAY_POINTWISE(bitwise_or, 2, bits, exact, 1, "x", (), (), none, a | b)
KBAY_POINTWISE(bitwise_xor, 2, bits, exact, 1, "x", (), (), none, a ^ b)
KBAY_POINTWISE(bitwise_left_shift, 2, integers, exact, 2, "x", (), (),
               none, (U)b < 8 * sizeof(T) ? (U)a << b : 0)
KBAY_POINTWISE(bitwise_right_shift, 2, integers, exact, 2, "x", (), (),
               none, a >> ((U)b < 8 * sizeof(T) ? b : (T)(8 * sizeof(T) - 1)))
KBAY_POINTWISE(random_bits, 2, indices, exact, 30, "x", (), (), none, random_bits(a, b))
// clang-format on
