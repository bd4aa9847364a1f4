"""A source with the `data` settings applied: the splits that training and evaluation see."""

from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from graphter.config import SYNTHETIC, DataConfig
from graphter.data.download import local_copy
from graphter.data.hdf5 import Hdf5Source
from graphter.data.source import SPLITS, Source
from graphter.data.splits import hold_out, share_of_each_class, stratified
from graphter.data.synthetic import SyntheticSource
from graphter.errors import InputError
from graphter.randomness import derive_seed
from graphter.storage import locate

MAX_POINTS_IN_A_SPLIT = 1_000_000_000


class Split(NamedTuple):
    points: Tensor  # float32 (shapes, N, 3)
    labels: Tensor  # int64 (shapes,)
    parts: Tensor | None  # int16 (shapes, N)

    def subset(self, indices: Tensor) -> "Split":
        if len(indices) == len(self.labels):
            return self
        return Split(self.points[indices], self.labels[indices], None if self.parts is None else self.parts[indices])


def open_source(name: str) -> Source:
    if name == SYNTHETIC:
        return SyntheticSource()
    fix = "Give a folder in the HDF5 layout of ModelNet40 or ShapeNet-Part, or `synthetic`."
    folder = locate(name, "data.source")
    if not isinstance(folder, Path):
        return Hdf5Source(local_copy(folder))
    if not folder.is_dir():
        raise InputError(f"data.source: {name} {'is a file' if folder.exists() else 'does not exist'}. {fix}")
    return Hdf5Source(folder)


def describe(source: Source) -> dict[str, Any]:
    """A source as it is stored, with the classes and parts that occur in it."""
    labels = np.unique(np.concatenate(list(source.labels.values())))
    return {
        "splits": {split: len(labels) for split, labels in source.labels.items()},
        "points": source.points,
        "classes": [source.classes[label] for label in labels],
        "parts": len({part for split in source.labels for _, part in source.parts(split)}),
    }


class Dataset:
    """Opening one reads labels only. Each split's clouds are read when first asked for, and then kept."""

    def __init__(self, config: DataConfig) -> None:
        self.config = config
        self.source = source = open_source(config.source)
        self.classes = source.classes
        if source.points is not None and config.points > source.points:
            raise InputError(
                f"data.points={config.points}, but the clouds in {config.source} have {source.points}. "
                f"Set data.points to {source.points} or fewer."
            )
        origins = {split: (split, np.arange(len(labels))) for split, labels in source.labels.items()}
        self.holds_out_validation = "val" not in origins
        if self.holds_out_validation:
            kept, held = hold_out(source.labels["train"], config.val_fraction)
            origins |= {"train": ("train", kept), "val": ("train", held)}
        self._origins = {
            split: (origin, indices[stratified(source.labels[origin][indices], config.limit)])
            for split, (origin, indices) in origins.items()
        }
        self.sizes = {split: len(self._origins[split][1]) for split in SPLITS if split in origins}
        self._loaded: dict[str, Split] = {}

    @cached_property
    def fingerprint(self) -> str:
        return self.source.fingerprint()

    @cached_property
    def parts(self) -> list[list[int]] | None:
        """Each class's part ids, as the shapes outside the test split have them. None without part labels."""
        pairs = {pair for split in self.source.labels if split != "test" for pair in self.source.parts(split)}
        by_class = [sorted(part for owner, part in pairs if owner == label) for label in range(len(self.classes))]
        return by_class if pairs else None

    def labelled(self, fraction: float, seed: int) -> Tensor:
        """The indices of the training shapes whose labels a probe may use."""
        labels = self.labels("train").numpy()
        return torch.from_numpy(share_of_each_class(labels, fraction, derive_seed(seed, "labelled")))

    def require(self, split: str) -> None:
        if split not in self.sizes:
            raise InputError(f"{self.config.source} has no {split} split. Add one, or do not ask for it.")
        if not self.sizes[split]:
            raise InputError(
                f"data.val_fraction={self.config.val_fraction} holds out none of the shapes in "
                f"{self.config.source}. Raise it."
            )
        if self.sizes[split] * self.config.points > MAX_POINTS_IN_A_SPLIT:
            raise InputError(
                f"The {split} split is over the limit of {MAX_POINTS_IN_A_SPLIT:,} points in memory. "
                "Lower data.points or set data.limit."
            )

    def labels(self, split: str) -> Tensor:
        origin, indices = self._origins[split]
        return torch.from_numpy(self.source.labels[origin][indices])

    def load(self, split: str) -> Split:
        if split not in self._loaded:
            self.require(split)
            self._loaded[split] = self.read(split, torch.arange(self.sizes[split]))
        return self._loaded[split]

    def sample(self, split: str, limit: int) -> Split:
        """At most `limit` shapes, stratified, without keeping them."""
        self.require(split)
        return self.read(split, torch.from_numpy(stratified(self.labels(split).numpy(), limit)))

    def read(self, split: str, chosen: Tensor) -> Split:
        """Only the shapes at the rising indices `chosen`, without keeping them."""
        origin, indices = self._origins[split]
        points, parts = self.source.read(origin, indices[chosen.numpy()], self.config.points)
        labels = self.labels(split)[chosen]
        return Split(torch.from_numpy(points), labels, None if parts is None else torch.from_numpy(parts))
