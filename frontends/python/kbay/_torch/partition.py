"""Cuts a graph of ATen ops into segments for Kernelbay, with PyTorch's ops between them."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from .lowering import aten
from .segment import Segment, in_order, report_missing
from .settings import Settings
from .support import Kind, Support, axis_order

CHANNELS_LAST = [0, 2, 3, 1]


@dataclasses.dataclass(frozen=True)
class Role:
    is_backward: bool
    saves_from: int | None
    """The outputs from this one on are only saved for the backward pass, in any layout."""
    constants: set[int]
    """The inputs that may be packed."""


class _Partition:
    def __init__(self, module: fx.GraphModule, role: Role, settings: Settings) -> None:
        self.graph, self.role, self.settings = module.graph, role, settings
        support = Support(self.graph)
        self.kinds = support.kinds
        for node, reason in support.reasons.items():
            report_missing(getattr(node.target, "__name__", str(node.target)), reason, settings)
        self._roots: dict[fx.Node, list[fx.Node]] = {}
        for node in self.graph.nodes:
            if self.kinds[node] is Kind.FREE:
                self._roots[node] = self.roots_of(node)
        self.runs = self._schedule()
        self.new = fx.Graph()
        self.copies: dict[fx.Node, fx.Node] = {}

    def roots_of(self, user: fx.Node) -> list[fx.Node]:
        """The nodes that a node reads, directly or through views and arithmetic on sizes."""
        return list(
            dict.fromkeys(
                root
                for operand in user.all_input_nodes
                for root in self._roots.get(operand, [operand])
            )
        )

    def _schedule(self) -> list[fx.Node | dict[fx.Node, None]]:
        """PyTorch's nodes and the segments, in order. A segment ends when a result is read."""
        runs: list[fx.Node | dict[fx.Node, None]] = []
        pending: dict[fx.Node, None] = {}
        for node in self.graph.nodes:
            if self.kinds[node] is Kind.LOWERED and node.target is not operator.getitem:
                if pending and _device_of(node) != _device_of(next(iter(pending))):
                    runs.append(pending)
                    pending = {}
                pending[node] = None
                pending.update(
                    {user: None for user in node.users if user.target is operator.getitem}
                )
            elif self.kinds[node] is Kind.PYTORCH:
                if any(root in pending for root in self.roots_of(node)):
                    runs.append(pending)
                    pending = {}
                runs.append(node)
        return runs

    def _free_layouts(self) -> set[fx.Node]:
        """The saved images. Any layout but the convolutions' channels-last would cost a copy."""
        if self.role.saves_from is None or not self.graph.find_nodes(
            op="call_function", target=aten.convolution.default
        ):
            return set()
        outputs: Any = self.graph.output_node().args[0]
        saved = {
            node
            for node in outputs[self.role.saves_from :]
            if getattr(node.meta["val"], "ndim", 0) == 4
        }
        fixed = {
            root for node in outputs if node is not None for root in self._roots.get(node, [])
        } | set(outputs[: self.role.saves_from])
        for node, kind in self.kinds.items():
            if kind is Kind.PYTORCH and node.op != "output":
                fixed.update(self.roots_of(node))
        return saved - fixed

    def build(self) -> fx.Graph:
        read_from_outside = {
            root
            for run in self.runs
            for node in (run if isinstance(run, dict) else [run])
            for root in self.roots_of(node)
            if not isinstance(run, dict) or root not in run
        }
        free_layouts = self._free_layouts()
        placeholders = self.graph.find_nodes(op="placeholder")
        constants = {placeholders[place] for place in self.role.constants}
        for run in self.runs:
            if not isinstance(run, dict):
                self.copies[run] = self.new.node_copy(run, self._for_pytorch)
                continue
            outputs = {
                node: CHANNELS_LAST if node in free_layouts else axis_order(node.meta["val"])
                for node in run
                if node in read_from_outside
            }
            inputs = list(
                dict.fromkeys(
                    root for node in run for root in self.roots_of(node) if root not in run
                )
            )
            nodes = [
                node for node in self.graph.nodes if node in run or self.kinds[node] is Kind.FREE
            ]
            segment = Segment(
                nodes, inputs, outputs, constants, _device_of(next(iter(run))), self.settings
            )
            results = self.new.call_function(
                segment.run, tuple(self.copies[node] for node in inputs)
            )
            for place, node in enumerate(outputs):
                self.copies[node] = self.new.call_function(operator.getitem, (results, place))
        return self.new

    def _for_pytorch(self, node: fx.Node) -> fx.Node:
        example = node.meta.get("val")
        if self.role.is_backward and node.op == "placeholder" and getattr(example, "ndim", 0) == 4:
            # The forward pass may have saved it in another layout than this graph was traced with.
            return self.new.call_function(in_order, (self.copies[node], axis_order(example)))
        if node not in self.copies:
            self.copies[node] = self.new.node_copy(node, self._for_pytorch)
        return self.copies[node]


def _device_of(node: fx.Node) -> torch.device:
    example = node.meta["val"]
    results = example if isinstance(example, list | tuple) else [example]
    return next(result.device for result in results if isinstance(result, torch.Tensor))


def partitioned(module: fx.GraphModule, role: Role, settings: Settings) -> Callable[..., Any]:
    # These hold by construction, and would only force a tensor out of its segment.
    for node in module.graph.find_nodes(
        op="call_function", target=aten._assert_tensor_metadata.default
    ):
        module.graph.erase_node(node)
    return fx.GraphModule(module, _Partition(module, role, settings).build()).forward  # type: ignore[no-any-return]
