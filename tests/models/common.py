from pathlib import Path

import numpy as np
import onnxruntime

MODELS = Path(__file__).parents[2].resolve() / "models"


def relative_distance(actual, exact):
    assert actual.shape == exact.shape
    return np.linalg.norm(actual - exact) / np.linalg.norm(exact)


def relative_error(path, exact):
    return relative_distance(np.load(path), np.asarray(exact))


def onnx_runtime_results(path, feed):
    session = onnxruntime.InferenceSession(path)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, feed), strict=True))
