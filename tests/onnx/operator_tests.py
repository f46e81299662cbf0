"""ONNX's own operator tests: a folder for each, with a model, its inputs and expected outputs."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

FOLDER = Path(os.environ["KBAY_DEPS"]) / "operator-tests/onnx/backend/test/data/node"
NUMERIC = {*range(1, 8), *range(9, 14)}
# These wrap where the specification saturates. ONNX 1.24's evaluator and ONNX Runtime saturate.
WRONG_IN_ONNX = r"test_qlinearmatmul_.D_int8_float.*"


@dataclass
class Case:
    name: str
    model: onnx.ModelProto

    @property
    def ports(self):
        return [*self.model.graph.input, *self.model.graph.output]

    @property
    def counts(self):
        """Whether it is on numeric tensors that NumPy has, and in the default domain."""
        return all(port.type.tensor_type.elem_type in NUMERIC for port in self.ports) and all(
            not node.domain for node in self.model.graph.node
        )

    def tensors(self, role):
        ports = getattr(self.model.graph, role)
        return {
            port.name: onnx.load_tensor(FOLDER / self.name / f"test_data_set_0/{role}_{place}.pb")
            for place, port in enumerate(ports)
            if port.type.HasField("tensor_type")
            and port.type.tensor_type.elem_type != onnx.TensorProto.STRING
        }

    def arrays(self, role):
        return {name: numpy_helper.to_array(proto) for name, proto in self.tensors(role).items()}

    def expected(self):
        if re.fullmatch(WRONG_IN_ONNX, self.name):
            results = ReferenceEvaluator(self.model).run(None, self.arrays("input"))
            return {port.name: x for port, x in zip(self.model.graph.output, results, strict=True)}
        if self.name.startswith("test_dft_inverse"):
            # The stored result has 2e-7 where the exact one is 0, which is outside the tolerance.
            x = self.arrays("input")["x"].astype("f8")
            y = np.fft.ifft(x[..., 0] + 1j * x[..., 1], axis=1)
            return {"y": np.stack([y.real, y.imag], -1).astype("f4")}
        return self.arrays("output")

    def with_constant_inputs(self):
        """This takes the path on which nodes are evaluated without a plan."""
        model = onnx.ModelProto()
        model.CopyFrom(self.model)
        for name, tensor in self.tensors("input").items():
            tensor.name = name
            model.graph.initializer.append(tensor)
        return model


def all_cases():
    return [Case(path.parent.name, onnx.load(path)) for path in sorted(FOLDER.glob("*/model.onnx"))]


def difference(got, expected):
    """Says how an output differs, by the tolerances of ONNX's own runner."""
    if got.shape != expected.shape:
        return f"the shape is {got.shape}, and not {expected.shape}"
    if got.dtype != expected.dtype:
        return f"the dtype is {got.dtype}, and not {expected.dtype}"
    if got.dtype.kind in "biu":
        close = got == expected
    else:
        relative = 2**-6 if got.dtype.name == "bfloat16" else 1e-3
        close = np.isclose(got.astype("f8"), expected.astype("f8"), relative, 1e-7, equal_nan=True)
    return None if close.all() else f"{got[~close][:4]} is not {expected[~close][:4]}"
