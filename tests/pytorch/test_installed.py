"""The package in the processes that it has to share."""

import os
import re
import subprocess
import sys
from pathlib import Path

import onnx.parser
import pytest

BUILD = Path(os.environ["KBAY_BUILD"]).resolve()


def test_the_entry_point_is_found_without_importing_kbay():
    code = "import torch; print(torch.compile(torch.neg, backend='kbay')(torch.ones(1)).item())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "-1.0\n"


def test_the_backend_shares_pytorchs_threads_and_works_in_a_forked_worker():
    code = """import os, pathlib, torch
torch.set_num_threads(2)
x, product = torch.randn(512, 512), torch.compile(torch.mm, backend="kbay")
expected = x @ x
torch.testing.assert_close(product(x, x), expected, rtol=0, atol=1e-3)
names = [path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/comm")]
assert "kbay-worker\\n" not in names
if os.fork() == 0:
    torch.set_num_threads(1)  # as a DataLoader's worker does
    os._exit(int((product(x, x) - expected).abs().max() > 1e-3))
assert os.wait()[1] == 0"""
    subprocess.run([sys.executable, "-c", code], check=True, timeout=300)


@pytest.mark.skipif(
    not (BUILD / "lib/kbay/kbay-cpu-onednn.so").exists(), reason="oneDNN is not built"
)
@pytest.mark.parametrize(
    "imports", ["torch, kbay; kbay.backends()", "kbay; kbay.backends(); import torch"]
)
def test_our_onednn_and_pytorchs_work_in_either_order_of_import(imports):
    code = f"""import {imports}
x, w = torch.randn(2, 32, 20, 20), torch.randn(32, 32, 3, 3)
ours = kbay.compile("y = conv2d(x, w)", engines="onednn")(x=x, w=w)["y"]
torch.testing.assert_close(torch.from_dlpack(ours), torch.conv2d(x, w), rtol=0, atol=1e-3)"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.skipif(not (BUILD / "cuda-version").exists(), reason="CUDA is not built")
def test_the_gpu_bundle_runs_the_packages_tests(tmp_path):
    subprocess.run(["cmake", "--build", BUILD, "--target", "gpu-bundle"], check=True)
    assert (BUILD / "kbay-gpu.tar.gz").stat().st_size < 60 << 20
    subprocess.run(["tar", "xf", BUILD / "kbay-gpu.tar.gz"], cwd=tmp_path, check=True)
    command = [sys.executable, "kbay-gpu/check_gpu.py", "--backend", "cpu", "--only", "python"]
    subprocess.run(command, cwd=tmp_path, check=True)
    report = (tmp_path / "kbay-gpu-report.md").read_text()
    assert "- python: passed" in report
    assert f"kbay is {tmp_path}/" in report


@pytest.mark.parametrize("page", ["python.md", "pytorch.md"])
def test_the_manuals_examples_print_what_their_comments_say(page, tmp_path):
    model = """<ir_version: 10, opset_import: ["": 21]>
    g (int64[b, n] input_ids) => (float[b, n] last_hidden_state) {
        last_hidden_state = Cast<to = 1>(input_ids)
    }"""
    onnx.save(onnx.parser.parse_model(model), tmp_path / "model.onnx")
    text = (Path(__file__).parents[2] / "docs" / page).read_text()
    code = "".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL))
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert printed.splitlines() == re.findall(r"print\(.*  # (.*)", code) != []
