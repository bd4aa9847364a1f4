"""`graphter embed`: a vector for each shape, in memory, in a new file, or added to an earlier one."""

import hashlib
import tempfile
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from graphter.clouds.preprocessing import Prepared
from graphter.inference import feature_files
from graphter.inference.answers import embeddings_of
from graphter.inference.inputs import Inputs, Shape
from graphter.inference.results import Embeddings
from graphter.io.storage import writable_cache
from graphter.models.encoder import Encoder
from graphter.runtime.reporter import Reporter


class _Rows:
    """Which shape each row of an index is: its name, where its file is, and a digest of its cloud."""

    def __init__(self, stored: dict[str, Any]) -> None:
        self.names: list[str] = stored["names"].tolist() if stored else []
        self.places, self.digests = (self._column(stored, key) for key in ("places", "digests"))
        self._at_place = {place: row for row, place in enumerate(self.places) if place}
        self._named = {
            (name, digest): row for row, (name, digest) in enumerate(zip(self.names, self.digests, strict=True))
        }
        self._of_arrays = {self.digests[row]: row for row, place in enumerate(self.places) if not place}
        self.earlier = len(self.names)

    def enter(self, shape: Shape, digest: str) -> tuple[int, bool]:
        """Return a shape's row, and whether that lacks its embedding.

        A shape is known by its place, or else by its name if it is unchanged, as when a library has moved.
        """
        row = self._named.get((shape.name, digest), self._named.get((shape.name, "")))
        row = self._at_place.get(shape.place, row) if shape.place else self._of_arrays.get(digest)
        if row is None:
            self.names.append(str(len(self.names)) if self.earlier and not shape.place else shape.name)
            self.places.append(shape.place)
            self.digests.append(digest)
            return len(self.names) - 1, True
        has_changed, self.places[row], self.digests[row] = self.digests[row] != digest, shape.place, digest
        return row, has_changed

    def _column(self, stored: dict[str, Any], key: str) -> list[str]:
        values = stored.get(key, ())  # release 0.5 kept only the names
        return [value.decode() for value in values] if len(values) == len(self.names) else [""] * len(self.names)


def embedded(
    encoder: Encoder, inputs: Inputs, per_point: bool, file: Path | None, append: bool, reporter: Reporter
) -> Embeddings:
    """Embed the inputs. With `append`, the shapes that `file` has stay, and only new or changed ones are embedded."""
    lock = writable_cache("indexes") / hashlib.sha256(bytes(file.resolve())).hexdigest() if file and append else None
    with FileLock(lock) if lock else nullcontext():
        stored = (
            feature_files.opened(file, encoder) if append and file and file.exists() and file.stat().st_size else {}
        )
        rows, due = _Rows(stored), list[tuple[int, Shape]]()

        def new_or_changed() -> Iterator[Prepared]:
            for done, shape in enumerate(inputs.shapes, 1):
                prepared = shape.prepared()
                row, is_due = rows.enter(shape, hashlib.blake2b(prepared.cloud.tobytes(), digest_size=8).hexdigest())
                reporter.progress("embedding", done, len(inputs.shapes))
                if is_due:
                    due.append((row, shape))
                    yield prepared

        arrays: dict[str, Any] = {}
        for at, (prepared, features) in enumerate(embeddings_of(encoder, new_or_changed(), per_point)):
            (row, shape), found = due[at], dict[str, Any](features=features)
            found |= {"points": shape.preprocessing.as_given(prepared.in_place)} if per_point else {}
            if not arrays:
                most = rows.earlier + len(inputs.shapes)
                arrays = {name: _room_for(most, values, file) for name, values in found.items()}
                arrays["features"][: rows.earlier] = stored.get("features", 0)
            for name, values in found.items():
                arrays[name][row] = values
        arrays = {name: own[: len(rows.names)] for name, own in arrays.items()} or {"features": stored["features"]}
        content: dict[str, Any] = arrays | {"names": rows.names, "encoder": feature_files.identity(encoder)}
        origins = {key: np.char.encode(getattr(rows, key), "utf-8") for key in ("places", "digests")}
        if file and (due or not np.array_equal(origins["places"], stored["places"])):
            feature_files.write(file, content | origins)
    content |= {"added": len(rows.names) - rows.earlier, "replaced": len({row for row, _ in due if row < rows.earlier})}
    content.setdefault("points", None)
    return Embeddings(**content, file=file, skipped=inputs.skipped, passed_over=inputs.passed_over)


def _room_for(count: int, row: Any, file: Path | None) -> Any:
    """Make an array of such rows. For a `file` it is on the disk, since all points' features may not fit in memory."""
    if file is None:
        return np.empty((count, *row.shape), row.dtype)
    file.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=file.parent) as spool:
        for _ in range(count):  # a full disk must be an error here, not a crash when the mapped pages are written
            spool.write(bytes(row.nbytes))
        spool.flush()
        return np.memmap(spool, row.dtype, "r+", shape=(count, *row.shape))
