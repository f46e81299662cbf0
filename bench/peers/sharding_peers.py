"""The PyTorch baselines for sharding.py. Under mpirun: sharding_peers.py FOLDER fsdp|ddp"""

from __future__ import annotations

import json
import os
import sys
import time
from pathlib import Path

import numpy as np
import torch
import transformers
from torch import distributed
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard


def wrapped(folder: Path, mode: str) -> torch.nn.Module:
    fused = {"activation_function": "gelu_pytorch_tanh"}
    model = transformers.GPT2LMHeadModel.from_pretrained(folder, **fused).eval()
    if mode == "ddp":
        return torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    mesh = init_device_mesh("cpu", (distributed.get_world_size(),))
    for unit in (*model.transformer.h, model):
        fully_shard(unit, mesh=mesh)
    return model


def main(folder: Path, mode: str) -> None:
    rank, ranks = (int(os.environ[f"OMPI_COMM_WORLD_{name}"]) for name in ("RANK", "SIZE"))
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(1)
    store = (folder / f"{mode}.store").as_uri()
    distributed.init_process_group("gloo", init_method=store, rank=rank, world_size=ranks)
    model = wrapped(folder, mode)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    ids = torch.from_numpy(np.load(folder / "input.npy")).chunk(ranks)[rank]
    with (folder / f"{mode}.{rank}").open() as turns:
        for _ in turns:
            start = time.perf_counter()
            logits = model(ids[:, :-1], use_cache=False).logits
            loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), ids[:, 1:].flatten())
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            reply = {"seconds": time.perf_counter() - start, "loss": loss.item()}
            print(json.dumps(reply) + "\n", end="", flush=True)
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
