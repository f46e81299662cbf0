"""Tests autotuning, its cache, errata, saved plans, diff and profiles through the CLI."""

import json
import os
import shlex
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

LAYER = "x: f32[24,40]; w: const f32[40,56]; y = gelu(x @ w) @ transpose(w)"
TUNE = ["--tune", "--race-seconds", "0", "--backend", "cpu"]
FAULTY = "x: f32[5000]\nt = exp(x)\nr = relu(t - 1)\ny = sum(r)\n"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("KBAY_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def report(kbay):
    return lambda *arguments, **options: json.loads(kbay(*arguments, "--json", **options).stdout)


@pytest.fixture
def wrong_relu(build, monkeypatch):
    monkeypatch.setenv("KBAY_PLUGIN_PATH", str(build / "tests/plugins/wrong"))


def test_the_first_process_autotunes_and_the_second_hits_the_cache(kbay, report):
    first = kbay("bench", LAYER, *TUNE, "--seconds", "0", "--json")
    assert "tuning, 0%: matmul(f32[24,40], f32[40,56]) at line 1" in first.stderr
    cold = json.loads(first.stdout)
    warm = report("bench", LAYER, *TUNE, "--seconds", "0")
    assert (cold["cache"], warm["cache"], warm["races"]) == ("miss", "hit", 0)
    assert warm["steps"] == cold["steps"]
    assert report("plan", LAYER, *TUNE, "--deterministic")["cache"] == "off"
    assert report("plan", LAYER, *TUNE, "--threads", "5")["cache"] == "miss"
    assert len(report("cache", "list")["races"]) >= 4
    kbay("cache", "clear")
    assert report("cache", "list")["races"] == []
    assert report("plan", LAYER, *TUNE)["cache"] == "miss"
    kbay("cache", status=2)


def test_processes_share_the_cache_while_some_are_killed(build, report):
    graph = "; ".join(f"x{n}: f32[{n},9]; y{n} = x{n} @ transpose(x{n})" for n in range(1, 13))
    command = [build / "bin/kbay", "plan", graph, *TUNE, "--threads", "1"]
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    processes = [subprocess.Popen(command, **pipes) for _ in range(11)]
    for victim in processes[:3]:
        victim.stderr.readline()
        victim.send_signal(signal.SIGKILL)
    errors = [process.communicate()[1] for process in processes]
    assert [process.returncode for process in processes[3:]] == [0] * 8
    assert not any(b"warning" in text for text in errors)
    listing = report("cache", "list")
    assert (len(listing["races"]), listing["damaged"]) == (12, 0)
    assert report("plan", graph, *TUNE, "--threads", "1")["cache"] == "hit"


def test_errata_accept_the_engine_and_op_names_that_plan_prints(kbay, report):
    step = report("plan", LAYER, *TUNE)["steps"][0]
    kbay("plan", LAYER, *TUNE, "-o", "plan.json")
    rule = {"rule_id": "mine", "operation": step["ops"][0], "engine": step["engine"]}
    Path("errata.json").write_text(json.dumps({"version": 1, "rules": [rule]}))
    for graph in (LAYER, "plan.json"):
        for flags in (TUNE, ["--backend", "cpu"]):
            steps = report("plan", graph, *flags, "--errata", "errata.json")["steps"]
            assert all(
                other["engine"] != step["engine"] for other in steps if "matmul" in other["ops"]
            )
    Path("errata.json").write_text('{"version": 1, "rules": [{"rule_id": "mine"}]}')
    variables = os.environ | {"KBAY_ERRATA_FILE": "errata.json"}
    assert "rule 1 ('mine'): it has no" in kbay("plan", LAYER, status=1, env=variables).stderr


def test_max_workspace_and_exclude_filter_engines(kbay, report):
    steps = report("plan", LAYER, "--backend", "cpu", "--max-workspace", "0")["steps"]
    assert [step["workspace_bytes"] for step in steps] == [0] * len(steps)
    assert report("plan", LAYER, "--backend", "cpu", "--max-workspace", "1GiB")["steps"] != steps
    steps = report("plan", LAYER, "--backend", "cpu", "--exclude", "cpu/gemm")["steps"]
    assert "cpu/gemm" not in [step["engine"] for step in steps]
    kbay("plan", LAYER, "--max-workspace", "-1", status=2)


def test_a_saved_plan_runs_on_files_and_is_replanned_elsewhere(kbay, report):
    tuned = report("plan", "x: f32[3,2] strides [1,3]; y = x @ transpose(x)", *TUNE, "-o", "p.json")
    x = np.arange(6, dtype=np.float32).reshape(3, 2)
    np.save("x.npy", x)
    loaded = report("bench", "p.json", "--backend", "cpu", "--seconds", "0")
    assert (loaded["steps"], loaded["races"], loaded["replanned"]) == (tuned["steps"], 0, "")
    for backend in ("cpu", "reference"):
        result = kbay("run", "p.json", "x=x.npy", "-o", "y.npy", "--check", "--backend", backend)
        assert np.array_equal(np.load("y.npy"), x @ x.T)
        assert ("is replanned from its graph" in result.stderr) == (backend != "cpu")
    np.save("x.npy", x.T)
    assert (
        "is f32[3,2] in the plan, and f32[2,3]" in kbay("run", "p.json", "x.npy", status=1).stderr
    )
    kbay("plan", LAYER, "-o", "plan.txt", status=2)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda plan: json.dumps(plan)[:99], "it is not JSON"),
        (lambda plan: "[1]", "it is not a saved plan"),
        (lambda plan: json.dumps(plan | {"version": 2}), "version 2, and this release reads"),
        (lambda plan: json.dumps(plan | {"options": None}), "it is damaged"),
        (lambda plan: json.dumps(plan | {"graph": "y = ("}), "its graph"),
    ],
)
def test_a_bad_plan_is_refused(kbay, damage, message):
    kbay("plan", LAYER, "-o", "plan.json")
    Path("plan.json").write_text(damage(json.loads(Path("plan.json").read_text())))
    assert message in kbay("bench", "plan.json", status=1).stderr


@pytest.mark.parametrize("nodes", [[], [-1], [0, 99], [0, 0], [1], [0, 2]])
def test_a_saved_plan_with_invalid_node_indices_is_replanned(kbay, report, nodes):
    kbay("plan", "x: f32[4]; y = abs(exp(tanh(x)))", "-o", "plan.json")
    plan = json.loads(Path("plan.json").read_text())
    for choice in plan["choices"].values():
        choice["nodes"] = nodes
    Path("plan.json").write_text(json.dumps(plan))
    assert "no longer holds" in report("plan", "plan.json")["replanned"]


@pytest.mark.usefixtures("wrong_relu")
def test_diff_names_the_bad_step_and_saves_a_reproducer(kbay, report, build):
    Path("graph.kb").write_text(FAULTY)
    flags = ["graph.kb", "--backend", "cpu", "--against", "reference"]
    assert "agree on all" in kbay("diff", *flags).stdout
    assert not Path("kbay-reproducer").exists()

    flags += ["--engine", "wrong", "--no-fuse"]
    found = report("diff", *flags, "-o", "it's here", status=1)
    step = found["step"]
    assert (step["engine"], step["line"], step["worst"]) == ("wrong/relu_wrong", 3, [4999])
    assert Path("it's here/inputs.safetensors").stat().st_size < 200
    variables = os.environ | {"PATH": f"{build}/bin"}
    again = subprocess.run(
        found["command"], shell=True, env=variables, capture_output=True, check=False
    )
    assert (again.returncode, b"wrong/relu_wrong on cpu differs" in again.stdout) == (1, True)
    text = kbay("diff", *flags, status=1).stdout
    assert "at line 3" in text
    assert "kbay-reproducer-2/step.kb" in text


def test_diff_refuses_to_compare_a_backend_with_itself(kbay):
    assert (
        "itself" in kbay("diff", LAYER, "--backend", "cpu", "--against", "cpu:0", status=1).stderr
    )
    kbay("diff", LAYER, status=2)


@pytest.mark.usefixtures("wrong_relu")
def test_the_command_logged_for_a_rejected_engine_reproduces_the_failure(kbay):
    log = kbay("run", "x: f32[50]; y = relu(x)", "--random", "--check", *TUNE).stderr
    command = next(line for line in log.splitlines() if line.startswith("  kbay plan"))
    assert "passes the check" in kbay(*shlex.split(command)[1:], status=1).stderr


def test_the_profile_is_a_chrome_trace(report):
    steps = report("bench", LAYER, "--no-fuse", "--seconds", "0", "--profile", "trace.json")[
        "steps"
    ]
    events = [
        e for e in json.loads(Path("trace.json").read_text())["traceEvents"] if e["ph"] == "X"
    ]
    assert [(e["cat"], e["name"]) for e in events] == [(s["engine"], s["ops"][0]) for s in steps]
    assert events[1]["ts"] == pytest.approx(events[0]["ts"] + events[0]["dur"])
