"""Telling users what to lower when a GPU runs out of memory."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from graphter.errors import GpuMemoryError


@contextmanager
def memory_advice(batch_key: str) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise GpuMemoryError(f"The GPU ran out of memory. Lower {batch_key}, data.points or model.width.") from error
