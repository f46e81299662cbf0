"""Lowerings of pointwise ops."""

from __future__ import annotations

import math
from typing import Any

from .. import ops
from .._core import Value
from .lowering import RANDOM, Call, Operand, aten, cast, is_float, lowers, require, widened

UNARY = """abs acos acosh asin asinh atan atanh bitwise_not ceil cos cosh erf exp expm1 floor
    log log1p neg relu round rsqrt sigmoid sign silu sin sinh sqrt tan tanh trunc"""
TESTS = "isinf isnan logical_not logical_and logical_or logical_xor"
BINARY = {
    "default": "atan2 maximum minimum",
    "Tensor": "mul div bitwise_and bitwise_or bitwise_xor",
    "Scalar": "mul div bitwise_and bitwise_or bitwise_xor",
}


def promoted(call: Call, x: Operand) -> Any:
    """In the result's dtype, except that a scalar beside a half dtype keeps its precision."""
    if not isinstance(x, Value) or (
        x.ndim == 0 and call.dtype in ("f16", "bf16") and call.node.meta["val"].ndim
    ):
        return x
    return cast(x, call.dtype)


def _add_same_named(names: str, overload: str, promotes: bool) -> None:
    for name in names.split():

        @lowers(getattr(getattr(aten, name), overload))
        def rule(call: Call, *operands: Operand, name: str = name) -> Any:
            return ops.call(name, *(promoted(call, x) if promotes else x for x in operands))


_add_same_named(UNARY, "default", True)
_add_same_named(TESTS, "default", False)
for _overload, _names in BINARY.items():
    _add_same_named(_names, _overload, True)
for _overload in ("Tensor", "Scalar"):
    _add_same_named("eq ne lt le gt ge", _overload, False)


@lowers(aten.add.Tensor, aten.add.Scalar)
def add(call: Call, a: Operand, b: Operand, alpha: float = 1) -> Any:
    a, b = promoted(call, a), promoted(call, b)
    return a + (b if alpha == 1 else b * alpha)


@lowers(aten.sub.Tensor, aten.sub.Scalar)
def sub(call: Call, a: Operand, b: Operand, alpha: float = 1) -> Any:
    a, b = promoted(call, a), promoted(call, b)
    return a - (b if alpha == 1 else b * alpha)


@lowers(aten.pow.Tensor_Scalar, aten.pow.Tensor_Tensor, aten.pow.Scalar)
def power(call: Call, a: Operand, b: Operand) -> Any:
    # For these two, PyTorch takes the square root, which differs from the power at -inf.
    if not isinstance(b, Value) and abs(b) == 0.5:
        return ops.call("sqrt" if b > 0 else "rsqrt", promoted(call, a))
    return ops.pow(promoted(call, a), promoted(call, b))


def _divided(call: Call, name: str, a: Operand, b: Operand) -> Any:
    require(
        is_float(call.dtype) or (not isinstance(b, Value) and b != 0),
        "an integer divisor might be 0",
    )
    return ops.call(name, promoted(call, a), promoted(call, b))


@lowers(aten.remainder.Tensor, aten.remainder.Scalar)
def remainder(call: Call, a: Operand, b: Operand) -> Any:
    return _divided(call, "remainder", a, b)


@lowers(aten.fmod.Tensor, aten.fmod.Scalar)
def fmod(call: Call, a: Operand, b: Operand) -> Any:
    return _divided(call, "fmod", a, b)


@lowers(aten.div.Tensor_mode, aten.div.Scalar_mode, aten.floor_divide.default)
def rounded_quotient(
    call: Call, a: Operand, b: Operand, rounding_mode: str | None = "floor"
) -> Any:
    if rounding_mode == "floor":
        return _divided(call, "floor_divide", a, b)
    if not is_float(call.dtype):
        return _divided(call, "trunc_divide", a, b)
    quotient = cast(_divided(call, "div", a, b), call.dtype)
    return ops.trunc(quotient) if rounding_mode else quotient


@lowers(aten.reciprocal.default)
def reciprocal(call: Call, x: Value) -> Any:
    return 1 / promoted(call, x)


@lowers(aten.log2.default, aten.log10.default)
def logarithm(call: Call, x: Value) -> Any:
    return ops.log(widened(promoted(call, x))) / math.log(
        2 if call.node.target is aten.log2.default else 10
    )


@lowers(aten.gelu.default)
def gelu(call: Call, x: Value, approximate: str = "none") -> Any:
    return ops.gelu_tanh(x) if approximate == "tanh" else ops.gelu(x)


@lowers(aten.gelu_backward.default)
def gelu_backward(call: Call, dy: Value, x: Value, approximate: str = "none") -> Any:
    return ops.gelu_tanh_grad(dy, x) if approximate == "tanh" else ops.gelu_grad(dy, x)


@lowers(aten.leaky_relu.default)
def leaky_relu(call: Call, x: Value, negative_slope: float = 0.01) -> Any:
    return ops.leaky_relu(x, negative_slope)


@lowers(aten.threshold_backward.default)
def threshold_backward(call: Call, dy: Value, x: Value, threshold: float) -> Any:
    return ops.where(x <= threshold, 0, dy)


@lowers(aten.clamp.default, aten.clamp.Tensor)
def clamp(call: Call, x: Value, min: Operand | None = None, max: Operand | None = None) -> Any:
    x = promoted(call, x)
    x = x if min is None else ops.maximum(x, promoted(call, min))
    return x if max is None else ops.minimum(x, promoted(call, max))


@lowers(aten.hardtanh.default)
def hardtanh(call: Call, x: Value, min_val: float = -1, max_val: float = 1) -> Any:
    return clamp(
        call, x, *(bound if is_float(x.dtype) else int(bound) for bound in (min_val, max_val))
    )


@lowers(aten.where.self)
def where(call: Call, condition: Value, a: Value, b: Value) -> Any:
    return ops.where(cast(condition, "bool"), cast(a, call.dtype), cast(b, call.dtype))


@lowers(aten.native_dropout.default, into=RANDOM)
def dropout(call: Call, x: Value, p: float, train: bool | None) -> Any:
    if train is False:
        return x, ops.full(list(x.shape), True, "bool")
    is_kept = ops.dropout(ops.ones(list(x.shape)), p, seed=call.new_seed()) > 0
    return x * is_kept * (1 / (1 - p) if p < 1 else 0), is_kept
