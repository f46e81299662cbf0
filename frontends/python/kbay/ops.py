"""The functions of graph text, for use in a traced function: `ops.softmax(x, axis=-1)`.

They have the names and arguments that docs/graphs.md lists. A dtype is its name, such as "bf16".
"""

from __future__ import annotations

import contextvars
import functools
from collections.abc import Callable
from typing import Any

from . import _core
from ._errors import InvalidArgumentError

_graph: contextvars.ContextVar[_core.Graph | None] = contextvars.ContextVar("graph", default=None)


def call(name: str, /, *arguments: Any, **keywords: Any) -> Any:
    """Calls an op by its name, such as a plugin's: `call("rotary.embed", x, c, s)`."""
    graph = _graph.get()
    if graph is None:
        raise InvalidArgumentError(
            f"{name} can be called only in a function that kbay.compile traces"
        )
    return graph.call(name, *arguments, **keywords)


def __getattr__(name: str) -> Callable[..., Any]:
    if name.startswith("_"):
        raise AttributeError(name)
    return globals().setdefault(name, functools.partial(call, name))  # type: ignore[no-any-return]
