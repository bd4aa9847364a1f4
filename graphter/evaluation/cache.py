"""Keeping a frozen encoder's features between epochs, where they fit."""

import os
from collections.abc import Callable
from pathlib import Path

import psutil
import torch
from torch import Tensor

from graphter.evaluation.features import batch_size
from graphter.models.encoder import Encoder
from graphter.reporter import Reporter

_CONTAINER_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))


def feature_source(encoder: Encoder, clouds: Tensor, keep: bool, reporter: Reporter) -> Callable[[Tensor], Tensor]:
    """A function from shapes' indices to their features (B, N, C). With `keep`, it computes each once if it can."""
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


def spare_bytes(device: torch.device) -> int:
    """What a cache may take. Other trials may be asking at the same moment, so it is a cautious share."""
    if device.type == "cuda":
        free, total = torch.cuda.mem_get_info(device)
        allowed = total * torch.cuda.get_per_process_memory_fraction(device) - torch.cuda.memory_allocated(device)
        return int(min(free, allowed)) // 5
    limits = [text for path in _CONTAINER_LIMITS if path.exists() and (text := path.read_text().strip()).isdigit()]
    memory = min([psutil.virtual_memory().available, *map(int, limits)])
    return int(0.4 * memory * min(1, torch.get_num_threads() / (os.cpu_count() or 1)))
