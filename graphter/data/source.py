"""What every kind of data source offers."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphter.clouds import signatures
from graphter.clouds.geometry import Geometry
from graphter.clouds.ordering import ordered
from graphter.clouds.preprocessing import Resampling, Scaling, Up
from graphter.config.features import Features
from graphter.errors import InputError

SPLITS = ("train", "val", "test")
# Of a shape that was treated: a digest of its geometry, its points before (0 for a mesh), where it lay, its looks,
# and under treatment 2 how many of the cloud's points are its own.
_FACTS = [("key", "<i8"), ("count", "<i8"), ("frame", "<f8", 4)]
DETAILS = {
    1: np.dtype([*_FACTS, ("signature", "<f8", signatures.SIZES[1])]),
    2: np.dtype([*_FACTS, ("signature", "<f8", signatures.SIZES[2]), ("measured", "<i8")]),
}
_POINTS_AT_ONCE = 1 << 20
_POINTS_TO_COMPARE = 64  # of a source that makes as many as asked for

Indices = NDArray[np.int64]
Details = NDArray[np.void]


class Shapes(NamedTuple):
    points: NDArray[np.float32]  # (shapes, N, 3 + attributes)
    parts: NDArray[np.int16] | None  # (shapes, N)


class Source(ABC):
    """Where a data set's clouds are read from. Each layout has a subclass."""

    classes: list[str]  # empty without labels, and then every label is 0
    labels: dict[str, Indices]  # the class of every shape, for each split that the source has
    values: dict[str, NDArray[np.float64]] | None = None  # for regression: every shape's number. There is one class
    features: Features = ()  # the attributes that `read` gives
    part_field: str | None = None  # the field of the files that the parts were read from
    points: int | None  # the points in a stored cloud; None when there are as many as asked for
    stored_points: int | None = None  # in each cloud of the set that these shapes were treated from
    scaling: Scaling  # what a new shape needs, to be like the stored ones
    resample: Resampling = "random"
    treatment: int  # the version of the treatment that its shapes had, or that new ones need
    standard: str | None = None  # the name of the standard set that it is
    up: Up = "z"
    details: dict[str, Details] | None = None  # by split, if the shapes were treated
    test_is_drawn = False  # whether we chose the test split, since the source states none
    skipped: Sequence[str] = ()  # a line for each bad shape that was left out
    passed_over: Sequence[str] = ()  # the files that might be shapes, and were not taken for any

    @abstractmethod
    def read(self, split: str, indices: Indices, points: int) -> Shapes:
        """Read the first `points` points of the shapes at the rising `indices`."""

    @abstractmethod
    def parts(self, split: str) -> set[tuple[int, int]]:
        """Return the pairs of a class and a part id that occur in the split.

        Empty unless every shape has part labels.
        """

    @abstractmethod
    def fingerprint(self) -> str:
        """Changes whenever the training or validation shapes do. The test split plays no part."""

    def offers(self, feature: str) -> bool:
        """Tell whether the shapes seem to have an attribute. Only reading them all would show that each does."""
        return False

    def choose(self, features: Features) -> None:
        """Make `read` give these attributes of a stored set's points."""
        if features:
            raise InputError(f"The {self.standard} shapes have only coordinates. Leave out data.features.")

    def names(self, split: str) -> list[str]:
        return [f"{split}/{index}" for index in range(len(self.labels[split]))]

    def in_blocks(self, split: str, indices: Indices, points: int) -> Iterator[tuple[slice, Shapes]]:
        """Do what `read` does, block by block and in little memory. Each slice is a range of `indices`."""
        size = max(1, _POINTS_AT_ONCE // points)
        for first in range(0, len(indices), size):
            yield slice(first, first + size), self.read(split, indices[first : first + size], points)

    def signatures(self, split: str, indices: Indices, points: int = _POINTS_TO_COMPARE) -> signatures.Signatures:
        """Return what copies of these shapes share.

        `points` counts only for a source that makes as many as asked for.
        """
        if self.details:
            return self.details[split]["signature"][indices]
        points = self.points or (_POINTS_TO_COMPARE if self.treatment == 1 else points)
        blocks = self.in_blocks(split, indices, points)
        clouds = (Geometry(cloud[:, :3].astype(np.float64)) for _, shapes in blocks for cloud in shapes.points)
        found = [
            signatures.signature(each if self.treatment == 1 else ordered(each), self.treatment) for each in clouds
        ]
        return np.reshape(found, (len(indices), signatures.SIZES[self.treatment]))


def contents_of(details: Details) -> Indices:
    """Return digests of the shapes that cover their attributes too, if they were read with any."""
    return details["content" if "content" in (details.dtype.names or ()) else "key"]


def measured_points(details: Details, points: int) -> Indices:
    """Count how many of the first `points` points of these clouds are the shapes' own."""
    counts = details["measured" if "measured" in (details.dtype.names or ()) else "count"]
    return np.where(counts > 0, np.minimum(counts, points), points)
