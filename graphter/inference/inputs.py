"""The files, folders and sets that a command is given, as the clouds that an encoder was trained to see."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from os import PathLike, fspath
from os.path import realpath
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike

from graphter.clouds.contents import COORDINATES, Wanted, given_cloud
from graphter.clouds.geometry import Geometry, MalformedError
from graphter.clouds.preprocessing import UNMOVED, Prepared, Preprocessing, Up
from graphter.clouds.reading import parsing
from graphter.config.sections import MAX_POINTS, NAMED_SETS, SYNTHETIC
from graphter.data.folders.catalogue import Member
from graphter.data.folders.listing import Entry, entry_of, note_passed_over, printable, shapes_in
from graphter.data.opening import catalogue_of_set, match_scaling, needs_treatment, path_of, stored_set, stored_shape
from graphter.data.preparation import ShapeCache, refuse
from graphter.data.source import Details, Shapes, Source, measured_points
from graphter.data.sources import archives, arrays, shapenet_text
from graphter.errors import InputError
from graphter.models.encoder import Encoder
from graphter.runtime.reporter import Reporter

Given = str | PathLike[str] | ArrayLike | Iterable[str | PathLike[str] | ArrayLike]

_POINTS_IN_MEMORY = 1 << 24  # an .npz file's are treated sooner than a cache could keep them
_BLOCK = 64  # shapes read together, since a compressed set is unpacked in such pieces


class Shape(NamedTuple):
    """One input of a command, which is read only when it is needed."""

    name: str  # for results: its path as it was given, or its name in a set
    inner_name: str  # within the folder or set that was given
    groups: Sequence[str]  # its label, or else the folders above it, nearest first
    prepared: Callable[[], Prepared]
    original: Callable[[], Geometry]
    preprocessing: Preprocessing
    place: str = ""  # the same from any folder. An array has none
    file: Path | None = None  # if the shape has one to itself


class Inputs(NamedTuple):
    """The shapes that a command was given, and the files that it left out."""

    shapes: list[Shape]
    skipped: list[str]  # a line for each bad one
    passed_over: list[str]  # files that might be shapes, and were not taken for any


class _Found(NamedTuple):
    name: str
    entry: Entry
    groups: list[str]


def open_inputs(
    shapes: Given, encoder: Encoder, split: str | None, skip_bad: bool, reporter: Reporter, up: Up | None = None
) -> Inputs:
    """Read, check and treat every shape, before any result is computed.

    `split` chooses among a stored set's shapes. `up` is the shapes' vertical axis, if it is not the training data's.
    """
    if up not in (None, "y", "z"):
        raise InputError(f"up={up!r} is not allowed: it must be 'y' or 'z'.")
    given = _listed(shapes)
    preprocessing, inputs = encoder.preparation._replace(given_up=up), Inputs([], [], [])
    loose = ShapeCache(None, preprocessing)
    for number, one in enumerate(given):
        if not isinstance(one, str | PathLike):
            entry = Entry(str(number), f"Cloud {number}", "", 0, partial(_given, one))
            _add_now(inputs, _Found(entry.name, entry, []), "", preprocessing)
            continue
        name = fspath(one)
        path, prefix = _path(name, reporter), f"{printable(name).rstrip('/')}/"
        in_set = prefix if len(given) > 1 else ""
        if (path is None or path.exists()) and (
            source := stored_set(path, preprocessing.treatment, preprocessing.features)
        ):
            if split and split not in source.labels:
                raise InputError(f"{name} has no {split} split. It has: {', '.join(source.labels)}.")
            if not needs_treatment(source, preprocessing):
                inputs.shapes.extend(_as_stored(name, path, source, preprocessing, split, in_set))
                continue
            members = [
                each for each in catalogue_of_set(source, path, preprocessing).members if split in (None, each.split)
            ]
            cache, found = ShapeCache(path, preprocessing), _in_set(members, in_set)
        elif split or path is None:
            raise InputError(f"--split is for prepared and HDF5 sets, and {name} is not one. Give the split's folder.")
        elif path.is_dir():
            entries, others = shapes_in(path, Wanted(preprocessing.features), [encoder.config.data.labels])
            cache, found = ShapeCache(path, preprocessing), _in_folder(path, entries, prefix)
            inputs.passed_over.extend(prefix + other for other in others)
        elif path.suffix.lower() == ".npz" and path.exists():
            members = arrays.catalogue_of(path.resolve(), any_labels=True).members
            if len(members) * preprocessing.points <= _POINTS_IN_MEMORY:
                for done, found_one in enumerate(_in_set(members, in_set), 1):
                    _add_now(inputs, found_one, found_one.entry.place, preprocessing)
                    reporter.progress("preparing", done, len(members))
                continue
            cache, found = ShapeCache(path, preprocessing), _in_set(members, in_set)
        else:
            cache, found = loose, [_Found(printable(name), entry_of(path, path.name), _folders(path))]
        details, bad = cache.prepare([each.entry for each in found], reporter)
        inputs.skipped.extend(bad.values())
        for at, (shown, entry, groups) in enumerate(found):
            if at not in bad:
                prepared = partial(_from_cache, cache, details[at : at + 1], preprocessing)
                place = printable(realpath(entry.file)) if entry.file else entry.place
                original = partial(entry.read, COORDINATES)
                inputs.shapes.append(
                    Shape(shown, entry.name, groups, prepared, original, preprocessing, place, entry.file)
                )
    if not skip_bad or not inputs.shapes:
        refuse(
            inputs.skipped, "go on without bad shapes by adding --skip-bad" if inputs.shapes else "give other shapes"
        )
    note_passed_over(inputs.passed_over)
    return inputs


def _listed(shapes: Given) -> list[Any]:
    """Return the inputs one by one, whether one was given or several."""
    if isinstance(shapes, str | PathLike):
        return [shapes]
    given: Any = shapes if hasattr(shapes, "ndim") else list(cast(Iterable[Any], shapes))
    if not len(given):
        raise InputError("There are no inputs. Give files, folders, data sets or arrays of points.")
    return [given] if getattr(given, "ndim", None) == 2 or _is_a_point(given[0]) else list(given)


def _is_a_point(value: Any) -> bool:
    return isinstance(value, list | tuple) and bool(value) and isinstance(value[0], int | float)


def _given(points: Any, wanted: Wanted) -> Geometry:
    with parsing("an array"):
        return given_cloud(points.detach().cpu() if hasattr(points, "detach") else points, wanted.features)


def _add_now(inputs: Inputs, found: _Found, place: str, preprocessing: Preprocessing) -> None:
    """Treat a shape that has no file of its own, and keep its cloud in memory."""
    name, entry, groups = found
    read = partial(entry.read, Wanted(preprocessing.features))
    try:
        prepared = preprocessing.apply(read())
    except MalformedError as error:
        inputs.skipped.append(f"{entry.place}: {error}")
    else:
        inputs.shapes.append(Shape(name, entry.name, groups, lambda: prepared, read, preprocessing, place))


def _path(name: str, reporter: Reporter) -> Path | None:
    if Path(name).is_dir() or archives.is_archive(Path(name)):
        return path_of(str(Path(name).absolute()), "INPUT", reporter)
    if "://" in name or (name.lower() in (SYNTHETIC, *NAMED_SETS) and not Path(name).exists()):
        return path_of(name if "://" in name else name.lower(), "INPUT", reporter)
    return Path(name)  # if it is missing, it is listed with the other bad files


def _in_folder(folder: Path, entries: list[Entry], prefix: str) -> list[_Found]:
    names = shapenet_text.categories(folder) if (folder / shapenet_text.CATEGORIES_FILE).is_file() else {}
    return [
        _Found(prefix + entry.name, entry, [names.get(above, above) for above in _folders(folder / entry.name)])
        for entry in entries
    ]


def _in_set(members: list[Member], prefix: str) -> list[_Found]:
    return [_Found(prefix + entry.name, entry, [label or ""]) for entry, label, _ in members]


def _folders(path: Path) -> list[str]:
    """Two are enough for `<class>/<split>/`. Higher ones could match a class by chance."""
    return list(path.absolute().parts[-2:-4:-1])


def _from_cache(cache: ShapeCache, details: Details, wanted: Preprocessing) -> Prepared:
    return _prepared(cache.read(details, wanted.unaligned.points).points[0], details, wanted)


def _prepared(cloud: Any, details: Details | None, wanted: Preprocessing) -> Prepared:
    if details is None:
        return wanted.aligned(Prepared(cloud, UNMOVED, None, len(cloud)))
    return wanted.aligned(Prepared(cloud, details["frame"][0], None, int(measured_points(details, len(cloud))[0])))


def _as_stored(
    name: str, path: Path | None, source: Source, wanted: Preprocessing, split: str | None, prefix: str
) -> Iterator[Shape]:
    match_scaling(source, name, wanted)
    points, home = min(wanted.unaligned.points, source.points or MAX_POINTS), realpath(path) if path else SYNTHETIC

    @lru_cache(maxsize=2)
    def block(split: str, first: int) -> Shapes:
        return source.read(split, np.arange(first, min(first + _BLOCK, len(source.labels[split]))), points)

    def prepared(split: str, index: int) -> Prepared:
        cloud = block(split, index - index % _BLOCK).points[index % _BLOCK]
        return _prepared(cloud, source.details[split][index : index + 1] if source.details else None, wanted)

    for own in [split] if split else source.labels:
        for index, (inner, label) in enumerate(zip(source.names(own), source.labels[own], strict=True)):
            original = partial(stored_shape, source, own, source.points or wanted.points, index, COORDINATES)
            groups, place = source.classes[label : label + 1], f"{printable(home)}, {inner}"
            yield Shape(prefix + inner, inner, groups, partial(prepared, own, index), original, wanted, place)
