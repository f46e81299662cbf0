"""A run of ATen ops that Kernelbay computes as one plan, for each set of shapes."""

from __future__ import annotations

import functools
import itertools
import logging
import weakref
from pathlib import Path
from typing import Any

import torch
from torch import fx

from .. import _core
from .._errors import CheckError, InvalidArgumentError, UnsupportedError
from .._functions import Specs, tracing
from .._plans import Plan
from .lowering import RANDOM, Call, UnsupportedCall
from .settings import Settings
from .support import evaluated

log = logging.getLogger("kbay")
_reported: set[str] = set()
_dumps = itertools.count(1)


def report_missing(op: str, reason: str, settings: Settings) -> None:
    if settings.strict:
        raise UnsupportedError(
            f"Kernelbay cannot run {op}: {reason}. Without the option strict, PyTorch would run it."
        )
    if op not in _reported:
        _reported.add(op)
        log.warning("%s runs in PyTorch, because Kernelbay cannot run it: %s", op, reason)


class _Constants:
    """The constant handle of each parameter, which holds its packed forms for all graphs."""

    def __init__(self) -> None:
        self._known: dict[tuple[int, _core.Backend], tuple[Any, _core.Array]] = {}

    def of(self, tensor: torch.Tensor, backend: _core.Backend) -> _core.Array:
        key = id(tensor), backend
        state = _core.fingerprint(tensor), 0 if tensor.is_inference() else tensor._version
        known = self._known.get(key)
        if known is None:
            weakref.finalize(tensor, self._known.pop, key, None)
        if known is None or known[0] != state:
            # The detached tensor keeps the memory alive, and not the parameter.
            known = self._known[key] = state, _core.constant(backend, tensor.detach())
        return known[1]


_constants = _Constants()


def in_order(tensor: torch.Tensor, order: list[int]) -> torch.Tensor:
    """The tensor with its axes in this order in memory."""
    return (
        tensor.permute(order)
        .contiguous()
        .permute([order.index(axis) for axis in range(len(order))])
    )


def _strides(shape: tuple[int, ...], order: list[int]) -> list[int]:
    strides, stride = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis] = stride
        stride *= max(shape[axis], 1)
    return strides


class Segment:
    def __init__(
        self,
        nodes: list[fx.Node],
        inputs: list[fx.Node],
        outputs: dict[fx.Node, list[int]],
        constants: set[fx.Node],
        device: torch.device,
        settings: Settings,
    ) -> None:
        """`nodes` may include unneeded views. `outputs` gives the order of their axes in memory."""
        needed = set(outputs)
        for node in reversed(nodes):
            if node in needed:
                needed.update(node.all_input_nodes)
        self._nodes = [node for node in nodes if node in needed]
        self._inputs, self._outputs, self._device, self._settings = (
            inputs,
            outputs,
            device,
            settings,
        )
        is_tensor = [isinstance(node.meta["val"], torch.Tensor) for node in inputs]
        self._tensors = [place for place in range(len(inputs)) if is_tensor[place]]
        self._numbers = [place for place in range(len(inputs)) if not is_tensor[place]]
        self._constants = [i for i, place in enumerate(self._tensors) if inputs[place] in constants]
        self._is_random = any(node.target in RANDOM for node in self._nodes)
        self._names = [inputs[place].name for place in self._tensors] + ["seed"] * self._is_random
        self._backend = settings.backend_for(device)
        self._like = torch.empty(0)
        new_cache = functools.partial(
            _core.PlanCache,
            settings.with_fallback(self._backend),
            settings.plan_options(),
            self._names,
        )
        # Sizes are part of a plan, so each set of them has a cache of its own.
        self._cache_for = functools.lru_cache(maxsize=256, typed=True)(lambda *_: new_cache())

    def run(self, *arguments: Any) -> list[torch.Tensor]:
        arrays = [arguments[place] for place in self._tensors]
        numbers = [arguments[place] for place in self._numbers]
        for i in self._constants:
            arrays[i] = _constants.of(arrays[i], self._backend)
        if self._is_random:
            arrays.append(torch.randint(2**62, (), device=self._device))
        cache = self._cache_for(*numbers)
        build = functools.partial(self._build, numbers)
        try:
            if self._settings.check:
                report = Plan(
                    cache.runner(arrays, build),
                    self._backend,
                    dict(zip(self._names, arrays, strict=True)),
                ).check()
                if not report:
                    raise CheckError(str(report))
            return cache.run_like(arrays, build, self._like, self._device.type == "cpu")
        except (UnsupportedCall, UnsupportedError) as error:
            # The example shapes could be lowered, and these cannot.
            report_missing(
                "a graph at some of its shapes", str(error).partition("\n")[0], self._settings
            )
            return self._run_in_pytorch(arguments)

    def _build(self, numbers: list[Any], specs: Specs) -> _core.Graph:
        with tracing() as graph:
            given = [graph.input(name, spec) for name, spec in specs.items()]
            values = {
                self._inputs[place]: value
                for place, value in zip(self._tensors, given, strict=False)
            }
            values.update(
                {
                    self._inputs[place]: number
                    for place, number in zip(self._numbers, numbers, strict=True)
                }
            )
            uses = itertools.count()

            def value_of(argument: Any) -> Any:
                return fx.map_arg(argument, values.get)

            def new_seed() -> Any:
                return graph.call("random_bits", given[-1], next(uses))

            for node in self._nodes:
                try:
                    values[node] = evaluated(Call(node, value_of, new_seed))
                except InvalidArgumentError as error:
                    raise UnsupportedCall(str(error)) from error
        for node, order in self._outputs.items():
            graph.output(node.name, values[node], _strides(values[node].shape, order))
        if self._settings.dump is not None:
            folder = Path(self._settings.dump)
            folder.mkdir(parents=True, exist_ok=True)
            path = next(
                path for number in _dumps if not (path := folder / f"graph-{number}.kb").exists()
            )
            path.write_text(graph.to_text())
        return graph

    def _run_in_pytorch(self, arguments: tuple[Any, ...]) -> list[torch.Tensor]:
        values = dict(zip(self._inputs, arguments, strict=True))
        for node in self._nodes:
            target: Any = torch.ops.aten.reshape if "view" in str(node.target) else node.target
            values[node] = target(
                *fx.map_arg(node.args, values.get), **fx.map_arg(node.kwargs, values.get)
            )
        return [in_order(values[node], order) for node, order in self._outputs.items()]
