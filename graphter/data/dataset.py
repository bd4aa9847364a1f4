"""A source with the `data` settings applied: the splits that training and evaluation see."""

from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from graphter.config import SYNTHETIC, DataConfig
from graphter.data.hdf5 import Hdf5Source
from graphter.data.source import SPLITS, Source
from graphter.data.splits import hold_out, stratified
from graphter.data.synthetic import SyntheticSource
from graphter.errors import InputError

MAX_POINTS_IN_A_SPLIT = 1_000_000_000


class Split(NamedTuple):
    points: Tensor  # float32 (shapes, N, 3)
    labels: Tensor  # int64 (shapes,)


def open_source(name: str) -> Source:
    if name == SYNTHETIC:
        return SyntheticSource()
    fix = "Give a folder in the ModelNet40 HDF5 layout, or `synthetic`."
    if "://" in name:  # not repeated in the message: an address may hold a password
        raise InputError(f"data.source is an address, and only local folders can be read. {fix}")
    if not Path(name).is_dir():
        raise InputError(f"data.source: {name} {'is a file' if Path(name).exists() else 'does not exist'}. {fix}")
    return Hdf5Source(Path(name))


class Dataset:
    """Opening one reads labels only. Each split's clouds are read when first asked for, and then kept."""

    def __init__(self, config: DataConfig) -> None:
        self.config = config
        self._source = source = open_source(config.source)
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
        return self._source.fingerprint()

    def require(self, split: str) -> None:
        if split not in self.sizes:
            raise InputError(f"{self.config.source} has no {split} split. Add one, or leave out --test.")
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
        return torch.from_numpy(self._source.labels[origin][indices])

    def load(self, split: str) -> Split:
        if split not in self._loaded:
            self.require(split)
            origin, indices = self._origins[split]
            points = self._source.read(origin, indices, self.config.points).points
            self._loaded[split] = Split(torch.from_numpy(points), self.labels(split))
        return self._loaded[split]
