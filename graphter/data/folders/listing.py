"""Finding the shapes among a folder's files."""

import logging
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from graphter.clouds.contents import Wanted
from graphter.clouds.formats.scenes import buffers_of
from graphter.clouds.formats.tables import has_points
from graphter.clouds.geometry import Geometry, MalformedError
from graphter.clouds.reading import FORMATS, READERS, TABLE_SUFFIXES, read_geometry
from graphter.clouds.sidecars import COORDINATES, sidecars_of, stem_of_arrays
from graphter.errors import InputError

_LEFT_BY_PROGRAMS = re.compile(r"\..*|~\$.*|__macosx|__pycache__|@eadir|\$recycle\.bin|thumbs\.db|desktop\.ini", re.I)
_DOCUMENTS = r"(read_?me|licen[cs]e|copying|citation|changelog|requirements)([-_. ].*)?"
_ABOUT_THE_DATA = re.compile(
    rf"{_DOCUMENTS}|notes?|info|metadata"
    r"|(.*[-_ ])?(labels?|classes|categories|(class|shape)_?names|filelist|predictions|skipped)|synsetoffset2category",
    re.I,
)
_NEVER_SHAPES = {
    ".md",
    ".rst",
    ".pdf",
    ".html",
    ".png",
    ".jpg",
    ".jpeg",
    ".mtl",
    ".py",
    ".ipynb",
    ".sh",
    ".yaml",
    ".log",
}
_UNSUPPORTED = {".fbx", ".dae", ".step", ".stp", ".iges", ".igs"}  # surely shapes, so they are errors
# Treatment 1 takes only these from a folder. Where a shape is there in two formats, they go first.
_FIRST_FORMATS = {".off", ".ply", ".obj", ".stl", ".pcd", ".las", ".npy", ".xyz", ".pts", ".txt", ".csv"}
_ATTRIBUTES = r"normals?|colou?rs?|rgb|seg|segments?\d*|instances?|strength|intensit(y|ies)|labels?|feat(ure)?s?"


class Entry(NamedTuple):
    name: str  # within its source, with forward slashes
    place: str  # where messages say it is
    stamp: str  # changes whenever the shape may have
    size: int  # the bytes that another process would read for it. 0 if only this process can
    read: Callable[[Wanted], Geometry]
    file: Path | None = None  # if the shape has one to itself

    def has(self, feature: str) -> bool:
        with suppress(MalformedError):
            return self.read(Wanted((feature,))).attributes is not None
        return False

    def sidecars(self, wanted: Wanted) -> list[Path]:
        return list(sidecars_of(self.file, wanted).values()) if self.file and wanted.anything else []


class Listing(NamedTuple):
    entries: list[Entry]  # in the order of their names
    passed_over: dict[str, Path]  # by name: the other files, apart from those that cannot be shapes


def entry_of(path: Path, name: str) -> Entry:
    stamp, size = "", 1
    with suppress(OSError):  # reading will say what is wrong
        files = [path, *(buffers_of(path) if path.suffix.lower() == ".gltf" else [])]
        stamp, size = " ".join(map(stamp_of, files)), max(1, path.stat().st_size)
    return Entry(printable(name), printable(str(path)), stamp, size, partial(read_geometry, path), path)


def stamp_of(path: Path) -> str:
    stat = path.stat()
    return f"{stat.st_size}-{stat.st_mtime_ns}-{stat.st_ctime_ns}"


def shapes_in(folder: Path, wanted: Wanted, besides: Collection[object] = (), treatment: int = 2) -> Listing:
    """List the shapes at any depth, and the files that are neither shapes nor read with one for what is `wanted`.

    `besides` holds the paths of files that are known not to be shapes.
    """
    files = list(_files(folder, frozenset()))
    known = {os.path.realpath(str(path)) for path in besides if path}
    known |= {
        os.path.realpath(buffer) for path in files if path.suffix.lower() == ".gltf" for buffer in buffers_of(path)
    }
    names = {Path(path).name for path in known}
    files = [path for path in files if path.name not in names or os.path.realpath(path) not in known]
    attributes = _attribute_arrays(files) if treatment > 1 else set()
    paths = _shapes_among([path for path in files if path not in attributes], folder, treatment)
    if not paths:
        raise InputError(f"{folder} holds no training files or other shapes. Give a folder of {FORMATS} or HDF5 files.")
    in_folder, with_attributes = Counter(path.parent for path in paths), {path.parent for path in attributes}

    def name(path: Path) -> str:
        """Pointcept keeps each shape in a folder of its own, whose name is the shape's."""
        is_alone = treatment > 1 and path.parent != folder and in_folder[path.parent] == 1
        names_it = path.name == "coord.npy" or (path.parent in with_attributes and _is(COORDINATES, path.stem))
        return (path.parent if is_alone and names_it else path).relative_to(folder).as_posix()

    entries = sorted((entry_of(path, name(path)) for path in paths), key=lambda entry: entry.name)
    others = set(filter(_might_be_a_shape, set(files).difference(paths)))
    others -= {file for entry in entries if others for file in entry.sidecars(wanted)}
    return Listing(entries, {printable(path.relative_to(folder).as_posix()): path for path in sorted(others)})


def passed_over_note(names: Collection[str]) -> str:
    """Return a sentence that counts the files which were not taken for shapes, by extension.

    Empty if there are none.
    """
    if not names:
        return ""
    kinds = Counter(Path(name).suffix.lower() or "without extension" for name in names).most_common(8)
    counts = ", ".join(f"{count:,} {kind}" for kind, count in kinds)
    return f"{len(names):,} file{'s' * (len(names) > 1)} not taken for shapes ({counts}), such as {min(names)}"


def note_passed_over(names: Collection[str]) -> None:
    if names:
        logging.getLogger("graphter").warning(f"Passed over: {passed_over_note(names)}.")


def printable(name: str) -> str:
    """Make a file's name fit to print. macOS stores accents apart, and a name on Linux need not be text at all."""
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="backslashreplace"))


def _files(folder: Path, above: frozenset[Path]) -> Iterator[Path]:
    """Links are followed, unless they lead back up."""
    if (real := folder.resolve()) not in above:
        for item in os.scandir(folder):
            if not _LEFT_BY_PROGRAMS.fullmatch(item.name):
                yield from _files(Path(item.path), above | {real}) if item.is_dir() else [Path(item.path)]


def _shapes_among(files: list[Path], folder: Path, treatment: int) -> list[Path]:
    later = set() if treatment == 1 else (READERS.keys() - _FIRST_FORMATS) | _UNSUPPORTED
    paths = [path for path in files if path.suffix.lower() in _FIRST_FORMATS and not _is_prose(path)]
    converted = {path.with_suffix("") for path in paths}
    paths += [
        path
        for path in files
        if path.suffix.lower() in later and path.with_suffix("") not in converted and not _is_prose(path)
    ]
    has_folders = any(path.parent != folder for path in paths)

    def may_be_a_list(path: Path) -> bool:
        """Lists and notes often lie beside the folders, and those of splits anywhere."""
        if has_folders and path.parent == folder:
            return path.suffix.lower() in TABLE_SUFFIXES
        return treatment > 1 and _is(r".*(train|val|test|dev|h[eo]ld.?out)\D*\.(txt|csv|tsv)", path.name)

    return [path for path in paths if not may_be_a_list(path) or has_points(path)]


def _attribute_arrays(files: list[Path]) -> set[Path]:
    """Find the arrays that go with coordinates, as `normal.npy` with `coord.npy`, or `a_rgb.npy` with `a.npy`."""
    arrays = [path for path in files if path.suffix.lower() == ".npy"]
    pointcept = {path.parent for path in arrays if path.name == "coord.npy"}
    shapes = {(path.parent, stem_of_arrays(path)) for path in arrays}
    found = {path for path in arrays if path.parent in pointcept and path.name != "coord.npy"}
    for path in arrays:
        if (ending := re.search(rf"(?i)(^|[-_. ])({_ATTRIBUTES})$", path.stem)) and (
            path.parent,
            path.stem[: ending.start()],
        ) in shapes:
            found.add(path)
    return found


def _might_be_a_shape(path: Path) -> bool:
    return path.suffix.lower() not in _NEVER_SHAPES and not _is(_DOCUMENTS, path.stem)


def _is(pattern: str, text: str) -> bool:
    return bool(re.fullmatch(pattern, text, re.I))


def _is_prose(path: Path) -> bool:
    """Tell whether a text file is a note or a table of labels, by its content as well as its name."""
    if path.suffix.lower() not in TABLE_SUFFIXES or not _ABOUT_THE_DATA.fullmatch(path.stem):
        return False
    return not re.search(r"[-_ ]", path.stem) or path.suffix.lower() == ".csv" or not has_points(path)
