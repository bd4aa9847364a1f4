"""Files that are either whole or absent, and that say which format and version they hold."""

import json
import logging
import os
import tempfile
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from graphter.errors import DamagedError, InputError
from graphter.io.s3 import S3Path

Location = Path | S3Path
EXCHANGE_VARIABLE, EXCHANGE_FOLDER = "GRAPHTER_SHAPE_EXCHANGE", ".shapes"  # see graphter.data.exchange
_PARTIAL = ".partial"


def locate(place: "str | os.PathLike[str] | S3Path", setting: str) -> Location:
    """An absolute path, or an object in S3. `setting` names it in messages."""
    if isinstance(place, S3Path):
        return place
    return S3Path.parse(str(place), setting) if "://" in str(place) else Path(place).expanduser().absolute()


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "graphter"


def writable_cache(name: str) -> Path:
    """Return a folder of the cache. Where that is read-only, as in many containers, it is among the temporary files."""
    with suppress(OSError, RuntimeError):  # the latter if the user has no home
        (folder := cache_folder() / name).mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            return folder
    home = Path(tempfile.gettempdir(), f"graphter-{os.getuid()}")
    home.mkdir(0o700, exist_ok=True)
    if (stat := home.lstat()).st_uid != os.getuid() or stat.st_mode & 0o022:  # numba runs what its cache holds
        raise PermissionError(f"{home} is open to other users. Remove it, or set XDG_CACHE_HOME to a folder of yours.")
    (home / name).mkdir(exist_ok=True)
    return home / name


def entries(folder: Location) -> list[Location]:
    """List what `folder` holds, by name. A folder that does not exist holds nothing."""
    try:
        return sorted(folder.iterdir(), key=lambda entry: entry.name)
    except (FileNotFoundError, NotADirectoryError):
        return []


def write_atomically(path: Location, content: str | bytes | memoryview) -> None:
    content = content.encode() if isinstance(content, str) else content
    if isinstance(path, S3Path):
        path.write_bytes(content)
        return
    with replacing(path) as partial:
        partial.write_bytes(content)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a file to write, which takes the place of `path` once the block has ended well."""
    partial = path.with_name(f".{path.name[:200]}.{uuid.uuid4().hex[:8]}{_PARTIAL}")
    try:
        yield partial
        with partial.open("r+b") as stream:
            os.fsync(stream.fileno())
        partial.replace(path)
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, os.strerror(error.errno), str(path)) from None  # a failed write names no file
    finally:
        partial.unlink(missing_ok=True)


def remove_partial_files(folder: Location) -> None:
    """Delete the half-written files that a killed process left. Only the folder's one writer may call this."""
    if isinstance(folder, Path):
        for partial in folder.glob(f".*{_PARTIAL}"):
            partial.unlink(missing_ok=True)


@cache
def report_damage(path: Location, consequence: str) -> None:
    """Say once that the work goes on without a file."""
    logging.getLogger("graphter").warning(f"{path} is damaged. {consequence}")


class Format(NamedTuple):
    """The name and version that a kind of stored file is stamped with."""

    name: str
    version: int

    def stamp(self, content: Mapping[str, Any]) -> dict[str, Any]:
        return {"format": self.name, "version": self.version, **content}

    def check(self, stored: Any, path: Location) -> dict[str, Any]:
        """Check that content has this format, in this version or an earlier one, and return it without its stamp."""
        if not isinstance(stored, dict) or stored.get("format") != self.name or "version" not in stored:
            raise DamagedError(f"{path} is not a {self.name} file. Check the path.")
        if stored["version"] not in range(1, self.version + 1):
            raise InputError(
                f"{path} has format version {stored['version']}, and this release reads up to version "
                f"{self.version}. Upgrade graphter."
            )
        return {key: value for key, value in stored.items() if key not in ("format", "version")}

    def write_json(self, path: Location, content: Mapping[str, Any]) -> None:
        write_atomically(path, json.dumps(self.stamp(content), indent=2, allow_nan=False) + "\n")

    def read_json(self, path: Location) -> dict[str, Any]:
        try:
            stored = json.loads(path.read_bytes())
        except (ValueError, RecursionError) as error:
            raise DamagedError(f"{path} is damaged: {error}. Restore it from a copy.") from None
        return self.check(stored, path)


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Create `folder` and keep other processes out of it. A dead process keeps nobody out."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        held = FileLock(folder / ".lock").acquire(timeout=2)
    except Timeout:
        raise InputError(f"{folder} is in use by another process. Wait for it, or use another folder.") from None
    except OSError as error:
        raise InputError(f"Cannot write to the folder {folder}: {error.strerror}. Use another.") from None
    with held:
        yield
