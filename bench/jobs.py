"""Benchmark jobs: the graph to compute, and its NumPy reference."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import onnx
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]
DTYPES: dict[str, Any] = {
    "f32": np.float32,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "i64": np.int64,
    "bool": np.bool_,
}


@dataclass(frozen=True)
class Input:
    shape: Shape
    dtype: str = "f32"
    transposed: bool = False  # its last two axes are swapped in memory
    constant: bool = False
    limit: int = 2  # exclusive upper bound for random integers and bools

    def noise(self, random: np.random.Generator) -> Array:
        if self.dtype in ("i64", "bool"):
            return random.integers(0, self.limit, self.shape).astype(DTYPES[self.dtype])
        return random.standard_normal(self.shape, np.float32).astype(DTYPES[self.dtype], copy=False)

    def stored(self, array: Array) -> Array:
        return np.ascontiguousarray(array.swapaxes(-1, -2)) if self.transposed else array


@dataclass(frozen=True)
class Job:
    text: str  # graph text, with the inputs x0, x1 and so on
    formula: Callable[..., Array]
    inputs: tuple[Input, ...]
    result: str = "f32"  # the dtype of the first output
    op: str = ""  # the op's name for the other libraries' workers

    def expected(self, inputs: list[Array]) -> Array:
        return np.asarray(self.formula(*(x.astype("f") if x.itemsize == 2 else x for x in inputs)))


def matmul(a: Input, b: Input) -> Job:
    return Job("y = x0 @ x1", np.matmul, (a, b), a.dtype, "matmul")


def square_matmul(size: int, dtype: str = "f32") -> Job:
    return matmul(Input((size, size), dtype), Input((size, size), dtype))


def flops(job: Job) -> int:
    return 2 * int(np.prod(job.inputs[0].shape)) * job.inputs[1].shape[-1]


def gelu_tanh(x: Array) -> Array:
    return np.asarray(0.5 * x * (1 + np.tanh(0.7978845608028654 * (x + 0.044715 * x * x * x))))


def softmax(x: Array) -> Array:
    weights = np.exp(x - x.max(-1, keepdims=True))
    return np.asarray(weights / weights.sum(-1, keepdims=True))


def layer_norm(x: Array, scale: Array, bias: Array) -> Array:
    centred = x - x.mean(-1, keepdims=True)
    return np.asarray(centred / np.sqrt(centred.var(-1, keepdims=True) + 1e-5) * scale + bias)


def write_onnx(job: Job, inputs: list[Array], output: Shape, path: Path) -> None:
    node = onnx.helper.make_node
    nodes, names = [], []
    for index, operand in enumerate(job.inputs):
        names.append(f"t{index}" if operand.transposed else f"x{index}")
        if operand.transposed:  # ONNX Runtime folds this Transpose into the MatMul
            nodes.append(node("Transpose", [f"x{index}"], [f"t{index}"], perm=[1, 0]))
    nodes.append(
        node("MatMul", names, ["y"])
        if job.op == "matmul"
        else node("Gelu", names, ["y"], approximate="tanh")
    )

    def port(name: str, shape: Shape) -> onnx.ValueInfoProto:
        return onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)

    ports, weights = [], []
    for index, (operand, array) in enumerate(zip(job.inputs, inputs, strict=True)):
        if operand.constant:
            weights.append(onnx.numpy_helper.from_array(operand.stored(array), f"x{index}"))
        else:
            ports.append(port(f"x{index}", operand.stored(array).shape))
    graph = onnx.helper.make_graph(nodes, "job", ports, [port("y", output)], weights)
    opsets = [onnx.helper.make_opsetid("", 20)]
    onnx.save(onnx.helper.make_model(graph, opset_imports=opsets, ir_version=9), path)
