"""The ops of the domain com.microsoft, against ONNX Runtime, which defines them."""

import numpy as np
import onnx
import pytest
from common import onnx_runtime_results
from onnx import helper

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def i32(values):
    return np.array(values, np.int32)


def case(op, *inputs, outputs="y", **attributes):
    """An input of None is left out, and so is an output whose name is `_`."""
    names = [name.strip("_") for name in outputs.split()]
    return pytest.param(op, inputs, names, attributes, id=op)


def rotary_tables(pairs):
    angles = normal(12, pairs)
    return np.cos(angles), np.sin(angles)


def projecting_attentions():
    x, w, b = normal(2, 5, 16), normal(16, 48) / 4, normal(48)
    flags = i32([[1, 1, 1, 1, 1], [1, 0, 1, 1, 0]])
    for mask in (None, i32([5, 3]), i32([5, 4, 0, 1]), flags, i32(np.tri(5) * [[[1]], [[1]]])):
        yield case("Attention", x, w, b, mask, num_heads=2)
    yield case("Attention", x, w, b, flags, num_heads=4, unidirectional=1, scale=0.3)
    yield case("Attention", x, w, b, flags, num_heads=2, mask_filter_value=-2.0)
    yield case("Attention", x, w, b, None, None, normal(1, 2, 5, 5), num_heads=2)
    yield case("Attention", x, w, b, num_heads=2, qkv_hidden_sizes=[12, 12, 24])
    past = normal(2, 2, 2, 3, 8)
    for causal in (0, 1):
        yield case(
            "Attention", x, w, b, None, past, outputs="y p", num_heads=2, unidirectional=causal
        )


def multi_head_attentions():
    op, q, k, v = "MultiHeadAttention", normal(2, 5, 16), normal(2, 7, 16), normal(2, 7, 24)
    yield case(op, q, k, v, num_heads=2)
    yield case(op, q, k, v, normal(56), i32([7, 4]), num_heads=4, scale=0.2)
    yield case(op, q, k, v, None, i32(normal(2, 7) > -0.5), normal(2, 1, 5, 7), num_heads=2)
    yield case(op, q, normal(2, 2, 7, 8), normal(2, 2, 7, 8), num_heads=2)
    fresh, past = [normal(2, 5, 16) for _ in "qkv"], [normal(2, 2, 3, 8) for _ in "kv"]
    yield case(op, *fresh, num_heads=2, unidirectional=1)
    for causal in (0, 1):
        operands = [*fresh, normal(48), None, None, *past]
        yield case(op, *operands, outputs="y k v", num_heads=2, unidirectional=causal)


def group_query_attentions():
    def call(lengths, queries, capacity, *more, packed=False, **attributes):
        batch, total = len(lengths), max(lengths)
        fresh = [normal(batch, queries, width) for width in (64, 32, 32)]
        fresh = [np.concatenate(fresh, 2), None, None] if packed else fresh
        # ONNX Runtime clears the part of a cache that is not in use.
        used = np.arange(capacity)[:, None] < np.reshape(lengths, (-1, 1, 1, 1)) - queries
        past = [normal(batch, 2, capacity, 16) * used if capacity else None for _ in "kv"]
        operands = [*fresh, *past, i32(lengths) - 1, i32(total), *more]
        attributes |= {"num_heads": 4, "kv_num_heads": 2}
        return case("GroupQueryAttention", *operands, outputs="y k v", **attributes)

    for sizes in (([5, 5], 5, 0), ([7, 4], 1, 6), ([7, 4], 1, 10), ([8], 3, 5)):
        yield call(*sizes)
        yield call(*sizes, packed=True, scale=0.1, softcap=1.5)
        yield call(*sizes, local_window_size=3)
        yield call(*sizes, *rotary_tables(8), do_rotary=1)
        yield call(*sizes, *rotary_tables(8), do_rotary=1, rotary_interleaved=1, packed=True)
    positions = np.array([[2], [9]])
    yield call([7, 4], 1, 6, *rotary_tables(8), positions, normal(2, 4, 1, 7), do_rotary=1)


def others():
    x, g, b = normal(2, 5, 16), normal(16), normal(16)
    yield from (case(op, x) for op in ("Gelu", "FastGelu", "QuickGelu"))
    yield from (case(op, x, b) for op in ("BiasGelu", "FastGelu"))
    yield case("QuickGelu", x, alpha=1.0)
    yield case("FusedMatMul", x, normal(2, 7, 16), transB=1, alpha=0.25)
    yield case("FusedMatMul", x, normal(5, 3), transA=1)
    yield case("SkipLayerNormalization", x, normal(5, 16), g, epsilon=0.1)
    yield case("SkipLayerNormalization", x, x * x, g, b, g * b, outputs="y _ _ total")
    yield case("SkipSimplifiedLayerNormalization", x, x * x, g, b, outputs="y _ _ total")
    ids = RANDOM.integers(0, 12, (2, 5))
    yield case("RotaryEmbedding", x, ids, *rotary_tables(4))
    yield case("RotaryEmbedding", x, np.array([3]), *rotary_tables(4), interleaved=1)
    yield case("RotaryEmbedding", x, ids, *rotary_tables(2), rotary_embedding_dim=4, num_heads=2)
    yield case("RotaryEmbedding", normal(2, 3, 5, 8), ids, *rotary_tables(4))
    op, words, places = "EmbedLayerNormalization", normal(12, 16), normal(12, 16)
    mask = i32([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]])
    yield case(op, i32(ids), i32(ids % 2), words, places, normal(2, 16), g, b, mask, outputs="y n")
    operands = [i32(ids), None, words, places, None, g, b, None, i32(11 - ids)]
    yield case(op, *operands, outputs="y n total")


@pytest.mark.parametrize(
    ("op", "inputs", "outputs", "attributes"),
    [*projecting_attentions(), *multi_head_attentions(), *group_query_attentions(), *others()],
)
def test_a_fused_op_matches(program, op, inputs, outputs, attributes):
    names = ["" if x is None else f"x{index}" for index, x in enumerate(inputs)]
    feed = {name: x for name, x in zip(names, inputs, strict=True) if name}
    graph = helper.make_graph(
        [helper.make_node(op, names, outputs, domain="com.microsoft", **attributes)],
        op,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feed.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in outputs if name],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    onnx.save(helper.make_model(graph, ir_version=10, opset_imports=opsets), "model.onnx")
    np.savez("in.npz", **feed)
    program("kbay", "run", "model.onnx", "in.npz", "--backend", "cpu", "-o", "out.npz")
    ours = np.load("out.npz")
    for name, expected in onnx_runtime_results("model.onnx", feed).items():
        np.testing.assert_allclose(ours[name], expected, 1e-4, 1e-5, err_msg=name, strict=True)
