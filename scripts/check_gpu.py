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
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parent
LIBRARIES = (
    "libcudart.so.13",
    "libcublasLt.so.13",
    "libnvrtc.so.13",
    "libcudnn.so.9",
    "libnccl.so.2",
)
TOTAL_SECONDS = 460
KEPT_CHARACTERS = 30_000  # kept from each end of a stage's output


@dataclass(frozen=True)
class Stage:
    name: str
    command: list[str]
    seconds: int  # time budget, plus whatever earlier stages left unused
    variables: dict[str, str] = field(default_factory=dict)
    lacks: str = ""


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
    return {name: next((f for f in folders if (f / name).exists()), None) for name in LIBRARIES}


def count_gpus() -> int:
    if visible := os.environ.get("CUDA_VISIBLE_DEVICES"):
        return len(visible.split(","))
    if not shutil.which("nvidia-smi"):
        return 0
    listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, check=False)
    return len(re.findall("^GPU ", listing.stdout, re.MULTILINE))


def stages(options: argparse.Namespace) -> list[Stage]:
    parity = [str(ROOT / "tests/parity-tests"), "--duration"]
    plugin = [str(ROOT / "tests/cuda-tests"), "--duration"]
    path = os.pathsep.join([os.environ.get("PATH", ""), *(str(t / "bin") for t in toolkits())])
    sanitizer = shutil.which("compute-sanitizer", path=path)

    def sanitized(tool: str, every: int, *flags: str) -> Stage:
        command = [str(sanitizer), "--tool", tool, "--error-exitcode", "1", "--print-limit", "20"]
        variables = {
            "KBAY_TEST_SANITIZED": "1",
            "KBAY_TEST_EVERY": str(1 if options.cases else every),
        }
        lacks = "" if sanitizer else "compute-sanitizer is not installed"
        return Stage(
            tool, [*command, *flags, *parity, "--test-case=every case*"], 40, variables, lacks
        )

    bench = [sys.executable, str(ROOT / "bench/gpu.py"), "--backend", options.backend]
    no_torch = "" if importlib.util.find_spec("torch") else f"{sys.executable} has no PyTorch"
    no_driver = "" if shutil.which("nvidia-smi") else "nvidia-smi is not installed"
    not_cuda = "" if options.backend == "cuda" else "it is for cuda alone"
    gpus = count_gpus()
    ranks = [str(ROOT / "tests/launch.sh"), str(gpus), str(ROOT / "tests/ranks-tests")]
    no_gpu = not_cuda or ("" if gpus else "there is no GPU")
    return [
        Stage("host", ["nvidia-smi"], 10, lacks=no_driver),
        Stage("backends", [str(ROOT / "bin/kbay"), "backends"], 20),
        Stage("parity", [*parity, "--test-case-exclude=*oneDNN*"], 90, {"KBAY_TEST_GRAPHS": "50"}),
        Stage("plugin", plugin, 85, lacks=not_cuda),
        Stage(
            "sweep",
            [
                str(ROOT / "bin/kbay"),
                "conform",
                options.backend,
                "--only",
                "sweep-",
                "--seconds",
                "400",
            ],
            0,
        ),
        Stage("nccl", [*ranks, "--duration", "--test-suite-exclude=host"], 35, lacks=no_gpu),
        Stage("large", [*parity, "--no-skip", "--test-case=over 2^31*"], 20),
        # Freeing GPU resources at exit causes API errors, which the plugin expects.
        sanitized("memcheck", 17, "--report-api-errors", "no", "--padding", "256"),
        sanitized("racecheck", 37, "--kernel-name", "kns=kbay_"),
        Stage("bench", [*bench, "--only", options.rows], 120, lacks=no_torch),
        Stage("networks", [*bench, "--networks", "--only", options.rows], 0, lacks=no_torch),
    ]


def run(stage: Stage, variables: dict[str, str], seconds: float) -> tuple[str, str]:
    """Runs a stage, and returns its verdict and its output."""
    if stage.lacks:
        return f"skipped: {stage.lacks}", ""
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        try:
            process = subprocess.Popen(
                stage.command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                env=variables | stage.variables,
                start_new_session=True,
            )
        except OSError as error:
            return f"failed: {error}", ""
        try:
            verdict = (
                "passed" if process.wait(seconds) == 0 else f"failed: status {process.returncode}"
            )
        except subprocess.TimeoutExpired:
            verdict = "failed: out of time"
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
        log.seek(0)
        output = log.read()
    if len(output) > 2 * KEPT_CHARACTERS:
        output = f"{output[:KEPT_CHARACTERS]}\n[...]\n{output[-KEPT_CHARACTERS:]}"
    return verdict, output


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

    deadline = time.monotonic() + TOTAL_SECONDS
    failed = False
    for index, stage in enumerate(chosen):
        start = time.monotonic()
        reserved = sum(later.seconds for later in chosen[index + 1 :])
        verdict, output = run(stage, variables, deadline - reserved - start)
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
