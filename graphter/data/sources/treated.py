"""A catalogue of the user's shapes, each treated, as a source. Its clouds stay in the cache until they are read."""

import hashlib
from functools import cached_property
from pathlib import Path

import numpy as np

from graphter.clouds.contents import COORDINATES, Wanted
from graphter.clouds.geometry import NO_PART, naming
from graphter.clouds.preprocessing import Preprocessing
from graphter.clouds.reading import read_contents
from graphter.clouds.signatures import originals
from graphter.data.folders.catalogue import Catalogue, class_names
from graphter.data.preparation import ShapeCache, refuse
from graphter.data.source import SPLITS, Details, Indices, Shapes, Source
from graphter.data.sources.standard import standard_set
from graphter.data.splits import hold_out
from graphter.errors import InputError
from graphter.runtime.reporter import Reporter

TEST_FRACTION = 0.2  # of labelled shapes whose splits are not stated
ONLY_CATEGORY = "shape"  # the class of shapes that have parts and no class of their own
_NO_PARTS = (
    "it has no part labels, as the other shapes have. Name their field with data.part_field, or pretrain on such "
    "shapes by also giving this folder as data.unlabelled"
)


class FileSource(Source):
    """Shapes that have been given the treatment, read from their cache.

    `wanted` says whether parts are read. Where only some shapes have them the others are faults, or with
    `leaves_unlabelled`, left out.
    """

    details: dict[str, Details]

    def __init__(
        self,
        home: Path | None,
        catalogue: Catalogue,
        preprocessing: Preprocessing,
        reporter: Reporter,
        skip_bad: bool,
        wanted: Wanted = COORDINATES,
        leaves_unlabelled: bool = False,
    ) -> None:
        self.points, self.resample, self.scaling, self.treatment, *_ = preprocessing.unaligned
        self.passed_over, self.features = catalogue.passed_over, preprocessing.features
        self.up, self._cache = catalogue.up, ShapeCache(home, preprocessing, wanted)
        details, unreadable = self._cache.prepare([member.entry for member in catalogue.members], reporter)
        has_parts = self._cache.have_parts(details) if wanted.parts else np.zeros(len(details), bool)
        for at in np.flatnonzero(~has_parts).tolist() if has_parts.any() else ():
            fault = f"{catalogue.members[at].entry.place}: {_NO_PARTS}"
            unreadable.setdefault(at, "" if leaves_unlabelled else fault)
        self.skipped = [*catalogue.faults, *filter(None, unreadable.values())]
        members = [member for at, member in enumerate(catalogue.members) if at not in unreadable]
        if not skip_bad or not members:
            way_on = "leave bad shapes out with `graphter data prepare --skip-bad`" if members else "give other shapes"
            refuse(self.skipped, way_on)
        if not members:
            raise InputError(f"{home} has no shapes with a label. Check data.labels, or its lists.")
        details = np.delete(details, list(unreadable))

        stated = [member.label for member in members if member.label is not None]
        values = np.array(stated, np.float64) if catalogue.are_measurements else None
        if values is not None or (has_parts.any() and not stated):
            stated = (catalogue.classes or [ONLY_CATEGORY])[:1] * len(members)
        self.classes = (catalogue.classes or class_names(stated)) if stated else []
        numbers = {name.casefold(): number for number, name in enumerate(self.classes)}
        exact = {name: number for number, name in enumerate(self.classes)}
        labels = np.array([exact.get(label, numbers[label.casefold()]) for label in stated] or [0] * len(members))
        splits = np.array([member.split or "train" for member in members])
        self.test_is_drawn = bool(stated) and members[0].split is None
        if self.test_is_drawn:
            copies = originals(details["signature"]) if self.treatment > 1 else None
            splits[hold_out(labels, TEST_FRACTION, details["key"], copies)[1]] = "test"
        chosen = {split: rows for split in SPLITS if len(rows := np.flatnonzero(splits == split))}
        self.labels = {split: labels[rows] for split, rows in chosen.items()}
        self.details = {split: details[rows] for split, rows in chosen.items()}
        self.values = None if values is None else {split: values[rows] for split, rows in chosen.items()}
        self._first = members[0].entry
        if has_parts.any() and (file := self._first.file):
            with naming(file):
                self.part_field = read_contents(file, wanted).part_field(wanted)
        self._names = {split: [members[row].entry.name for row in rows] for split, rows in chosen.items()}
        self._points = preprocessing.points
        self.standard = None if self.test_is_drawn else standard_set(self.classes, self.labels)

    def read(self, split: str, indices: Indices, points: int) -> Shapes:
        return self._cache.read(self.details[split][indices], points)

    def offers(self, feature: str) -> bool:
        return self._first.has(feature)

    def parts(self, split: str) -> set[tuple[int, int]]:
        return self._parts[split] if all(self._parts.values()) else set()

    def names(self, split: str) -> list[str]:
        return self._names[split]

    def fingerprint(self) -> str:
        digest = hashlib.sha256(repr((self.resample, self.classes)).encode())
        for split in (split for split in self.labels if split != "test"):
            digest.update(split.encode() + self.details[split]["key"].tobytes() + self.labels[split].tobytes())
            digest.update(self.values[split].tobytes() if self.values else b"")
        return digest.hexdigest()[:16]

    @cached_property
    def _parts(self) -> dict[str, set[tuple[int, int]]]:
        found: dict[str, set[tuple[int, int]]] = {split: set() for split in self.labels}
        for split, labels in self.labels.items():
            for rows, (_, parts) in self.in_blocks(split, np.arange(len(labels)), self._points):
                if parts is None:
                    break
                for label in np.unique(labels[rows]).tolist():
                    own = np.unique(parts[labels[rows] == label]).tolist()
                    found[split].update((label, part) for part in own if part != NO_PART)
        return found
