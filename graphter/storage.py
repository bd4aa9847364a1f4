"""Files that are either whole or absent, and that say which format and version they hold."""

import json
import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from graphter.errors import InputError


def write_atomically(path: Path, content: str | bytes | memoryview) -> None:
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with partial.open("wb") as stream:
            stream.write(content.encode() if isinstance(content, str) else content)
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


class Format(NamedTuple):
    name: str
    version: int

    def stamp(self, content: Mapping[str, Any]) -> dict[str, Any]:
        return {"format": self.name, "version": self.version, **content}

    def check(self, stored: Any, path: Path) -> dict[str, Any]:
        """What `stamp` was given, once the stamp is found to be this format's."""
        if not isinstance(stored, dict) or stored.get("format") != self.name:
            raise InputError(f"{path} is not a {self.name} file. Check the path.")
        if stored.get("version") != self.version:
            raise InputError(
                f"{path} has format version {stored.get('version')}, and this release reads version "
                f"{self.version}. Upgrade graphter."
            )
        return {key: value for key, value in stored.items() if key not in ("format", "version")}

    def write_json(self, path: Path, content: Mapping[str, Any]) -> None:
        write_atomically(path, json.dumps(self.stamp(content), indent=2, allow_nan=False) + "\n")

    def read_json(self, path: Path) -> dict[str, Any]:
        try:
            stored = json.loads(path.read_bytes())
        except ValueError as error:
            raise InputError(f"{path} is damaged: {error}. Restore it from a copy.") from None
        return self.check(stored, path)


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Create `folder` and keep other processes out of it. A dead process keeps nobody out."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        held = _lock(folder).acquire(timeout=2)
    except Timeout:
        raise InputError(f"{folder} is in use by another process. Wait for it, or use another folder.") from None
    except OSError as error:
        raise InputError(f"Cannot write to the folder {folder}: {error.strerror}. Use another.") from None
    with held:
        yield


def in_use(folder: Path) -> bool:
    try:
        with _lock(folder).acquire(timeout=0):
            return False
    except OSError as error:  # a read-only copy cannot be locked, and is not in use
        return isinstance(error, Timeout)


def _lock(folder: Path) -> FileLock:
    return FileLock(folder / ".lock")
