"""Reading and preprocessing many shapes in parallel, into a cache that keeps each one once it is done."""

import hashlib
import os
import sqlite3
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from functools import cache, partial
from pathlib import Path

import joblib
import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from graphter.clouds.contents import COORDINATES, Wanted
from graphter.clouds.geometry import NO_PART, Geometry, MalformedError
from graphter.clouds.preprocessing import Preprocessing
from graphter.clouds.signatures import signature
from graphter.config.features import channels_of
from graphter.data.exchange import Done, Outcome, exchanged, folder_of_exchange
from graphter.data.folders.listing import Entry, stamp_of
from graphter.data.source import DETAILS, Details, Shapes, contents_of
from graphter.errors import InputError, RunError
from graphter.io.storage import writable_cache
from graphter.runtime.reporter import Reporter

_VERSION = 2  # of the readers and the tables. A new one starts a new cache
_SAVE_SECONDS = 1.0
_SIGNED_RADII = 2
_POINTS_IN_CACHE, _POINTS_WORTH_A_THREAD = 1 << 14, 1 << 18
_WORTH_PROCESSES, _BYTES_PER_FILE = 16 << 20, 32 << 10  # opening a file costs about as much as that many bytes
# Shapes are kept under their content and never replaced, so a file that changes cannot disturb a run under way.
_TABLES = """
CREATE TABLE IF NOT EXISTS files (place TEXT PRIMARY KEY, stamp TEXT, details BLOB);
CREATE TABLE IF NOT EXISTS shapes (key INTEGER PRIMARY KEY, cloud BLOB, parts BLOB);
"""


class ShapeCache:
    """The treated shapes of the folder or file `home`. Without one, they last only as long as this object.

    They are not yet aligned. `wanted` says whether their parts are read.
    """

    def __init__(self, home: Path | None, preprocessing: Preprocessing, wanted: Wanted = COORDINATES) -> None:
        self._preprocessing = preprocessing = preprocessing.unaligned
        self._wanted, self._path = wanted._replace(features=preprocessing.features), None
        if home:
            settings = preprocessing if preprocessing.turns else preprocessing._replace(up="z", given_up=None)
            self._recipe = repr((_VERSION, *settings, *wanted))
            name = hashlib.sha256(repr((_VERSION, home.resolve(), *settings, *wanted)).encode()).hexdigest()[:24]
            with suppress(OSError):  # nothing at all can be written
                self._path = writable_cache("shapes") / f"{name}.db"
        with self._plain_errors():
            self._database = sqlite3.connect(self._path or "", timeout=600, check_same_thread=False)

    def __del__(self) -> None:
        if hasattr(self, "_database"):
            self._database.close()

    def prepare(self, entries: Sequence[Entry], reporter: Reporter) -> tuple[Details, dict[int, str]]:
        """Treat the entries. Return each one's details, and by position a line on what is wrong with each bad one."""
        layout, faults, missing = _layout(self._preprocessing), {}, []
        rows = [bytes(layout.itemsize)] * len(entries)
        entries = [_with_its_sidecars(entry, self._wanted) for entry in entries]
        with FileLock(f"{self._path}.lock") if self._path else nullcontext(), self._plain_errors():
            self._database.executescript(_TABLES)
            for at, entry in enumerate(entries):
                query = "SELECT details FROM files WHERE place = ? AND stamp = ?"
                if known := self._database.execute(query, (entry.place, entry.stamp)).fetchone():
                    rows[at] = known[0]
                else:
                    missing.append(at)
            saved_at = time.monotonic()
            try:
                for done, (at, result) in enumerate(self._outcomes(entries, missing), 1):
                    if isinstance(result, str):
                        faults[at] = f"{entries[at].place}: {result}"
                    else:
                        rows[at] = result.details
                        self._keep(entries[at], result)
                    if time.monotonic() - saved_at > _SAVE_SECONDS:
                        self._database.commit()
                        saved_at = time.monotonic()
                    reporter.progress("preparing", done, len(missing))
            finally:
                self._database.commit()
        return np.frombuffer(bytearray().join(rows), layout), dict(sorted(faults.items()))

    def _outcomes(self, entries: Sequence[Entry], missing: list[int]) -> Iterator[tuple[int, Outcome]]:
        """Prepare the `missing` entries: alone, or together with the other machines of a cluster."""
        is_much = sum(entries[at].size + _BYTES_PER_FILE for at in missing if entries[at].size) >= _WORTH_PROCESSES

        def prepare(places: Sequence[int]) -> Iterator[Outcome]:
            return _prepared([entries[at] for at in places], self._preprocessing, self._wanted, is_much)

        if self._path and (folder := folder_of_exchange()):
            return exchanged(folder, self._recipe, entries, missing, is_much, prepare)
        return zip(missing, prepare(missing), strict=True)

    def have_parts(self, details: Details) -> NDArray[np.bool_]:
        with self._plain_errors():
            found = self._database.execute("SELECT key FROM shapes WHERE parts IS NOT NULL").fetchall()
        return np.isin(contents_of(details), np.array(found, np.int64))

    def read(self, details: Details, points: int) -> Shapes:
        keys, channels = contents_of(details), channels_of(self._wanted.features)
        clouds, parts = np.empty((len(keys), points, channels), np.float32), []
        with self._plain_errors():
            for row, key in enumerate(keys.tolist()):
                cloud, ids = self._database.execute("SELECT cloud, parts FROM shapes WHERE key = ?", (key,)).fetchone()
                clouds[row] = np.frombuffer(cloud, np.float32, channels * points).reshape(points, channels)
                parts += [np.frombuffer(ids, np.int16, points)] if ids else []
        return Shapes(clouds, np.array(parts) if parts and len(parts) == len(keys) else None)

    def _keep(self, entry: Entry, done: Done) -> None:
        self._database.execute("INSERT OR IGNORE INTO shapes VALUES (?, ?, ?)", (done.content, done.cloud, done.parts))
        self._database.execute("REPLACE INTO files VALUES (?, ?, ?)", (entry.place, entry.stamp, done.details))

    @contextmanager
    def _plain_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise OSError(
                f"The cache of prepared shapes, {self._path or 'a temporary file'}, failed: {error}. "
                "Make room, delete it, or set XDG_CACHE_HOME to another disk."
            ) from None


def refuse(faults: Sequence[str], way_on: str) -> None:
    """Raise one error for all `faults`, if there are any."""
    if len(faults) == 1:
        raise InputError(f"{faults[0]}.\nPut that right, or {way_on}.")
    if faults:
        lines = "".join(f"  {fault}.\n" for fault in faults)
        raise InputError(f"{len(faults):,} shapes cannot be used:\n{lines}Put those right, or {way_on}.")


@cache
def _layout(preprocessing: Preprocessing) -> np.dtype[np.void]:
    return np.dtype(DETAILS[preprocessing.treatment].descr + [("content", "<i8")] * bool(preprocessing.features))


def _with_its_sidecars(entry: Entry, wanted: Wanted) -> Entry:
    sidecars = entry.sidecars(wanted)
    return entry._replace(stamp=" ".join([entry.stamp, *map(stamp_of, sidecars)])) if sidecars else entry


def _prepared(entries: list[Entry], preprocessing: Preprocessing, wanted: Wanted, is_much: bool) -> Iterator[Outcome]:
    if not is_much or len(entries) < 2:
        yield from (_prepare(entry, preprocessing, wanted) for entry in entries)
        return
    # Unlike multiprocessing's, joblib's workers do not run the user's script again.
    with joblib.parallel_config("loky", idle_worker_timeout=5, initializer=_leave_with, initargs=[os.getpid()]):
        pool = joblib.Parallel(min(joblib.cpu_count(), len(entries), 32), return_as="generator")
    results = pool(joblib.delayed(_prepare)(entry, preprocessing, wanted) for entry in entries)
    try:
        for result in results:  # noqa: UP028 (yield from would close them outside the block below)
            yield result
    except BrokenExecutor:
        raise RunError(
            "A process that was reading shapes died, most likely out of memory. "
            "Set LOKY_MAX_CPU_COUNT=1 to read one file at a time. What is done is kept."
        ) from None
    finally:
        with warnings.catch_warnings(action="ignore"):  # about the work that Ctrl-C cut off
            results.close()


def _leave_with(parent: int) -> None:
    """End this worker with its parent. It would otherwise wait for ever for one that was killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _prepare(entry: Entry, preprocessing: Preprocessing, wanted: Wanted) -> Outcome:
    try:
        geometry = entry.read(wanted)
        if geometry.parts is not None and (geometry.parts == NO_PART).all():
            geometry = geometry._replace(parts=None)
        keys = _begin_keys(tidy := preprocessing.tidied(geometry))
        clean = preprocessing.cleaned(tidy)
        cloud, frame, parts, measured, _ = preprocessing.finish(clean)
    except MalformedError as error:
        return str(error)
    facts = {"count": len(geometry.vertices) * (geometry.triangles is None), "frame": frame, "measured": measured}
    facts["signature"] = signature(_to_sign(tidy, clean, frame), preprocessing.treatment)
    (key, content), layout = keys(), _layout(preprocessing)
    facts |= {"key": key, "content": content}
    details = np.array([tuple(facts[name] for name in layout.names or ())], layout)
    return Done(content, details.tobytes(), cloud.tobytes(), None if parts is None else parts.tobytes())


def _begin_keys(tidy: Geometry) -> Callable[[], tuple[int, int]]:
    """Return what gives a shape's keys. A large one is hashed by a thread in the meantime."""
    if len(tidy.vertices) < _POINTS_WORTH_A_THREAD:
        return partial(_keys, tidy)
    keys = (threads := ThreadPoolExecutor(1)).submit(_keys, tidy)
    threads.shutdown(wait=False)
    return keys.result


def _keys(tidy: Geometry) -> tuple[int, int]:
    """Hash a shape without its attributes, and with them. Splits follow the first, whichever attributes are used."""
    digest = hashlib.blake2b(digest_size=8)
    for values in (tidy.vertices, tidy.triangles, tidy.parts):
        digest.update(b"|" if values is None else np.ascontiguousarray(values).data)
    key = int.from_bytes(digest.digest(), signed=True)
    digest.update(b"" if tidy.attributes is None else np.ascontiguousarray(tidy.attributes).data)
    return key, int.from_bytes(digest.digest(), signed=True)


def _to_sign(tidy: Geometry, clean: Geometry, frame: NDArray[np.float64]) -> Geometry:
    """Return the points for a signature. Near strays count, since a turn may change which they are. Far ones do not."""
    if tidy.triangles is not None or len(clean.vertices) == len(tidy.vertices):
        return clean
    reach, blocks = _SIGNED_RADII * frame[3], range(0, len(tidy.vertices), _POINTS_IN_CACHE)
    offsets = (tidy.vertices[first : first + _POINTS_IN_CACHE] - frame[:3] for first in blocks)
    return tidy.at(np.concatenate([np.einsum("ij,ij->i", each, each) < reach**2 for each in offsets]))
