"""Lowerings of reductions, softmax, scans and sorting."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from .. import ops
from .._core import Value
from .lowering import Call, at_least_1d, aten, cast, lowers, require, widened

Axes = Sequence[int] | int | None


def reduced(name: str, x: Value, axes: Axes, keepdim: bool, **more: Any) -> Any:
    """No axes mean all of them."""
    axes = [axes] if isinstance(axes, int) else axes
    return ops.call(name, x, axes=list(axes) if axes and x.ndim else None, keepdims=keepdim, **more)


def _add_reduction(name: str, *targets: Any) -> None:
    @lowers(*targets)
    def rule(
        call: Call, x: Value, dim: Axes = None, keepdim: bool = False, dtype: Any = None
    ) -> Any:
        return reduced(name, x if dtype is None else cast(x, call.dtype), dim, keepdim)


_add_reduction("sum", aten.sum.default, aten.sum.dim_IntList)
_add_reduction("mean", aten.mean.default, aten.mean.dim)
_add_reduction("prod", aten.prod.default, aten.prod.dim_int)
_add_reduction("max", aten.max.default, aten.amax.default)
_add_reduction("min", aten.min.default, aten.amin.default)


@lowers(aten.any.default, aten.any.dim, aten.any.dims)
def any_of(call: Call, x: Value, dim: Axes = None, keepdim: bool = False) -> Any:
    return x != 0 if dim == [] else reduced("any", x, dim, keepdim)


def _position(name: str, x: Value, dim: int | None, keepdim: bool) -> Any:
    if dim is not None and x.ndim:
        return ops.call(name, x, axis=dim, keepdims=keepdim)
    return ops.reshape(
        ops.call(name, ops.reshape(x, [-1]), axis=0), [1] * (x.ndim if keepdim else 0)
    )


@lowers(aten.argmax.default, aten.argmin.default)
def position(call: Call, x: Value, dim: int | None = None, keepdim: bool = False) -> Any:
    return _position(
        "argmax" if call.node.target is aten.argmax.default else "argmin", x, dim, keepdim
    )


@lowers(aten.max.dim, aten.min.dim)
def extreme(call: Call, x: Value, dim: int, keepdim: bool = False) -> Any:
    name = "max" if call.node.target is aten.max.dim else "min"
    return reduced(name, x, dim, keepdim), _position("arg" + name, x, dim, keepdim)


@lowers(aten.var.correction, aten.var_mean.correction)
def variance(
    call: Call, x: Value, dim: Axes = None, correction: float | None = None, keepdim: bool = False
) -> Any:
    x = widened(x)
    mean = reduced("mean", x, dim, True)
    count = math.prod(x.shape) // max(math.prod(mean.shape), 1)
    centred = x - mean
    result = reduced("sum", centred * centred, dim, keepdim) / max(
        count - (1 if correction is None else correction), 0
    )
    return (
        result
        if call.node.target is aten.var.correction
        else (result, ops.reshape(mean, result.shape))
    )


@lowers(aten.cumsum.default)
def cumsum(call: Call, x: Value, dim: int, dtype: Any = None) -> Any:
    return ops.reshape(ops.cumsum(at_least_1d(cast(x, call.dtype)), axis=dim), x.shape)


@lowers(aten.sort.default, aten.sort.stable)
def sort(
    call: Call, x: Value, dim: int = -1, descending: bool = False, stable: bool | None = None
) -> Any:
    values, indices = (
        ops.reshape(result, x.shape) for result in ops.sort(at_least_1d(x), dim, descending)
    )
    # Only a stable sort fixes the order of equal values, so other indices are left to PyTorch.
    return values, indices if stable else None


@lowers(aten.topk.default)
def topk(
    call: Call, x: Value, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> Any:
    require(sorted, "values in no particular order")
    return ops.topk(x, k, dim, largest)[0] if x.ndim else x, None


@lowers(aten._softmax.default, aten._log_softmax.default)
def softmax(call: Call, x: Value, dim: int, half_to_float: bool) -> Any:
    name = "softmax" if call.node.target is aten._softmax.default else "log_softmax"
    return ops.reshape(ops.call(name, at_least_1d(cast(x, call.dtype)), axis=dim), x.shape)


@lowers(aten._safe_softmax.default)
def safe_softmax(call: Call, x: Value, dim: int, dtype: Any = None) -> Any:
    """A row that is all masked gives zeros."""
    x = cast(x, call.dtype)
    return ops.where(
        reduced("max", x, dim, True) == -math.inf,
        0,
        ops.reshape(ops.softmax(at_least_1d(x), axis=dim), x.shape),
    )


@lowers(aten._softmax_backward_data.default)
def softmax_backward(call: Call, dy: Value, y: Value, dim: int, input_dtype: Any) -> Any:
    dy, y = widened(dy), widened(y)
    return y * (dy - reduced("sum", dy * y, dim, True))


@lowers(aten._log_softmax_backward_data.default)
def log_softmax_backward(call: Call, dy: Value, y: Value, dim: int, input_dtype: Any) -> Any:
    dy = widened(dy)
    return dy - ops.exp(widened(y)) * reduced("sum", dy, dim, True)
