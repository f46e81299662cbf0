"""The backend of `torch.compile(model, backend="kbay")`.

AOTAutograd gives graphs of ATen ops for the forward and the backward pass. `fusion` keeps the
gradients of attention, the norms and the loss whole. `partition` cuts each graph into segments
that Kernelbay can run, and a `Segment` lowers its ops for each new set of shapes.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._decomp import core_aten_decompositions, get_decompositions
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch._functorch.partitioners import min_cut_rematerialization_partition

from . import layers, pointwise, reductions, tensors  # noqa: F401 (they fill the table of lowerings)
from .fusion import fuse_gradients
from .lowering import LOWERINGS, aten
from .partition import Role, partitioned
from .settings import Settings

# PyTorch's own decompositions of these are made of ops that we have.
ALSO_DECOMPOSED = [
    aten._batch_norm_no_update,
    aten._batch_norm_with_update,
    aten._batch_norm_with_update_functional,
    aten._native_batch_norm_legit,
    aten._native_batch_norm_legit_functional,
    aten.batch_norm_backward,
    aten.cudnn_batch_norm,
    aten.cudnn_batch_norm_backward,
    aten.native_batch_norm,
    aten.native_batch_norm_backward,
    aten.native_group_norm_backward,
    aten.upsample_bilinear2d,
    aten.upsample_nearest2d,
]
# PyTorch would run the parts of these more slowly than the whole, or we run them as `fusion` says.
KEPT_WHOLE = [aten._scaled_dot_product_flash_attention_for_cpu, aten.native_layer_norm_backward]


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    table = {**core_aten_decompositions(), **get_decompositions(ALSO_DECOMPOSED)}
    return {
        op: rule
        for op, rule in table.items()
        if op not in LOWERINGS and op.overloadpacket not in KEPT_WHOLE
    }


def _split_joint_graph(joint: fx.GraphModule, inputs: Any, **keywords: Any) -> Any:
    fuse_gradients(joint.graph)
    joint.recompile()
    return min_cut_rematerialization_partition(joint, inputs, **keywords)


def _unchanging_inputs() -> set[int]:
    """The parameters and buffers that the graph does not write."""
    context = torch._guards.TracingContext.try_get()
    metadata = context and context.fw_metadata
    return (
        set(metadata.static_input_indices) - set(metadata.mutated_inp_runtime_indices)
        if metadata
        else set()
    )


def aot_arguments(settings: Settings) -> dict[str, Any]:
    def compile_as(
        is_training: bool, is_backward: bool, module: fx.GraphModule, _: Sequence[Any]
    ) -> Any:
        context = torch._guards.TracingContext.try_get()
        metadata = context and context.fw_metadata
        # A training graph returns its results first, and then what it saves for the backward pass.
        saves_from = metadata.num_forward if metadata and is_training and not is_backward else None
        packs = settings.pack_weights and not is_training
        role = Role(is_backward, saves_from, _unchanging_inputs() if packs else set())
        return make_boxed_func(partitioned(module, role, settings))

    return {
        "inference_compiler": functools.partial(compile_as, False, False),
        "fw_compiler": functools.partial(compile_as, True, False),
        "bw_compiler": functools.partial(compile_as, True, True),
        "partition_fn": _split_joint_graph,
        "decompositions": decompositions(),
    }


def compile_graph(
    module: fx.GraphModule,
    inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Any:
    """The entry point. docs/pytorch.md lists the options."""
    tuning = {"tune": True} if mode and mode.startswith("max-autotune") else {}
    return aot_autograd(**aot_arguments(Settings.from_options({**tuning, **(options or {})})))(
        module, inputs
    )
