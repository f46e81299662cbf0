import json
import os
import shutil
import signal
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

KERNELS = Path(__file__).parents[2] / "examples/kernels"
GRAPH = "x: f32[N]; y = x * x"
HEAD = "#include <stdint.h>\n#include <stdlib.h>\n#include <string.h>\n"
SQUARE = "for (int64_t i = 0; i < N; ++i) y[i] = x[i] * x[i];"
QUICK = ["--seconds", "0"]
MATMUL = [KERNELS / "matmul.kb", "--dim", "M=40", "--dim", "K=48", "--dim", "N=56"]


def write(body, name="k.c", before=""):
    """The body is on line 5."""
    signature = "void kernel(const float* x, float* y, int64_t N)"
    Path(name).write_text(f"{HEAD}{before}{signature} {{\n{body}\n}}\n")
    return name


def report_of(kbay, *arguments, status=0):
    return json.loads(kbay("try", *arguments, *QUICK, "--json", status=status).stdout)


@pytest.mark.parametrize("source", sorted(KERNELS.glob("*.c")), ids=lambda path: path.stem)
def test_each_example_passes_and_is_timed_beside_the_engines(kbay, source):
    report = report_of(kbay, source, *MATMUL)
    assert (report["passed"], report["reason"], report["messages"]) == (True, "", "")
    assert (report["threads"], report["keeps_nan"], report["reentrant"]) == (1, True, True)
    engines = {engine["name"]: engine["median_us"] for engine in report["engines"]}
    assert "cpu/gemm" in engines
    assert report["best_us"] == min(engines.values())
    assert report["gflops"] == pytest.approx(2 * 40 * 48 * 56 / report["median_us"] / 1e3)
    assert report["checked_sizes"] > 20


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("y[0] = z;", ["does not compile", "k.c:5:", "undeclared"]),
        ("void missing(void); missing();", ["does not compile", "missing"]),
        (SQUARE.replace("<", "<="), ["k.c:5: out of bounds", "byte 256 of input 'x'"]),
        (SQUARE + "y[-1] = 0;", ["wrote next to output 'y'"]),
        (SQUARE + "y[0] += 0 * ((volatile float*)x)[-1];", ["at [0] the value is"]),
        (SQUARE + "((float*)x)[0] = 0;", ["wrote into input 'x'"]),
        (SQUARE.replace("< N", "< N / 8 * 8"), ["never writes 1 of the 17", "passes with N=64"]),
        (SQUARE.replace("] =", "] +="), ["right only if the outputs start as zeros"]),
        (SQUARE + "if (N == 100) y[42] += 1;", ["1 of 100 elements are wrong; at [42]"]),
        ("memset(y, 0, N << 20);", ["k.c:5: out of bounds", "output 'y'"]),
        ("*(volatile float*)0 = 1;", ["k.c:5: it crashed on a null pointer"]),
        ("abort();", ["it crashed: Aborted"]),
        ("exit(3);", ["ended the process, with status 3"]),
        ("for (volatile int i = 0;; i = 0) {}", ["k.c:5: it hung"]),
        (
            "static int calls; if (N != 100 || ++calls < 9) {" + SQUARE + "} else y[0] = -1;",
            ["changes from call to call"],
        ),
    ],
)
def test_a_fault_gets_a_report_that_points_at_its_cause(kbay, body, expected):
    timeout = ["--timeout", "0.3"] if "hung" in expected[0] else []
    report = report_of(kbay, write(body), GRAPH, "--dim", "N=100", *timeout, status=1)
    assert (report["passed"], report["median_us"]) == (False, None)
    for words in expected:
        assert words in report["reason"]


@pytest.mark.parametrize(
    ("graph", "dtype", "value", "inputs"),
    [
        ("x: f32[N]; y = clamp(x, 0, 6)", "float", "x[i] < 0 ? 0 : x[i]", "large inputs"),
        ("x: u8[N]; y = cast(x, f32)", "int8_t", "x[i]", "large inputs"),
        (
            "x: f32[N]; y = x / (abs(x) + 1e-12)",
            "float",
            "x[i] / (__builtin_fabsf(x[i]) + 1e-10f)",
            "small inputs",
        ),
    ],
)
def test_a_mistake_that_ordinary_values_hide_is_found(kbay, graph, dtype, value, inputs):
    loop = f"for (int64_t i = 0; i < N; ++i) y[i] = {value};"
    Path("k.c").write_text(f"{HEAD}void kernel(const {dtype}* x, float* y, int64_t N) {{ {loop} }}")
    assert inputs in report_of(kbay, "k.c", graph, "--dim", "N=64", status=1)["reason"]


def test_sizes_come_in_the_order_of_their_first_use(kbay):
    Path("k.cpp").write_text(
        """#include <cstdint>
        extern "C" void rows(const float* b, const int64_t* ids, float* y, float* total,
                             int64_t Z, int64_t A, int64_t M) {
          *total = 0;
          for (int64_t i = 0; i < M * A; ++i) y[i] = b[ids[i / A] * A + i % A];
          for (int64_t i = 0; i < Z * A; ++i) *total += b[i];
        }"""
    )
    graph = "b: f32[Z,A]; ids: i64[M]; y = embedding(b, ids); total = sum(b)"
    report = report_of(kbay, "k.cpp", graph, "--dim", "A=5", "--dim", "M=7", "--dim", "Z=9")
    assert report["signature"].endswith("float* total, int64_t Z, int64_t A, int64_t M)")


def test_a_sweep_is_plotted_and_openmp_gets_equal_threads(kbay):
    source = write(f"#pragma omp parallel for\n{SQUARE}")
    flags = ["--dim", "N=100,1000,10000", "--threads", "2", "-o", "plot.svg", *QUICK]
    printed = kbay("try", source, GRAPH, *flags).stdout
    assert "2 thread(s)" in printed
    assert printed.partition("Speed against size")[2].count(" #") == 3
    assert len(ElementTree.parse("plot.svg").findall(".//{*}circle")) == 6


def test_lost_nan_and_shared_scratch_memory_are_warnings(kbay):
    body = "for (int64_t i = 0; i < N; ++i) y[i] = x[i] > 0 ? x[i] : 0;"
    assert (
        "wrong on NaN"
        in kbay("try", write(body), "x: f32[N]; relu(x)", "--dim", "N=9", *QUICK).stdout
    )
    body = f"static const float* volatile kept; kept = x; usleep(100); x = kept; {SQUARE}"
    source = write(body, before="#include <unistd.h>\n")
    assert report_of(kbay, source, GRAPH, "--dim", "N=9")["reentrant"] is False


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="the instructions are x86's")
def test_the_assembly_has_source_lines_function_names_and_amx(kbay):
    instructions = "tdpbf16ps %tmm2, %tmm1, %tmm0; vdpbf16ps %zmm2, %zmm1, %zmm0"
    tiles = f'void tiles(void) {{ __asm__("{instructions}"); }}\n'
    listing = report_of(kbay, write(SQUARE, before=tiles), GRAPH, "--dim", "N=9999")["code"]["asm"]
    assert "; tiles: 0% of" in listing
    assert "tdpbf16ps    tmm0,tmm1,tmm2" in listing
    assert "vdpbf16ps    zmm0,zmm1,zmm2" in listing
    assert any("mulps" in part for part in listing.split("; line ") if part.startswith("6\n"))


def test_watch_repeats_after_each_save(build, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = [
        build / "bin/kbay",
        "try",
        write("y[0] = z;"),
        GRAPH,
        "--dim",
        "N=9",
        "--watch",
        "--json",
    ]
    with subprocess.Popen([*command, *QUICK], stdout=subprocess.PIPE, text=True) as watcher:
        try:
            assert not json.loads(watcher.stdout.readline())["passed"]
            Path(write(SQUARE, "new.c")).replace("k.c")
            assert json.loads(watcher.stdout.readline())["passed"]
        finally:
            watcher.send_signal(signal.SIGINT)
    assert watcher.returncode == 0


@pytest.mark.skipif(not shutil.which("nvcc"), reason="there is no nvcc")
def test_a_cuda_kernel_for_an_absent_gpu_is_compiled_and_not_run(kbay, build):
    report = report_of(kbay, KERNELS / "matmul_naive.cu", *MATMUL, "--arch", "sm_80", status=1)
    assert (report["status"], report["passed"], report["median_us"]) == ("not run", False, None)
    assert ".target sm_80" in report["code"]["ptx"]
    assert "registers" in report["code"]["registers"]
    assert ("FFMA" in report["code"]["sass"]) == (build / "bin/nvdisasm").exists()


def test_a_file_with_a_byte_order_mark_and_crlf_passes(kbay):
    text = Path(write(SQUARE)).read_text()
    Path("my größe.C").write_bytes(("\ufeff" + text).replace("\n", "\r\n").encode())
    assert report_of(kbay, "my größe.C", GRAPH, "--dim", "N=9")["passed"]


def test_bad_arguments_are_refused_with_their_cause(kbay):
    source = write(SQUARE)
    assert "--dim N=NUMBER" in kbay("try", source, GRAPH, status=1).stderr
    assert (
        "no size of that name"
        in kbay("try", source, "x: f32[4]; -x", "--dim", "M=1", status=2).stderr
    )
    assert "cannot read 'absent.c'" in kbay("try", "absent.c", "x: f32[4]; -x", status=1).stderr
    assert ".c, .cpp or .cu" in kbay("try", "k.rs", "x: f32[4]; -x", status=2).stderr
    assert "overwrite" in kbay("try", source, "x: f32[4]; overwrite(x, -x)", status=1).stderr
    assert 'extern "C"' in kbay("try", write(SQUARE, "k.cpp"), "x: f32[4]; -x", status=1).stdout
    two_steps = "x: f32[4,4]; y = cumsum(transpose(x @ x), axis=0)"
    assert "cannot be one" in kbay("try", source, two_steps, "--emit-plugin", "p", status=1).stderr
    kbay("try", source, "x: f32[N]; -x", "--dim", "N=4", "--emit-plugin", "p", status=1)
    assert not Path("p").exists()
