"""Finds out which nodes Kernelbay can run, by lowering the graph once at its example shapes."""

from __future__ import annotations

import enum
import operator
from typing import Any

import torch
from torch import fx

from .._core import TensorSpec
from .._errors import Error
from .._functions import tracing
from .lowering import (
    DTYPES,
    LOWERINGS,
    MOST_AXES,
    VIEWS,
    Call,
    UnsupportedCall,
    aten,
    lowered,
    require,
    results_of,
)

NUMBERS = (torch.SymInt, torch.SymFloat, torch.SymBool, int, float)


class Kind(enum.Enum):
    LOWERED = enum.auto()
    """Kernelbay computes it."""
    FREE = enum.auto()
    """A view, or arithmetic on sizes. Each side that needs it makes it again from its operands."""
    PYTORCH = enum.auto()


def example_of(number: Any) -> Any:
    """The value that a symbolic number had while tracing, or None if it depends on data."""
    return number.node.hint if isinstance(number, NUMBERS[:3]) else number


def axis_order(tensor: torch.Tensor) -> list[int]:
    """Its axes from the outermost in memory to the innermost."""
    strides = [example_of(stride) for stride in tensor.stride()]
    if None in strides or 0 in strides:
        return list(range(tensor.ndim))
    return sorted(range(tensor.ndim), key=lambda axis: -strides[axis])


def _is_dense(tensor: torch.Tensor) -> bool:
    expected = 1
    for axis in reversed(axis_order(tensor)):
        size = example_of(tensor.shape[axis])
        if size != 1 and example_of(tensor.stride(axis)) != expected:
            return False
        expected *= size
    return bool(example_of(tensor.storage_offset()) == 0)


def _spec_of(tensor: torch.Tensor) -> TensorSpec:
    shape = [example_of(size) for size in tensor.shape]
    require(tensor.dtype in DTYPES, f"the dtype {tensor.dtype}")
    require(
        tensor.layout == torch.strided and not tensor.is_neg(), "a tensor that is not plain memory"
    )
    require(tensor.device.type in ("cpu", "cuda"), f"the device {tensor.device.type}")
    require(tensor.ndim <= MOST_AXES, f"more than {MOST_AXES} axes")
    require(None not in shape, "a shape that depends on data")
    return TensorSpec(DTYPES[tensor.dtype], shape)


def is_size_arithmetic(node: fx.Node) -> bool:
    is_aten = isinstance(node.target, torch._ops.OperatorBase)
    takes_numbers = all(
        isinstance(operand.meta.get("val"), NUMBERS) for operand in node.all_input_nodes
    )
    return (
        node.op == "call_function"
        and isinstance(node.meta.get("val"), NUMBERS)
        and (node.target is aten.sym_size.int or (takes_numbers and not is_aten))
    )


def evaluated(call: Call) -> Any:
    """The value of a node that is not Kind.PYTORCH, in the graph that is being built."""
    node = call.node
    if node.target in LOWERINGS:
        return lowered(call)
    operands = call.value_of(node.args)
    if node.target is aten.sym_size.int:
        return operands[0].shape[operands[1]]
    return node.target(*operands)


class Support:
    def __init__(self, graph: fx.Graph) -> None:
        self.kinds: dict[fx.Node, Kind] = {}
        self.reasons: dict[fx.Node, str] = {}
        """For each op that Kernelbay lacks, why."""
        self._values: dict[fx.Node, Any] = {}
        self._input_count = 0
        # as_strided reads memory as PyTorch would have laid it out, and our results are dense.
        self._layout_matters = any("as_strided" in str(node.target) for node in graph.nodes)
        with tracing() as self._scratch:
            for node in graph.nodes:
                self.kinds[node] = self._classify(node)

    def _classify(self, node: fx.Node) -> Kind:
        if node.op != "call_function":
            return Kind.PYTORCH
        kind = Kind.FREE if node.target in VIEWS or is_size_arithmetic(node) else Kind.LOWERED
        if node.target is operator.getitem and kind is Kind.LOWERED:
            kind = self.kinds[node.all_input_nodes[0]]
            if kind is Kind.PYTORCH:
                return kind
        elif kind is Kind.LOWERED and node.target not in LOWERINGS:
            # An op that gives no tensor, such as item() or an assertion, is Python's business.
            if any(isinstance(result, torch.Tensor) for result in results_of(node)):
                self.reasons[node] = "it has no lowering"
            return Kind.PYTORCH
        try:
            self._values[node] = self._try(node, kind)
        except (UnsupportedCall, Error, TypeError) as error:
            if not is_size_arithmetic(node):
                self.reasons[node] = str(error).partition("\n")[0]
            return Kind.PYTORCH
        return kind

    def _try(self, node: fx.Node, kind: Kind) -> Any:
        examples = results_of(node)
        # A result that nothing reads may be of any kind, as the random state of attention is.
        unread = set(range(1, len(examples))) - {
            user.args[-1] for user in node.users if user.target is operator.getitem and user.users
        }
        tensors = [
            example
            for place, example in enumerate(examples)
            if isinstance(example, torch.Tensor) and place not in unread
        ]
        for tensor in tensors:
            _spec_of(tensor)
            require(
                not self._layout_matters or kind is Kind.FREE or _is_dense(tensor),
                "a layout with gaps, which as_strided may read",
            )
        operands = [example for operand in node.all_input_nodes for example in results_of(operand)]
        used = {
            tensor.device for tensor in [*tensors, *operands] if isinstance(tensor, torch.Tensor)
        }
        require(
            len(used) <= 1 or node.target is operator.getitem or not self._moves(tensors, operands),
            "tensors on several devices",
        )
        value = evaluated(
            Call(node, self._value_of, lambda: self._new_input(TensorSpec("i64", [])))
        )
        if not isinstance(value, list):
            require(
                not tensors
                or value is None
                or value.shape == tuple(map(example_of, tensors[0].shape)),
                "another shape than PyTorch's",
            )
            return value
        for user in node.users:
            require(user.target is operator.getitem, "its results as a list")
            place: Any = user.args[1]
            is_there = place < len(value) and value[place] is not None
            require(is_there or not user.users, f"its result number {place}")
            require(
                not user.users
                or value[place].shape == tuple(map(example_of, examples[place].shape)),
                "another shape than PyTorch's",
            )
        return value + [None] * (len(examples) - len(value))

    @staticmethod
    def _moves(results: list[torch.Tensor], operands: list[Any]) -> bool:
        """A scalar on the host may be an operand on any device."""
        return any(
            isinstance(operand, torch.Tensor)
            and operand.device != results[0].device
            and (operand.ndim > 0 or operand.device.type != "cpu")
            for operand in operands
        )

    def _new_input(self, spec: TensorSpec) -> Any:
        self._input_count += 1
        return self._scratch.input(f"input{self._input_count}", spec)

    def _value_of(self, argument: Any) -> Any:
        return fx.map_arg(argument, self._value_of_node)

    def _value_of_node(self, node: fx.Node) -> Any:
        if node not in self._values:
            example = node.meta.get("val")
            require(
                isinstance(example, (torch.Tensor, *NUMBERS)),
                "an operand that is neither a tensor nor a number",
            )
            if isinstance(example, torch.Tensor):
                self._values[node] = self._new_input(_spec_of(example))
            else:
                require(example_of(example) is not None, "a number that depends on data")
                self._values[node] = example_of(example)
        return self._values[node]
