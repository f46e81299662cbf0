"""The baselines for networks.py: transformers and timm on PyTorch, and their ONNX exports."""

from __future__ import annotations

import json
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import timm
import torch
import transformers
from safetensors.torch import load_file

Call = Callable[[], Any]


class Logits(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        # Without a mask, transformers looks for packed sequences with an op that ONNX lacks.
        mask = torch.ones_like(ids) if torch.jit.is_tracing() else None
        return self.model(ids, attention_mask=mask, use_cache=False).logits


def stacked_blocks(blocks: int, width: int) -> torch.nn.Module:
    nn = torch.nn
    return nn.Sequential(
        *(
            nn.Sequential(nn.Linear(width, 4 * width), nn.GELU("tanh"), nn.Linear(4 * width, width))
            for _ in range(blocks)
        )
    )


def load(job: dict[str, Any]) -> torch.nn.Module:
    if job["work"] == "blocks":
        folder = Path(job["folder"])
        model = stacked_blocks(**json.loads((folder / "config.json").read_text()))
        model.load_state_dict(load_file(folder / "model.safetensors"))
        return model
    if job["work"] == "resnet":
        model = timm.create_model("resnet50")
        model.load_state_dict(load_file(Path(job["folder"]) / "model.safetensors"))
        return model.eval()
    # PyTorch's fused GELU is quicker than the formula that the published configuration names.
    fused = {"activation_function": "gelu_pytorch_tanh"}
    return Logits(transformers.GPT2LMHeadModel.from_pretrained(job["folder"], **fused)).eval()


def exported(model: torch.nn.Module, x: torch.Tensor, job: dict[str, Any]) -> Call:
    path = str(Path(job["folder"]) / "model.onnx")
    torch.onnx.export(model, (x,), path, input_names=["x"], opset_version=20, dynamo=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = job["threads"]
    session = onnxruntime.InferenceSession(path, options)
    return lambda: session.run(None, {"x": x.numpy()})[0]


def decoder(model: torch.nn.Module, ids: torch.Tensor, prompt: int) -> tuple[Call, Call]:
    state = {}

    def reset() -> None:
        state["cache"] = model(ids[:, :prompt], logits_to_keep=1).past_key_values

    def decode() -> torch.Tensor:
        for position in range(prompt, ids.shape[1]):
            logits = model(ids[:, position : position + 1], past_key_values=state["cache"]).logits
        return logits

    return decode, reset


def training(model: torch.nn.Module, x: torch.Tensor, job: dict[str, Any]) -> Call:
    """Takes two steps and returns the step function, whose next loss is the one that is checked."""
    fused = None if job["variant"] == "defaults" else True
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=fused)

    def forward() -> torch.Tensor:
        if job["work"] == "blocks":
            return torch.nn.functional.mse_loss(model(x), x)
        return torch.nn.functional.cross_entropy(model(x[:, :-1]).flatten(0, 1), x[:, 1:].flatten())

    loss_of = torch.compile(forward) if job["variant"] == "compiled" else forward

    def step() -> torch.Tensor:
        with torch.inference_mode(False), torch.enable_grad():
            loss = loss_of()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        return loss.detach()

    step()
    step()
    return step


def prepare(job: dict[str, Any]) -> tuple[Call, Call]:
    """Returns the call to time, and an untimed call to make before it."""
    torch.set_num_threads(job["threads"])
    model, x = load(job), torch.from_numpy(np.load(Path(job["folder"]) / "input.npy"))
    if job["work"] in ("train", "blocks"):
        return training(model, x, job), lambda: None
    if job["work"] == "decode":
        return decoder(model.model, x, job["prompt"])
    if job["program"] == "onnxruntime":
        return exported(model, x, job), lambda: None
    if job["variant"] == "channels last":
        model, x = (part.to(memory_format=torch.channels_last) for part in (model, x))
    if job["work"] == "resnet":
        model = torch.jit.freeze(torch.jit.trace(model, x))  # folds the batch norms
    if job["variant"] == "optimized":
        model = torch.jit.optimize_for_inference(model)
    return lambda: model(x), lambda: None


def main() -> None:
    warnings.simplefilter("ignore")
    transformers.logging.disable_progress_bar()
    torch.set_grad_enabled(False)
    call: Call = lambda: None  # noqa: E731
    reset = call
    for line in sys.stdin:
        request = json.loads(line)
        if "work" in request:
            call, reset = prepare(request)
        with torch.inference_mode():
            reset()
            start = time.perf_counter()
            output = call()
            seconds = time.perf_counter() - start
        if "work" in request:
            np.save(Path(request["folder"]) / "output.npy", np.asarray(output))
        print(json.dumps({"seconds": seconds}), flush=True)


if __name__ == "__main__":
    main()
