"""The files, folders and sets that a command is given, as the clouds that an encoder was trained to see."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from graphter.clouds.geometry import Geometry
from graphter.clouds.preprocessing import UNMOVED, Prepared, Preprocessing, out_of_frame
from graphter.config import NAMED_SETS, SYNTHETIC
from graphter.data import arrays, shapenet_text
from graphter.data.listing import Entry, entry_of, printable, shapes_in
from graphter.data.preparation import ShapeCache, refuse
from graphter.data.source import Shapes, Source
from graphter.data.sources import match_scaling, path_of, stored_set
from graphter.errors import InputError
from graphter.models.encoder import Encoder
from graphter.reporter import Reporter

_BLOCK = 64  # shapes read together, since a compressed set is unpacked in such pieces


class Shape(NamedTuple):
    name: str  # for results: its path as it was given, or its name in a set
    inner_name: str  # within the folder or set that was given
    groups: Sequence[str]  # its label, or else the folders above it, nearest first
    prepared: Callable[[], Prepared]
    original: Callable[[], Geometry]


class Inputs(NamedTuple):
    shapes: list[Shape]
    skipped: list[str]  # a line for each bad one


class _Found(NamedTuple):
    name: str
    entry: Entry
    groups: list[str]


def open_inputs(
    given: Sequence[str], encoder: Encoder, split: str | None, skip_bad: bool, reporter: Reporter
) -> Inputs:
    """Every file is read and checked before any result is computed. `split` chooses among a stored set's shapes."""
    preprocessing, shapes, faults = encoder.preparation, list[Shape](), list[str]()
    loose = ShapeCache(None, preprocessing)
    for name in given:
        path, prefix = _path(name, reporter), f"{printable(name).rstrip('/')}/"
        if (path is None or path.exists()) and (source := stored_set(path)):
            shapes += _from_set(name, source, preprocessing, split, prefix if len(given) > 1 else "")
            continue
        assert path is not None
        if split:
            raise InputError(f"--split is for prepared and HDF5 sets, and {name} is not one. Give the split's folder.")
        if path.is_dir():
            cache, found = ShapeCache(path, preprocessing), _in_folder(path, prefix, encoder)
        elif path.suffix.lower() == ".npz" and path.exists():
            cache, found = ShapeCache(path, preprocessing), _in_arrays(path, prefix if len(given) > 1 else "")
        else:
            cache, found = loose, [_Found(printable(name), entry_of(path, path.name), _folders(path))]
        details, bad = cache.prepare([each.entry for each in found], reporter)
        faults += bad.values()
        for at, (shown, entry, groups) in enumerate(found):
            if at not in bad:
                prepared = partial(_from_cache, cache, details[at], preprocessing.points)
                shapes.append(Shape(shown, entry.name, groups, prepared, entry.read))
    if not skip_bad or not shapes:
        refuse(faults, "go on without bad shapes by adding --skip-bad" if shapes else "give other shapes")
    return Inputs(shapes, faults)


def _path(name: str, reporter: Reporter) -> Path | None:
    if Path(name).is_dir():
        return path_of(str(Path(name).absolute()), "INPUT", reporter)
    if "://" in name or (name.lower() in (SYNTHETIC, *NAMED_SETS) and not Path(name).exists()):
        return path_of(name if "://" in name else name.lower(), "INPUT", reporter)
    return Path(name)  # if it is missing, it is listed with the other bad files


def _in_folder(folder: Path, prefix: str, encoder: Encoder) -> list[_Found]:
    names = shapenet_text.categories(folder) if (folder / shapenet_text.CATEGORIES_FILE).is_file() else {}
    return [
        _Found(prefix + entry.name, entry, [names.get(above, above) for above in _folders(folder / entry.name)])
        for entry in shapes_in(folder, [encoder.config.data.labels])
    ]


def _in_arrays(path: Path, prefix: str) -> list[_Found]:
    return [_Found(prefix + entry.name, entry, [label or ""]) for entry, label, _ in arrays.catalogue_of(path).members]


def _folders(path: Path) -> list[str]:
    """Two are enough for `<class>/<split>/`. Higher ones could match a class by chance."""
    return list(path.absolute().parts[-2:-4:-1])


def _from_cache(cache: ShapeCache, details: np.void, points: int) -> Prepared:
    return Prepared(cache.read(np.array([details["key"]]), points).points[0], details["frame"], None)


def _from_set(
    name: str, source: Source, preprocessing: Preprocessing, split: str | None, prefix: str
) -> Iterator[Shape]:
    if split and split not in source.labels:
        raise InputError(f"{name} has no {split} split. It has: {', '.join(source.labels)}.")
    match_scaling(source, name, preprocessing)

    @lru_cache(maxsize=2)
    def block(split: str, first: int, points: int) -> Shapes:
        return source.read(split, np.arange(first, min(first + _BLOCK, len(source.labels[split]))), points)

    def prepared(split: str, index: int, points: int) -> Prepared:
        frame = source.details[split]["frame"][index] if source.details else UNMOVED
        return Prepared(block(split, index - index % _BLOCK, points).points[index % _BLOCK], frame, None)

    def original(split: str, index: int) -> Geometry:
        cloud, frame, _ = prepared(split, index, source.points or preprocessing.points)
        return Geometry(out_of_frame(cloud, frame))

    for own in [split] if split else source.labels:
        for index, (inner, label) in enumerate(zip(source.names(own), source.labels[own], strict=True)):
            groups = source.classes[label : label + 1]
            yield Shape(
                prefix + inner,
                inner,
                groups,
                partial(prepared, own, index, preprocessing.points),
                partial(original, own, index),
            )
