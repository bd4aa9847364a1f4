"""confusion.json: how often a probe gave each class for each true one, on validation."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphter.errors import DamagedError
from graphter.io.storage import Format, Location, report_damage

MOST_CLASSES = 1000  # in a whole matrix
_CONFUSION, _FILE = Format("graphter.confusion", 1), "confusion.json"

Table = list[list[Any]]  # its first row is the header


class Confusion(NamedTuple):
    """The shapes of each true and predicted class, or the labelled points of each true and predicted part."""

    names: list[str]
    cells: NDArray[np.int64]  # for each pair that occurs: the true and the predicted place in `names`, and its count
    of_parts: bool

    def counts(self) -> NDArray[np.int64]:
        counts = np.zeros((len(self.names), len(self.names)), np.int64)
        counts[self.cells[:, 0], self.cells[:, 1]] = self.cells[:, 2]
        return counts

    def matrix(self) -> Table:
        return [
            ["true \\ predicted", *self.names],
            *([name, *row] for name, row in zip(self.names, self.counts().tolist(), strict=True)),
        ]

    def by_class(self) -> Table:
        """Return each class's size, precision and recall. A share of nothing is None."""
        truth, predicted, counts = self.cells.T
        true, given, right = (
            np.bincount(places, own, len(self.names)).astype(int).tolist()
            for places, own in ((truth, counts), (predicted, counts), (truth, counts * (truth == predicted)))
        )
        rows = zip(self.names, true, given, right, strict=True)
        shares = (
            [name, own, hit / said if said else None, hit / own if own else None] for name, own, said, hit in rows
        )
        return [[*(("part", "points") if self.of_parts else ("class", "shapes")), "precision", "recall"], *shares]


def write_confusion(folder: Location, confusion: Confusion) -> None:
    _CONFUSION.write_json(folder / _FILE, confusion._asdict() | {"cells": confusion.cells.tolist()})


def read_confusion(folder: Location) -> Confusion | None:
    """Return that of the probe in `folder`. A regression has none."""
    try:
        stored = _CONFUSION.read_json(folder / _FILE)
        return Confusion(stored["names"], np.array(stored["cells"], np.int64).reshape(-1, 3), stored["of_parts"])
    except FileNotFoundError:
        return None
    except (DamagedError, KeyError):
        report_damage(folder / _FILE, "The report does without it.")
        return None
