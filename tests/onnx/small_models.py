"""Small models, in ONNX's textual syntax."""

import numpy as np
import onnx
import onnx.parser
from onnx import numpy_helper


def model(text, opset=21, **initializers):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1, "com.microsoft": 1]>'
    parsed = onnx.parser.parse_model(header + text)
    parsed.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(x), name) for name, x in initializers.items()
    )
    return parsed


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


def layer(width=8):
    """An embedding and a linear layer, with the arithmetic on shapes that exporters write."""
    text = """g (int64[batch, length] ids) => (float[batch, ?] y) <int64[1] rest = {-1}> {
        rows = Gather(table, ids)
        product = MatMul(rows, w)
        activated = Relu(product)
        batch = Shape<end = 1>(ids)
        shape = Concat<axis = 0>(batch, rest)
        y = Reshape(activated, shape)
    }"""
    return model(text, table=normal(5, width), w=normal(width, width))


def layer_result(ids, width=8):
    return np.maximum(normal(5, width)[ids] @ normal(width, width), 0).reshape(len(ids), -1)


def positives():
    """The sum of the positive elements, and their positions. Its sizes depend on data."""
    return model("""g (float[n] x) => (float total, int64[1, ?] places) <float zero = {0}> {
        is_positive = Greater(x, zero)
        places = NonZero(is_positive)
        chosen = Gather(x, places)
        total = ReduceSum<keepdims = 0>(chosen)
    }""")


def decoder():
    return model(
        """g (float[1, 2, 1, 4] x, float[1, 2, n, 4] past)
        => (float[1, 2, 1, 4] y, float[1, 2, ?, 4] present) {
        y, present, values = Attention<is_causal = 1>(x, x, x, "", past, past)
    }""",
        opset=23,
    )
