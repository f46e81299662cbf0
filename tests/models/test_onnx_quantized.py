"""Quantized ONNX ops, against ONNX Runtime."""

import json

import numpy as np
import onnx
import pytest
from common import onnx_runtime_results
from onnx import helper, numpy_helper

RANDOM = np.random.default_rng(0)
AUXILIARY = {"cpu/assemble", "cpu/pointwise", "cpu/row_chain"}


def random_bytes(*shape):
    return RANDOM.integers(0, 256, shape, np.uint8)


def save(op, x, constants, domain="", **attributes):
    """A constant of None is left out."""
    names = ["" if value is None else f"c{index}" for index, value in enumerate(constants)]
    graph = helper.make_graph(
        [helper.make_node(op, ["x", *names], ["y"], domain=domain, **attributes)],
        op,
        [helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)],
        [helper.make_empty_tensor_value_info("y")],
        [
            numpy_helper.from_array(np.asarray(value), name)
            for name, value in zip(names, constants, strict=True)
            if name
        ],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    onnx.save(helper.make_model(graph, ir_version=10, opset_imports=opsets), "model.onnx")
    np.save("x.npy", x)


def both_results(program, engines):
    """The products have to run on `engines`."""
    arguments = ["model.onnx", "x.npy", "--backend", "cpu"]
    steps = json.loads(program("kbay", "plan", *arguments, "--json").stdout)["steps"]
    assert {step["engine"] for step in steps} - AUXILIARY == engines
    program("kbay", "run", *arguments, "--check", "-o", "y.npy")
    return np.load("y.npy"), onnx_runtime_results("model.onnx", {"x": np.load("x.npy")})["y"]


def save_nbits(bits, block, depth, zeros, **attributes):
    rows, blocks = 19, -(-depth // block)
    zero_points = {
        None: None,
        "packed": random_bytes(rows, -(-blocks * bits // 8)),
        "whole": RANDOM.integers(0, 1 << bits, (rows, blocks)).astype(np.float32),
        "fractional": np.full((rows, blocks), 7.5, np.float32),
    }[zeros]
    constants = [
        random_bytes(rows, blocks, block * bits // 8),
        RANDOM.standard_normal((rows, blocks), np.float32) / (1 << bits),
        zero_points,
        None,
        RANDOM.standard_normal(rows, np.float32),
    ]
    attributes = {"K": depth, "N": rows, "bits": bits, "block_size": block} | attributes
    x = RANDOM.standard_normal((2, 3, depth), np.float32)
    save("MatMulNBits", x, constants, "com.microsoft", **attributes)


@pytest.mark.parametrize(
    ("bits", "block", "depth", "zeros"),
    [
        (4, 32, 96, None),
        (4, 32, 96, "packed"),
        (4, 16, 40, "packed"),
        (4, 128, 300, "whole"),
        (8, 64, 130, "packed"),
        (8, 32, 64, None),
        (2, 32, 160, "packed"),
    ],
)
def test_matmul_nbits_matches(program, bits, block, depth, zeros):
    save_nbits(bits, block, depth, zeros)
    np.testing.assert_allclose(*both_results(program, {"cpu/quantized"}), 1e-4, 1e-4, strict=True)


@pytest.mark.parametrize(
    ("zeros", "attributes", "message"),
    [
        ("fractional", {}, "7.5 is not a whole number"),
        (None, {"N": 20}, "B has 608 elements"),
        (None, {"block_size": 48}, "not a power of two"),
        (None, {"K": 63}, "the last axis of A is not K=63"),
    ],
)
def test_matmul_nbits_names_what_it_refuses(program, zeros, attributes, message):
    save_nbits(4, 32, 64, zeros, **attributes)
    assert message in program("kbay", "run", "model.onnx", "x.npy", status=1).stderr


@pytest.mark.parametrize(
    ("group", "engines"), [(1, {"cpu/int8_gemm"}), (8, set())], ids=["dense", "depthwise"]
)
@pytest.mark.parametrize(
    "window", [{"pads": [1, 1, 1, 1]}, {"auto_pad": "SAME_UPPER", "strides": [2, 2]}]
)
def test_integer_convolutions_match(program, group, engines, window):
    x, w = random_bytes(2, 8, 10, 12), random_bytes(8, 8 // group, 3, 3)
    save("ConvInteger", x, [w, np.uint8(131), np.uint8(120)], group=group, **window)
    np.testing.assert_array_equal(*both_results(program, engines), strict=True)

    scale, bias = np.float32(2**-6), RANDOM.integers(-999, 999, 8, np.int32)
    constants = [
        scale,
        np.uint8(131),
        w,
        scale,
        np.uint8(120),
        np.float32(0.25),
        np.uint8(128),
        bias,
    ]
    save("QLinearConv", x, constants, group=group, **window)
    np.testing.assert_array_equal(*both_results(program, engines), strict=True)
