"""One optimiser step over all workers. It never waits for a GPU."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from graphter.models.user_modules import BATCH_NORMS
from graphter.ops import backend_name
from graphter.runtime import workers
from graphter.runtime.norm_groups import Groups, in_groups
from graphter.runtime.randomness import BatchNoise, derive_seed, seeded
from graphter.training.cuda_graph import Outputs, Replayed
from graphter.training.schedule import Schedule

Losses = Callable[[Tensor, BatchNoise], Tensor]
FLAGS = 4


class Step:
    """Runs one optimiser step on all workers.

    Beside what the losses exchange, it takes one all-reduce: of the loss, the gradients, BatchNorm's running
    statistics, and a few flags.

    Args:
        losses: Maps this worker's shape indices, of which there may be none, and its noise to a loss for each shape.
        on_device: Whether the data and the indices are on the network's device, and nothing is needed from the host.
    """

    def __init__(self, network: nn.Module, losses: Losses, schedule: Schedule, on_device: bool) -> None:
        self._losses, self._schedule = losses, schedule
        self._parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        self.device = self._parameters[0].device
        self.index_device = self.device if on_device else torch.device("cpu")
        self.optimizer = schedule.make_optimizer(self._parameters)
        self._generator = torch.Generator(self.device)
        # torch's own kernels are long enough already, and only NCCL's collectives can be recorded.
        replays = self.index_device.type == "cuda" and backend_name(self.device) == "triton" and workers.use_no_host()
        self._replayed = Replayed(self._generator) if replays else None
        norms = (each for each in network.modules() if isinstance(each, BATCH_NORMS) and schedule.norm_group)
        self._running = [each for norm in norms for each in (norm.running_mean, norm.running_var) if each is not None]
        if workers.count() > 1:
            shapes = [torch.Size(), *(each.shape for each in (*self._parameters, *self._running)), torch.Size([FLAGS])]
            self._message = self._parameters[0].new_zeros(sum(shape.numel() for shape in shapes))
            pieces = self._message.split([shape.numel() for shape in shapes])
            *self._pieces, self._flags = (piece.view(shape) for piece, shape in zip(pieces, shapes, strict=True))

    def __call__(self, batch: Tensor, epoch: int, step: int, steps: int, flags: Sequence[bool] = ()) -> Tensor:
        """Take one optimiser step on all workers. The batch's summed loss that it returns holds only until the next."""
        loss_sum, *gradients = self.differentiate(batch, epoch, step, flags)
        for parameter, gradient in zip(self._parameters, gradients, strict=True):
            parameter.grad = gradient
        for group in self.optimizer.param_groups:
            group["lr"] = self._schedule.learning_rate(epoch, step / steps)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss_sum

    def raised_flags(self) -> list[bool]:
        """Tell for each of the last step's `flags` whether any of several workers raised it."""
        return self._flags.bool().tolist()

    def differentiate(self, batch: Tensor, epoch: int, step: int, flags: Sequence[bool] = ()) -> Outputs:
        """Run the forward and backward pass alone, and return the summed loss, then each parameter's gradient."""
        self._generator.manual_seed(derive_seed(self._schedule.seed, self._schedule.stage, epoch, step))
        if self._replayed:
            outputs = self._replayed(self._own_part, batch)
        else:  # a plug-in may draw from torch's own generator, as nn.Dropout does. A resumed run must draw the same
            with seeded(self._schedule.seed, self._schedule.stage, epoch, step, workers.rank()):
                outputs = self._own_part(batch)
        if workers.count() == 1:
            return outputs
        self._flags.zero_()
        for place in (place for place, is_raised in enumerate(flags) if is_raised):
            self._flags[place].fill_(1)
        workers.add_up(self._message)
        if self._running:
            torch._foreach_copy_(self._running, self._pieces[len(outputs) :])
        return outputs

    def _own_part(self, batch: Tensor) -> Outputs:
        groups = Groups(len(batch), self._schedule.norm_group) if self._schedule.norm_group else None
        share = groups.share if groups else workers.share(len(batch))
        with in_groups(groups):
            loss_sum = self._losses(batch[share], BatchNoise(self._generator, len(batch), share, batch)).sum()
        gradients = torch.autograd.grad(loss_sum / len(batch), self._parameters, materialize_grads=True)
        if workers.count() == 1:
            return loss_sum.detach(), *(gradient.contiguous() for gradient in gradients)
        torch._foreach_copy_(self._pieces, [loss_sum.detach(), *gradients, *self._running])
        if self._running:  # each worker has moved them towards its own groups', from the same start
            torch._foreach_mul_(self._pieces[1 + len(gradients) :], (share.stop - share.start) / len(batch))
        return tuple(self._pieces[: 1 + len(gradients)])
