"""A running average of a network's weights, which does the work of a decaying learning rate at any step."""

import copy

import torch
from torch import Tensor, nn

_MEMORY = 9  # the average lags behind by about a tenth of the steps so far


class RunningAverage:
    """Keeps `module`, a copy of `trained` whose weights are the average of those after each step.

    Later steps count for more (polynomial-decay averaging: Shamir and Zhang, 2013).
    """

    def __init__(self, trained: nn.Module) -> None:
        self.module = copy.deepcopy(trained)
        self._averaged, self._followed = _values(self.module), _values(trained)

    @torch.no_grad()
    def update(self, steps_before: int) -> None:
        torch._foreach_lerp_(self._averaged, self._followed, _MEMORY / (steps_before + _MEMORY))


def _values(module: nn.Module) -> list[Tensor]:
    return [values for values in (*module.parameters(), *module.buffers()) if values.is_floating_point()]
