"""What every kind of data source offers."""

from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

SPLITS = ("train", "val", "test")

Indices = NDArray[np.int64]


class Shapes(NamedTuple):
    points: NDArray[np.float32]  # (shapes, N, 3)
    parts: NDArray[np.int16] | None  # (shapes, N)


class Source(Protocol):
    classes: list[str]
    labels: dict[str, Indices]  # the class of every shape, for each split that the source has
    points: int | None  # the points in a stored cloud; None when there are as many as asked for

    def read(self, split: str, indices: Indices, points: int) -> Shapes:
        """The first `points` points of the shapes at the rising `indices`."""

    def parts(self, split: str) -> set[tuple[int, int]]:
        """The pairs of a class and a part id that occur in the split. Empty unless every shape has part labels."""

    def fingerprint(self) -> str:
        """Changes whenever the training or validation shapes do. The test split plays no part."""
