"""Any supported file → its geometry, or an error that names the file and the cause."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

from graphter.clouds import meshes, scans, tables
from graphter.clouds.geometry import Geometry, MalformedError, NoPointsError, Points, naming
from graphter.clouds.sampling import sample
from graphter.errors import InputError

MAX_FILE_BYTES = 8 << 30
TABLE_SUFFIXES = (".xyz", ".pts", ".txt", ".csv")
READERS: dict[str, Callable[[Path], Geometry]] = {
    ".off": meshes.read_off,
    ".ply": meshes.read_ply,
    ".obj": meshes.read_obj,
    ".stl": meshes.read_stl,
    ".pcd": scans.read_pcd,
    ".las": scans.read_las,
    ".npy": scans.read_npy,
    **dict.fromkeys(TABLE_SUFFIXES, tables.read_table),
}
FORMATS = ", ".join(suffix[1:].upper() for suffix in READERS)


def read_cloud(path: str | PathLike[str], points: int | None = None) -> Points:
    """float64 (N, 3), in the file's own coordinates: all its points or vertices, or else a sample of `points`.

    A mesh is sampled on its surface. The same geometry always gives the same sample.
    """
    if points is not None and points < 1:
        raise InputError(f"points={points} is not allowed: it must be at least 1.")
    with naming(path):
        geometry = read_geometry(Path(path))
    return geometry.vertices if points is None else sample(geometry, points)[0]


def read_geometry(path: Path, with_parts: bool = False) -> Geometry:
    """Raises MalformedError. `with_parts`: it is a table whose last column holds part ids."""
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
        return tables.read_table(path, True) if with_parts else READERS[suffix](path)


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
