"""The HDF5 layouts of ModelNet40, ShapeNet-Part and ScanObjectNN, in which users keep their own sets too."""

import hashlib
import re
from functools import lru_cache, partial
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

import h5py
import numpy as np
from numpy.typing import NDArray

from graphter.clouds.contents import Wanted, table_contents
from graphter.clouds.farthest import farthest
from graphter.clouds.geometry import MAX_CHANNELS, MAX_PARTS, NO_PART, Geometry, is_channels_first, naming
from graphter.clouds.preprocessing import is_unit
from graphter.config.features import Features, channels_of
from graphter.data.folders.listing import Entry, stamp_of
from graphter.data.shapenet import CATEGORY_PARTS
from graphter.data.source import SPLITS, Indices, Shapes, Source
from graphter.data.sources.hdf5_reading import is_whole, opened, read_rows
from graphter.data.sources.name_lists import lines_of, read_class_names
from graphter.data.sources.prepared import is_prepared
from graphter.data.sources.standard import SCANNED_CLASSES, standard_set
from graphter.errors import InputError

MAX_CLASSES = 100_000
MAX_SHAPES_IN_A_FILE = 100_000_000
MAX_STORED_POINTS = 1 << 20
_SUFFIXES = (".h5", ".hdf5")
_SHAPES_TO_LOOK_AT = 32
_SCANNED_OBJECTS = re.compile(r"(training|test)(_objectdataset.*\.h5)")
_POINTS_AT_ONCE = 1 << 20


class _File(NamedTuple):
    path: Path
    labels: Indices
    points: int
    parts: set[tuple[int, int]]
    has_labels: bool


def holds_a_set(path: Path) -> bool:
    if not path.is_dir():
        return path.suffix.lower() in _SUFFIXES
    entries = _entries(path)
    lists = (entries[name] for name in ("train_files.txt", "train_hdf5_file_list.txt") if name in entries)
    files = (file for name, file in entries.items() if re.fullmatch(r".*(train|test).*\.(h5|hdf5)", name))
    # A prepared file may lie in the folder that it was made from.
    return not all(map(is_prepared, files)) or any(
        line.lower().endswith(_SUFFIXES) for each in lists for line in lines_of(each)
    )


class Hdf5Source(Source):
    """HDF5 files in a folder, or one file, which then holds training shapes and may lack labels."""

    def __init__(self, path: Path, treatment: int) -> None:
        self.treatment = treatment
        entries = _entries(path if path.is_dir() else path.parent)
        scanned = _scanned_objects(path, entries)
        paths = scanned or (
            {split: _split_files(entries, split) for split in SPLITS} if path.is_dir() else {"train": [path]}
        )
        self._files = {split: [_inspect(file, path.is_dir()) for file in own] for split, own in paths.items() if own}
        if "train" not in self._files:
            raise InputError(
                f"data.source: {path} holds no training files. Give the folder that has ply_data_train0.h5."
            )
        self.labels = {split: np.concatenate([file.labels for file in files]) for split, files in self._files.items()}
        self.points = stored = min(file.points for file in self._every_file())
        needed = 1 + max(int(labels.max()) for labels in self.labels.values())
        self._has_parts = all(file.parts for file in self._every_file())
        if not self._files["train"][0].has_labels:
            self.classes = []
        elif names := entries.get("shape_names.txt") or entries.get("all_object_categories.txt"):
            self.classes = read_class_names(names, needed)
        else:
            self.classes = SCANNED_CLASSES.split() if scanned and needed <= 15 else self._unnamed_classes(needed)
        with opened(self._files["train"][0].path) as first:
            rows = np.arange(min(len(first["data"]), _SHAPES_TO_LOOK_AT))
            clouds = _clouds(first["data"], rows, stored).astype(np.float64)
        in_unit_sphere = np.mean([is_unit(cloud) for cloud in clouds]) > 0.5
        self.scaling = "always" if scanned else "if needed" if in_unit_sphere else "never"
        # A set in the unit sphere likely comes from a standard one, and any other from a scanner.
        self.up = "z" if self.scaling == "never" and treatment > 1 else "y"
        if (name := standard_set(self.classes, self.labels)) and self.scaling != "never" and _are_shuffled(clouds):
            self.standard = name

    def offers(self, feature: str) -> bool:
        return self.entries("train")[0].has(feature)

    def choose(self, features: Features) -> None:
        self.features = features

    def entries(self, split: str) -> list[Entry]:
        """Return the split's shapes with all their points, for the treatment."""
        rows = [
            (file, stamp, row)
            for file in self._files[split]
            for stamp in [stamp_of(file.path)]
            for row in range(len(file.labels))
        ]
        return [
            Entry(
                name,
                f"{file.path}, shape {row}",
                stamp,
                12 * file.points,
                partial(_row, file.path, stamp, file.points, self._has_parts, row),
            )
            for name, (file, stamp, row) in zip(self.names(split), rows, strict=True)
        ]

    def read(self, split: str, indices: Indices, points: int) -> Shapes:
        clouds = np.empty((len(indices), points, channels_of(self.features)), np.float32)
        parts = np.empty((len(indices), points), np.int16) if self._has_parts else None
        first, spreads = 0, self.resample == "farthest"
        for file in self._files[split]:
            wanted = slice(*np.searchsorted(indices, [first, first + len(file.labels)]))
            rows = indices[wanted] - first
            first += len(file.labels)
            if not len(rows):
                continue
            with opened(file.path) as stored:
                read = _clouds(stored["data"], rows, file.points if spreads or self.scaling == "always" else points)
                read_parts = None if parts is None else read_rows(stored["pid"], rows, read.shape[1])
            broken = rows[~np.isfinite(read).all((1, 2))]
            if len(broken):
                raise InputError(f"{file.path}: shape {broken[0]} has NaN or infinite points. Remove it.")
            taken = _spread_out(read, points) if spreads else np.s_[:, :points]
            clouds[wanted, :, :3] = (_into_unit_sphere(read) if self.scaling == "always" else read)[taken]
            if self.features:
                clouds[wanted, :, 3:] = self._attributes(file, rows)[taken]
            if parts is not None and read_parts is not None:
                parts[wanted] = read_parts[taken]
        return Shapes(clouds, parts)

    def parts(self, split: str) -> set[tuple[int, int]]:
        return {pair for file in self._files[split] for pair in file.parts} if self._has_parts else set()

    def _attributes(self, file: _File, rows: Indices) -> NDArray[np.float32]:
        with naming(file.path):
            shape = partial(_row, file.path, stamp_of(file.path), file.points, False, wanted=Wanted(self.features))
            return np.array([shape(row).attributes for row in rows.tolist()])

    def _unnamed_classes(self, needed: int) -> list[str]:
        """ShapeNet-Part's names if every part label fits its category there, and otherwise numbers."""
        known = {(label, part) for label, parts in enumerate(CATEGORY_PARTS.values()) for part in parts}
        if self._has_parts and all(file.parts <= known for file in self._every_file()):
            return list(CATEGORY_PARTS)
        return [str(label) for label in range(needed)]

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for file in [*self._files["train"], *self._files.get("val", [])]:
            with file.path.open("rb") as stream:
                digest.update(hashlib.file_digest(stream, "sha256").digest())
        return digest.hexdigest()[:16]

    def _every_file(self) -> list[_File]:
        return [file for files in self._files.values() for file in files]


def _clouds(array: h5py.Dataset, rows: Indices, points: int, channels: int = 3) -> NDArray[Any]:
    """Return the first `points` points (rows, points, `channels`), whichever axis the file has them on."""
    if is_channels_first(*array.shape[1:]):
        return read_rows(array, rows, channels).swapaxes(1, 2)[:, :points]
    return read_rows(array, rows, points)[..., :channels]


def _spread_out(clouds: NDArray[Any], points: int) -> tuple[Indices, Indices]:
    return np.arange(len(clouds))[:, None], np.array([farthest(cloud, points) for cloud in clouds])


def _row(path: Path, stamp: str, points: int, with_parts: bool, row: int, wanted: Wanted) -> Geometry:
    size, names = max(1, _POINTS_AT_ONCE // points), ("pid",) * with_parts
    clouds, arrays = _block(path, stamp, row - row % size, size, points, None if wanted.features else names)
    contents = table_contents(clouds[row % size], {name: values[row % size] for name, values in arrays.items()})
    return contents.geometry(Wanted(wanted.features, with_parts, "pid"))


@lru_cache(maxsize=2)  # a compressed file is unpacked in pieces of many shapes
def _block(
    path: Path, stamp: str, first: int, size: int, points: int, names: tuple[str, ...] | None
) -> tuple[NDArray[Any], dict[str, NDArray[Any]]]:
    """Read some clouds and those arrays, or without `names` all arrays that have a value for each point."""
    with opened(path) as stored:
        rows, size_of_each = np.arange(first, min(first + size, len(stored["data"]))), (len(stored["data"]), points)
        if names is None:
            names = tuple(name for name, own in stored.items() if getattr(own, "shape", ())[:2] == size_of_each)
        arrays = {name: read_rows(stored[name], rows, points) for name in names if name != "data"}
        return _clouds(stored["data"], rows, points, MAX_CHANNELS), arrays


def _are_shuffled(clouds: NDArray[np.float64]) -> bool:
    """Tell whether a cloud's first points are a fair sample: along no axis are they closer together than any two."""
    steps, spread = np.square(np.diff(clouds, axis=1)).mean(1), 2 * clouds.var(1)
    return bool(np.mean((steps >= spread / 2).all(1)) > 0.5)


def _into_unit_sphere(clouds: NDArray[Any]) -> NDArray[np.float64]:
    centred = clouds - clouds.mean(1, np.float64, keepdims=True)
    return centred / np.linalg.norm(centred, axis=2).max(1).clip(min=1e-30)[:, None, None]


def _entries(folder: Path) -> dict[str, Path]:
    return {path.name.lower(): path for path in folder.iterdir() if not path.name.startswith(".")}


def _scanned_objects(path: Path, entries: dict[str, Path]) -> dict[str, list[Path]]:
    """ScanObjectNN's files by split, for the variant that `path` names. Empty for other sets."""
    names = entries if path.is_dir() else [path.name.lower()]
    variants = sorted({match[2] for name in names if (match := _SCANNED_OBJECTS.fullmatch(name))})
    if len(variants) > 1:
        files = ", ".join(f"training{variant}" for variant in variants)
        raise InputError(f"{path} holds several variants of ScanObjectNN. Give the path of one: {files}.")
    found = {
        split: f"{word}{variant}" for variant in variants for split, word in (("train", "training"), ("test", "test"))
    }
    return {split: [entries[name]] for split, name in found.items() if name in entries}


def _split_files(entries: dict[str, Path], split: str) -> list[Path]:
    """Return the files that the split's list names, or else those named after the split."""
    listing = entries.get(f"{split}_files.txt") or entries.get(f"{split}_hdf5_file_list.txt")
    if listing is None:
        names = [name for name in entries if re.fullmatch(rf"(.*_)?{split}_?\d*\.(h5|hdf5)", name)]
        return [entries[name] for name in sorted(names, key=lambda name: (len(name), name))]
    # Only the last part of each path counts: the standard lists carry their maker's folders.
    names = [PureWindowsPath(line).name for line in lines_of(listing) if line.lower().endswith(_SUFFIXES)]
    if not names:
        raise InputError(f"{listing} names no .h5 file. List one on each line, or delete the list.")
    for position, name in enumerate(names):
        if name.lower() not in entries:
            raise InputError(f"{listing} names {name}, which is not in that folder. Add it, or remove the line.")
        if name in names[:position]:
            raise InputError(f"{listing} names {name} twice. Remove one of the lines.")
    return [entries[name.lower()] for name in names]


def _inspect(path: Path, needs_labels: bool) -> _File:
    with opened(path) as stored:
        has_labels = needs_labels or "label" in stored
        for key in ("data", "label")[: 1 + has_labels]:
            if not isinstance(stored.get(key), h5py.Dataset) or stored[key].dtype.kind not in "fiu":
                raise InputError(f"{path} has no numeric array `{key}`. It needs both `data` and `label`.")
        shape = stored["data"].shape
        if len(shape) != 3 or shape[2] < 3 or not 0 < shape[0] <= MAX_SHAPES_IN_A_FILE:
            raise InputError(f"{path}: `data` has the shape {shape}. It must be (shapes, points, 3).")
        with naming(path):
            shape = (shape[0], shape[2], shape[1]) if is_channels_first(*shape[1:]) else shape
        if shape[1] > MAX_STORED_POINTS:
            raise InputError(f"{path} claims clouds of {shape[1]:,} points, over the limit of {MAX_STORED_POINTS:,}.")
        if not is_whole(stored["data"]):
            raise InputError(
                f"{path} claims {shape[0] * shape[1]:,} points, and does not hold them all. Write it again."
            )
        if has_labels and stored["label"].shape not in ((shape[0],), (shape[0], 1)):
            raise InputError(f"{path}: `label` has the shape {stored['label'].shape}, not ({shape[0]}, 1).")
        if "pid" in stored and stored["pid"].shape != shape[:2]:
            raise InputError(f"{path}: `pid` has the shape {stored['pid'].shape}, not {shape[:2]}.")
        given = stored["label"][:].ravel() if has_labels else np.zeros(shape[0])
        labels = _whole_numbers(path, "label", given, MAX_CLASSES).astype(np.int64)
        pairs = _part_pairs(path, stored["pid"], labels) if "pid" in stored else set()
        return _File(path, labels, shape[1], pairs, has_labels)


def _part_pairs(path: Path, ids: h5py.Dataset, labels: Indices) -> set[tuple[int, int]]:
    parts = ids[:]
    _whole_numbers(path, "part", parts[parts != NO_PART], MAX_PARTS)
    by_class = ((label, np.unique(parts[labels == label]).tolist()) for label in np.unique(labels).tolist())
    return {(label, int(part)) for label, own in by_class for part in own if part != NO_PART}


def _whole_numbers(path: Path, what: str, values: NDArray[Any], limit: int) -> NDArray[Any]:
    for value in np.unique(values).tolist():
        if not (0 <= value < limit and value == round(value)):
            raise InputError(f"{path} has the {what} {value:g}. Use whole numbers from 0 to {limit - 1:,}.")
    return values.astype(np.int32)
