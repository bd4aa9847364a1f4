"""What a module from a plug-in needs in order to behave like our own."""

from collections.abc import Mapping
from itertools import chain

import torch
from torch import Tensor, nn
from torch.nn import functional

from graphter.errors import InputError
from graphter.ops import statistics
from graphter.runtime.norm_groups import grouping_of, own_groups

BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)


def with_shared_norms[Network: nn.Module](network: Network) -> Network:
    """Make the BatchNorm layers in `network` take their statistics as ours do, on any number of workers."""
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
        groups = own_groups(input) if self.training else (input,)
        if groups and len(groups) == 1 and (groups[0].numel() > self.num_features or not self.training):
            return super().forward(input)
        return self._one_by_one(groups) if groups and groups[-1].numel() > self.num_features else self._by_sums(input)

    def _one_by_one(self, groups: tuple[Tensor, ...]) -> Tensor:
        """Let torch normalise each group. With a momentum of 1, it leaves that group's statistics behind."""
        like = next(chain(self.parameters(), self.buffers()), groups[0])
        found = [[like.new_zeros(self.num_features) for _ in range(2)] for _ in groups]
        normalised = [
            functional.batch_norm(group, own[0], own[1], self.weight, self.bias, True, 1.0, self.eps)
            for group, own in zip(groups, found, strict=True)
        ]
        means, variances = (torch.stack(each) for each in zip(*found, strict=True))
        weights = torch.stack([like.new_full((1,), len(group) / sum(map(len, groups))) for group in groups])
        statistics.track(self, means, variances, weights)
        return torch.cat(normalised)

    def _by_sums(self, input: Tensor) -> Tensor:
        grouping, size = grouping_of(input), input.shape[2:].numel()
        wide = input.double().reshape(grouping.parts, len(input) // grouping.parts, self.num_features, size)
        count = wide.new_full((grouping.parts, self.num_features), wide.shape[1] * size)
        totals = grouping.totals(torch.stack([wide.sum((1, 3)), wide.square().sum((1, 3)), count], 1))
        mean, variance = (
            grouping.for_parts(each)[:, None, :, None] for each in statistics.tracked_statistics(self, totals)
        )
        values = ((wide - mean) * (variance + self.eps).rsqrt()).to(input.dtype)
        return (values * self.weight[:, None] + self.bias[:, None] if self.affine else values).reshape(input.shape)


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
