"""Functions, from graph text or traced from Python. Each keeps a plan for each set of shapes."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Unpack

from . import _core, ops
from ._backends import Options, name_for_arrays, plan_options, resolve
from ._core import Array, Backend, Value
from ._plans import Plan

Specs = dict[str, _core.TensorSpec]


@contextlib.contextmanager
def tracing() -> Iterator[_core.Graph]:
    """A new graph, which `kbay.ops` adds to."""
    graph = _core.Graph()
    token = ops._graph.set(graph)
    try:
        yield graph
    finally:
        ops._graph.reset(token)


class Function:
    """What `kbay.compile` returns. Several threads may call it at once."""

    def __init__(
        self,
        source: str | Callable[..., Any],
        backend: str | Backend | None,
        dims: Mapping[str, int],
        options: Options,
    ) -> None:
        self._source, self._dims, self._options = source, dict(dims), plan_options(**options)
        self._backend = None if backend is None else resolve(backend)
        self._parameters = (
            ()
            if isinstance(source, str)
            else tuple(
                name
                for name, parameter in inspect.signature(source).parameters.items()
                if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD
            )
        )
        self._caches: dict[tuple[Any, ...], _core.PlanCache] = {}

    def __call__(self, *arrays: Any, **named: Any) -> Any:
        """Graph text gives a dict of its outputs. A traced function gives what it returns."""
        values = (*arrays, *named.values())
        key = (-1 if self._backend else _core.cuda_index_of(values), len(arrays), *named)
        build = (
            self._parse
            if isinstance(self._source, str)
            else functools.partial(self._trace, len(arrays))
        )
        results = (self._caches.get(key) or self._add_cache(key)).run(values, build)
        if isinstance(self._source, str):
            return results
        if "result." in results:
            return results["result."]
        return tuple(results.values()) if "result.0" in results else results

    def plan(self, *arrays: Any, **named: Any) -> Plan:
        """The plan for these arguments, to inspect, check, time or save."""
        values = (*arrays, *named.values())
        key = (-1 if self._backend else _core.cuda_index_of(values), len(arrays), *named)
        build = (
            self._parse
            if isinstance(self._source, str)
            else functools.partial(self._trace, len(arrays))
        )
        runner = (self._caches.get(key) or self._add_cache(key)).runner(values, build)
        return Plan(
            runner, self._backend_for(key), dict(zip(self._names_for(key), values, strict=True))
        )

    def _backend_for(self, key: tuple[Any, ...]) -> Backend:
        return self._backend or resolve(name_for_arrays(key[0]))

    def _names_for(self, key: tuple[Any, ...]) -> list[str]:
        _, count, *named = key
        if count and isinstance(self._source, str):
            raise TypeError("graph text takes its arrays by name, as in f(x=x)")
        return [
            *self._parameters[:count],
            *(f"argument{i}" for i in range(len(self._parameters), count)),
            *named,
        ]

    def _add_cache(self, key: tuple[Any, ...]) -> _core.PlanCache:
        return self._caches.setdefault(
            key, _core.PlanCache(self._backend_for(key), self._options, self._names_for(key))
        )

    def _parse(self, specs: Specs) -> _core.Graph:
        return _core.Graph.parse(str(self._source), specs, self._dims)

    def _trace(self, count: int, specs: Specs) -> _core.Graph:
        assert callable(self._source)
        with tracing() as graph:
            inputs = [(name, graph.input(name, spec)) for name, spec in specs.items()]
            result = self._source(*(value for _, value in inputs[:count]), **dict(inputs[count:]))
        if isinstance(result, tuple | list):
            result = {f"result.{i}": value for i, value in enumerate(result)}
        for name, value in (result if isinstance(result, dict) else {"result.": result}).items():
            if not isinstance(value, Value):
                raise TypeError(
                    f"a traced function has to return traced values, and not {type(value).__name__}"
                )
            graph.output(name, value, [])
        return graph


def compile(
    source: str | Callable[..., Any],
    backend: str | Backend | None = None,
    *,
    dims: Mapping[str, int] | None = None,
    **options: Unpack[Options],
) -> Function:
    """Compiles graph text, or a Python function of `kbay.ops` and operators.

    The function is traced once for each set of shapes, and returns a value, or a tuple or a dict of
    values. By default it runs where its arrays are. `dims` binds named sizes that no array has.
    """
    return Function(source, backend, dims or {}, options)


@functools.lru_cache(maxsize=256)
def _compiled(graph: str, backend: str | Backend | None) -> Function:
    return compile(graph, backend)


def run(graph: str, /, backend: str | Backend | None = None, **arrays: Any) -> dict[str, Array]:
    """Runs graph text on DLPack arrays: `run("y = gelu(x @ w)", x=x, w=w)["y"]`.

    By default it runs where the arrays are. The plan is kept for later calls.
    """
    return _compiled(graph, backend)(**arrays)  # type: ignore[no-any-return]
