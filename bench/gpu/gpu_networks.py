"""Benchmarks the example networks with random weights against torch.compile."""

from __future__ import annotations

import ctypes
import json
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from gpu_timing import NAMES, Bench, Call, load_binding, require_close

Tensors = dict[str, torch.Tensor]
functional = torch.nn.functional
HEADS = 12


def gpt2(t: Tensors) -> torch.Tensor:
    half = t["wte.weight"].dtype

    def norm(name: str, x: torch.Tensor) -> torch.Tensor:
        return functional.layer_norm(x, x.shape[-1:], t[f"{name}.weight"], t[f"{name}.bias"]).to(
            half
        )

    def linear(name: str, x: torch.Tensor) -> torch.Tensor:
        return functional.linear(x, t[f"{name}.weight"].T, t[f"{name}.bias"])

    def attend(name: str, x: torch.Tensor) -> torch.Tensor:
        q, k, v = linear(f"{name}.c_attn", x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        mask = None
        if f"{name}.keys" in t:
            k = t[f"{name}.keys"].index_copy_(2, t["positions"], k)
            v = t[f"{name}.values"].index_copy_(2, t["positions"], v)
            mask = torch.arange(k.shape[2], device=k.device) <= t["positions"][:, None]
        mixed = functional.scaled_dot_product_attention(q, k, v, mask, is_causal=mask is None)
        return linear(f"{name}.c_proj", mixed.transpose(1, 2).flatten(2))

    x = t["wte.weight"][t["ids"]] + t["wpe.weight"][t["positions"]]
    for layer in range(sum(name.endswith("ln_1.bias") for name in t)):
        x = x + attend(f"h.{layer}.attn", norm(f"h.{layer}.ln_1", x))
        inner = linear(f"h.{layer}.mlp.c_fc", norm(f"h.{layer}.ln_2", x))
        x = x + linear(f"h.{layer}.mlp.c_proj", functional.gelu(inner, approximate="tanh"))
    return functional.linear(norm("ln_f", x), t["wte.weight"]).float()


def resnet50(t: Tensors) -> torch.Tensor:
    def conv(name: str, x: torch.Tensor, stride: int = 1) -> torch.Tensor:
        w = t[f"{name}.weight"]
        return functional.conv2d(x, w, t[f"{name}.bias"], stride, w.shape[2] // 2)

    x = t["images"].to(t["fc.bias"].dtype, memory_format=torch.channels_last)
    x = functional.max_pool2d(conv("conv1", x, 2).relu(), 3, 2, 1)
    for stage, blocks in enumerate((3, 4, 6, 3)):
        for index in range(blocks):
            name, stride = f"layer{stage + 1}.{index}", 2 if stage > 0 and index == 0 else 1
            shortcut = conv(f"{name}.downsample.0", x, stride) if index == 0 else x
            inner = conv(f"{name}.conv2", conv(f"{name}.conv1", x).relu(), stride).relu()
            x = (conv(f"{name}.conv3", inner) + shortcut).relu()
    return functional.linear(x.mean((2, 3)), t["fc.weight"], t["fc.bias"]).float()


def random_inputs(text: str, bench: Bench) -> Tensors:
    """Random inputs and weights, scaled to keep the activations near 1."""
    dtypes = {name: dtype for dtype, name in NAMES.items()}
    tensors = {}
    for name, dtype, sizes in re.findall(r"^(\S+): (?:const )?(\w+)(\[.*?\])", text, re.MULTILINE):
        shape = json.loads(sizes)
        if dtype == "i64":
            tensors[name] = torch.randint(1000, shape, device=bench.backend)
            continue
        scale = 0.02 if name.endswith(("weight", "bias")) else 1
        if len(shape) == 4 and name.endswith("weight"):
            scale = (shape[1] * shape[2] * shape[3]) ** -0.5
        tensors[name] = bench.noise(dtypes[dtype], *shape, scale=scale)
        if re.search(r"ln_.\.weight", name):
            tensors[name] += 1
    return tensors


def race(request: dict[str, Any], forward: Callable[[Tensors], torch.Tensor], bench: Bench) -> str:
    text = load_binding().network_text(json.dumps(request).encode()).decode()
    tensors = random_inputs(text, bench)
    if "positions" in tensors:
        first = request["capacity"] // 2
        tensors["positions"].copy_(torch.arange(first, first + request["tokens"]))
    theirs = {name: x.clone() for name, x in tensors.items()}
    if forward is resnet50:
        theirs |= {
            name: x.to(memory_format=torch.channels_last)
            for name, x in theirs.items()
            if x.ndim == 4 and name != "images"
        }
    exact = forward({name: x.float() if x.is_floating_point() else x for name, x in theirs.items()})
    logits = torch.empty_like(exact)
    with bench.planned(text, list(tensors.values()), [logits]) as ours:
        require_close(logits, exact, roundings=50, rounded_to=torch.bfloat16)
        for x in theirs.values():
            torch._dynamo.mark_static_address(x)  # or each replay would copy the weights
        mode = "reduce-overhead" if bench.backend == "cuda" else None
        compiled = partial(torch.compile(forward, mode=mode, dynamic=False), theirs)
        calls: dict[str, Call] = {"ours": ours, "torch.compile": compiled}
        items = request["batch"] * request.get("tokens", 1)
        return bench.row(calls, items * 1e9, "k tokens/s" if forward is gpt2 else "k images/s", 1.0)


def gpt2_request(batch: int, tokens: int, capacity: int, bench: Bench) -> dict[str, Any]:
    return {
        "network": "gpt2",
        "config": {"n_layer": max(12 // bench.shrink, 1)},
        "batch": max(batch // bench.shrink, 1),
        "tokens": max(tokens // bench.shrink, 1),
        "capacity": capacity,
    }


def gpt2_row(batch: int, tokens: int, capacity: int, bench: Bench) -> str:
    return race(gpt2_request(batch, tokens, capacity, bench), gpt2, bench)


def compiled_step(weights: Tensors, batch: Tensors, rate: float) -> Callable[[], torch.Tensor]:
    masters = {name: x.clone().requires_grad_() for name, x in weights.items()}
    optimizer = torch.optim.AdamW(masters.values(), lr=rate, fused=True)

    def forward() -> torch.Tensor:
        with torch.autocast(batch["ids"].device.type, torch.bfloat16):
            logits = gpt2(masters | batch)
        return functional.cross_entropy(logits.flatten(0, 1), batch["targets"].flatten())

    compiled = torch.compile(forward, dynamic=False)

    def step() -> torch.Tensor:
        with torch.enable_grad():
            loss = compiled()
            loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return step


def training_row(batch: int, tokens: int, bench: Bench) -> str:
    library = load_binding()
    request = gpt2_request(batch, tokens, 0, bench) | {"rate": 1e-4}
    inputs = random_inputs(library.network_text(json.dumps(request).encode()).decode(), bench)
    weights = {name: x.float() for name, x in inputs.items() if x.is_floating_point()}
    data = {
        "ids": inputs["ids"],
        "targets": inputs["ids"].roll(-1),
        "positions": torch.arange(request["tokens"], device=bench.backend),
    }
    request["addresses"] = {name: x.data_ptr() for name, x in (weights | data).items()}
    bench.synchronize()  # the trainer has a stream of its own
    job = ctypes.c_void_p(
        library.prepare_training(bench.backend.encode(), json.dumps(request).encode())
    )
    if not job:
        raise RuntimeError("cannot make the trainer")
    try:
        theirs = compiled_step(weights, data, request["rate"])
        losses = torch.tensor([[library.train(job, True), float(theirs())] for _ in range(3)])
        # Compare the drop in the loss, which checks both the gradients and the update.
        falls = losses[1:] - losses[0]
        require_close(falls[:, 0], falls[:, 1], roundings=50, rounded_to=torch.bfloat16)
        bench.engines = ""
        calls: dict[str, Call] = {
            "ours": partial(library.train, job, False),
            "torch.compile": theirs,
        }
        return bench.row(calls, request["batch"] * request["tokens"] * 1e9, "k tokens/s", 1.1)
    finally:
        library.release_training(job)


def resnet_row(batch: int, bench: Bench) -> str:
    sizes = {"batch": max(batch // bench.shrink, 1), "side": max(224 // bench.shrink, 32)}
    return race(
        {"network": "resnet", "config": {"architecture": "resnet50"}} | sizes, resnet50, bench
    )


ROWS: dict[str, Callable[[Bench], str]] = {
    "GPT-2 bf16 forward, 16x1024": partial(gpt2_row, 16, 1024, 0),
    "GPT-2 bf16 decoding a token, 512 of 1024 cached": partial(gpt2_row, 1, 1, 1024),
    "GPT-2 bf16 step with AdamW, 16x1024": partial(training_row, 16, 1024),
    "ResNet-50 bf16, batch 1": partial(resnet_row, 1),
    "ResNet-50 bf16, batch 64": partial(resnet_row, 64),
}
