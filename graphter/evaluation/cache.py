"""Keeping a frozen encoder's features between epochs, where they fit."""

from collections.abc import Callable

import torch
from torch import Tensor

from graphter.data.streaming import Clouds
from graphter.evaluation.features import batch_size
from graphter.models.encoder import Encoder
from graphter.runtime.memory import spare_bytes
from graphter.runtime.reporter import Reporter


def feature_source(encoder: Encoder, clouds: Clouds, keep: bool, reporter: Reporter) -> Callable[[Tensor], Tensor]:
    """Return a function from shapes' indices to their features (B, N, C).

    With `keep`, it computes each once if it can.
    """
    weights = next(encoder.parameters())
    shape = (*clouds.shape[:2], encoder.channels)

    def compute(indices: Tensor) -> Tensor:
        return encoder(clouds[indices].to(weights.device))

    if not keep or feature_bytes(encoder, *clouds.shape[:2]) > spare_bytes(weights.device):
        return compute
    kept = weights.new_empty(shape)
    batches = torch.arange(len(clouds)).split(batch_size(clouds, weights.device))
    for done, indices in enumerate(batches, 1):
        kept[indices] = compute(indices)
        reporter.progress("keeping features", done, len(batches))
    return lambda indices: kept[indices]


def feature_bytes(encoder: Encoder, clouds: int, points: int) -> int:
    return clouds * points * encoder.channels * next(encoder.parameters()).element_size()
