"""Running a frozen network over many clouds, shared among the workers."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor

from graphter.data.streaming import Clouds
from graphter.errors import DivergedError
from graphter.models.encoder import Encoder
from graphter.models.user_modules import BATCH_NORMS
from graphter.runtime import workers
from graphter.runtime.batches import clouds_at_once
from graphter.runtime.randomness import generator
from graphter.runtime.reporter import Reporter

CALIBRATION_CLOUDS = 512
_CALIBRATION_BATCH = 32


def batch_size(clouds: Clouds, device: torch.device) -> int:
    """Choose how many of these clouds to run at once, when the result does not depend on it."""
    return clouds_at_once(clouds.shape[1], device)


@torch.no_grad()
def in_batches(
    compute: Callable[[Tensor], Tensor], clouds: Clouds, device: torch.device, reporter: Reporter, stage: str
) -> Tensor:
    """Call `compute` on batches of the clouds' indices, and give every worker a row for each cloud, in order."""
    own, size = torch.arange(len(clouds))[workers.share(len(clouds))], batch_size(clouds, device)
    batches, outputs = own.split(size), None
    for place, indices in enumerate(batches):
        output = compute(indices)
        if outputs is None:  # kept singly, each would split a freed block, and the heap would grow by megabytes
            outputs = output.new_empty(len(own), *output.shape[1:])
        outputs[place * size : (place + 1) * size] = output
        reporter.progress(stage, place + 1, len(batches))
    assert outputs is not None  # no clouds make one empty batch
    result = workers.gathered(outputs)
    if not result.isfinite().all():
        raise DivergedError("The network gives NaN or infinity, so it has diverged. Lower the learning rate.")
    return result


@torch.no_grad()
def recalibrated(encoder: Encoder, clouds: Clouds, reporter: Reporter) -> Encoder:
    """Return a frozen copy whose BatchNorm statistics are those of a fixed sample of `clouds`.

    Pretraining leaves statistics that lag behind the weights, and that are half those of moved clouds.
    """
    encoder = copy.deepcopy(encoder).train().requires_grad_(False)
    device = next(encoder.parameters()).device
    norms = {norm: norm.momentum for norm in encoder.modules() if isinstance(norm, BATCH_NORMS)}
    for norm in norms:
        norm.reset_running_stats()
        norm.momentum = None  # a plain average over the batches
    sample = torch.randperm(len(clouds), generator=generator("cpu", "calibration"))[:CALIBRATION_CLOUDS]
    batches = sample.tensor_split(-(-len(sample) // _CALIBRATION_BATCH))
    for done, batch in enumerate(batches, 1):
        encoder(clouds[batch[workers.share(len(batch))]].to(device))
        reporter.progress("recalibrating", done, len(batches))
    for norm, momentum in norms.items():
        norm.momentum = momentum
    return encoder.eval()
