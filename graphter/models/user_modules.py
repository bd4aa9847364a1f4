"""What a module from a plug-in needs in order to behave like our own."""

from collections.abc import Mapping
from typing import TypeVar

import torch
from torch import Tensor, nn

from graphter.errors import InputError
from graphter.runtime import workers

Network = TypeVar("Network", bound=nn.Module)
BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)


def with_shared_norms(network: Network) -> Network:
    """Make the BatchNorm layers in `network` use all workers' statistics, so that their number does not matter."""
    if not isinstance(network, nn.Module):
        raise InputError(f"A plug-in's encoder, objective or probe must be a torch.nn.Module, not {type(network)}.")
    for module in network.modules():
        module.__class__ = _SHARED.get(type(module), type(module))
    return network


def load_weights(network: nn.Module, state: Mapping[str, Tensor]) -> None:
    """Load a state into `network`. Its buffers take the stored sizes, which may depend on the data of a fit."""
    modules = dict(network.named_modules())
    for name, stored in state.items():
        path, _, last = name.rpartition(".")
        if path in modules and last in modules[path]._buffers:
            own = getattr(modules[path], last)
            if own is None or own.shape != stored.shape:
                setattr(modules[path], last, torch.empty_like(stored, device=None if own is None else own.device))
    network.load_state_dict(state)


class _Shared(nn.modules.batchnorm._BatchNorm):
    def forward(self, input: Tensor) -> Tensor:
        if not self.training or workers.count() == 1:
            return super().forward(input)
        axes, shape, wide = [0, *range(2, input.ndim)], [-1, *[1] * (input.ndim - 2)], input.double()
        count = wide.new_full([self.num_features], input.numel() // self.num_features)
        total, squares, count = workers.summed(torch.stack([wide.sum(axes), wide.square().sum(axes), count]))
        mean, variance = total / count, (squares / count - (total / count).square()).clamp(min=0)
        if self.running_mean is not None and self.running_var is not None and self.num_batches_tracked is not None:
            self.num_batches_tracked += 1
            share = 1 / self.num_batches_tracked.item() if self.momentum is None else self.momentum
            self.running_mean.lerp_(mean.detach().to(self.running_mean), share)
            self.running_var.lerp_((variance * count / (count - 1).clamp(min=1)).detach().to(self.running_var), share)
        values = ((wide - mean.view(shape)) * (variance + self.eps).rsqrt().view(shape)).to(input.dtype)
        return values * self.weight.view(shape) + self.bias.view(shape) if self.affine else values


class SharedBatchNorm1d(_Shared, nn.BatchNorm1d):
    pass


class SharedBatchNorm2d(_Shared, nn.BatchNorm2d):
    pass


class SharedBatchNorm3d(_Shared, nn.BatchNorm3d):
    pass


_SHARED: dict[type, type[nn.Module]] = {
    nn.BatchNorm1d: SharedBatchNorm1d,
    nn.BatchNorm2d: SharedBatchNorm2d,
    nn.BatchNorm3d: SharedBatchNorm3d,
}
