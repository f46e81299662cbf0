"""PyTorch's own samples of its operators, forward and backward, against eager PyTorch."""

import itertools
import warnings

import pytest
import torch
import torch.nn.functional as F
from kbay import _torch
from kbay._torch import lowering, segment
from kbay._torch.settings import Settings
from torch._functorch.aot_autograd import aot_function
from torch._subclasses.fake_tensor import is_fake
from torch.testing._internal.common_methods_invocations import SampleInput, op_db
from torch.utils import _pytree as pytree

NAMES = """abs acos acosh add addmm all amax amin any arange argmax argmin asin asinh atan atan2
    atanh bitwise_and bitwise_not bitwise_or bitwise_xor bmm cat ceil clamp clone constant_pad_nd
    cos cosh cumsum div.floor_rounding div.no_rounding_mode div.trunc_rounding eq erf exp expand
    expm1 flip floor floor_divide fmod full full_like gather ge gt index_put index_select isinf
    isnan le log log10 log1p log2 log_softmax logical_and logical_not logical_or logical_xor lt
    masked_fill matmul max.reduction_no_dim max.reduction_with_dim maximum mean min.reduction_no_dim
    min.reduction_with_dim minimum mm mul ne neg permute pow prod reciprocal remainder repeat
    reshape round rsqrt scalar_tensor scatter scatter_add select select_scatter sigmoid sign sin
    sinh slice slice_scatter softmax sort split split_with_sizes sqrt squeeze squeeze.multiple sub
    sum t tan tanh to topk transpose tril triu trunc unsqueeze var var_mean view where __getitem__
    __rpow__ native_layer_norm torch.ops.aten._safe_softmax.default native_dropout_backward"""
FUNCTIONAL = """adaptive_avg_pool2d avg_pool2d batch_norm conv1d conv2d conv3d conv_transpose1d
    conv_transpose2d conv_transpose3d cross_entropy embedding gelu group_norm hardtanh layer_norm
    leaky_relu linear max_pool2d nll_loss relu rms_norm scaled_dot_product_attention silu"""
X, IDS = torch.linspace(-4, 5, 24).view(2, 1, 3, 4), torch.tensor([2, 0, -1])
HEADS = torch.linspace(-2, 2, 3 * 2 * 32 * 8).sin().view(3, 1, 2, 32, 8)
aten = torch.ops.aten


def with_gpu_attention(op, *more, **keywords):
    """Eager has these ops only on a GPU, but they can be traced anywhere."""

    def attention(x):
        if is_fake(x):
            return op(*x, *more, is_causal=True, scale=0.5, **keywords)[0]
        return F.scaled_dot_product_attention(*x, is_causal=True, scale=0.5)

    return attention, HEADS


# The overloads that no sample reaches.
CALLS = {
    "bitwise": (lambda x: (x & 6, x | 9, x ^ -3), IDS),
    "scalars": (
        lambda x: (
            x < 1,
            x % 1.5,
            x.fmod(-2),
            2**x,
            x.clamp(-1, 2.5),
            aten.div.Scalar_mode(x, 2, rounding_mode="floor"),
        ),
        X,
    ),
    "views": (
        lambda x: (aten.alias(x), x.squeeze(), x.permute(3, 0, 2, 1).reshape(-1), x.split(3, -1)),
        X,
    ),
    "copy": (
        lambda x: [
            y.copy_(x[0]) for y in (torch.empty(3, 3, 4), torch.empty_strided((1, 3, 4), (1, 1, 3)))
        ],
        X,
    ),
    "unchecked indices": (
        lambda x: (
            aten._unsafe_index(x, [None, None, torch.arange(3) % 2 - 1]),
            aten._unsafe_index_put(x, [None, None, torch.arange(3) % 2], x * 2, True),
        ),
        X,
    ),
    "sorting": (
        lambda x: (
            x.topk(2, 0, largest=False).values,
            x.sort(1, descending=True).values,
            x.sort(dim=0, stable=True),
        ),
        X.view(6, 4).long() % 3,
    ),
    "max_pool2d": (lambda x: F.max_pool2d(x, 2, 1, 1), X),
    "dropout": (
        lambda x: (torch.native_dropout(x, 1.0, True), torch.native_dropout(x, 0.0, True)),
        X,
    ),
    "flash": with_gpu_attention(aten._scaled_dot_product_flash_attention),
    "efficient": with_gpu_attention(aten._scaled_dot_product_efficient_attention, None, True),
    "cudnn": with_gpu_attention(aten._scaled_dot_product_cudnn_attention, None, True),
}
OPS = {op.full_name: op for op in op_db}
TESTED = [*NAMES.split(), *(f"nn.functional.{name}" for name in FUNCTIONAL.split())]
# The largest error, relative to the largest element: the few roundings that a long sum needs.
TOLERANCES = {torch.float64: 1e-11, torch.float32: 2e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}
DTYPES = [torch.float32, torch.float64, torch.bfloat16, torch.int64, torch.uint8, torch.bool]


class AsLowered:
    """Compiles without Dynamo, which only finds the graph, and takes most of the time."""

    def __init__(self, op, sample):
        self.leaves, self.tree = pytree.tree_flatten((sample.input, sample.args, sample.kwargs))
        self.places = [i for i, leaf in enumerate(self.leaves) if isinstance(leaf, torch.Tensor)]
        self.op = op

    def eager(self, *tensors):
        leaves = list(self.leaves)
        for place, tensor in zip(self.places, tensors, strict=True):
            leaves[place] = tensor
        first, args, kwargs = pytree.tree_unflatten(leaves, self.tree)
        # PyTorch would make a view by itself, unless an op of ours reads it.
        return [
            leaf.clone()
            for leaf in pytree.tree_leaves(self.op(first, *args, **kwargs))
            if isinstance(leaf, torch.Tensor)
        ]

    def results(self, function, dtype=None):
        """The outputs, and then the gradients of a randomly weighted sum of them."""
        tensors = [self.leaves[place] for place in self.places]
        tensors = [
            tensor.detach()
            .to(dtype if tensor.is_floating_point() else None, copy=tensor.is_contiguous())
            .requires_grad_(tensor.requires_grad)
            for tensor in tensors
        ]
        outputs = function(*tensors)
        differentiable = [output for output in outputs if output.requires_grad]
        sources = [tensor for tensor in tensors if tensor.requires_grad]
        if not differentiable or not sources:
            return outputs
        random = torch.Generator().manual_seed(1)
        weights = [
            torch.randn(y.shape, generator=random).bfloat16().to(y.dtype) for y in differentiable
        ]
        gradients = torch.autograd.grad(differentiable, sources, weights, materialize_grads=True)
        return [*outputs, *gradients]


def difference(ours, theirs):
    """Why they differ, or an empty string."""
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return f"{ours.dtype}{list(ours.shape)} for {theirs.dtype}{list(theirs.shape)}"
    finite = (
        theirs.detach()[theirs.isfinite()].double().abs()
        if theirs.is_floating_point()
        else torch.zeros(0)
    )
    limit = TOLERANCES.get(theirs.dtype, 0) * max(finite.max().item() if finite.numel() else 0, 1)
    try:
        torch.testing.assert_close(ours, theirs, rtol=0, atol=limit, equal_nan=True)
    except AssertionError as error:
        return " ".join(str(error).split())
    return ""


def compare(op, dtype, most_samples, ran):
    """Returns the differences, and the number of samples that ran."""
    needs_gradient = (
        dtype in op.supported_backward_dtypes("cpu")
        and dtype.is_floating_point
        and op.supports_autograd
    )
    samples = list(op.sample_inputs("cpu", dtype, requires_grad=needs_gradient))
    random_keys = ("dropout_p",)
    samples = [
        sample for sample in samples if not any(sample.kwargs.get(key) for key in random_keys)
    ]
    chosen = (
        samples[:: max(len(samples) // most_samples, 1)][:most_samples] if most_samples else samples
    )
    differences, count = [], 0
    for sample in chosen:
        call = AsLowered(op, sample)
        expected = call.results(call.eager)
        ran["graphs"] = 0
        try:
            found = call.results(aot_function(call.eager, **_torch.aot_arguments(Settings())))
        except Exception:
            # AOTAutograd cannot trace every sample, and then never calls the backend.
            if ran["graphs"]:
                raise
            continue
        count += 1
        for place, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
            if (problem := difference(ours, theirs)) and not is_as_accurate(
                call, place, ours, theirs
            ):
                differences.append(f"result {place} of {sample.summary()}: {problem}")
    return differences, count


def is_as_accurate(call, place, ours, theirs):
    """Eager's own rounding may be the larger, so a result may also match eager's in float64."""
    if not theirs.is_floating_point() or ours.dtype != theirs.dtype or ours.shape != theirs.shape:
        return False
    exact = call.results(call.eager, torch.float64)[place]
    return not difference(ours, exact.to(ours.dtype))


@pytest.fixture
def ran(monkeypatch):
    """Counts the graphs that reach the backend, and collects the ops that its plans have run."""
    seen = {"graphs": 0, "ops": set()}
    partitioned, evaluated = _torch.partitioned, segment.evaluated

    def counting(*arguments):
        seen["graphs"] += 1
        return partitioned(*arguments)

    def recording(call):
        seen["ops"].add(call.node.target)
        return evaluated(call)

    monkeypatch.setattr(_torch, "partitioned", counting)
    monkeypatch.setattr(segment, "evaluated", recording)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield seen


def usual_dtype(op):
    return next(dtype for dtype in DTYPES if dtype in op.supported_dtypes("cpu"))


@pytest.mark.parametrize("name", TESTED)
def test_a_few_samples_match_eager(name, ran):
    differences, count = compare(OPS[name], usual_dtype(OPS[name]), 3, ran)
    assert not differences
    assert count > 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        (name, dtype)
        for name, dtype in itertools.product(TESTED, DTYPES)
        if dtype in OPS[name].supported_dtypes("cpu")
    ],
    ids=str,
)
def test_every_sample_matches_eager(name, dtype, ran):
    differences, count = compare(
        OPS[name], dtype, None if dtype == usual_dtype(OPS[name]) else 6, ran
    )
    assert not differences
    assert count > 0


@pytest.mark.parametrize("name", CALLS)
def test_the_other_overloads_match_eager(name, ran):
    function, x = CALLS[name]
    call = AsLowered(function, SampleInput(x.clone().requires_grad_(x.is_floating_point())))
    found = call.results(aot_function(call.eager, **_torch.aot_arguments(Settings(strict=True))))
    assert not any(map(difference, found, call.results(call.eager)))
    assert ran["ops"]


@pytest.mark.slow
def test_every_lowering_is_reached(ran):
    for name in TESTED:
        compare(OPS[name], usual_dtype(OPS[name]), 12, ran)
    for name in CALLS:
        test_the_other_overloads_match_eager(name, ran)
    assert not " ".join(map(str, lowering.LOWERINGS.keys() - ran["ops"]))
