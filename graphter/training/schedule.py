"""The order of the batches, the optimiser and its learning rate: all functions of the epoch and the step."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from graphter.runtime.randomness import generator


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """The epochs, batches and learning rates of one training."""

    stage: str  # the section of the settings: pretrain or probe
    seed: int
    shapes: int
    epochs: int
    batch_size: int
    optimizer: str
    lr: float
    weight_decay: float
    norm_group: int | None = None  # the clouds that share BatchNorm statistics, unless the whole batch does
    flat: bool = False  # a constant rate, so that no step depends on the run's length
    time_budget: float | None = None  # seconds, after which training ends within its epoch
    allow_single: bool = True  # if not, a last batch of one shape joins the batch before it

    def batches(self, epoch: int, device: torch.device | str = "cpu") -> list[Tensor]:
        """Split an epoch into batches that all workers share, with every shape exactly once."""
        order = torch.randperm(self.shapes, generator=generator("cpu", self.seed, self.stage, "order", epoch))
        batches = list(order.to(device).split(self.batch_size))
        if not self.allow_single and len(batches[-1]) == 1:
            batches[-2:] = [torch.cat(batches[-2:])]
        return batches

    def learning_rate(self, epoch: int, fraction_of_epoch: float) -> float:
        """Stay flat, or follow a cosine down to a hundredth."""
        if self.flat:
            return self.lr
        # The paper's SGD steps its rate once an epoch.
        position = epoch if self.optimizer == "sgd" else epoch + fraction_of_epoch
        return self.lr * (0.01 + 0.99 * (1 + math.cos(math.pi * position / self.epochs)) / 2)

    def make_optimizer(self, parameters: Iterable[nn.Parameter]) -> torch.optim.Optimizer:
        if self.optimizer == "sgd":
            return torch.optim.SGD(parameters, self.lr, momentum=0.9, weight_decay=self.weight_decay, fused=True)
        return torch.optim.AdamW(parameters, self.lr, weight_decay=self.weight_decay, fused=True)
