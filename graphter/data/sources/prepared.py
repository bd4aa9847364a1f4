"""The file that `graphter data prepare` writes: a whole source, ready to be read."""

import json
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from graphter.config.features import Features, channels_of, place_of
from graphter.data.source import SPLITS, Indices, Shapes, Source
from graphter.data.sources.hdf5_reading import is_whole, opened, read_rows
from graphter.data.sources.standard import standard_set
from graphter.errors import InputError
from graphter.io.storage import Format, replacing
from graphter.runtime.reporter import Reporter

_DATA = Format("graphter.data", 3)
_FACTS = ("classes", "scaling", "resample", "up", "test_is_drawn")


def is_prepared(path: Path) -> bool:
    if not path.is_file() or not h5py.is_hdf5(path):
        return False
    with opened(path) as stored:
        return str(stored.attrs.get("format")) == _DATA.name


def write_prepared(path: Path, source: Source, points: int, reporter: Reporter) -> None:
    about: dict[str, Any] = {name: getattr(source, name) for name in _FACTS} | {"fingerprint": source.fingerprint()}
    about |= {"treatment": source.treatment, "standard": source.standard}
    about |= {"features": source.features, "part_field": source.part_field}
    about["parts"] = {split: sorted(source.parts(split)) for split in source.labels}
    done, total = 0, sum(map(len, source.labels.values()))
    with replacing(path) as partial, h5py.File(partial, "w", locking=False) as file:
        file.attrs.update(_DATA.stamp({}))
        file["about"] = json.dumps(about)
        for split, labels in source.labels.items():
            group = file.create_group(split)
            group["labels"], group["names"] = labels, np.array(source.names(split), h5py.string_dtype())
            if source.details:
                group["details"] = source.details[split]
            if source.values:
                group["values"] = source.values[split]
            group.create_dataset("points", (len(labels), points, channels_of(source.features)), np.float32)
            if about["parts"][split]:
                group.create_dataset("parts", (len(labels), points), np.int16)
            for rows, shapes in source.in_blocks(split, np.arange(len(labels)), points):
                group["points"][rows] = shapes.points
                if "parts" in group:
                    group["parts"][rows] = shapes.parts
                reporter.progress("writing", done := done + len(shapes.points), total)


class PreparedSource(Source):
    """The file of `graphter data prepare`. It is kept open, so preparing that again cannot disturb a run under way."""

    def __init__(self, path: Path) -> None:
        self._file = file = h5py.File(path, "r", locking=False)
        _DATA.check(dict(file.attrs), path)
        try:
            self._about: dict[str, Any] = json.loads(file["about"][()])
            self.classes, self.scaling, self.resample, self.up, self.test_is_drawn = map(
                self._about.__getitem__, _FACTS
            )
            groups = {split: file[split] for split in SPLITS if split in file}
            (self.points,) = {group["points"].shape[1] for group in groups.values()}
            arrays = [list(group.values()) for group in groups.values()]
            if not all(len(set(map(len, own))) == 1 and all(map(is_whole, own)) for own in arrays):
                raise ValueError
            self.labels = {split: group["labels"][:] for split, group in groups.items()}
            self.details = {split: group["details"][:] for split, group in groups.items() if "details" in group} or None
            self.values = {split: group["values"][:] for split, group in groups.items() if "values" in group} or None
            self.part_field, self._channels = self._about.get("part_field"), [0, 1, 2]
            self.treatment = self._about.get("treatment", 1)
            self.standard = self._about.get("standard", standard_set(self.classes, self.labels))
        except (KeyError, ValueError, IndexError, OSError):
            raise InputError(f"{path} is damaged. Prepare it again.") from None

    def offers(self, feature: str) -> bool:
        return feature in self._about.get("features", [])

    def choose(self, features: Features) -> None:
        stored = self._about.get("features", [])
        if lacking := [name for name in features if name not in stored]:
            raise InputError(f"{self._file.filename} has no {lacking[0]}. Prepare it again with that in data.features.")
        places = [slice(0, 3), *(place_of(name, stored) for name in features)]
        self.features, self._channels = features, [at for place in places for at in range(place.start, place.stop)]

    def read(self, split: str, indices: Indices, points: int) -> Shapes:
        group = self._file[split]
        parts = read_rows(group["parts"], indices, points) if "parts" in group else None
        return Shapes(read_rows(group["points"], indices, points).take(self._channels, 2), parts)

    def parts(self, split: str) -> set[tuple[int, int]]:
        return {(label, part) for label, part in self._about["parts"][split]}

    def names(self, split: str) -> list[str]:
        return self._file[split]["names"].asstr()[:].tolist()

    def fingerprint(self) -> str:
        return self._about["fingerprint"]
