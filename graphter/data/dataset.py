"""A source with the `data` settings applied: the splits that training and evaluation see."""

import hashlib
from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from graphter.clouds.geometry import NO_PART
from graphter.clouds.preprocessing import Preprocessing, Up
from graphter.clouds.signatures import Labels, Signatures, are_among, originals
from graphter.config.features import channels_of
from graphter.config.sections import MAX_POINTS, DataConfig
from graphter.data.opening import check_points, match_scaling, open_source, open_unlabelled
from graphter.data.source import SPLITS, Details, Indices, Shapes, Source, contents_of, measured_points
from graphter.data.sources.treated import FileSource
from graphter.data.splits import hold_out, share_of_each_class, stratified
from graphter.data.streaming import Clouds, StreamedClouds, chosen
from graphter.errors import InputError
from graphter.runtime.memory import spare_bytes
from graphter.runtime.randomness import derive_seed
from graphter.runtime.reporter import Reporter

LABELLED = "labelled"  # the training shapes, then those for validation
ALL = "all"  # every shape of the source, as it is stored
DENSE_POINTS = 1024  # of the clouds that views are sampled from


class Split(NamedTuple):
    """The clouds and labels of one split."""

    points: Clouds  # float32 (shapes, N, 3 + attributes)
    labels: Tensor  # int64 (shapes,)
    parts: Tensor | None  # int16 (shapes, N), with NO_PART where a point has no label
    radii: Tensor  # float32 (shapes,): what each cloud was divided by
    values: Tensor | None = None  # float64 (shapes,), for regression

    @property
    def targets(self) -> Tensor:
        """What is to be predicted of each whole shape."""
        return self.labels if self.values is None else self.values

    def subset(self, indices: Tensor) -> "Split":
        if len(indices) == len(self.labels):
            return self
        others: Any = [None if each is None else each[indices] for each in self[1:]]
        return Split(chosen(self.points, indices), *others)


class _Selection(NamedTuple):
    source: Source
    split: str
    indices: Indices  # rising
    points: int

    @property
    def labels(self) -> Indices:
        return self.source.labels[self.split][self.indices]

    @property
    def targets(self) -> Labels:
        return (self.source.values or self.source.labels)[self.split][self.indices]

    @property
    def radii(self) -> NDArray[np.float64]:
        return self.details["frame"][:, 3] if self.source.details else np.ones(len(self.indices))

    @property
    def signatures(self) -> Signatures:
        return self.source.signatures(self.split, self.indices, self.points)

    @property
    def details(self) -> Details:
        assert self.source.details is not None
        return self.source.details[self.split][self.indices]

    def at(self, places: NDArray[np.int64 | np.bool_]) -> "_Selection":
        return self._replace(indices=self.indices[places])


class Dataset:
    """The splits of a source. Each is read when first asked for, then kept, or streamed if it is too large.

    `wanted` is the treatment of a finished model that the shapes are meant for.
    """

    def __init__(
        self, config: DataConfig, reporter: Reporter | None = None, wanted: Preprocessing | None = None
    ) -> None:
        self.config, self._reporter = config, reporter or Reporter()
        self.source = source = open_source(config, self._reporter, wanted)
        self.classes, self._wanted = source.classes, wanted
        check_points(source, config.source, config.points)
        whole = {each.split: each for each in _selections(source, config.points)}
        separates_copies = bool(source.details) and source.treatment > 1
        # By split, the shapes that are not scored because they are copies of ones that a model learns from.
        self.copies = _drop_stated_copies(whole) if separates_copies and not source.standard else {}
        self.holds_out_validation = bool(source.classes) and "train" in whole and "val" not in whole
        if self.holds_out_validation:
            keys = source.details["train"]["key"] if source.details else None
            firsts = originals(whole["train"].signatures) if separates_copies else None
            kept, held = hold_out(source.labels["train"], config.val_fraction, keys, firsts)
            whole |= {"train": whole["train"].at(kept), "val": whole["train"].at(held)}
        self._held_out = [whole[split] for split in ("val", "test") if split in whole]
        self.validation_shapes = len(whole["val"].indices) if "val" in whole else 0  # before data.limit
        if source.details and source.treatment == 1 and self._held_out and "train" in whole:
            whole["train"] = self._without_copies(whole["train"])
        self._splits = {split: each.at(stratified(each.labels, config.limit)) for split, each in whole.items()}
        self.sizes = {split: len(self._splits[split].indices) for split in SPLITS if split in whole}
        self._loaded: dict[str, Split] = {}
        self._signatures: dict[str, Signatures] = {}

    def with_points(self, points: int) -> "Dataset":
        """Open the same source as clouds of another size."""
        if points == self.config.points:
            return self
        return Dataset(self.config.model_copy(update={"points": points}), self._reporter)

    @cached_property
    def denser(self) -> "Dataset":
        """The same shapes with enough points to sample different clouds from, as far as the sources have them."""
        points = min(self.most_points, max(DENSE_POINTS, 2 * self.config.points))
        if points <= self.config.points:
            return self
        takes_all = not self.source.details and points == self.source.points  # and so need not choose among them
        changes = {"points": points, "resample": "random" if takes_all and not self._extra else self.config.resample}
        return Dataset(self.config.model_copy(update=changes), self._reporter)

    @cached_property
    def fingerprint(self) -> str:
        return self.source.fingerprint()

    @cached_property
    def preprocessing(self) -> Preprocessing:
        source, own = self.source, {"features": self.config.features, "align": self.config.align}
        return Preprocessing(self.config.points, source.resample, source.scaling, source.treatment, self.up, **own)  # type: ignore[arg-type]

    @property
    def has_sizes(self) -> bool:
        """Whether it is known how large each shape was. A standard set is stored without that."""
        return bool(self.source.details)

    @cached_property
    def inputs(self) -> dict[str, str]:
        """The fingerprints of the shapes outside test, and of any attributes that they were read with."""
        if not (self.config.features and self.source.details):
            return {"data": self.fingerprint}
        digests = (contents_of(own).tobytes() for split, own in self.source.details.items() if split != "test")
        return {
            "data": self.fingerprint,
            "content of data.features": hashlib.sha256(b"".join(digests)).hexdigest()[:16],
        }

    @property
    def up(self) -> Up:
        return self.config.up or self.source.up

    def passed_over(self, with_unlabelled: bool = False) -> list[str]:
        """Return the files that might be shapes, and were not taken for any."""
        extra = self._extra if with_unlabelled and self.config.unlabelled != self.config.source else None
        return [*self.source.passed_over, *(extra.passed_over if extra else ())]

    @cached_property
    def is_imbalanced(self) -> bool:
        """Whether one class holds over half of the shapes outside test, and five times as many as the smallest."""
        counts = self.labels(LABELLED).unique(return_counts=True)[1]
        return bool(2 * counts.max() > counts.sum() and counts.max() >= 5 * counts.min())

    @cached_property
    def parts(self) -> list[list[int]] | None:
        """Each class's part ids, as the shapes outside the test split have them. None without part labels."""
        pairs = {pair for split in self.source.labels if split != "test" for pair in self.source.parts(split)}
        pairs = {pair for pair in pairs if pair[1] != self.config.ignore_part}
        by_class = [sorted(part for owner, part in pairs if owner == label) for label in range(len(self.classes))]
        return by_class if pairs else None

    @cached_property
    def pretraining_clouds(self) -> Clouds:
        """The training shapes, then those that `data.unlabelled` adds."""
        if not self._unlabelled:
            return self.load("train").points
        self.require("train")
        return self._split([self._splits["train"], *self._unlabelled]).points

    @property
    def pretraining_shapes(self) -> int:
        """The number of `pretraining_clouds`, which need not be read for it."""
        return self.sizes.get("train", 0) + sum(len(each.indices) for each in self._unlabelled)

    @property
    def most_points(self) -> int:
        """The largest clouds that the sources can give."""
        sources = [each for each in (self.source, self._extra) if each]
        limits = [each.stored_points if isinstance(each, FileSource) else each.points for each in sources]
        return min([MAX_POINTS, *filter(None, limits)])

    @cached_property
    def pretraining_inputs(self) -> dict[str, str]:
        """The fingerprints of what pretraining reads."""
        if not self.config.unlabelled:
            return self.inputs
        digest = hashlib.sha256(b"".join(each.signatures.round(3).tobytes() for each in self._unlabelled))
        return self.inputs | {"unlabelled data": digest.hexdigest()[:16]}

    def digests(self, split: str, with_unlabelled: bool = False) -> set[int]:
        """Return the digests of those shapes of the split that were treated."""
        selections = [*self._selected(split), *(self._unlabelled if with_unlabelled else [])]
        return {key for each in selections if each.source.details for key in each.details["key"].tolist()}

    def identities(self, split: str) -> list[tuple[object, ...]]:
        """Return a value for each shape, which is equal for that shape and label under any other `data` settings."""

        def of(each: _Selection) -> Iterator[tuple[object, ...]]:
            home = None if each.source.details else (self.fingerprint, each.split)
            keys = each.details["key"] if each.source.details else each.indices
            labels = each.targets.tolist() if self.source.values else [self.classes[label] for label in each.labels]
            return ((home, key, label) for key, label in zip(keys.tolist(), labels, strict=True))

        return [identity for each in self._selected(split) for identity in of(each)]

    def signatures(self, split: str) -> Signatures:
        if split not in self._signatures:
            self._signatures[split] = np.concatenate([each.signatures for each in self._selected(split)])
        return self._signatures[split]

    def fewest_points(self, split: str) -> int:
        """Count the measured points of the split's sparsest cloud."""
        points, treated = self.config.points, (each for each in self._selected(split) if each.source.details)
        return min((int(measured_points(each.details, points).min(initial=points)) for each in treated), default=points)

    def labelled(self, fraction: float, seed: int, split: str = "train") -> Tensor:
        """Return the indices of the split's shapes whose labels a probe may use."""
        labels = self.labels(split).numpy()
        return torch.from_numpy(share_of_each_class(labels, fraction, derive_seed(seed, "labelled")))

    def originals(self, split: str) -> Indices:
        """Return, for each shape, the index of the first that it is a copy of, or else its own."""
        firsts = originals(self.signatures(split))
        if self.source.treatment > 1:
            return firsts
        labels, own = self.labels(split).numpy(), np.arange(len(firsts))  # there, a class of one shape has no copies
        return np.where(np.bincount(labels[firsts == own], minlength=labels.max() + 1)[labels] > 1, firsts, own)

    def require(self, split: str) -> None:
        if split == "val" and not self.classes:
            raise InputError(f"{self.config.source} has no labels, so it has no val split. Use the train split.")
        if split not in self.sizes:
            raise InputError(f"{self.config.source} has no {split} split. Add one, or do not ask for it.")
        if not self.sizes[split] and split in self.copies:
            raise InputError(
                f"All {self.copies[split]:,} {split} shapes of {self.config.source} are copies of ones that a model "
                "learns from, so they cannot measure it. Put other shapes in that split."
            )
        if not self.sizes[split]:
            raise InputError(
                f"data.val_fraction={self.config.val_fraction} holds out none of the shapes in "
                f"{self.config.source}, whose copies count as one. Raise it."
            )

    def labels(self, split: str) -> Tensor:
        return torch.from_numpy(np.concatenate([each.labels for each in self._selected(split)]))

    def targets(self, split: str) -> Tensor:
        """Return each shape's class, or for regression its number."""
        return torch.from_numpy(np.concatenate([each.targets for each in self._selected(split)]))

    def names(self, split: str) -> list[str]:
        selected = ((each.source.names(each.split), each.indices) for each in self._selected(split))
        return [names[index] for names, indices in selected for index in indices]

    def load(self, split: str) -> Split:
        if split not in self._loaded:
            if split != ALL:
                self.require("train" if split == LABELLED else split)
            self._loaded[split] = (split == LABELLED and self._joined()) or self._split(self._selected(split))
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
            return [
                each.at(stratified(each.labels, self.config.limit))
                for each in _selections(self.source, self.config.points)
            ]
        splits = [name for name in ("train", "val") if self.sizes.get(name)] if split == LABELLED else [split]
        return [self._splits[name] for name in splits]

    def _joined(self) -> Split | None:
        """Put the labelled shapes together from train and val, unless they are too many to keep."""
        names = [name for name in ("train", "val") if self.sizes.get(name)]
        if self._streams(sum(self.sizes[name] for name in names)):
            return None
        columns = zip(*map(self.load, names), strict=True)
        joined: Any = [None if own[0] is None else torch.cat([each[:] for each in own]) for own in columns]
        return Split(*joined)

    def _streams(self, shapes: int) -> bool:
        return shapes * self.config.points * self.config.channels * 4 > spare_bytes(torch.device("cpu"))

    def _split(self, selections: list[_Selection]) -> Split:
        labels = torch.from_numpy(np.concatenate([each.labels for each in selections]))
        rows, points = np.arange(len(labels)), self.config.points
        has_parts = bool(self.source.parts(selections[0].split))
        streams = self._streams(len(rows))
        treatment = self._wanted or self.preprocessing
        clouds: Clouds = StreamedClouds(partial(_read, selections, treatment), rows, points, self.config.channels)
        clouds = clouds if streams else torch.empty(clouds.shape, dtype=torch.float32, device="cpu")
        parts = torch.empty(len(rows), points, dtype=torch.int16, device="cpu") if has_parts else None
        for place, block in _blocks(selections, treatment) if has_parts or not streams else ():
            if isinstance(clouds, Tensor):
                clouds.numpy()[place] = block.points
            if parts is not None and block.parts is not None:
                parts.numpy()[place] = block.parts
        if parts is not None and self.config.ignore_part is not None:
            parts.masked_fill_(parts.int() == self.config.ignore_part, NO_PART)
        radii, targets = (np.concatenate([getattr(each, name) for each in selections]) for name in ("radii", "targets"))
        values = torch.from_numpy(targets) if self.source.values else None
        return Split(clouds, labels, parts, torch.from_numpy(radii).float(), values)

    def _without_copies(self, train: _Selection) -> _Selection:
        """Treatment 1 drops the copies of held-out shapes from training, unless a class has nothing else."""
        is_copy = are_among(train.signatures, np.concatenate([each.signatures for each in self._held_out]))
        return train.at(~is_copy | ~np.isin(train.labels, train.labels[~is_copy]))

    @cached_property
    def _extra(self) -> Source | None:
        if not self.config.unlabelled:
            return None
        alike = {"resample": self.source.resample, "treatment": self.source.treatment}
        extra = open_unlabelled(self.config.model_copy(update=alike), self._reporter)
        match_scaling(extra, self.config.unlabelled, self.preprocessing)
        return extra

    @cached_property
    def _unlabelled(self) -> list[_Selection]:
        """Without copies of the shapes that are held out, or trained on anyway."""
        if (extra := self._extra) is None:
            return []
        known = np.concatenate([each.signatures for each in self._comparable_with(extra)])
        new = [each.at(~are_among(each.signatures, known)) for each in _selections(extra, self.config.points)]
        order = np.arange(sum(len(each.indices) for each in new))
        kept = stratified(np.zeros_like(order), self.config.limit) if len(order) else order
        return _within(new, kept)

    def _comparable_with(self, extra: Source) -> list[_Selection]:
        """Return the labelled shapes, with signatures of the kind that `extra` has."""
        if extra.treatment == self.source.treatment:
            return [*self._held_out, self._splits["train"]]
        source = open_source(self.config.model_copy(update={"treatment": extra.treatment}), self._reporter)
        if source.treatment != extra.treatment:
            raise InputError(
                f"{self.config.source} and {self.config.unlabelled} were prepared with different treatments, so copies "
                "of test shapes could not be found. Prepare the older one again."
            )
        return _selections(source, self.config.points)


def _selections(source: Source, points: int) -> list[_Selection]:
    return [_Selection(source, split, np.arange(len(labels)), points) for split, labels in source.labels.items()]


def _drop_stated_copies(whole: dict[str, _Selection]) -> dict[str, int]:
    """Take out of val and test what is in an earlier split too, with the same label. Returns how many, by split."""
    counts, earlier = {}, list[_Selection]()
    for split, own in list(whole.items()):
        if earlier:
            known, labels = (
                np.concatenate([getattr(each, name) for each in earlier]) for name in ("signatures", "targets")
            )
            if (is_copy := are_among(own.signatures, known, own.targets, labels)).any():
                whole[split], counts[split] = own.at(~is_copy), int(is_copy.sum())
        earlier.append(own)
    return counts


def _within(selections: list[_Selection], rows: Indices) -> list[_Selection]:
    """Select the rising `rows` of all selections laid end to end."""
    starts = np.cumsum([0, *(len(each.indices) for each in selections)])
    pieces = np.split(rows, np.searchsorted(rows, starts[1:-1]))
    return [each.at(own - start) for each, own, start in zip(selections, pieces, starts, strict=False) if len(own)]


def _blocks(selections: list[_Selection], treatment: Preprocessing) -> Iterator[tuple[slice, Shapes]]:
    done, needed = 0, treatment.unaligned.points
    for source, split, indices, _ in selections:
        for _, (clouds, parts) in source.in_blocks(split, indices, min(needed, source.points or needed)):
            if treatment.align != "none":
                clouds, parts = (
                    treatment.all_aligned(clouds)[0],
                    None if parts is None else parts[:, : treatment.points],
                )
            yield slice(done, done := done + len(clouds)), Shapes(clouds, parts)


def _read(selections: list[_Selection], treatment: Preprocessing, rows: Indices) -> NDArray[np.float32]:
    blocks = (block.points for _, block in _blocks(_within(selections, rows), treatment))
    return np.concatenate([np.empty((0, treatment.points, channels_of(treatment.features)), np.float32), *blocks])
