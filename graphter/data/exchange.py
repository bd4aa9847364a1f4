"""Sharing the preparation of shapes among machines, through a folder that they all see.

The shapes are cut into chunks. A machine takes a chunk that is there, or else claims it, prepares it and puts it there.
Nobody is in charge: a claim that is left unanswered for long is ignored, and two machines at worst do the same work.
"""

import hashlib
import io
import json
import os
import random
import time
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from graphter.data.folders.listing import Entry
from graphter.errors import InputError
from graphter.io.storage import EXCHANGE_VARIABLE, Format, Location, cache_folder, locate, write_atomically

PATIENCE_SECONDS = 60.0  # without any news from the others
_CHUNK = Format("graphter.chunk", 1)
_CHUNKS, _FEWEST, _MOST = 64, 4, 512  # about so many, of so many shapes each

on_work: list[Callable[[], None]] = []  # each is called once, when there is enough to do for others to help


class Done(NamedTuple):
    """A prepared shape, as a machine's cache keeps it."""

    content: int
    details: bytes
    cloud: bytes
    parts: bytes | None


Outcome = Done | str  # or what is wrong with the shape


def folder_of_exchange() -> Location | None:
    place = os.environ.get(EXCHANGE_VARIABLE)
    return locate(place, EXCHANGE_VARIABLE) if place else None


def exchanged(
    folder: Location,
    recipe: str,
    entries: Sequence[Entry],
    missing: Sequence[int],
    is_much: bool,
    prepare: Callable[[range], Iterator[Outcome]],
) -> Iterator[tuple[int, Outcome]]:
    """Yield the outcomes of the `missing` entries with their places, in any order. `recipe` names the treatment."""
    size, wanted = min(_MOST, max(_FEWEST, len(entries) // _CHUNKS)), set(missing)
    chunks = [range(start, min(len(entries), start + size)) for start in sorted({at - at % size for at in missing})]
    due = {
        chunk: folder / _name(recipe, entries[chunk.start : chunk.stop])
        for chunk in random.Random().sample(chunks, len(chunks))
    }
    last_news = time.monotonic()
    while due:
        is_stuck = time.monotonic() - last_news > PATIENCE_SECONDS
        for chunk, path in list(due.items()):
            found = _read(path, len(chunk))
            if found is None and _claim(path, is_stuck):
                while is_much and on_work:
                    on_work.pop()()
                try:
                    _write(path, found := list(prepare(chunk)))
                finally:
                    with suppress(OSError):
                        _claim_of(path).unlink(missing_ok=True)
            if found is not None:
                del due[chunk]
                last_news = time.monotonic()
                yield from (each for each in zip(chunk, found, strict=True) if each[0] in wanted)
        time.sleep(0.2 * bool(due))


def _name(recipe: str, entries: Sequence[Entry]) -> str:
    """Name a chunk alike on all machines. A download's copies differ in time, but its folder tells its version."""
    cache = f"{cache_folder()}/"
    known = [
        (each.place.removeprefix(cache), each.size if each.place.startswith(cache) else each.stamp) for each in entries
    ]
    return f"{hashlib.sha256(repr((recipe, known)).encode()).hexdigest()[:32]}.npz"


def _claim_of(path: Location) -> Location:
    return path.parent / f"{path.name}.claim"


def _claim(path: Location, in_any_case: bool) -> bool:
    """Tell whether to prepare a chunk here. A machine that cannot use the folder does so with all of them."""
    with suppress(OSError):
        if not in_any_case and _claim_of(path).is_file():
            return False
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(_claim_of(path), "")
    return True


def _write(path: Location, outcomes: list[Outcome]) -> None:
    pieces = [piece or b"" for each in outcomes if isinstance(each, Done) for piece in each[1:]]
    about = _CHUNK.stamp({"shapes": [each if isinstance(each, str) else each.content for each in outcomes]})
    content = io.BytesIO()
    np.savez(
        content, about=json.dumps(about), sizes=list(map(len, pieces)), bytes=np.frombuffer(b"".join(pieces), np.uint8)
    )
    with suppress(OSError):
        write_atomically(path, content.getbuffer())


def _read(path: Location, count: int) -> list[Outcome] | None:
    """Return a chunk, unless it is missing or damaged."""
    with suppress(OSError, EOFError, ValueError, KeyError, InputError, zipfile.BadZipFile):
        stored = np.load(io.BytesIO(path.read_bytes()))
        shapes, stream = _CHUNK.check(json.loads(str(stored["about"])), path)["shapes"], io.BytesIO(stored["bytes"])
        pieces = (stream.read(size) for size in stored["sizes"].tolist())
        found = [
            each if isinstance(each, str) else Done(each, next(pieces), next(pieces), next(pieces) or None)
            for each in shapes
        ]
        return found if len(found) == count else None
    return None
