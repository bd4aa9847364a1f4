"""Clouds that stay on the disk, because they would not fit in memory."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from graphter.data.source import Indices


@dataclass(frozen=True)
class StreamedClouds:
    """Clouds that stay on the disk. Indexing reads them, and gives what the tensor of all of them would."""

    read: Callable[[Indices], NDArray[np.float32]]  # for rising rows
    rows: Indices
    points: int
    channels: int = 3

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.rows), self.points, self.channels

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, indices: Tensor | slice) -> Tensor:
        rows = self.rows[indices if isinstance(indices, slice) else indices.cpu().numpy()]
        rising, places = np.unique(rows, return_inverse=True)
        return torch.from_numpy(self.read(rising)[places])


Clouds = Tensor | StreamedClouds


def chosen(clouds: Clouds, indices: Tensor) -> Clouds:
    """Without reading them."""
    return clouds[indices] if isinstance(clouds, Tensor) else replace(clouds, rows=clouds.rows[indices.numpy()])
