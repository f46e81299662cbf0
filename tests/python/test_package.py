"""The wheel, installed in a virtual environment of its own that has NumPy and no PyTorch."""

import concurrent.futures
import gc
import importlib.metadata
import inspect
import os
import subprocess
import sys
import threading
import types
import weakref
from pathlib import Path

import kbay
import numpy as np
import onnx.parser
import pytest
from kbay import ops

BUILD = Path(os.environ["KBAY_BUILD"]).resolve()
PLUGINS = BUILD / "tests/plugins"
RANDOM = np.random.default_rng(0)
X, W = RANDOM.standard_normal((5, 7), np.float32), RANDOM.standard_normal((7, 3), np.float32)
MODEL = onnx.parser.parse_model(
    """<ir_version: 10, opset_import: ["": 21]>
    g (float[n, 7] x) => (float[n, 7] y, int64[2, ?] where) { y = Relu(x) where = NonZero(y) }"""
)


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)


def test_graph_text_takes_any_strides_and_copies_nothing():
    for x in (X, np.asfortranarray(X), X[::-1], np.broadcast_to(X[0], X.shape), X[1:]):
        assert_close(
            np.from_dlpack(kbay.run("y = relu(x @ w)", x=x, w=W)["y"]), np.maximum(x @ W, 0)
        )
    state = np.zeros(3, np.int64)
    result = kbay.run("next = overwrite(state, state + 1)", state=state)["next"]
    assert state.tolist() == [1, 1, 1]
    assert np.shares_memory(np.from_dlpack(result), state)
    state.flags.writeable = False
    with pytest.raises(kbay.InvalidArgumentError, match="read-only"):
        kbay.run("overwrite(state, state + 1)", state=state)


def test_a_misaligned_array_is_read_from_a_copy():
    x = np.frombuffer(b"?" + X.tobytes(), np.float32, offset=1).reshape(X.shape)
    assert_close(kbay.run("y = -x", x=x[::-1, 1::2])["y"], -X[::-1, 1::2])


def test_an_array_is_held_only_while_it_is_needed():
    x = X.copy()
    held = weakref.ref(x)
    constant = kbay.constant(x)
    y = np.from_dlpack(kbay.run("y = -x", x=x)["y"])
    del x
    assert held() is not None
    del constant
    gc.collect()
    assert held() is None
    assert_close(y, -X)


def test_a_large_result_is_reused_only_after_its_last_view_is_gone():
    def resident_bytes():
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    def plus(number):
        return np.from_dlpack(kbay.run(f"y = x + {number}", x=x)["y"])

    x = np.ones(16 << 20, np.float32)
    view, second = plus(1)[:3], plus(2)
    assert view.tolist() == [2, 2, 2]
    address = view.ctypes.data
    del view
    assert plus(3).ctypes.data == address
    before = resident_bytes()
    kbay.empty_cache()
    assert before - resident_bytes() > 0.9 * x.nbytes
    assert (second == 3).all()


def test_a_library_from_before_dlpack_1_works_in_both_directions():
    class Legacy:
        def __init__(self, array):
            self.array = array

        def __dlpack__(self, stream=None):
            return self.array.__dlpack__()

        def __dlpack_device__(self):
            return 1, 0

    assert_close(np.from_dlpack(Legacy(kbay.run("y = -x", x=Legacy(X))["y"])), -X)


def test_a_function_is_traced_once_for_each_shape():
    shapes = []

    @kbay.compile
    def layer(x, w):
        shapes.append(x.shape)
        padded = ops.pad(x, before=[0, 1], after=[0, 0], mode="reflect")
        values, _ = ops.topk(np.float32(2) * (x @ w) - 1, 2)
        return values, ops.cast(ops.sum(padded, axis=1), "bf16"), ops.grad(ops.sum(x**2), x)

    for x in (X, X, X[:2]):
        values, sums, gradient = layer(x, w=kbay.constant(W))
    assert shapes == [(5, 7), (2, 7)]
    assert_close(values, np.sort(2 * (x @ W) - 1)[:, :0:-1])
    assert (sums.dtype, sums.shape) == ("bf16", (2,))
    np.testing.assert_allclose(sums, x.sum(1) + x[:, 1], rtol=2**-8)
    assert_close(gradient, 2 * x)
    assert_close(kbay.compile(lambda x: {"minus": -x.T})(X)["minus"], -X.T)


def test_a_weight_that_the_text_calls_const_may_still_change():
    w = W.copy()
    for _ in range(2):
        assert_close(kbay.run("w: const f32[7,3]; y = x @ w", x=X, w=w)["y"], X @ w)
        w += 1


def test_a_tuned_plan_is_checked_timed_saved_and_loaded(tmp_path):
    plan = kbay.compile("y = softmax(x @ w) * N", dims={"N": 2}, tune=True, race_seconds=0.0).plan(
        x=X, w=W
    )
    assert "matmul" in plan.steps[0].ops
    report = plan.check()
    assert report.passed
    assert 0 < report.errors["y"] < 1e-6
    assert plan.diff("reference") is None
    assert plan.median_seconds(budget=0) > 0
    plan.save(tmp_path / "plan.json")
    loaded = kbay.load_plan(tmp_path / "plan.json", "cpu")
    assert_close(loaded.run({"x": np.asfortranarray(X), "w": W})["y"], plan.run()["y"])


def test_check_and_diff_find_the_fault_of_a_plugin_that_is_given_by_path():
    backend = kbay.backend("cpu", plugins=[PLUGINS / "wrong"])
    plan = kbay.compile("y = relu(x)", backend, engines="wrong").plan(x=np.ones(9999, np.float32))
    assert not plan.check()
    assert "wrong/relu_wrong" in str(plan.check())
    difference = plan.diff("cpu")
    assert "stock cpu is right" in difference.reason
    assert set(kbay.run(difference.graph, **difference.inputs))


def test_a_device_without_dlpack_uploads_and_downloads():
    backend = kbay.backend("sim", plugins=PLUGINS / "sim")
    y = kbay.run("y = x @ w", backend, x=X, w=kbay.constant(W, backend))["y"]
    assert_close(kbay.run("z = -y", backend, y=y)["z"], -(X @ W))
    assert_close(np.from_dlpack(kbay.run("z = -y", "cpu", y=y)["z"]), -(X @ W))


def test_an_onnx_model_from_a_file_and_from_bytes(tmp_path):
    onnx.save(MODEL, tmp_path / "größe.onnx")
    for source in (tmp_path / "größe.onnx", MODEL.SerializeToString()):
        model = kbay.Model(source, backend="auto")
        assert (model.inputs[0].shape, model.inputs[0].size_names[0]) == ([-1, 7], "n")
        outputs = model.run({"x": X})
        assert list(outputs) == ["y", "where"]
        assert np.array_equal(outputs["where"], np.nonzero(X > 0))
    assert model.check({"x": X}).passed
    assert model.diff("reference", {"x": X}) is None


def test_calls_release_the_gil_and_may_overlap():
    function, big = kbay.compile("y = x @ x"), np.ones((600, 600), np.float32)
    function(x=big)
    # With such an interval, only a call that releases the GIL lets another thread run.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        gate, seen = threading.Lock(), []
        with gate:
            other = threading.Thread(target=lambda: seen.append(gate.acquire()))
            other.start()
        for _ in range(200):
            if not seen:
                function(x=big)
        has_run = bool(seen)
    finally:
        sys.setswitchinterval(interval)
    other.join()
    assert has_run

    def run(size):
        return np.asarray(kbay.run("y = sum(x @ x + 1, axis=0)", x=big[:size, :size])["y"])[0]

    sizes = [*range(1, 40)] * 5
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run, sizes)) == [size * (size + 1) for size in sizes]


@pytest.mark.parametrize(
    ("action", "kind", "words"),
    [
        (lambda: kbay.run("y = x @ x", x=X), ValueError, "line 1"),
        (lambda: kbay.run("w: f32[2]; y = -w", x=X), kbay.InvalidArgumentError, "input 'w'"),
        (lambda: kbay.run("y = -x", x=[1.0]), TypeError, "supports DLPack"),
        (lambda: kbay.run("y = -x", x=X.astype(np.int16)), kbay.UnsupportedError, "16 bits"),
        (lambda: kbay.run("embedding(x, i)", x=X, i=np.array([5])), IndexError, "index"),
        (lambda: kbay.Model("absent.onnx"), OSError, "absent.onnx"),
        (lambda: kbay.backend("tpu"), kbay.UnavailableError, "tpu"),
        (lambda: kbay.backend("cpu", plugins="absent.so"), kbay.UnavailableError, "absent.so"),
        (lambda: kbay.compile("y = -x", tuned=True), TypeError, "no option 'tuned'"),
        (lambda: kbay.compile(lambda x: x if x > 0 else -x)(X), TypeError, "ops.where"),
        (lambda: kbay.compile(lambda x: x + X)(X), TypeError, "as an argument"),
        (lambda: kbay.compile(lambda x: ops.sum(x, dim=0))(X), ValueError, "no keyword 'dim'"),
        (lambda: ops.relu(X), kbay.Error, "kbay.compile"),
    ],
)
def test_bad_input_raises_an_exception_that_names_the_cause(action, kind, words):
    with pytest.raises(kind, match=words):
        action()


@pytest.mark.skipif(
    not (BUILD / "lib/kbay/kbay-cpu-onednn.so").exists(), reason="oneDNN is not built"
)
@pytest.mark.parametrize("imports", ["numpy, kbay", "kbay, numpy"])
def test_onednn_loads_beside_the_systems_libstdcxx(imports):
    code = f"""import {imports}
print(kbay.compile("x @ x", engines="onednn").plan(x=numpy.ones((256, 256), "f")).check())"""
    result = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert (result.stdout, result.stderr) == ("all 1 step(s) passed\n", "")


def test_the_command_and_the_stubs_are_installed(tmp_path):
    command = Path(sys.executable).with_name("kbay")
    version = importlib.metadata.version("kbay")
    assert subprocess.check_output([command, "--version"], text=True) == f"kbay {version}\n"
    onnx.save(MODEL, tmp_path / "m.onnx")
    subprocess.run(
        [command, "run", tmp_path / "m.onnx", "--dim", "n=2", "--random", "--check"], check=True
    )
    assert {"py.typed", "_core.pyi"} <= {path.name for path in Path(kbay.__file__).parent.iterdir()}
    assert all(getattr(kbay, name).__doc__ for name in kbay.__all__)


def test_the_public_names_are_what_is_pinned():
    """They may only grow. With KBAY_PIN=1, additions are written."""
    names = set(kbay.__all__) | {f"option {name}" for name in kbay.Options.__annotations__}
    for name in kbay.__all__:
        item = getattr(kbay, name)
        if isinstance(item, type):
            members = {*vars(item), *getattr(item, "__dataclass_fields__", ())}
            names |= {f"{name}.{member}" for member in members if member[0] != "_"}
        function = getattr(item, "__init__", None) if isinstance(item, type) else item
        if isinstance(function, types.FunctionType) and name not in ("Function", "Plan"):
            names |= {
                f"{name}({parameter})" for parameter in inspect.signature(function).parameters
            }
    path = Path(__file__).parents[1] / "release/python_surface.txt"
    pinned = set(path.read_text().splitlines())
    assert not pinned - names, "programs that were written against a release would break"
    if os.environ.get("KBAY_PIN"):
        path.write_text("".join(f"{name}\n" for name in sorted(names)))
        return
    assert not names - pinned, "this is new, and will have to stay"
