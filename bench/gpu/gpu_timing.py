"""Runs Kernelbay plans on PyTorch's memory and stream, and times them against PyTorch."""

from __future__ import annotations

import ctypes
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch

Call = Callable[[], object]
Times = dict[str, list[float]]
NAMES = {torch.float32: "f32", torch.float16: "f16", torch.bfloat16: "bf16", torch.int64: "i64"}
TOLERANCES = {torch.float32: 1e-5, torch.float16: 1e-3, torch.bfloat16: 8e-3}
TURN_SECONDS = 0.02


def load_binding() -> ctypes.CDLL:
    library = ctypes.CDLL(str(Path(__file__).with_name("libbench-gpu.so")))
    library.prepare.restype = library.prepare_training.restype = ctypes.c_void_p
    library.train.restype = ctypes.c_float
    library.run.restype = ctypes.c_bool
    library.engines.restype = library.network_text.restype = ctypes.c_char_p
    return library


def require_close(
    actual: torch.Tensor,
    exact: torch.Tensor,
    roundings: int = 1,
    rounded_to: torch.dtype | None = None,
) -> None:
    error = float((actual.float() - exact).norm() / exact.norm())
    if not error <= TOLERANCES[rounded_to or actual.dtype] * roundings**0.5:
        raise RuntimeError(f"a result has the relative error {error}")


@dataclass
class Bench:
    backend: str
    rounds: int
    shrink: int
    profiled: int = 0  # how many of each side's slowest kernels to list
    engines: str = ""

    def noise(self, dtype: torch.dtype, *shape: int, scale: float = 1) -> torch.Tensor:
        return (torch.randn(shape, device=self.backend) * scale).to(dtype)

    def synchronize(self) -> None:
        if self.backend == "cuda":
            torch.cuda.synchronize()

    def ours(
        self, statements: str, inputs: list[torch.Tensor], outputs: list[torch.Tensor]
    ) -> AbstractContextManager[Call]:
        """The inputs are named x0, x1 and so on."""
        text = "".join(f"x{i}: {NAMES[x.dtype]}{list(x.shape)}\n" for i, x in enumerate(inputs))
        return self.planned(text + statements, inputs, outputs)

    @contextmanager
    def planned(
        self, text: str, inputs: list[torch.Tensor], outputs: list[torch.Tensor]
    ) -> Iterator[Call]:
        """Plans `text` and yields a call that runs it. The outputs are computed on entry."""
        library = load_binding()
        tensors = inputs + outputs
        addresses = (ctypes.c_void_p * len(tensors))(*(x.data_ptr() for x in tensors))
        stream = torch.cuda.current_stream().cuda_stream if self.backend == "cuda" else None
        job = ctypes.c_void_p(
            library.prepare(
                self.backend.encode(),
                text.encode(),
                ctypes.c_void_p(stream),
                addresses,
            )
        )
        if not job:
            raise RuntimeError("cannot plan")
        try:
            self.engines = " ".join(dict.fromkeys(library.engines(job).decode().split()))
            # The third run is a CUDA graph replay, like every timed run.
            for _ in range(3):
                for output in outputs:
                    output.zero_()
                if not library.run(job):
                    raise RuntimeError("cannot run")
            yield partial(library.run, job)
        finally:
            library.release(job)

    def seconds(self, call: Call, repeats: int) -> float:
        self.synchronize()
        start = time.perf_counter()
        for _ in range(repeats):
            call()
        self.synchronize()
        return (time.perf_counter() - start) / repeats

    def race(self, calls: dict[str, Call]) -> Times:
        for call in calls.values():
            self.seconds(call, 3)
        repeats = max(1, int(TURN_SECONDS / max(self.seconds(call, 10) for call in calls.values())))
        times: Times = {name: [] for name in calls}
        for turn in range(self.rounds):
            for name in list(calls)[:: 1 if turn % 2 else -1]:
                times[name].append(self.seconds(calls[name], repeats))
        return times

    def profile(self, name: str, call: Call) -> None:
        """Prints the time of each kernel in one call, and its number of launches."""
        repeats = 3
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as trace:
            self.seconds(call, repeats)
        kernels = sorted(trace.key_averages(), key=lambda kernel: -kernel.device_time_total)
        total = sum(kernel.device_time_total for kernel in kernels)
        print(f"    {name}: {total / repeats:.1f} µs in kernels")
        for kernel in kernels[: self.profiled]:
            if each := kernel.device_time_total / repeats:
                print(f"    {each:10.1f} µs {kernel.count / repeats:4.0f}x {kernel.key[:120]}")

    def row(self, calls: dict[str, Call], work: float, unit: str, target: float) -> str:
        times = self.race(calls)
        if self.profiled:
            for name, call in calls.items():
                self.profile(name, call)
        ours = times.pop("ours")
        peer = min(times, key=lambda name: statistics.median(times[name]))
        ratio = statistics.median(a / b for a, b in zip(times[peer], ours, strict=True))
        rate = f"{work / statistics.median(ours) / 1e12:.3g} {unit}"
        verdict = f"{target}x" + ("" if ratio >= target else ", missed")
        return (
            f"{statistics.median(ours) * 1e6:.1f} µs | {rate} | {ratio:.2f}x {peer} | {verdict} | "
            f"{self.engines}"
        )

    def beside_copy(self, ours: Call, tensors: list[torch.Tensor]) -> str:
        """Compares with a copy that moves the same total number of bytes."""
        moved = sum(x.nbytes for x in tensors)
        source = self.noise(torch.float32, moved // 8)
        copy = partial(torch.empty_like(source).copy_, source)
        return self.row({"ours": ours, "a copy": copy}, moved, "TB/s", 0.9)
