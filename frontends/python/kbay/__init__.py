"""Kernelbay runs tensor graphs and ONNX models on a backend that is picked at run time.

    y = kbay.run("y = gelu(x @ w)", x=x, w=w)["y"]
    outputs = kbay.Model("model.onnx").run({"x": x})
    fast = torch.compile(model, backend="kbay")

Arrays of any library pass in and out through DLPack. docs/python.md is the guide.
"""

from . import ops
from ._backends import Options, backend, backends, constant, load
from ._core import Array, Backend, Difference, ModelPort, Step, StepCheck, Value, empty_cache
from ._core import version as __version__
from ._errors import (
    CheckError,
    DataError,
    Error,
    FileError,
    InvalidArgumentError,
    OutOfMemoryError,
    UnavailableError,
    UnsupportedError,
)
from ._functions import Function, compile, run
from ._plans import CheckReport, Model, Plan, load_plan

__all__ = [
    "Array",
    "Backend",
    "CheckError",
    "CheckReport",
    "DataError",
    "Difference",
    "Error",
    "FileError",
    "Function",
    "InvalidArgumentError",
    "Model",
    "ModelPort",
    "Options",
    "OutOfMemoryError",
    "Plan",
    "Step",
    "StepCheck",
    "UnavailableError",
    "UnsupportedError",
    "Value",
    "__version__",
    "backend",
    "backends",
    "compile",
    "constant",
    "empty_cache",
    "load",
    "load_plan",
    "ops",
    "run",
]
