"""One optimiser step over all workers. It never waits for a GPU."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from graphter.ops import backend_name
from graphter.runtime import workers
from graphter.runtime.randomness import BatchNoise, derive_seed, seeded
from graphter.training.cuda_graph import Outputs, Replayed
from graphter.training.schedule import Schedule

Losses = Callable[[Tensor, BatchNoise], Tensor]


class Step:
    """Runs one optimiser step on all workers.

    `losses` maps this worker's shape indices and noise to a loss for each shape; there may be none.

    With `on_device`, its data and the indices are on the network's device, and it needs nothing from the host.
    """

    def __init__(self, network: nn.Module, losses: Losses, schedule: Schedule, on_device: bool) -> None:
        self._losses, self._schedule = losses, schedule
        self._parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        self.device = self._parameters[0].device
        self.index_device = self.device if on_device else torch.device("cpu")
        self.optimizer = schedule.make_optimizer(self._parameters)
        self._generator = torch.Generator(self.device)
        alone_on_a_gpu = self.index_device.type == "cuda" and workers.count() == 1
        replays = alone_on_a_gpu and backend_name(self.device) == "triton"  # torch's kernels are long enough already
        self._work = Replayed(self._differentiate, self._generator) if replays else self._differentiate

    def __call__(self, batch: Tensor, epoch: int, step: int, steps: int) -> Tensor:
        """Take one optimiser step on all workers. The batch's summed loss that it returns holds only until the next."""
        loss_sum, *gradients = self.differentiate(batch, epoch, step)
        for parameter, gradient in zip(self._parameters, gradients, strict=True):
            parameter.grad = gradient
        for group in self.optimizer.param_groups:
            group["lr"] = self._schedule.learning_rate(epoch, step / steps)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss_sum

    def differentiate(self, batch: Tensor, epoch: int, step: int) -> Outputs:
        """Run the forward and backward pass alone, and return the summed loss, then each parameter's gradient."""
        self._generator.manual_seed(derive_seed(self._schedule.seed, self._schedule.stage, epoch, step))
        if isinstance(self._work, Replayed):
            return self._work(batch)
        # A plug-in may draw from torch's own generator, as nn.Dropout does. A resumed run must draw the same.
        with seeded(self._schedule.seed, self._schedule.stage, epoch, step, workers.rank()):
            return self._work(batch)

    def _differentiate(self, batch: Tensor) -> Outputs:
        share = workers.share(len(batch))
        loss_sum = self._losses(batch[share], BatchNoise(self._generator, len(batch), share)).sum()
        gradients = torch.autograd.grad(loss_sum / len(batch), self._parameters, materialize_grads=True)
        parts = [loss_sum.detach(), *(gradient.contiguous() for gradient in gradients)]
        if workers.count() == 1:
            return tuple(parts)
        totals = workers.summed(torch.cat([part.flatten() for part in parts])).split([part.numel() for part in parts])
        return tuple(total.view_as(part).clone() for total, part in zip(totals, parts, strict=True))
