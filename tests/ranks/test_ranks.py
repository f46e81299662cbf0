"""Jobs of several processes on this machine, under mpirun."""

import json
import os
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from conftest import WIDTH, WORDS
from safetensors.numpy import load_file

BUILD = Path(os.environ["KBAY_BUILD"])
MPIRUN = [os.environ["KBAY_MPIRUN"], "--allow-run-as-root", "--oversubscribe"]
MPIRUN += ["--mca", "btl_tcp_if_include", "lo"]


def run(*command, **variables):
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    return subprocess.run(
        list(map(str, command)),
        capture_output=True,
        text=True,
        env=environment,
        timeout=200,
        check=False,
    )


def test_ranks_tests_pass_with_4_3_2_and_1_ranks(tmp_path):
    for count in (4, 3, 2, 1):
        over_tcp = ["--mca", "pml", "ob1", "--mca", "btl", "self,tcp"] if count == 3 else []
        result = run(
            *MPIRUN, *over_tcp, "-n", count, BUILD / "tests/ranks-tests", KBAY_TEST_FOLDER=tmp_path
        )
        assert result.returncode == 0, result.stdout + result.stderr
        assert "loading what 4 saved" in result.stdout


def losses(*command):
    result = run(*command)
    assert result.returncode == 0, result.stderr
    return [json.loads(line)["loss"] for line in result.stdout.splitlines()]


@pytest.mark.parametrize("count", [1, 2, 3, 4])
@pytest.mark.parametrize("strategy", ["full", "grad-op", "none"])
def test_sharded_gpt2_matches_one_process_with_an_uneven_batch(gpt2, count, strategy):
    found = losses(*MPIRUN, "-n", count, *gpt2, "--steps", 8, "--shard", strategy)
    np.testing.assert_allclose(found, losses(*gpt2, "--steps", 8), rtol=0, atol=1e-4)


def test_gpt2_in_bf16_saves_on_3_ranks_and_resumes_on_2_and_alone(gpt2, tmp_path):
    expected = losses(*gpt2, "--steps", 6)
    half = ["--shard", "full", "--precision", "bf16"]
    first = losses(*MPIRUN, "-n", 3, *gpt2, *half, "--steps", 3, "--save", tmp_path)
    rest = ["--steps", 6, "--resume", tmp_path]
    alone = losses(*gpt2, *rest)
    np.testing.assert_allclose(first + alone, expected, rtol=0.01)
    found = losses(*MPIRUN, "-n", 2, *gpt2, *rest, "--shard", "grad-op")
    np.testing.assert_allclose(found, alone, rtol=0, atol=1e-4)
    assert load_file(tmp_path / "model.safetensors")["transformer.wte.weight"].shape == (
        WORDS,
        WIDTH,
    )


@pytest.mark.parametrize(
    ("blow", "message"),
    [(signal.SIGKILL, "signal 9"), (signal.SIGSTOP, "has not answered for 1 s")],
)
def test_a_lost_rank_ends_the_job_and_leaves_a_valid_checkpoint(gpt2, tmp_path, blow, message):
    flags = ["--shard", "full", "--timeout", 1, "--save", tmp_path, "--save-every", 1]
    command = list(map(str, [*MPIRUN, "-n", 2, *gpt2, "--steps", 10**6, *flags]))
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as job:
        try:
            for _ in range(3):
                assert job.stdout.readline()
            ranks = Path(f"/proc/{job.pid}/task/{job.pid}/children").read_text().split()
            os.kill(int(ranks[0]), blow)
            errors = job.communicate(timeout=60)[1]
        finally:
            job.terminate()
    assert job.returncode != 0
    assert message in errors
    steps = int(load_file(tmp_path / "checkpoint.safetensors")["steps"])
    resumed = losses(*gpt2, "--steps", steps + 1, "--resume", tmp_path)
    assert resumed == pytest.approx(losses(*gpt2, "--steps", steps + 1)[-1:], abs=1e-3)


def test_a_rank_that_exits_early_causes_an_error_and_not_a_hang(gpt2):
    rank = ["-n", 1, *gpt2, "--shard", "full", "--steps"]
    result = run(*MPIRUN, *rank, 5, ":", *rank, 2)
    assert result.returncode != 0
    assert "rank 1 has ended, and this one still needs it" in result.stderr


def test_a_launcher_from_another_mpi_is_detected(gpt2):
    result = run(*gpt2, "--steps", 1, "--shard", "full", PMI_SIZE=4)
    assert result.returncode == 1
    assert "the launcher started 4 ranks and MPI sees 1" in result.stderr


def strict(scenario):
    return run(*MPIRUN, "-n", 2, BUILD / "tests/strict-mpi", scenario).stdout


def test_mpi_is_finalized_on_the_thread_that_initialized_it():
    assert strict("join_on_a_thread") == "finalized on its thread\n" * 2


def test_under_funneled_only_the_main_thread_calls_mpi():
    printed = strict("funneled")
    assert printed.count("only the thread that did so") == printed.count("finalized on its") == 2


def test_a_cancelled_receive_is_completed():
    printed = strict("timeout")
    assert printed.count("cancelled") == printed.count("completed") > 0
