"""Opening backends, and the options for their plans."""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence
from typing import Any, TypeAlias, TypedDict, Unpack

from . import _core
from ._core import Backend
from ._errors import UnavailableError

Path: TypeAlias = str | os.PathLike[str]


class Options(TypedDict, total=False):
    """How engines are chosen. These are the fields of PlanOptions in C++."""

    tune: bool
    race_seconds: float
    engines: Sequence[str]
    exclude: Sequence[str]
    max_workspace_bytes: int
    fuse: bool
    skip_passes: Sequence[str]
    deterministic: bool
    allow_tf32: bool
    allow_int8: bool
    exact_specials: bool
    flush_subnormals: bool


def plan_options(**given: Unpack[Options]) -> _core.PlanOptions:
    options = _core.PlanOptions()
    for name, value in given.items():
        if name not in Options.__annotations__:
            raise TypeError(
                f"there is no option '{name}'; there are {', '.join(Options.__annotations__)}"
            )
        is_list = isinstance(getattr(options, name), list)
        try:
            setattr(options, name, [value] if is_list and isinstance(value, str) else value)
        except TypeError:
            raise TypeError(f"the option '{name}' cannot be {value!r}") from None
    return options


@functools.cache
def _runtime(plugins: tuple[str, ...], threads: int, openmp_user: str = "") -> _core.Runtime:
    runtime = _core.Runtime(plugins, threads, openmp_user)
    for path in plugins:
        reasons = [
            reason
            for file, reason in runtime.plugins().items()
            if (file + os.sep).startswith(path + os.sep)
        ]
        if not reasons or all(reasons):
            raise UnavailableError(
                f"no plugin is loaded from '{path}': {reasons[0] if reasons else 'none is there'}"
            )
    return runtime


def _absolute(plugins: Path | Sequence[Path]) -> tuple[str, ...]:
    return tuple(
        map(os.path.realpath, [plugins] if isinstance(plugins, str | os.PathLike) else plugins)
    )


# For each backend, its runtime's float64 reference, which knows the ops of the same plugins.
_runtimes: dict[Backend, _core.Runtime] = {}


@functools.cache
def _open(runtime: _core.Runtime, name: str) -> Backend:
    opened = runtime.backend(name)
    _runtimes[opened] = runtime
    return opened


def backend(
    name: str = "auto", *, plugins: Path | Sequence[Path] = (), threads: int | None = None
) -> Backend:
    """Opens a backend, such as "cpu" or "cuda:1". "auto" is CUDA if usable, else the CPU.

    `plugins` are files or folders, which are searched before KBAY_PLUGIN_PATH. A plugin runs in
    this process. `threads` defaults to KBAY_THREADS, or to all that the process may use.
    """
    return _open(_runtime(_absolute(plugins), threads or 0), name)


def backend_on_openmp(
    name: str, plugins: Path | Sequence[Path], threads: int, library: str
) -> Backend:
    """Runs on the OpenMP threads of a library that is loaded, if it has any."""
    return _open(_runtime(_absolute(plugins), threads, library), name)


def backends(*, plugins: Path | Sequence[Path] = ()) -> dict[str, str]:
    """Every backend's name, with the reason why it is unavailable, or "" if it is available."""
    return _runtime(_absolute(plugins), 0).backends()


def resolve(given: str | Backend, beside: Backend | None = None) -> Backend:
    """A name is looked up among the plugins that `beside` was opened with."""
    if isinstance(given, Backend):
        return given
    return _open(_runtimes[beside], given) if beside in _runtimes else backend(given)


def name_for_arrays(cuda_index: int) -> str:
    """The default backend is where the arrays are."""
    return f"cuda:{cuda_index}" if cuda_index >= 0 else os.environ.get("KBAY_BACKEND") or "cpu"


def constant(array: Any, backend: str | Backend | None = None) -> _core.Array:
    """Promises that the array will not change, so that engines pack it once and not in every call.

    It is uploaded if the backend cannot read it where it is, and otherwise not copied.
    """
    return _core.constant(resolve(backend or name_for_arrays(_core.cuda_index_of([array]))), array)


def load(path: Path) -> dict[str, _core.Array]:
    """The tensors of a .safetensors, .gguf, .npz or .npy file, as constants."""
    return _core.load(os.fspath(path))
