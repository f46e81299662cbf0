"""The table of lowerings. Each turns one ATen op into Kernelbay's ops."""

from __future__ import annotations

import dataclasses
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import torch
from torch import fx

from .. import ops
from .._core import Value

aten: Any = torch.ops.aten
Operand: TypeAlias = Value | float
Rule = TypeVar("Rule", bound=Callable[..., Any])

DTYPES = {
    torch.float64: "f64",
    torch.float32: "f32",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.int64: "i64",
    torch.int32: "i32",
    torch.int8: "i8",
    torch.uint8: "u8",
    torch.bool: "bool",
}
MOST_AXES = 8


class UnsupportedCall(Exception):
    """The op has a lowering, but not for these arguments."""


@dataclasses.dataclass
class Call:
    """What a lowering knows besides the op's arguments."""

    node: fx.Node
    value_of: Callable[[Any], Any]
    """The lowered form of another node, or of a list of them."""
    new_seed: Callable[[], Value]

    @property
    def dtype(self) -> str:
        """Of the first result."""
        return next(dtype for dtype in self.dtypes if dtype)

    @property
    def dtypes(self) -> list[str | None]:
        return [
            DTYPES.get(result.dtype) if isinstance(result, torch.Tensor) else None
            for result in results_of(self.node)
        ]


LOWERINGS: dict[Any, Callable[..., Any]] = {}
# Ops whose results share their operand's memory.
VIEWS: set[Any] = set()
RANDOM: set[Any] = set()


def lowers(*targets: Any, into: set[Any] | None = None) -> Callable[[Rule], Rule]:
    """The rule takes a Call and the op's arguments. It may give None for a result that it lacks."""

    def register(rule: Rule) -> Rule:
        LOWERINGS.update(dict.fromkeys(targets, rule))
        if into is not None:
            into.update(targets)
        return rule

    return register


def lowered(call: Call) -> Any:
    """Applies the node's rule, and gives each result the dtype that PyTorch gives it."""
    node = call.node
    results = LOWERINGS[node.target](call, *call.value_of(node.args), **call.value_of(node.kwargs))
    if isinstance(results, Value):
        return cast(results, call.dtype)
    return [
        cast(result, dtype) if result is not None and dtype else None
        for result, dtype in zip(results, call.dtypes, strict=False)
    ]


def results_of(node: fx.Node) -> Sequence[Any]:
    example = node.meta.get("val")
    return example if isinstance(example, list | tuple) else [example]


def source_of(node: Any) -> Any:
    """Looks through the aliases that autograd puts around a saved tensor."""
    while isinstance(node, fx.Node) and node.target in (aten.detach.default, aten.alias.default):
        node = node.args[0]
    return node


def producer_of(node: Any) -> Any:
    """The op that computes a tensor, which may be one of its several results."""
    node = source_of(node)
    return node.args[0] if node.target is operator.getitem else node


def require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise UnsupportedCall(otherwise)


def is_float(dtype: str) -> bool:
    return "f" in dtype


def cast(x: Value, dtype: str) -> Any:
    """A cast to the same dtype would still be an op, and would hide patterns from the passes."""
    return x if x.dtype == dtype else ops.cast(x, dtype)


def widened(x: Value) -> Value:
    """PyTorch computes an op on a half dtype in f32, and rounds once."""
    return cast(x, "f32") if x.dtype in ("f16", "bf16") else x


def count_of(x: Value) -> int:
    return math.prod(x.shape)


def at_least_1d(x: Value) -> Value:
    """PyTorch lets a scalar have the axis 0."""
    return x if x.ndim else ops.reshape(x, [1])


def zeros_like(x: Value, shape: Sequence[int] | None = None) -> Any:
    return ops.full(list(x.shape if shape is None else shape), 0, x.dtype)


def pulled_back(dy: Value, y: Value, x: Value) -> Any:
    """The gradient for x, by Kernelbay's own rule for the ops between x and y."""
    return ops.grad(ops.sum(y * dy), x)
