"""Finding the shapes among a folder's files."""

import os
import re
import unicodedata
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from graphter.clouds.geometry import Geometry, MalformedError, NoPointsError
from graphter.clouds.reading import FORMATS, READERS, TABLE_SUFFIXES, read_geometry
from graphter.errors import InputError

_LEFT_BY_PROGRAMS = re.compile(r"\..*|~\$.*|__macosx|__pycache__|@eadir|\$recycle\.bin", re.I)
_ABOUT_THE_DATA = re.compile(
    r"(read_?me|licen[cs]e|copying|citation|changelog|requirements)([-_. ].*)?|notes?|info|metadata"
    r"|(.*[-_ ])?(labels?|classes|categories|(class|shape)_?names|filelist|predictions|skipped)|synsetoffset2category",
    re.I,
)
# Passing over these in silence would lose shapes.
_UNSUPPORTED = {".laz", ".e57", ".ptx", ".glb", ".gltf", ".fbx", ".dae", ".3mf", ".step", ".stp", ".iges", ".igs"}


class Entry(NamedTuple):
    name: str  # within its source, with forward slashes
    place: str  # where messages say it is
    stamp: str  # changes whenever the shape may have
    size: int  # of its file, which another process can read. 0 for a row of an array
    read: Callable[[], Geometry]


def entry_of(path: Path, name: str, with_parts: bool = False) -> Entry:
    stamp, size = "", 1
    with suppress(OSError):  # reading will say what is wrong
        stamp, size = stamp_of(path), max(1, path.stat().st_size)
    return Entry(printable(name), printable(str(path)), stamp, size, partial(read_geometry, path, with_parts))


def stamp_of(path: Path) -> str:
    stat = path.stat()
    return f"{stat.st_size}-{stat.st_mtime_ns}-{stat.st_ctime_ns}"


def shapes_in(folder: Path, besides: Collection[object] = ()) -> list[Entry]:
    """At any depth, in the order of their names. `besides` holds the paths of files that are known not to be shapes."""
    paths, others = [], {os.path.realpath(str(path)) for path in besides if path}
    files = list(_files(folder, frozenset()))
    converted = {path.with_suffix("") for path in files if path.suffix.lower() in READERS}
    for path in files:
        suffix = path.suffix.lower()
        if suffix in TABLE_SUFFIXES:
            if not (others and os.path.realpath(path) in others) and not _is_prose(path):
                paths.append(path)
        elif suffix in READERS or (suffix in _UNSUPPORTED and path.with_suffix("") not in converted):
            paths.append(path)
    if any(path.parent != folder for path in paths):  # lists and notes often lie beside the folders
        paths = [
            path
            for path in paths
            if path.parent != folder or path.suffix.lower() not in TABLE_SUFFIXES or _has_points(path)
        ]
    if not paths:
        raise InputError(f"{folder} holds no training files or other shapes. Give a folder of {FORMATS} or HDF5 files.")
    entries = (entry_of(path, path.relative_to(folder).as_posix()) for path in paths)
    return sorted(entries, key=lambda entry: entry.name)


def printable(name: str) -> str:
    """macOS stores accents apart from their letters, and a name on Linux need not be text at all."""
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="backslashreplace"))


def _files(folder: Path, above: frozenset[Path]) -> Iterator[Path]:
    """Links are followed, unless they lead back up."""
    if (real := folder.resolve()) not in above:
        for item in os.scandir(folder):
            if not _LEFT_BY_PROGRAMS.fullmatch(item.name):
                yield from _files(Path(item.path), above | {real}) if item.is_dir() else [Path(item.path)]


def _is_prose(path: Path) -> bool:
    """A scan may be called `license_plate.txt`, but a table of labels may also have three columns of numbers."""
    if not _ABOUT_THE_DATA.fullmatch(path.stem):
        return False
    return not re.search(r"[-_ ]", path.stem) or path.suffix.lower() == ".csv" or not _has_points(path)


def _has_points(path: Path) -> bool:
    try:
        read_geometry(path)
    except MalformedError as error:
        return not isinstance(error, NoPointsError)
    return True
