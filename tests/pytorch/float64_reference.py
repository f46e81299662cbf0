"""A model's true results, which its f32 runs are measured against."""

import copy

import torch
import torch.nn.functional as F
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree


class WithoutFloat32(TorchFunctionMode):
    """transformers computes its losses and some norms in f32, whatever the model's dtype."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        args, kwargs = pytree.tree_map(
            lambda x: torch.float64 if x is torch.float32 else x, (args, kwargs or {})
        )
        return (torch.Tensor.double if function is torch.Tensor.float else function)(
            *args, **kwargs
        )


def record_branches(model):
    """Returns a list that a run fills with what decides each ReLU and each max pooling."""
    branches = []
    for module in model.modules():
        if isinstance(module, nn.ReLU):
            module.register_forward_hook(lambda _, x, y: branches.append(y > 0))
        elif isinstance(module, nn.MaxPool2d):
            module.register_forward_hook(lambda _, x, y: branches.append(x[0].detach()))
    return branches


class Float64(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = copy.deepcopy(model).double()

    def follow(self, branches):
        """Rounding decides a ReLU whose input is nearly 0, and a single one can move a gradient by
        1%. So the reference has to take the same branches as the run that it judges."""

        def pooled(pool, x, y):
            window = pool.kernel_size, pool.stride, pool.padding
            _, places = F.max_pool2d(branches.pop(0), *window, return_indices=True)
            return x[0].flatten(2).gather(2, places.flatten(2)).view_as(y)

        for module in self.modules():
            if isinstance(module, nn.ReLU):
                module.inplace = False
                module.register_forward_hook(lambda _, x, y: x[0] * branches.pop(0))
            elif isinstance(module, nn.MaxPool2d):
                module.register_forward_hook(pooled)

    def forward(self, **given):
        with WithoutFloat32():
            return self.model(
                **{name: x.double() if x.is_floating_point() else x for name, x in given.items()}
            )
