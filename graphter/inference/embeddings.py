"""features.npz: writing shapes' embeddings, and finding the most similar among them."""

import tempfile
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from graphter.clouds.geometry import MalformedError, naming
from graphter.clouds.preprocessing import out_of_frame
from graphter.clouds.reading import parsing
from graphter.errors import InputError
from graphter.inference.answers import embedding
from graphter.inference.inputs import Inputs, Shape
from graphter.inference.results import Embeddings
from graphter.io.storage import Format, replacing
from graphter.models.encoder import Encoder
from graphter.models.files import fingerprint
from graphter.runtime.reporter import Reporter

_FEATURES = Format("graphter.features", 1)


def check_output(path: Path) -> None:
    """Only an earlier result may be replaced: any other .npz file may be the user's data."""
    if path.suffix.lower() != ".npz":
        raise InputError(f"--out {path} is not allowed. Give a file that ends in .npz.")
    if path.is_dir() or (path.exists() and path.stat().st_size and "features.npy" not in _members(path)):
        raise InputError(f"{path} exists and holds no features, so it is not replaced. Choose another --out.")


def embedded(encoder: Encoder, inputs: Inputs, per_point: bool, file: Path | None, reporter: Reporter) -> Embeddings:
    """Embed the inputs. Features for a `file` wait on the disk, since those of all points may not fit in memory."""
    shapes, arrays = inputs.shapes, dict[str, Any]()

    def room_for(row: Any) -> Any:
        size = (len(shapes), *row.shape)
        if file is None:
            return np.empty(size, row.dtype)
        file.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=file.parent) as spool:
            for _ in shapes:  # a full disk must be an error here, not a crash when the mapped pages are written
                spool.write(bytes(row.nbytes))
            spool.flush()
            return np.memmap(spool, row.dtype, "r+", shape=size)

    for at, shape in enumerate(shapes):
        cloud, frame, *_ = shape.prepared()
        rows: dict[str, Any] = {"features": embedding(encoder, cloud, per_point)}
        rows |= {"points": shape.preprocessing.as_given(out_of_frame(cloud, frame))} if per_point else {}
        arrays = arrays or {name: room_for(row) for name, row in rows.items()}
        for name, row in rows.items():
            arrays[name][at] = row
        reporter.progress("embedding", at + 1, len(shapes))
    content: dict[str, Any] = arrays | {"names": [shape.name for shape in shapes], "encoder": _identity(encoder)}
    if file:
        with replacing(file) as partial, partial.open("wb") as stream:
            np.savez(stream, **_FEATURES.stamp(content))
    content.setdefault("points", None)
    return Embeddings(**content, file=file, skipped=inputs.skipped, passed_over=inputs.passed_over)


class Gallery:
    """Embedded shapes to search among. Similarity is the cosine, once each feature is standardised over them."""

    def __init__(self, index: Path | Embeddings, encoder: Encoder) -> None:
        with naming(index if isinstance(index, Path) else "The index"):
            stored = _read(index) if isinstance(index, Path) else vars(index)
            if stored.get("points") is not None:
                raise MalformedError("it has each point's features. Embed again without --per-point")
            if stored["encoder"] != _identity(encoder):
                raise MalformedError("another encoder made it, so its features do not compare. Embed with this one")
        features, self._names = stored["features"], list(map(str, stored["names"]))
        self._encoder, self._mean, deviation = encoder, features.mean(0), features.std(0)
        self._deviation = np.where(deviation > 1e-5 * np.abs(self._mean), deviation, np.inf)
        if np.isinf(self._deviation).all():  # a single shape gives nothing to standardise by
            self._mean, self._deviation = 0, np.ones_like(deviation)
        self._directions = self._direction(features)

    def most_like(self, shape: Shape, count: int) -> list[tuple[str, float]]:
        """Return the names and similarities of the `count` closest shapes."""
        similarities = self._directions @ self._direction(embedding(self._encoder, shape.prepared().cloud))
        best = np.argsort(-similarities, kind="stable")[:count]
        return [(self._names[at], float(similarities[at].clip(-1, 1))) for at in best]

    def _direction(self, features: Any) -> Any:
        standard = (features - self._mean) / self._deviation
        return standard / np.linalg.norm(standard, axis=-1, keepdims=True).clip(min=1e-12)


def _read(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise InputError(f"--in {path} is not a file. Make it with `graphter embed`.")
    with parsing("NPZ"):
        if not {"features.npy", "names.npy", "format.npy"} <= set(_members(path)):
            raise MalformedError("it is not a file of features. Make one with `graphter embed`")
        with np.load(path, allow_pickle=False) as stored:
            _FEATURES.check({key: stored[key].item() for key in ("format", "version")}, path)
            if "points" in stored:  # its features may not fit in memory
                return {"points": True}
            return {key: stored[key] for key in ("features", "names", "encoder")}


def _identity(encoder: Encoder) -> str:
    treatment = encoder.preparation.treatment if encoder.preprocessing else 1
    network = f"{fingerprint(encoder)}, k={encoder.config.model.k}, {encoder.config.data.points} points"
    return network if treatment == 1 else f"{network}, treatment {treatment}"


def _members(path: Path) -> list[str]:
    if not zipfile.is_zipfile(path):
        return []
    with zipfile.ZipFile(path) as archive:
        return archive.namelist()
