"""Writing results into a user's folder, where they replace earlier results and never anything else."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

from graphter.errors import InputError
from graphter.io.storage import write_atomically

_LIST, _HEADER = ".graphter-results", "graphter.results 1"


class OwnFiles:
    """A folder, with a hidden list of the digests of all that was written there. An edited result is the user's."""

    def __init__(self, folder: Path, what: str) -> None:
        if folder.exists() and not folder.is_dir():
            raise InputError(f"--out {folder} is a file. Give a folder.")
        self._list, self._what = folder / _LIST, what

    def check(self, files: Iterable[Path]) -> None:
        """Raise InputError unless all these files may be written."""
        known = set(self._list.read_bytes().split()) if self._list.is_file() else set()
        for file in filter(Path.exists, files):
            if file.is_dir() or _digest(file.read_bytes()) not in known:
                raise InputError(f"{file} exists and is not an earlier {self._what}. Choose another --out.")

    def write(self, file: Path, content: bytes) -> None:
        file.parent.mkdir(parents=True, exist_ok=True)
        with self._list.open("ab") as stream:  # first, so that no crash leaves a result unlisted
            stream.write(f"{_HEADER}\n".encode() * (not stream.tell()) + _digest(content) + b"\n")
        write_atomically(file, content)


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()
