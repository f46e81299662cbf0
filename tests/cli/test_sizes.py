"""Named sizes in graph text, and --dim."""

import json

import numpy as np

GRAPH = "b: f32[N]; x: f32[M,K]; w: f32[K,N]; y = reshape(x @ w + b, [M, 2, N / 2]) / sqrt(K)"


def test_input_files_bind_named_sizes_in_any_order(kbay):
    np.save("w.npy", np.ones((4, 6), np.float32))
    report = json.loads(kbay("run", GRAPH, "w.npy", "--dim", "M=3", "--random", "--json").stdout)
    assert report["outputs"][0]["shape"] == [3, 2, 3]


def test_a_missing_or_conflicting_size_is_reported(kbay):
    np.savez("in.npz", x=np.ones((3, 5), np.float32), w=np.ones((4, 6), np.float32))
    assert "the size 'N' is not known" in kbay("bench", GRAPH, status=1).stderr
    assert "--dim N=" in kbay("bench", GRAPH, status=1).stderr
    assert "the sizes are K=5, M=3, N=6" in kbay("bench", GRAPH, "in.npz", status=1).stderr
    assert (
        "'x' is declared as f32[9,5]"
        in kbay("bench", GRAPH, "in.npz", "--dim", "M=9", status=1).stderr
    )
    assert (
        "'M' is the name of a size"
        in kbay("bench", "x: f32[M]; M = x", "--dim", "M=1", status=1).stderr
    )


def test_malformed_sizes_are_refused(kbay):
    for wrong in ["M", "M=", "=3", "M=-1", "M=2.5", "M=1,,2", "M=99999999999999999999"]:
        assert "is not NAME=SIZE" in kbay("plan", GRAPH, "--dim", wrong, status=2).stderr
    assert "given twice" in kbay("plan", GRAPH, "--dim", "M=1", "--dim", "M=2", status=2).stderr
    assert "only bench" in kbay("plan", GRAPH, "--dim", "M=1,2", status=2).stderr


def test_bench_sweeps_sizes(kbay):
    sizes = ["--dim", "M=1,8", "--dim", "K=4", "--dim", "N=2,6"]
    runs = json.loads(kbay("bench", GRAPH, *sizes, "--seconds", "0", "--json").stdout)["runs"]
    assert [(run["dims"]["M"], run["dims"]["N"]) for run in runs] == [
        (1, 2),
        (1, 6),
        (8, 2),
        (8, 6),
    ]
    assert all(run["median_us"] > 0 for run in runs)


def test_explore_and_advise_accept_dim(kbay):
    sizes = ["--dim", "M=2", "--dim", "K=4", "--dim", "N=2", "--backend", "cpu", "--seconds", "0"]
    assert "rewrites: sink_views" in kbay("explore", GRAPH, *sizes).stdout
    assert "cpu/gemm: matmul add div" in kbay("advise", GRAPH, *sizes).stdout


def test_a_memory_mapped_file_works_as_weights_and_as_mutable_state(kbay):
    x = np.random.default_rng(0).standard_normal((200, 200), np.float32)
    np.save("x.npy", x)
    kbay("run", "w = copy(x); s = copy(x)", "x.npy", "-o", "in.safetensors")
    graph = "w: const f32[N,N]; s: f32[N,N]; y = overwrite(s, s @ w + w)"
    kbay("run", graph, "in.safetensors", "-o", "y.npy", "--backend", "cpu")
    np.testing.assert_allclose(np.load("y.npy"), x @ x + x, atol=1e-4)
