"""Copies of a user's file with a part for each point, in the same format and with all its other fields."""

from collections.abc import Callable
from pathlib import Path

from graphter.clouds.labeller import Labeller
from graphter.clouds.labelling import las, npy, pcd, ply, tables
from graphter.clouds.reading import TABLE_SUFFIXES, parsing

_WRITERS: dict[str, Callable[[Path, Labeller], bytes]] = {
    **dict.fromkeys(TABLE_SUFFIXES, tables.labelled),
    ".ply": ply.labelled,
    ".pcd": pcd.labelled,
    **dict.fromkeys((".las", ".laz"), las.labelled),
    ".npy": npy.labelled,
}

Writer = Callable[[Labeller], bytes]


def copies_of(file: Path) -> dict[str, Writer]:
    """Return how the name of each file to write ends, and what makes it. The first holds the labels.

    There are none if the format has no place for labels.
    """

    def writer(function: Callable[[Path, Labeller], bytes], source: Path = file) -> Writer:
        def write(labeller: Labeller) -> bytes:
            with parsing(source.suffix[1:].upper()):
                return function(source, labeller)

        return write

    suffix = file.suffix.lower()
    if file.name == "coord.npy":
        others = (each for each in sorted(file.parent.glob("*.npy")) if each.name != "segment.npy")
        return {"/segment.npy": writer(npy.labels)} | {f"/{each.name}": writer(_as_it_is, each) for each in others}
    if suffix == ".pts":
        return {".seg": writer(tables.labels), suffix: writer(_as_it_is)}
    return {suffix: writer(_WRITERS[suffix])} if suffix in _WRITERS else {}


def _as_it_is(file: Path, _labeller: Labeller) -> bytes:
    return file.read_bytes()
