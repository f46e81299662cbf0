#!/usr/bin/env python3
"""Checks and times Kernelbay on this host's GPU, within 8 minutes, and writes one report.

Run it from the unpacked bundle, with the Python that has PyTorch if there is one.
"""

from __future__ import annotations

import argparse
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import time
from functools import partial
from pathlib import Path

from gpu_stages import Stage, run

ROOT = Path(__file__).resolve().parent
TOTAL_SECONDS = 460


def library_names() -> list[str]:
    cuda = (ROOT / "cuda-version").read_text("ascii").strip()
    toolkit = [f"lib{name}.so.{cuda}" for name in ("cudart", "cublasLt", "nvrtc")]
    return [*toolkit, "libcudnn.so.9", "libnccl.so.2"]


def toolkits() -> list[Path]:
    named = [Path(os.environ[name]) for name in ("CUDA_HOME", "CUDA_PATH") if os.environ.get(name)]
    compiler = shutil.which("nvcc")
    beside = [Path(compiler).resolve().parents[1]] if compiler else []
    return named + beside + sorted(Path("/usr/local").glob("cuda*"))


def find_libraries() -> dict[str, Path | None]:
    """Searches pip's folders first, so that PyTorch and Kernelbay use the same libraries."""
    folders = [lib for site in sys.path for lib in sorted(Path(site).glob("nvidia/*/lib"))]
    folders += [Path(entry) for entry in os.environ.get("LD_LIBRARY_PATH", "").split(":") if entry]
    folders += [root / name for root in toolkits() for name in ("lib64", "lib")]
    folders += [*sorted(Path("/usr/lib").glob("*-linux-gnu")), Path("/usr/lib64")]
    return {
        name: next((f for f in folders if (f / name).exists()), None) for name in library_names()
    }


def count_gpus() -> int:
    if visible := os.environ.get("CUDA_VISIBLE_DEVICES"):
        return len(visible.split(","))
    if not shutil.which("nvidia-smi"):
        return 0
    listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, check=False)
    return len(re.findall("^GPU ", listing.stdout, re.MULTILINE))


def stages(options: argparse.Namespace) -> list[Stage]:
    """The budgets of the default stages add up to TOTAL_SECONDS."""
    parity = [str(ROOT / "tests/parity-tests"), "--duration"]
    plugin = [str(ROOT / "tests/cuda-tests"), "--duration"]
    path = os.pathsep.join([os.environ.get("PATH", ""), *(str(t / "bin") for t in toolkits())])
    sanitizer = shutil.which("compute-sanitizer", path=path)
    no_torch = "" if importlib.util.find_spec("torch") else f"{sys.executable} has no PyTorch"
    no_driver = "" if shutil.which("nvidia-smi") else "nvidia-smi is not installed"
    not_cuda = "" if options.backend == "cuda" else "it is for cuda alone"
    module = ROOT / f"python/kbay/_core{sysconfig.get_config_var('EXT_SUFFIX')}"
    no_wheel = (
        ""
        if module.exists()
        else f"the bundle has no wheel for Python {sysconfig.get_python_version()}"
    )
    python = [sys.executable, str(ROOT / "tests/test_device.py"), "--verbose"]
    search = os.pathsep.join(filter(None, [str(ROOT / "python"), os.environ.get("PYTHONPATH")]))
    gpus = count_gpus()
    ranks = [str(ROOT / "tests/launch.sh"), str(gpus), str(ROOT / "tests/ranks-tests")]
    no_gpu = not_cuda or ("" if gpus else "there is no GPU")
    tests = partial(Stage, patience=options.patience)

    def sanitized(tool: str, every: int, *flags: str) -> Stage:
        command = [str(sanitizer), "--tool", tool, "--error-exitcode", "1", "--print-limit", "20"]
        variables = {
            "KBAY_TEST_SANITIZED": "1",
            "KBAY_TEST_EVERY": str(1 if options.cases else every),
        }
        lacks = "" if sanitizer else "compute-sanitizer is not installed"
        command += [*flags, *parity, "--test-case=every case*"]
        return tests(tool, command, 20, variables, lacks)

    def sweep(name: str, only: str, seconds: int) -> Stage:
        command = [str(ROOT / "bin/kbay"), "conform", options.backend, "--only", only]
        command += ["--seconds", str(seconds), "--timeout", str(options.patience)]
        return Stage(name, command, seconds + 5, grace=int(2 * options.patience) + 20)

    def bench(name: str, seconds: int, rows: str, *flags: str) -> Stage:
        command = [sys.executable, str(ROOT / "bench/gpu.py"), "--backend", options.backend]
        command += ["--only", options.rows or rows, *flags]
        # torch.compile is silent for long.
        return Stage(name, command, seconds, lacks=no_torch, patience=4 * options.patience)

    return [
        Stage("host", ["nvidia-smi"], 5, lacks=no_driver),
        Stage("backends", [str(ROOT / "bin/kbay"), "backends"], 15),
        tests("engines", [*plugin, "--test-case=each CUDA engine*"], 40, lacks=not_cuda),
        tests("parity", [*parity, "--test-case-exclude=*oneDNN*"], 60, {"KBAY_TEST_GRAPHS": "50"}),
        tests("plugin", [*plugin, "--test-case-exclude=each CUDA engine*"], 50, lacks=not_cuda),
        *(sweep(op, f"sweep-{op}", 10) for op in ("matmul", "conv2d", "attention")),
        sweep("sweep", "sweep-", 380),
        Stage("nccl", [*ranks, "--duration", "--test-suite-exclude=host"], 20, lacks=no_gpu),
        Stage("python", python, 30, {"PYTHONPATH": search}, lacks=no_torch or no_wheel),
        tests("large", [*parity, "--no-skip", "--test-case=over 2^31*"], 15),
        # Freeing GPU resources at exit causes API errors, which the plugin expects.
        sanitized("memcheck", 37, "--report-api-errors", "no", "--padding", "256"),
        sanitized("racecheck", 73, "--kernel-name", "kns=kbay_"),
        bench("bench", 80, ""),
        bench("gpt2", 60, "forward", "--networks"),
        bench("networks", 0, "", "--networks"),
    ]


def write_report(path: Path, summary: list[str], details: list[str]) -> None:
    partial = path.with_name(f".{path.name}.tmp")
    try:
        partial.write_text("\n".join(["# Kernelbay on a GPU\n", *summary, "", *details]), "utf-8")
        partial.replace(path)
    except OSError as error:
        sys.exit(f"cannot write the report {path}: {error.strerror}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only",
        default="^(?!networks|sweep)",
        help="a regular expression that picks stages; networks and sweep need their own runs",
    )
    parser.add_argument("--cases", default="", help="only parity cases whose graph holds this text")
    parser.add_argument("--rows", default="", help="a regular expression that picks benchmarks")
    parser.add_argument("--backend", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--seconds", type=float, default=TOTAL_SECONDS, help="for the whole run")
    parser.add_argument("--patience", type=float, default=20, help="seconds until a case has hung")
    parser.add_argument("--report", type=Path, default=Path("kbay-gpu-report.md"))
    options = parser.parse_args()
    known = stages(options)
    try:
        chosen = [stage for stage in known if re.search(options.only, stage.name)]
    except re.error as error:
        parser.error(f"--only: {error}")
    if not chosen:
        parser.error(f"--only picks none of: {', '.join(stage.name for stage in known)}")

    libraries = find_libraries()
    folders = [ROOT / "lib", ROOT / "lib/kbay/libstdcxx", *filter(None, libraries.values())]
    search = [*dict.fromkeys(map(str, folders)), os.environ.get("LD_LIBRARY_PATH", "")]
    variables = os.environ | {
        "LD_LIBRARY_PATH": ":".join(filter(None, search)),
        "KBAY_TEST_BACKEND": options.backend,
        "KBAY_CACHE_DIR": os.environ.get("KBAY_CACHE_DIR") or str(ROOT / "cache"),
    }
    if options.cases:
        variables["KBAY_TEST_CASES"] = options.cases
    summary = [f"- {name}: {folder or 'not found'}" for name, folder in libraries.items()]
    details: list[str] = []
    write_report(options.report, summary, details)
    print(*summary, sep="\n", flush=True)

    deadline = time.monotonic() + options.seconds
    share = min(1, options.seconds / max(1, sum(stage.seconds for stage in chosen)))
    failed = False
    for index, stage in enumerate(chosen):
        start = time.monotonic()
        reserved = share * sum(later.seconds for later in chosen[index + 1 :] if not later.lacks)
        verdict, output = run(stage, variables, deadline - max(0, reserved - stage.grace))
        failed |= verdict.startswith("failed")
        summary.append(f"- {stage.name}: {verdict} ({time.monotonic() - start:.0f} s)")
        if output:
            details.append(f"## {stage.name}\n\n````\n{output.strip()}\n````\n")
        write_report(options.report, summary, details)
        print(summary[-1], flush=True)
    print(f"The report is {options.report}")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
