"""Subgraphs, functions, and what the operator tests leave out."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from runner import RefusedError
from small_models import model, normal, positives


def check(run, proto, **inputs):
    got = run(proto, **inputs)
    for port, expected in zip(
        proto.graph.output, ReferenceEvaluator(proto).run(None, inputs), strict=True
    ):
        assert got[port.name].shape == expected.shape
        np.testing.assert_allclose(got[port.name], expected, 1e-5, 1e-6)


@pytest.mark.parametrize("x", [[1, 2], [-1, -2], [-9, -9]])
def test_nested_branches_on_computed_conditions(run, x):
    text = """g (float[2] x) => (float[?] y, float[2] z) <float zero = {0}, float low = {-5}> {
        z = Neg(x)
        total = ReduceSum<keepdims = 0>(x)
        is_positive = Greater(total, zero)
        y = If(is_positive) <
            then_branch = a () => (float[?] r) { r = Concat<axis = 0>(x, z) },
            else_branch = b () => (float[?] s) {
                is_low = Less(total, low)
                s = If(is_low) <then_branch = c () => (float[?] t) { t = Identity(big) },
                                else_branch = d () => (float[?] u) { u = Identity(x) }>
            }>
    }"""
    check(run, model(text, big=normal(100)), x=np.float32(x))


@pytest.mark.parametrize("limit", [0.5, 40])
def test_a_loop_with_a_growing_state_and_a_computed_condition(run, limit):
    text = """g (float[1] x, float limit) => (float[?] y, float[?] totals)
        <bool go = {1}, int64 most = {9}> {
        twice = Add(x, x)
        y, totals = Loop(most, go, x) <body = b (int64 i, bool unused, float[?] list)
            => (bool more, float[?] longer, float total) {
            step = Cast<to = 1>(i)
            item = Add(twice, step)
            longer = Concat<axis = 0>(list, item)
            total = ReduceSum<keepdims = 0>(longer)
            more = Less(total, limit)
        }>
    }"""
    got = run(model(text), x=np.float32([2]), limit=np.float32(limit))
    items = [2, 4, 5, 6, 7, 8, 9] if limit > 1 else [2, 4]
    assert got["y"].tolist() == items
    assert got["totals"].tolist() == np.cumsum(items)[1:].tolist()


def test_a_loop_of_no_iterations(run):
    text = """g (int64 n, float[2] x) => (float[2] y, float[?, 2] all) {
        y, all = Loop(n, "", x) <body = b (int64 i, bool c, float[2] s)
            => (bool c, float[2] t, float[2] t) { t = Neg(s) }>
    }"""
    assert run(model(text), n=np.int64(0), x=normal(2))["all"].shape == (0, 2)
    assert run(model(text), n=np.int64(3), x=np.float32([1, 2]))["all"].tolist() == [
        [-1, -2],
        [1, 2],
        [-1, -2],
    ]


def test_a_scan_in_reverse_along_other_axes(run):
    text = """g (float[2] start, float[2, 3] x) => (float[2] last, float[2, 3] y) {
        last, y = Scan(start, x) <num_scan_inputs = 1, scan_input_axes = [1],
            scan_input_directions = [1],
            scan_output_axes = [-1], scan_output_directions = [1],
            body = b (float[2] s, float[2] item) => (float[2] t, float[2] t) { t = Add(s, item) }>
    }"""
    got = run(model(text), start=np.float32([0, 10]), x=np.float32([[1, 2, 3], [4, 5, 6]]))
    assert got["y"].tolist() == [[6, 5, 3], [25, 21, 16]]


@pytest.mark.parametrize("x", [[1, -2, 3], [-1], []])
def test_sizes_that_depend_on_data(run, x):
    check(run, positives(), x=np.float32(x))


def test_functions_with_attributes_defaults_and_nesting(run):
    text = """g (float[3] x) => (float[3] y) { a = local.Twice<slope = 0.5>(x)  y = local.Leak(a) }
    <domain: "local", opset_import: ["": 21]>
    Leak <slope: float = 0.25> (x) => (y) { y = LeakyRelu<alpha: float = @slope>(x) }
    <domain: "local", opset_import: ["": 21, "local": 1]>
    Twice <slope> (x) => (y) { a = local.Leak<slope: float = @slope>(x)
        y = local.Leak<slope: float = @slope>(a) }"""
    assert run(model(text), x=np.float32([-16, 0, 3]))["y"].tolist() == [-1, 0, 3]


def test_nodes_in_any_order(run):
    proto = model("g (float[2] x) => (float[2] y) { y = Add(a, x)  a = Mul(b, b)  b = Neg(x) }")
    assert run(proto, x=np.float32([2, 3]))["y"].tolist() == [6, 12]


OLD_OPSETS = [
    (9, "y = Slice<starts = [1], ends = [-1], axes = [2]>(x)", lambda x: x[:, :, 1:-1]),
    (9, "y = Clip<min = 0.0>(x)", lambda x: np.maximum(x, 0)),
    (
        9,
        "y = Pad<pads = [0, 0, -1, 0, 0, 1], value = 2.0>(x)",
        lambda x: np.dstack([x[..., 1:], np.full((2, 3), 2)]),
    ),
    (11, "y = Softmax(x)", lambda x: np.exp(x) / np.exp(x).sum((1, 2), keepdims=True)),
    (7, "y = Upsample<scales = [1.0, 1.0, 2.0]>(x)", lambda x: x.repeat(2, 2)),
    (9, "y, i = TopK<k = 2>(x)", lambda x: -np.sort(-x)[..., :2]),
    (11, "a = Unsqueeze<axes = [0, -1]>(x)  y = Squeeze<axes = [0]>(a)", lambda x: x[..., None]),
    (11, "a, y = Split<axis = 2, split = [1, 3]>(x)", lambda x: x[..., 1:]),
]
NEW_OPSETS = [
    (29, "y = LogCumSumExp<axis = 2>(x)", lambda x: np.logaddexp.accumulate(x, 2)),
    (29, "y = SwiGLU<alpha = 2.0>(x, x)", lambda x: x * x / (1 + np.exp(-2 * x))),
    (29, "a = Expm1(x)  y = Log1p(a)", lambda x: x),
]


@pytest.mark.parametrize(("opset", "nodes", "expected"), OLD_OPSETS + NEW_OPSETS)
def test_the_meaning_follows_the_opset(run, opset, nodes, expected):
    x = normal(2, 3, 4)
    got = run(model(f"g (float[2, 3, 4] x) => (y) {{ {nodes} }}", opset), x=x)["y"]
    np.testing.assert_allclose(got, expected(x), 1e-5, 1e-6)


@pytest.mark.parametrize("mode", [1, 2])
def test_attention_with_a_window_a_soft_cap_and_its_scores(run, mode):
    text = f"""g (float[1, 4, 5, 8] q, float[1, 2, 7, 8] k, float[5, 7] mask) => (y, scores) {{
        y, "", "", scores = Attention<softcap = 1.5, left_window_size = 2, is_causal = 1,
            qk_matmul_output_mode = {mode}>(q, k, k, mask)
    }}"""
    proto, inputs = (
        model(text, 25),
        {"q": normal(1, 4, 5, 8), "k": normal(1, 2, 7, 8), "mask": normal(5, 7)},
    )
    check(run, proto, **inputs)


def test_attention_with_a_mask_of_rank_0(run):
    q = normal(1, 2, 3, 4)
    text = """g (float[1, 2, 3, 4] q, float m) => (y, z) {
        y = Attention(q, q, q, m)
        z = Attention(q, q, q)
    }"""
    results = run(model(text, opset=23), q=q, m=np.float32(0))
    np.testing.assert_allclose(results["y"], results["z"], 1e-6)


def test_uint64_beyond_the_range_of_int64(run):
    a = np.uint64([2**64 - 1, 2**63, 7, 2**63 + 5, 2**64 - 2])
    b = np.uint64([3, 2**63 + 1, 2**64 - 1, 2, 2**63])
    text = """g (uint64[5] a, uint64[5] b) => (q, r, m, less, half, real) <uint64 one = {1}> {
        q = Div(a, b)  r = Mod(a, b)  m = Max(a, b)  less = Less(a, b)
        half = BitShift<direction = "RIGHT">(a, one)  real = Cast<to = 11>(a)
    }"""
    got = run(model(text), a=a, b=b)
    for name, expected in {"q": a // b, "r": a % b, "m": np.maximum(a, b), "half": a >> 1}.items():
        assert got[name].astype("u8").tolist() == expected.tolist()
    assert got["less"].tolist() == (a < b).tolist()
    assert got["real"].tolist() == a.astype("f8").tolist()


def test_random_ops_have_their_distributions_and_are_independent(run):
    text = """g () => (a, b, c) {
        a = RandomNormal<shape = [40000], mean = 3.0, scale = 2.0>()
        b = RandomNormalLike(a)
        c = RandomUniformLike<low = 1.0, high = 5.0>(a)
    }"""
    a, b, c = (x for _, x in sorted(run(model(text)).items()))
    assert [a.mean(), a.std(), b.mean(), b.std(), c.mean()] == pytest.approx(
        [3, 2, 0, 1, 3], abs=0.04
    )
    assert [c.min(), c.max()] == pytest.approx([1, 5], abs=0.01)
    assert np.corrcoef([a, b, c]) == pytest.approx(np.eye(3), abs=0.02)


def test_an_error_names_the_node(run):
    proto = model("g (float[2, 3] x) => (y) { [first] y = MatMul(x, x) }")
    with pytest.raises(RefusedError, match=r"node 'first' \(MatMul\): .*\[2,3\]"):
        run(proto, x=normal(2, 3))
