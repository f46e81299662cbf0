"""Lowerings of matrix products, convolution, pooling, the norms, attention and the loss."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from .. import ops
from .._core import Value
from . import fusion
from .lowering import Call, aten, cast, count_of, lowers, pulled_back, require, widened, zeros_like

Sizes = Sequence[int]
NO_REDUCTION, MEAN = 0, 1


@lowers(aten.mm.default, aten.bmm.default)
def matmul(call: Call, a: Value, b: Value) -> Any:
    return a @ b


@lowers(aten.addmm.default)
def addmm(call: Call, bias: Value, a: Value, b: Value, beta: float = 1, alpha: float = 1) -> Any:
    product = a @ b if alpha == 1 else (a @ b) * alpha
    return product if beta == 0 else product + (bias if beta == 1 else bias * beta)


def _per_channel(x: Value, rank: int) -> Any:
    return ops.reshape(x, [x.shape[0], *[1] * (rank - 2)])


def _for_each_axis(values: Sizes, x: Value) -> list[int]:
    return list(values) * (x.ndim - 2 if len(values) == 1 else 1)


@lowers(aten.convolution.default)
def convolution(
    call: Call,
    x: Value,
    w: Value,
    bias: Value | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: int,
) -> Any:
    window = {
        "stride": _for_each_axis(stride, x),
        "padding": _for_each_axis(padding, x),
        "dilation": _for_each_axis(dilation, x),
        "groups": groups,
    }
    y = (
        ops.conv_transpose(x, w, output_padding=_for_each_axis(output_padding, x), **window)
        if transposed
        else ops.conv(x, w, **window)
    )
    return y if bias is None else y + _per_channel(bias, x.ndim)


@lowers(aten.convolution_backward.default)
def convolution_backward(
    call: Call,
    dy: Value,
    x: Value,
    w: Value,
    bias_sizes: Any,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: int,
    wanted: Sequence[bool],
) -> Any:
    db = ops.sum(dy, axes=[0, *range(2, x.ndim)])
    if x.ndim == 4 and not transposed:
        window = {
            "stride": _for_each_axis(stride, x),
            "padding": _for_each_axis(padding, x),
            "dilation": _for_each_axis(dilation, x),
            "groups": groups,
        }
        return (
            ops.conv2d_input_grad(dy, w, size=x.shape[2:], **window),
            ops.conv2d_weight_grad(x, dy, kernel_size=w.shape[2:], **window),
            db,
        )
    # The barriers keep the two gradients apart if one operand was computed from the other.
    x, w = ops.barrier(x), ops.barrier(w)
    y = convolution(call, x, w, None, stride, padding, dilation, transposed, output_padding, groups)
    return pulled_back(dy, y, x), pulled_back(dy, y, w), db


def _batched(x: Value) -> Any:
    return x if x.ndim == 4 else ops.unsqueeze(x, 0)


def _like_image(y: Value, x: Value) -> Any:
    return y if x.ndim == 4 else ops.squeeze(y, 0)


def _pool_window(
    kernel: Sizes,
    stride: Sizes = (),
    padding: Sizes = (0,),
    dilation: Sizes = (1,),
    ceil_mode: bool = False,
) -> dict[str, Any]:
    given = {
        "kernel_size": kernel,
        "stride": stride or kernel,
        "padding": padding,
        "dilation": dilation,
    }
    return {name: [values[0], values[-1]] for name, values in given.items()} | {
        "ceil_mode": ceil_mode
    }


@lowers(aten.max_pool2d_with_indices.default)
def max_pool2d(call: Call, x: Value, *window: Any) -> Any:
    return _like_image(ops.max_pool2d(_batched(x), **_pool_window(*window)), x), None


@lowers(fusion.max_pool2d_backward)
def max_pool2d_backward(call: Call, dy: Value, x: Value, *window: Any) -> Any:
    return _like_image(ops.max_pool2d_grad(_batched(dy), _batched(x), **_pool_window(*window)), x)


def _average_window(
    kernel: Sizes,
    stride: Sizes = (),
    padding: Sizes = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor: int | None = None,
) -> dict[str, Any]:
    require(divisor is None, "divisor_override")
    return _pool_window(kernel, stride, padding, ceil_mode=ceil_mode) | {
        "dilation": None,
        "count_include_pad": count_include_pad,
    }


@lowers(aten.avg_pool2d.default)
def avg_pool2d(call: Call, x: Value, *window: Any) -> Any:
    return _like_image(ops.avg_pool2d(_batched(x), **_average_window(*window)), x)


@lowers(aten.avg_pool2d_backward.default)
def avg_pool2d_backward(call: Call, dy: Value, x: Value, *window: Any) -> Any:
    return _like_image(
        ops.avg_pool2d_grad(_batched(dy), _batched(x), **_average_window(*window)), x
    )


def _even_window(x: Value, size: Sizes) -> list[int]:
    require(
        all(own and part and own % part == 0 for own, part in zip(x.shape[-2:], size, strict=True)),
        "windows of unequal sizes",
    )
    return [x.shape[-2] // size[0], x.shape[-1] // size[1]]


@lowers(aten._adaptive_avg_pool2d.default)
def adaptive_avg_pool2d(call: Call, x: Value, size: Sizes) -> Any:
    return avg_pool2d(call, x, _even_window(x, size))


@lowers(aten._adaptive_avg_pool2d_backward.default)
def adaptive_avg_pool2d_backward(call: Call, dy: Value, x: Value) -> Any:
    return avg_pool2d_backward(call, dy, x, _even_window(x, dy.shape[-2:]))


@lowers(aten._native_batch_norm_legit_no_training.default)
def batch_norm(
    call: Call,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value,
    variance: Value,
    momentum: float,
    eps: float,
) -> Any:
    nothing = ops.zeros([0])
    return ops.batch_norm(x, mean, variance, scale=weight, bias=bias, eps=eps), nothing, nothing


def _statistics(rows: Value, eps: float, shape: Sizes) -> tuple[Any, Any]:
    """The mean and the inverse deviation. A plan computes them only if something reads them."""
    rows = widened(rows)
    return ops.reshape(ops.mean(rows, axes=[-1]), shape), ops.reshape(
        ops.rsqrt(ops.var(rows, axes=[-1], correction=0) + eps), shape
    )


def _as_rows(x: Value, shape: Sizes) -> Any:
    return ops.reshape(x, [*x.shape[: x.ndim - len(shape)], math.prod(shape)])


def _norm_scale(weight: Value | None, x: Value, shape: Sizes) -> Any:
    return ops.ones([math.prod(shape)], x.dtype) if weight is None else _as_rows(weight, shape)


@lowers(aten.native_layer_norm.default)
def layer_norm(
    call: Call, x: Value, shape: Sizes, weight: Value | None, bias: Value | None, eps: float
) -> Any:
    rows = _as_rows(x, shape)
    y = ops.layer_norm(
        rows,
        _norm_scale(weight, x, shape),
        bias=None if bias is None else _as_rows(bias, shape),
        eps=eps,
    )
    return ops.reshape(y, x.shape), *_statistics(rows, eps, [*rows.shape[:-1], *[1] * len(shape)])


@lowers(fusion.layer_norm_backward)
def layer_norm_backward(
    call: Call,
    dy: Value,
    x: Value,
    shape: Sizes,
    weight: Value | None,
    bias: Any,
    eps: float,
    wanted: Any,
) -> Any:
    dy = _as_rows(dy, shape)
    dx, terms = ops.layer_norm_grad(dy, _as_rows(x, shape), _norm_scale(weight, x, shape), eps=eps)
    if dy.shape[-1] == 1:
        dx = dx * 0  # it is exactly that, and 1 / sqrt(eps) would magnify the rounding
    sums = (
        ops.sum(each, axes=list(range(dy.ndim - 1))) if dy.ndim > 1 else each
        for each in (terms, widened(dy))
    )
    return ops.reshape(dx, x.shape), *(ops.reshape(total, shape) for total in sums)


@lowers(aten.native_group_norm.default)
def group_norm(
    call: Call,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    batch: int,
    channels: int,
    pixels: int,
    groups: int,
    eps: float,
) -> Any:
    rows = ops.reshape(x, [batch, groups, channels // groups * pixels])
    return ops.group_norm(x, groups, scale=weight, bias=bias, eps=eps), *_statistics(
        rows, eps, [batch, groups]
    )


def _masking(q: Value, k: Value, mask: Any, is_causal: bool, scale: float | None) -> dict[str, Any]:
    """PyTorch aligns a causal mask with the first key, and Kernelbay with the last."""
    if is_causal and q.shape[2] != k.shape[2]:
        is_seen = ops.tril(ops.full([q.shape[2], k.shape[2]], True, "bool"))
        mask, is_causal = is_seen if mask is None else ops.where(is_seen, mask, -math.inf), False
    return {"mask": mask, "causal": is_causal, "scale": scale}


@lowers(*fusion.ATTENTION)
def attention(call: Call, *args: Any, **kwargs: Any) -> Any:
    given = fusion.arguments_of(call.node.target, args, kwargs)
    require(not given.get("dropout_p"), "dropout inside fused attention")
    q, k, v = args[:3]
    masking = _masking(
        q,
        k,
        given.get("attn_mask", given.get("attn_bias")),
        given.get("is_causal", False),
        given.get("scale"),
    )
    return [ops.attention(q, k, v, **masking)]


@lowers(fusion.attention_backward)
def attention_backward(
    call: Call,
    dy: Value,
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None,
    is_causal: bool,
    scale: float | None,
) -> Any:
    return ops.attention_grad(dy, q, k, v, **_masking(q, k, mask, is_causal, scale))


def _loss_weights(ids: Value, weight: Value | None, ignore_index: int, dtype: str) -> Any:
    is_counted = ids != ignore_index
    if weight is None:
        return widened(cast(is_counted, dtype))
    return ops.where(
        is_counted, widened(ops.index_select(weight, ops.where(is_counted, ids, 0))), 0
    )


@lowers(aten.nll_loss_forward.default)
def nll_loss(
    call: Call, scores: Value, ids: Value, weight: Value | None, reduction: int, ignore_index: int
) -> Any:
    rows, flat_ids = (
        ops.reshape(scores, [count_of(ids), scores.shape[-1]]),
        ops.reshape(ids, [count_of(ids)]),
    )
    weights = _loss_weights(flat_ids, weight, ignore_index, scores.dtype)
    logits = call.value_of(fusion.logits_of(call.node.args[0]))
    if logits is not None and weight is None:
        losses = ops.cross_entropy(logits, flat_ids, ignore_index=ignore_index, reduce=False)
    else:
        is_counted = flat_ids != ignore_index
        own = ops.squeeze(
            ops.gather(rows, ops.unsqueeze(ops.where(is_counted, flat_ids, 0), 1), axis=1), 1
        )
        losses = ops.where(is_counted, -widened(own) * weights, 0)
    total = ops.sum(weights)
    if reduction == NO_REDUCTION:
        return ops.reshape(losses, ids.shape), total if scores.ndim == 1 else zeros_like(total)
    return ops.sum(losses) / total if reduction == MEAN else ops.sum(losses), total


@lowers(aten.nll_loss_backward.default)
def nll_loss_backward(
    call: Call,
    dy: Value,
    scores: Value,
    ids: Value,
    weight: Value | None,
    reduction: int,
    ignore_index: int,
    total: Value,
) -> Any:
    flat_ids = ops.reshape(ids, [count_of(ids)])
    each = -widened(dy) * _loss_weights(flat_ids, weight, ignore_index, scores.dtype)
    is_own = ops.unsqueeze(ops.where(flat_ids != ignore_index, flat_ids, -1), 1) == ops.arange(
        scores.shape[-1]
    )
    return ops.reshape(
        ops.where(is_own, ops.unsqueeze(each / total if reduction == MEAN else each, 1), 0),
        scores.shape,
    )


@lowers(fusion.cross_entropy_backward)
def cross_entropy_backward(
    call: Call, dy: Value, logits: Value, ids: Value, reduction: int, ignore_index: int
) -> Any:
    dy = widened(dy)
    if reduction == MEAN:
        dy = dy / ops.sum(_loss_weights(ids, None, ignore_index, logits.dtype))
    return ops.cross_entropy_grad(
        ops.broadcast(dy, ids.shape), logits, ids, ignore_index=ignore_index
    )
