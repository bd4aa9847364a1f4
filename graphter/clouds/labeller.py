"""What the writers of labels are given."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from graphter.clouds.fields import PART, plain
from graphter.clouds.geometry import NO_PART, Indices, Points


class Labeller(NamedTuple):
    """A model's parts for one shape."""

    parts_at: Callable[[Points], Indices]  # for places in the file's coordinates
    field: str | None = None  # what the training files called their labels

    def __call__(self, points: ArrayLike) -> NDArray[np.int32]:
        """Return each point's part, or NO_PART where it has no coordinates."""
        points = np.asarray(points, np.float64)
        found, finite = np.full(len(points), NO_PART, np.int32), np.isfinite(points).all(1)
        found[finite] = self.parts_at(points[finite])
        return found

    def name_among(self, names: Iterable[str]) -> str:
        """Choose the field to write: the training files' if this one has it too, and otherwise `label`."""
        known = {plain(name): name for name in names if not name.isdecimal()}
        return known.get(plain(self.field or PART), known.get(PART, PART))


def with_fields(records: NDArray[Any], fields: dict[str, NDArray[Any]]) -> NDArray[Any]:
    """Return packed records with these fields, each in the place of one of its name or else at the end."""
    columns = {name: records[name] for name in records.dtype.names or ()} | fields
    result = np.empty(records.shape, [(name, own.dtype, own.shape[records.ndim :]) for name, own in columns.items()])
    for name, own in columns.items():
        result[name] = own
    return result
