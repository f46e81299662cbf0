"""Replaces backward ops that read saved statistics by ones that need only the forward op's inputs.

Kernelbay's gradients of attention, the norms, pooling and the loss compute their statistics again,
in the same pass over each row. So the forward pass need not store any, and stays one fused kernel.
The functions here define the new ops, and run only if PyTorch has to take one.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx

from .lowering import aten, producer_of, source_of

# PyTorch's fused attention ops. Each has a backward op whose name adds "_backward".
ATTENTION = [
    aten._scaled_dot_product_flash_attention_for_cpu.default,
    aten._scaled_dot_product_flash_attention.default,
    aten._scaled_dot_product_efficient_attention.default,
    aten._scaled_dot_product_cudnn_attention.default,
]
ATTENTION_BACKWARD = [
    getattr(aten, op.overloadpacket.__name__ + "_backward").default for op in ATTENTION
]


def arguments_of(op: Any, args: Sequence[Any], kwargs: Any) -> dict[str, Any]:
    """By the names in the op's schema, without those that have their defaults."""
    return dict(
        zip((argument.name for argument in op._schema.arguments), args, strict=False)
    ) | dict(kwargs)


def attention_backward(
    dy: Any, q: Any, k: Any, v: Any, mask: Any, is_causal: bool, scale: float | None
) -> Any:
    def forward(q: Any, k: Any, v: Any) -> Any:
        return aten._scaled_dot_product_attention_math(
            q, k, v, mask, 0.0, is_causal, scale=scale, enable_gqa=True
        )[0]

    return torch.func.vjp(forward, q, k, v)[1](dy)


def layer_norm_backward(
    dy: Any, x: Any, shape: Any, weight: Any, bias: Any, eps: float, wanted: Any
) -> Any:
    _, mean, scale = aten.native_layer_norm(x, shape, weight, bias, eps)
    return aten.native_layer_norm_backward(dy, x, shape, mean, scale, weight, bias, wanted)


def max_pool2d_backward(dy: Any, x: Any, *window: Any) -> Any:
    return aten.max_pool2d_with_indices_backward(
        dy, x, *window, aten.max_pool2d_with_indices(x, *window)[1]
    )


def cross_entropy_backward(
    dy: Any, logits: Any, ids: Any, reduction: int, ignore_index: int
) -> Any:
    def forward(logits: Any) -> Any:
        return aten.cross_entropy_loss(logits, ids, None, reduction, ignore_index)

    return torch.func.vjp(forward, logits)[1](dy)[0]


def logits_of(log_probabilities: Any) -> fx.Node | None:
    """The operand of a log_softmax over the classes of a matrix, if that is what the node is."""
    node = source_of(log_probabilities)
    is_match = (
        node.target is aten._log_softmax.default
        and node.meta["val"].ndim == 2
        and node.args[1] in (1, -1)
        and not node.args[2]
    )
    return node.args[0] if is_match else None


def _replacement(node: fx.Node) -> tuple[Any, ...] | None:
    """The new function, followed by its arguments."""
    args: Any = node.args
    if node.target in ATTENTION_BACKWARD:
        given = arguments_of(node.target, args, node.kwargs)
        forward = producer_of(given["out"])
        wants_mask_gradient = any(
            user.target is operator.getitem and user.args[1] == 3 and user.users
            for user in node.users
        )
        if given.get("dropout_p") or wants_mask_gradient or forward.target not in ATTENTION:
            return None
        own = arguments_of(forward.target, forward.args, forward.kwargs)
        mask = own.get("attn_mask", own.get("attn_bias"))
        return attention_backward, *args[:4], mask, own.get("is_causal", False), own.get("scale")
    if node.target is aten.native_layer_norm_backward.default:
        forward = producer_of(args[4])
        if forward.target is aten.native_layer_norm.default:
            return layer_norm_backward, *args[:3], *args[5:7], forward.args[4], args[7]
    if node.target is aten.max_pool2d_with_indices_backward.default:
        return max_pool2d_backward, *args[:-1]
    if (
        node.target is aten._log_softmax_backward_data.default
        and args[0].target is aten.nll_loss_backward.default
    ):
        dy, scores, ids, weight, reduction, ignore_index, _ = args[0].args
        logits = logits_of(scores)
        if logits is not None and weight is None and source_of(scores) is source_of(args[1]):
            return cross_entropy_backward, dy, logits, ids, reduction, ignore_index
    return None


def fuse_gradients(joint: fx.Graph) -> None:
    for node in joint.nodes:
        if replacement := _replacement(node):
            node.target, node.args, node.kwargs = replacement[0], replacement[1:], {}
    joint.eliminate_dead_code()
