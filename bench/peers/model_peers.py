"""The baselines for models.py, with the requests of bench/models.cpp."""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

Run = Callable[[dict[str, Any]], Any]


def onnx_runtime() -> Callable[[dict[str, Any]], Run]:
    import onnxruntime  # noqa: PLC0415

    def load(job: dict[str, Any]) -> Run:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = job["threads"]
        session = onnxruntime.InferenceSession(job["model"], options)
        return lambda inputs: session.run(None, inputs)[0]

    return load


def openvino() -> Callable[[dict[str, Any]], Run]:
    from openvino import Core  # noqa: PLC0415

    def load(job: dict[str, Any]) -> Run:
        core = Core()
        model = core.read_model(job["model"])
        # It is fastest with fixed shapes.
        model.reshape({name: list(x.shape) for name, x in np.load(job["inputs"]).items()})
        settings = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": job["threads"],
            "ENABLE_HYPER_THREADING": True,
            "INFERENCE_PRECISION_HINT": job["variant"],
        }
        request = core.compile_model(model, "CPU", settings).create_infer_request()
        return lambda inputs: request.infer(inputs, share_inputs=True, share_outputs=True)[0]

    return load


def main() -> None:
    # Each worker imports only its own library, before anything is timed.
    load = {"onnxruntime": onnx_runtime, "openvino": openvino}[sys.argv[1]]()
    run: Run = lambda _: None  # noqa: E731
    inputs = {}
    for line in sys.stdin:
        request = json.loads(line)
        if "inputs" in request:
            inputs = dict(np.load(request["inputs"]))
        start = time.perf_counter()
        if "model" in request:
            run = load(request)
        output = run(inputs)
        seconds = time.perf_counter() - start
        if "output" in request:
            np.save(request["output"], output)
        print(json.dumps({"seconds": seconds}), flush=True)


if __name__ == "__main__":
    main()
