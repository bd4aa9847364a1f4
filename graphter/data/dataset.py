"""A source with the `data` settings applied: the splits that training and evaluation see."""

import hashlib
from collections.abc import Iterator
from functools import cached_property, partial
from typing import Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from graphter.clouds.preprocessing import Preprocessing
from graphter.clouds.signatures import Signatures, are_among, originals
from graphter.config import DataConfig
from graphter.data.source import SPLITS, Indices, Shapes, Source
from graphter.data.sources import check_points, match_scaling, open_source, open_unlabelled
from graphter.data.splits import hold_out, share_of_each_class, stratified
from graphter.data.streaming import Clouds, StreamedClouds, chosen
from graphter.errors import InputError
from graphter.memory import spare_bytes
from graphter.randomness import derive_seed
from graphter.reporter import Reporter

LABELLED = "labelled"  # the training shapes, then those for validation
ALL = "all"  # every shape of the source, as it is stored


class Split(NamedTuple):
    points: Clouds  # float32 (shapes, N, 3)
    labels: Tensor  # int64 (shapes,)
    parts: Tensor | None  # int16 (shapes, N)

    def subset(self, indices: Tensor) -> "Split":
        if len(indices) == len(self.labels):
            return self
        parts = None if self.parts is None else self.parts[indices]
        return Split(chosen(self.points, indices), self.labels[indices], parts)


class _Selection(NamedTuple):
    source: Source
    split: str
    indices: Indices  # rising

    @property
    def labels(self) -> Indices:
        return self.source.labels[self.split][self.indices]

    @property
    def signatures(self) -> Signatures:
        return self.source.signatures(self.split, self.indices)

    def at(self, places: NDArray[np.int64 | np.bool_]) -> "_Selection":
        return self._replace(indices=self.indices[places])


class Dataset:
    """A split's clouds are read when first asked for. They are then kept, or streamed if they do not fit in memory."""

    def __init__(self, config: DataConfig, reporter: Reporter | None = None) -> None:
        self.config, self._reporter = config, reporter or Reporter()
        self.source = source = open_source(config, self._reporter)
        self.classes = source.classes
        check_points(source, config.source, config.points)
        whole = {each.split: each for each in _selections(source)}
        self.holds_out_validation = bool(source.classes) and "train" in whole and "val" not in whole
        if self.holds_out_validation:
            keys = source.details["train"]["key"] if source.details else None
            kept, held = hold_out(source.labels["train"], config.val_fraction, keys)
            whole |= {"train": whole["train"].at(kept), "val": whole["train"].at(held)}
        self._held_out = [whole[split] for split in ("val", "test") if split in whole]
        self.validation_shapes = len(whole["val"].indices) if "val" in whole else 0  # before data.limit
        if source.details and self._held_out and "train" in whole:
            whole["train"] = self._without_copies(whole["train"])
        self._splits = {split: each.at(stratified(each.labels, config.limit)) for split, each in whole.items()}
        self.sizes = {split: len(self._splits[split].indices) for split in SPLITS if split in whole}
        self._loaded: dict[str, Split] = {}

    def with_points(self, points: int) -> "Dataset":
        """The same source, as clouds of another size."""
        if points == self.config.points:
            return self
        return Dataset(self.config.model_copy(update={"points": points}), self._reporter)

    @cached_property
    def fingerprint(self) -> str:
        return self.source.fingerprint()

    @cached_property
    def preprocessing(self) -> Preprocessing:
        return Preprocessing(self.config.points, self.source.resample, self.source.scaling)

    @property
    def up(self) -> Literal["y", "z"]:
        return self.config.up or self.source.up

    @cached_property
    def parts(self) -> list[list[int]] | None:
        """Each class's part ids, as the shapes outside the test split have them. None without part labels."""
        pairs = {pair for split in self.source.labels if split != "test" for pair in self.source.parts(split)}
        by_class = [sorted(part for owner, part in pairs if owner == label) for label in range(len(self.classes))]
        return by_class if pairs else None

    @cached_property
    def pretraining_clouds(self) -> Clouds:
        """The training shapes, then those that `data.unlabelled` adds."""
        if not self._unlabelled:
            return self.load("train").points
        self.require("train")
        return self._split([self._splits["train"], *self._unlabelled]).points

    @cached_property
    def pretraining_inputs(self) -> dict[str, str]:
        """The fingerprints of what pretraining reads."""
        if not self.config.unlabelled:
            return {"data": self.fingerprint}
        digest = hashlib.sha256(b"".join(each.signatures.round(3).tobytes() for each in self._unlabelled))
        return {"data": self.fingerprint, "unlabelled data": digest.hexdigest()[:16]}

    def digests(self, split: str, with_unlabelled: bool = False) -> set[int]:
        """Of the split's shapes that came from files."""
        selections = [*self._selected(split), *(self._unlabelled if with_unlabelled else [])]
        return {
            key
            for source, own, rows in selections
            if source.details
            for key in source.details[own]["key"][rows].tolist()
        }

    def labelled(self, fraction: float, seed: int, split: str = "train") -> Tensor:
        """The indices of the split's shapes whose labels a probe may use."""
        labels = self.labels(split).numpy()
        return torch.from_numpy(share_of_each_class(labels, fraction, derive_seed(seed, "labelled")))

    def originals(self, split: str) -> Indices:
        """For each shape, the index of the first that it is a copy of, or else its own."""
        return originals(np.concatenate([each.signatures for each in self._selected(split)]))

    def require(self, split: str) -> None:
        if split == "val" and not self.classes:
            raise InputError(f"{self.config.source} has no labels, so it has no val split. Use the train split.")
        if split not in self.sizes:
            raise InputError(f"{self.config.source} has no {split} split. Add one, or do not ask for it.")
        if not self.sizes[split]:
            raise InputError(
                f"data.val_fraction={self.config.val_fraction} holds out none of the shapes in "
                f"{self.config.source}. Raise it."
            )

    def labels(self, split: str) -> Tensor:
        return torch.from_numpy(np.concatenate([each.labels for each in self._selected(split)]))

    def load(self, split: str) -> Split:
        if split not in self._loaded:
            if split != ALL:
                self.require("train" if split == LABELLED else split)
            self._loaded[split] = self._split(self._selected(split))
        return self._loaded[split]

    def sample(self, split: str, limit: int) -> Split:
        """At most `limit` shapes, stratified, without keeping them."""
        self.require(split)
        return self.read(split, torch.from_numpy(stratified(self.labels(split).numpy(), limit)))

    def read(self, split: str, indices: Tensor) -> Split:
        """Only the shapes at the rising `indices`, without keeping them."""
        return self._split([self._splits[split].at(indices.numpy())])

    def _selected(self, split: str) -> list[_Selection]:
        if split == ALL:
            return [each.at(stratified(each.labels, self.config.limit)) for each in _selections(self.source)]
        splits = [name for name in ("train", "val") if self.sizes.get(name)] if split == LABELLED else [split]
        return [self._splits[name] for name in splits]

    def _split(self, selections: list[_Selection]) -> Split:
        labels = torch.from_numpy(np.concatenate([each.labels for each in selections]))
        rows, points = np.arange(len(labels)), self.config.points
        has_parts = bool(self.source.parts(selections[0].split))
        streams = len(rows) * points * 12 > spare_bytes(torch.device("cpu"))
        clouds: Clouds = StreamedClouds(partial(_read, selections, points), rows, points)
        clouds = clouds if streams else torch.empty(clouds.shape, dtype=torch.float32, device="cpu")
        parts = torch.empty(len(rows), points, dtype=torch.int16, device="cpu") if has_parts else None
        for place, block in _blocks(selections, points) if has_parts or not streams else ():
            if isinstance(clouds, Tensor):
                clouds.numpy()[place] = block.points
            if parts is not None and block.parts is not None:
                parts.numpy()[place] = block.parts
        return Split(clouds, labels, parts)

    def _without_copies(self, train: _Selection) -> _Selection:
        """Of validation and test shapes. A class that has nothing else keeps them."""
        is_copy = are_among(train.signatures, np.concatenate([each.signatures for each in self._held_out]))
        return train.at(~is_copy | ~np.isin(train.labels, train.labels[~is_copy]))

    @cached_property
    def _unlabelled(self) -> list[_Selection]:
        """Without copies of the shapes that are held out, or trained on anyway."""
        if not self.config.unlabelled:
            return []
        extra = open_unlabelled(self.config.model_copy(update={"resample": self.source.resample}), self._reporter)
        match_scaling(extra, self.config.unlabelled, self.preprocessing)
        known = np.concatenate([each.signatures for each in (*self._held_out, self._splits["train"])])
        new = [each.at(~are_among(each.signatures, known)) for each in _selections(extra)]
        order = np.arange(sum(len(each.indices) for each in new))
        kept = stratified(np.zeros_like(order), self.config.limit) if len(order) else order
        return _within(new, kept)


def _selections(source: Source) -> list[_Selection]:
    return [_Selection(source, split, np.arange(len(labels))) for split, labels in source.labels.items()]


def _within(selections: list[_Selection], rows: Indices) -> list[_Selection]:
    """The rising `rows` of all selections laid end to end."""
    starts = np.cumsum([0, *(len(each.indices) for each in selections)])
    pieces = np.split(rows, np.searchsorted(rows, starts[1:-1]))
    return [each.at(own - start) for each, own, start in zip(selections, pieces, starts, strict=False) if len(own)]


def _blocks(selections: list[_Selection], points: int) -> Iterator[tuple[slice, Shapes]]:
    done = 0
    for source, split, indices in selections:
        for _, block in source.in_blocks(split, indices, points):
            yield slice(done, done := done + len(block.points)), block


def _read(selections: list[_Selection], points: int, rows: Indices) -> NDArray[np.float32]:
    blocks = (block.points for _, block in _blocks(_within(selections, rows), points))
    return np.concatenate([np.empty((0, points, 3), np.float32), *blocks])
