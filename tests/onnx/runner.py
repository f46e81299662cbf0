"""The Python side of runner.cpp."""

import os
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
from safetensors.numpy import load_file, save_file

# The dtypes that hold the integer types that Kernelbay lacks.
HELD_IN = {
    np.dtype(narrow): np.dtype(wide)
    for wide, narrows in {
        "i4": ("i2", "u2"),
        "i8": ("u4", "u8"),
        "i1": (ml_dtypes.int4, ml_dtypes.int2),
        "u1": (ml_dtypes.uint4, ml_dtypes.uint2),
    }.items()
    for narrow in narrows
}


def as_held(array):
    array = np.asarray(array)
    return array.astype(HELD_IN.get(array.dtype, array.dtype), order="C")


class RefusedError(Exception):
    pass


class Runner:
    def __init__(self, folder):
        self.folder = folder
        self.process = subprocess.Popen(
            [
                Path(os.environ["KBAY_BUILD"]) / "tests/onnx-runner",
                os.environ.get("KBAY_TEST_BACKEND", "cpu"),
            ],
            env=os.environ | {"LD_PRELOAD": os.environ.get("KBAY_TEST_PRELOAD", "")},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def __call__(self, model, **inputs):
        """`model` is a path or a ModelProto."""
        if not isinstance(model, Path):
            (self.folder / "model.onnx").write_bytes(model.SerializeToString())
            model = self.folder / "model.onnx"
        given, results = self.folder / "in.safetensors", self.folder / "out.safetensors"
        known = {name: as_held(array) for name, array in inputs.items()}
        save_file(
            {name: x for name, x in known.items() if "float" not in x.dtype.name or x.itemsize > 1},
            given,
        )
        print(model, given, results, sep="\t", file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline().strip()
        assert answer, "the runner crashed"
        if answer != "ok":
            raise RefusedError(answer)
        return load_file(results)

    def close(self):
        self.process.communicate()
        assert self.process.returncode == 0
