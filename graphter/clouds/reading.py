"""Any supported file → its geometry, or an error that names the file and the cause."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

from graphter.clouds.contents import COORDINATES, Contents, Wanted
from graphter.clouds.formats import e57, kitti, las, npy, obj, off, pcd, ply, ptx, scenes, stl, tables
from graphter.clouds.geometry import MAX_FILE_BYTES, Geometry, MalformedError, NoPointsError, Points, naming
from graphter.clouds.preprocessing import Preprocessing
from graphter.clouds.sidecars import with_sidecars
from graphter.clouds.strays import without_no_returns
from graphter.errors import InputError

TABLE_SUFFIXES = (".xyz", ".pts", ".txt", ".csv", ".tsv", ".asc", ".xyzn", ".xyzi", ".xyzrgb")
# Each is given the file, and whether its fields are needed.
READERS: dict[str, Callable[[Path, bool], Contents]] = {
    ".off": off.read,
    ".ply": ply.read,
    ".obj": obj.read,
    ".stl": stl.read,
    **dict.fromkeys((".glb", ".gltf", ".3mf"), scenes.read),
    ".pcd": pcd.read,
    **dict.fromkeys((".las", ".laz"), las.read),
    ".e57": e57.read,
    ".ptx": ptx.read,
    ".bin": kitti.read,
    ".npy": npy.read,
    **dict.fromkeys(TABLE_SUFFIXES, tables.read),
}
FORMATS = ", ".join(suffix[1:].upper() for suffix in READERS)


def read_cloud(path: str | PathLike[str], points: int | None = None) -> Points:
    """Read a file's points as float64 (N, 3), in its own coordinates: all of them, or else a sample of `points`.

    A sample is the one that training takes: a mesh's lies on its surface, a cloud's has no strays, and the same
    geometry gives the same sample in any order.
    """
    if points is not None and points < 1:
        raise InputError(f"points={points} is not allowed: it must be at least 1.")
    with naming(path):
        geometry = read_geometry(Path(path))
        if points is None:
            return without_no_returns(geometry).vertices
        preprocessing = Preprocessing(points)
        return preprocessing.sample(preprocessing.cleaned(preprocessing.tidied(geometry))).vertices


def read_geometry(path: Path, wanted: Wanted = COORDINATES) -> Geometry:
    """Read a shape's file, or raise MalformedError."""
    return read_contents(path, wanted).geometry(wanted)


def read_contents(path: Path, wanted: Wanted = COORDINATES) -> Contents:
    """Read the rows of a shape's file, and of the files beside it that hold wanted fields."""
    suffix = path.suffix.lower()
    if not path.is_file():
        raise MalformedError("it is not a file" if path.exists() else "there is no such file")
    if suffix not in READERS:
        raise MalformedError(f"its format is not one of {FORMATS}. Convert it")
    if not (size := path.stat().st_size):
        raise NoPointsError("it is empty")
    if size > MAX_FILE_BYTES:
        raise MalformedError(f"it is over the limit of {MAX_FILE_BYTES >> 30} GiB. Thin it out")
    with parsing(suffix[1:].upper()):
        return with_sidecars(READERS[suffix](path, wanted.anything), path, wanted)


@contextmanager
def parsing(kind: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (MalformedError, ImportError, InputError):
        raise
    except MemoryError:
        raise MalformedError("it does not fit in memory. Thin it out") from None
    except PermissionError:
        raise MalformedError("you may not read it. Check its permissions") from None
    except Exception as error:  # a damaged file can fail in any of a parser's ways
        reason = " ".join(str(error).split())[:120] or type(error).__name__
        raise MalformedError(f"it is truncated or damaged, and cannot be read as {kind} ({reason})") from None
