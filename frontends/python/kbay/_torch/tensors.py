"""Lowerings of views, and of ops that create, assemble or index tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from .. import ops
from .._core import Value
from .lowering import (
    VIEWS,
    Call,
    at_least_1d,
    aten,
    cast,
    count_of,
    is_float,
    lowers,
    require,
    zeros_like,
)

Indices = Sequence[Value | None]


@lowers(aten.view.default, aten._unsafe_view.default, into=VIEWS)
def view(call: Call, x: Value, shape: Sequence[int]) -> Any:
    return ops.reshape(x, shape)


@lowers(aten.alias.default, aten.detach.default, into=VIEWS)
@lowers(aten.clone.default, aten._to_copy.default, aten.lift_fresh_copy.default)
def same(call: Call, x: Value, **_: Any) -> Any:
    return x


@lowers(aten.permute.default, into=VIEWS)
def permute(call: Call, x: Value, axes: Sequence[int]) -> Any:
    return ops.permute(x, axes)


@lowers(aten.transpose.int, aten.t.default, into=VIEWS)
def transpose(call: Call, x: Value, first: int = 0, second: int = -1) -> Any:
    axes = list(range(x.ndim))
    if axes:
        axes[first], axes[second] = axes[second], axes[first]
    return ops.permute(x, axes)


@lowers(aten.expand.default, into=VIEWS)
def expand(call: Call, x: Value, shape: Sequence[int], implicit: bool = False) -> Any:
    return x if tuple(shape) == x.shape else ops.broadcast(x, shape)


@lowers(aten.unsqueeze.default, into=VIEWS)
def unsqueeze(call: Call, x: Value, dim: int) -> Any:
    return ops.unsqueeze(x, dim)


@lowers(aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims, into=VIEWS)
def squeeze(call: Call, x: Value, dims: Sequence[int] | int | None = None) -> Any:
    axes = range(x.ndim) if dims is None else [dims] if isinstance(dims, int) else dims
    dropped = {axis % max(x.ndim, 1) for axis in axes}
    return ops.reshape(
        x, [size for axis, size in enumerate(x.shape) if size != 1 or axis not in dropped]
    )


def _range(size: int, start: int | None, end: int | None, step: int) -> range:
    return range(size)[start:end:step]


@lowers(aten.slice.Tensor, into=VIEWS)
def sliced(
    call: Call,
    x: Value,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Any:
    taken = _range(x.shape[dim], start, end, step)
    return (
        x
        if len(taken) == x.shape[dim]
        else ops.slice(x, dim, taken.start, max(taken.stop, taken.start), step)
    )


@lowers(aten.select.int, into=VIEWS)
def select(call: Call, x: Value, dim: int, index: int) -> Any:
    return ops.squeeze(sliced(call, x, dim, index, index + 1 or None), dim)


@lowers(aten.split.Tensor, aten.split_with_sizes.default, into=VIEWS)
def split(call: Call, x: Value, sizes: Sequence[int] | int, dim: int = 0) -> Any:
    if isinstance(sizes, int):
        sizes = [sizes] * len(call.dtypes)
    return [sliced(call, x, dim, sum(sizes[:i]), sum(sizes[: i + 1])) for i in range(len(sizes))]


@lowers(aten.copy.default)
def copy(call: Call, x: Value, values: Value, non_blocking: bool = False) -> Any:
    return expand(call, values, x.shape)


def _filled(call: Call, shape: Sequence[int], value: Any) -> Any:
    return ops.full(list(shape), value, call.dtype)


@lowers(aten.full.default)
def full(call: Call, shape: Sequence[int], value: Any, **_: Any) -> Any:
    return _filled(call, shape, value)


@lowers(aten.full_like.default)
def full_like(call: Call, x: Value, value: Any, **_: Any) -> Any:
    return _filled(call, x.shape, value)


@lowers(aten.scalar_tensor.default)
def scalar_tensor(call: Call, value: Any, **_: Any) -> Any:
    return _filled(call, [], value)


@lowers(aten.empty.memory_format, aten.empty_permuted.default, aten.empty_strided.default)
def empty(call: Call, shape: Sequence[int], *_: Any, **__: Any) -> Any:
    return _filled(call, shape, 0)


@lowers(aten.arange.start_step)
def arange(call: Call, start: float, end: float, step: float = 1, **_: Any) -> Any:
    is_whole = all(isinstance(number, int) for number in (start, end, step))
    require(is_whole or is_float(call.dtype), "integers from bounds that are not")
    return ops.arange(start, end, step, "i64" if is_whole else "f64")


@lowers(aten.cat.default)
def cat(call: Call, parts: Sequence[Value], dim: int = 0) -> Any:
    # PyTorch skips a tensor of the shape [0], whatever the rank of the others.
    kept = [cast(part, call.dtype) for part in parts if part.shape != (0,)] or parts[:1]
    return ops.concat(*kept, axis=dim) if len(kept) > 1 else kept[0]


@lowers(aten.repeat.default)
def repeat(call: Call, x: Value, counts: Sequence[int]) -> Any:
    x = ops.reshape(x, [1] * (len(counts) - x.ndim) + list(x.shape))
    for axis, count in enumerate(counts):
        before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
        if count != 1:
            copies = ops.broadcast(ops.unsqueeze(x, axis), [*before, count, size, *after])
            x = ops.reshape(copies, [*before, count * size, *after])
    return x


@lowers(aten.constant_pad_nd.default)
def pad(call: Call, x: Value, counts: Sequence[int], value: float = 0) -> Any:
    before, after = ([*counts[side::2], *[0] * x.ndim][: x.ndim][::-1] for side in (0, 1))
    for axis in range(x.ndim):
        x = sliced(call, x, axis, max(-before[axis], 0), min(after[axis], 0) or None)
    return ops.pad(
        x,
        before=[max(count, 0) for count in before],
        after=[max(count, 0) for count in after],
        value=value,
    )


@lowers(aten.flip.default)
def flip(call: Call, x: Value, dims: Sequence[int]) -> Any:
    return ops.flip(x, dims) if dims and x.ndim else x


@lowers(aten.tril.default, aten.triu.default)
def triangle(call: Call, x: Value, diagonal: int = 0) -> Any:
    return ops.call("tril" if call.node.target is aten.tril.default else "triu", x, diagonal)


@lowers(aten.slice_scatter.default)
def slice_scatter(
    call: Call,
    x: Value,
    values: Value,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Any:
    taken = _range(x.shape[dim], start, end, step)
    values = cast(values, x.dtype)
    if len(taken) in (0, x.shape[dim]):
        return values if taken else x
    if step != 1:
        return ops.index_copy(x, ops.arange(taken.start, taken.stop, step), values, axis=dim)
    parts = sliced(call, x, dim, 0, taken.start), values, sliced(call, x, dim, taken.stop)
    return ops.concat(*(part for part in parts if part.shape[dim]), axis=dim)


@lowers(aten.select_scatter.default)
def select_scatter(call: Call, x: Value, values: Value, dim: int, index: int) -> Any:
    return slice_scatter(call, x, ops.unsqueeze(values, dim), dim, index, index + 1 or None)


@lowers(aten.embedding.default)
def embedding(
    call: Call,
    table: Value,
    ids: Value,
    padding_idx: int = -1,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Any:
    return ops.embedding(table, ids)


@lowers(aten.embedding_dense_backward.default)
def embedding_backward(
    call: Call, dy: Value, ids: Value, rows: int, padding_idx: int, scale_grad_by_freq: bool
) -> Any:
    ids, dy = ops.reshape(ids, [count_of(ids)]), ops.reshape(dy, [count_of(ids), dy.shape[-1]])
    if scale_grad_by_freq:
        uses = ops.index_add(ops.zeros([rows]), ids, ops.ones(ids.shape))
        dy = cast(dy / ops.unsqueeze(ops.index_select(uses, ids), 1), dy.dtype)
    if padding_idx >= 0:
        dy = ops.where(ops.unsqueeze(ids, 1) == padding_idx, 0, dy)
    return ops.index_add(zeros_like(dy, [rows, dy.shape[1]]), ids, dy)


@lowers(aten.index_select.default)
def index_select(call: Call, x: Value, dim: int, index: Value) -> Any:
    taken = ops.index_select(at_least_1d(x), at_least_1d(index), axis=dim)
    return taken if x.ndim else ops.reshape(taken, [])


@lowers(aten.gather.default)
def gather(call: Call, x: Value, dim: int, index: Value, sparse_grad: bool = False) -> Any:
    if count_of(index) == 0:
        return zeros_like(x, index.shape)
    return ops.reshape(ops.gather(at_least_1d(x), at_least_1d(index), axis=dim), index.shape)


@lowers(aten.scatter.src, aten.scatter.value, aten.scatter_add.default)
def scatter(call: Call, x: Value, dim: int, index: Value, values: Value | float) -> Any:
    if count_of(index) == 0:
        return x
    index = at_least_1d(index)
    part = at_least_1d(values) if isinstance(values, Value) else _filled(call, index.shape, values)
    for axis, size in enumerate(index.shape):
        part = sliced(call, part, axis, 0, size)
    name = "scatter_add" if call.node.target is aten.scatter_add.default else "scatter"
    return ops.reshape(ops.call(name, at_least_1d(x), index, part, axis=dim), x.shape)


class _AdvancedIndex:
    """NumPy's advanced indexing, as one index into the indexed axes, which are merged into one."""

    def __init__(self, x: Value, indices: Indices) -> None:
        given = {axis: index for axis, index in enumerate(indices) if index is not None}
        require(
            all(index.dtype in ("i64", "i32") for index in given.values()), "a mask as an index"
        )
        others = [axis for axis in range(x.ndim) if axis not in given]
        # The result has the index's axes in place of adjacent indexed axes, and else in front.
        self.axis = min(given) if max(given) - min(given) + 1 == len(given) else 0
        self.order = [*others[: self.axis], *given, *others[self.axis :]]
        before, after = (
            [x.shape[axis] for axis in part] for part in (others[: self.axis], others[self.axis :])
        )
        flat: Any = 0
        is_valid: Any = True
        for axis, index in given.items():
            size = x.shape[axis]
            flat = flat * size + ops.where(index < 0, cast(index, "i64") + size, index)
            is_valid = is_valid & (index >= -size) & (index < size)
        # -1 is out of range, so the kernel reports it.
        self.index = ops.reshape(ops.where(is_valid, flat, -1), [count_of(flat)])
        self.merged = ops.reshape(
            ops.permute(x, self.order),
            [*before, math.prod(x.shape[axis] for axis in given), *after],
        )
        self.merged_result = [*before, count_of(flat), *after]
        self.result = [*before, *flat.shape, *after]


@lowers(aten.index.Tensor, aten._unsafe_index.Tensor)
def indexed(call: Call, x: Value, indices: Indices) -> Any:
    at = _AdvancedIndex(x, indices)
    return ops.reshape(ops.index_select(at.merged, at.index, axis=at.axis), at.result)


@lowers(aten.index_put.default, aten._unsafe_index_put.default)
def index_put(
    call: Call, x: Value, indices: Indices, values: Value, accumulate: bool = False
) -> Any:
    mask = indices[0]
    if len(indices) == 1 and mask is not None and mask.dtype == "bool" and count_of(values) == 1:
        value = cast(ops.reshape(values, []), x.dtype)
        return ops.where(
            ops.reshape(mask, [*mask.shape, *[1] * (x.ndim - mask.ndim)]),
            x + value if accumulate else value,
            x,
        )
    at = _AdvancedIndex(x, indices)
    values = ops.reshape(values, values.shape[max(values.ndim - len(at.result), 0) :])
    values = ops.reshape(ops.broadcast(cast(values, x.dtype), at.result), at.merged_result)
    written = ops.call(
        "index_add" if accumulate else "index_copy", at.merged, at.index, values, axis=at.axis
    )
    return ops.permute(
        ops.reshape(written, [x.shape[axis] for axis in at.order]),
        [at.order.index(axis) for axis in range(x.ndim)],
    )
