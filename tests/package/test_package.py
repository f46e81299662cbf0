"""An application outside the checkout, built with the system's compiler."""

import os
import shutil
import subprocess
from collections import defaultdict
from pathlib import Path

import numpy as np
import onnx.parser
import pytest

SOURCE = Path(__file__).parents[2]
BUILD = Path(os.environ["KBAY_BUILD"])
PLUGINS = sorted(path.name for path in (BUILD / "lib/kbay").glob("*.so"))
HAS_ONNX = (BUILD / "lib/libkbay-onnx.so").exists()
NEGATION = '<ir_version: 10, opset_import: ["": 21]> g (float[n] x) => (float[n] y) { y = Neg(x) }'
FOR_RANKS = [name for name in PLUGINS if name.endswith("-ranks.so")]


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    run("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved here")


def check_app(folder, plugins_under, *flags, without=""):
    shutil.copytree(SOURCE / "tests/package/app", folder / "app")
    run("cmake", "-S", folder / "app", "-B", folder / "build", "-G", "Ninja", *flags)
    run("cmake", "--build", folder / "build", "--parallel", str(os.cpu_count()))
    listing = run(folder / "build/app", folder / "y.npz")
    assert np.load(folder / "y.npz")["data"].tolist() == [[0, 2], [23, 30]]
    if HAS_ONNX:
        onnx.save(onnx.parser.parse_model(NEGATION), folder / "model.onnx")
        assert run(folder / "build/onnx-app", folder / "model.onnx") == "-3\n"
    plugins = dict(line.split("\t") for line in listing.splitlines())
    assert sorted(Path(path).name for path in plugins) == [
        p for p in PLUGINS if p not in (without, *FOR_RANKS)
    ]
    assert all(Path(path).is_relative_to(plugins_under) for path in plugins)
    assert not any(plugins.values())


def test_find_package_after_the_prefix_has_moved(prefix, tmp_path):
    check_app(tmp_path, prefix, f"-DCMAKE_PREFIX_PATH={prefix}")


@pytest.mark.slow
def test_fetch_content_from_a_git_url(tmp_path):
    """Fetches a snapshot of the working tree, which installs its own dependencies."""
    origin = tmp_path / "origin"
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org"]
    run(*git, "init", "--bare", "--initial-branch=main", origin)
    snapshot = [*git, f"--git-dir={origin}", f"--work-tree={SOURCE}"]
    run(*snapshot, "add", "--all", cwd=SOURCE)
    run(*snapshot, "commit", "--message=snapshot", cwd=SOURCE)
    flags = [f"-DKBAY_URL={origin.as_uri()}", "-DCMAKE_BUILD_TYPE=None"]
    # The kernels are optimized in every build type. That takes minutes, so force -O0.
    unoptimized = tmp_path / "unoptimized"
    unoptimized.write_text('#!/bin/sh\nexec "$@" -O0\n')
    unoptimized.chmod(0o755)
    flags.append(f"-DCMAKE_CXX_COMPILER_LAUNCHER={unoptimized}")
    no_toolkit = "-DCMAKE_DISABLE_FIND_PACKAGE_CUDAToolkit=ON"
    check_app(tmp_path, tmp_path, *flags, no_toolkit, without="kbay-cuda.so")


def test_the_install_needs_nothing_from_the_checkout(prefix):
    assert "not loaded" not in run(prefix / "bin/kbay", "backends")
    for binary in [prefix / "bin/kbay", *prefix.glob("lib/**/*.so")]:
        assert str(SOURCE) not in run("readelf", "--dynamic", binary)
    for text in prefix.glob("lib/cmake/kbay/*"):
        assert str(SOURCE) not in text.read_text()


def test_libkbay_links_no_vendor_library_and_plugins_export_one_symbol(prefix):
    needed = run("readelf", "--dynamic", prefix / "lib/libkbay.so")
    assert not any(name in needed for name in ("dnnl", "cuda", "gomp", "mpi", "nccl"))
    for plugin in PLUGINS:
        path = prefix / "lib/kbay" / plugin
        assert run("nm", "--dynamic", "--defined-only", "-j", path) == "kbay_plugin_entry\n"
        assert "libkbay" not in run("readelf", "--dynamic", path)


@pytest.mark.skipif(not HAS_ONNX, reason="the ONNX front end is not built")
def test_the_onnx_library_neither_exports_nor_needs_protobuf(prefix):
    library = prefix / "lib/libkbay-onnx.so"
    exports = run("nm", "--dynamic", "--defined-only", "--demangle", "-j", library).splitlines()
    assert any(name.startswith("kbay::load_onnx") for name in exports)
    assert all("kbay::" in name for name in exports)
    linkage = run("readelf", "--wide", "--dynamic", "--dyn-syms", library)
    assert not any(name in linkage for name in ("upb", "protobuf", "absl"))


@pytest.mark.skipif("kbay-cuda.so" not in PLUGINS, reason="the CUDA plugin is not built")
def test_the_cuda_plugin_imports_no_call_that_synchronizes_the_device(prefix):
    imports = run("nm", "--dynamic", "--undefined-only", "-j", prefix / "lib/kbay/kbay-cuda.so")
    names = {line.split("@")[0] for line in imports.splitlines()}
    assert "cudaLaunchKernel" in names
    # cudaDeviceSynchronize is not listed, since cudnn-frontend's autotuner imports it. The GPU
    # simulator aborts if it is called.
    waiting = "DeviceReset SetDevice Malloc MallocManaged Free FreeHost Memcpy"
    assert not names & {f"cuda{name}" for name in waiting.split()}
    assert not names & {"cublasLtDestroy", "cudnnDestroy", "cudaLibraryUnload"}


@pytest.mark.skipif("kbay-cuda.so" not in PLUGINS, reason="the CUDA plugin is not built")
def test_a_missing_cudnn_is_reported_without_falling_back_to_cpu(prefix, tmp_path):
    plugin = (prefix / "lib/kbay/kbay-cuda.so").read_bytes()
    copy = shutil.copytree(prefix, tmp_path / "copy", symlinks=True)
    (copy / "lib/kbay/kbay-cuda.so").write_bytes(plugin.replace(b"cudnn.so.9", b"cudnn.so.0"))
    command = [copy / "bin/kbay", "run", "x: f32[2]; y = x + 1", "--random", "--backend", "cuda"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stdout) == (1, "")
    assert "libcudnn.so.0: cannot open shared object file" in result.stderr


def test_avx_objects_share_no_symbols_with_other_objects():
    """The linker keeps one copy of a shared function, which an older CPU may be unable to run."""
    owners = defaultdict(set)
    for path in (BUILD / "backends/cpu/CMakeFiles").glob("kbay[-_]cpu*.dir/**/*.o"):
        target = path.relative_to(BUILD).parts[3]
        for line in run("nm", "--defined-only", "--extern-only", path).splitlines():
            _, kind, name = line.split()
            if kind in "TW" and "onednn" not in target:
                owners[name].add(target)
    higher = {"kbay_cpu_avx2.dir", "kbay_cpu_avx512.dir"}
    if not any(targets & higher for targets in owners.values()):
        pytest.skip("this architecture has one instruction set")
    assert [name for name, targets in owners.items() if targets & higher and len(targets) > 1] == []
