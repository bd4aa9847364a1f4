"""features.npz: writing shapes' embeddings, and finding the most similar among them."""

import tempfile
import zipfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from graphter.clouds.geometry import MalformedError, naming
from graphter.clouds.preprocessing import out_of_frame
from graphter.clouds.reading import parsing
from graphter.errors import InputError
from graphter.inference.answers import embedding
from graphter.inference.inputs import Shape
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


def write_features(
    path: Path, encoder: Encoder, shapes: Sequence[Shape], per_point: bool, reporter: Reporter
) -> list[int]:
    """Returns the shape of `features`. They wait on the disk, since those of all points may not fit in memory."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        partial = stack.enter_context(replacing(path))
        spools = {name: stack.enter_context(tempfile.TemporaryFile(dir=path.parent)) for name in ("features", "points")}
        for done, shape in enumerate(shapes, 1):
            cloud, frame, *_ = shape.prepared()
            rows: dict[str, Any] = {"features": embedding(encoder, cloud, per_point)}
            rows |= {"points": shape.preprocessing.as_given(out_of_frame(cloud, frame))} if per_point else {}
            for name, row in rows.items():
                spools[name].write(row.tobytes())
                spools[name].flush()
            reporter.progress("embedding", done, len(shapes))
        arrays = {
            name: np.memmap(spools[name], row.dtype, "r", shape=(len(shapes), *row.shape)) for name, row in rows.items()
        }
        content = _FEATURES.stamp({**arrays, "names": [shape.name for shape in shapes], "encoder": _identity(encoder)})
        with partial.open("wb") as stream:
            np.savez(stream, **content)
    return list(arrays["features"].shape)


class Gallery:
    """Similarity is the cosine, once each feature is standardised over the gallery."""

    def __init__(self, path: Path, encoder: Encoder) -> None:
        if not path.is_file():
            raise InputError(f"--in {path} is not a file. Make it with `graphter embed`.")
        with naming(path), parsing("NPZ"):
            if not {"features.npy", "names.npy", "format.npy"} <= set(_members(path)):
                raise MalformedError("it is not a file of features. Make one with `graphter embed`")
            with np.load(path, allow_pickle=False) as stored:
                _FEATURES.check({key: stored[key].item() for key in ("format", "version")}, path)
                if "points" in stored:
                    raise MalformedError("it has each point's features. Embed again without --per-point")
                if stored["encoder"] != _identity(encoder):
                    raise MalformedError(
                        "another encoder made it, so its features do not compare. Embed again with this one"
                    )
                features, self._names = stored["features"], stored["names"].tolist()
        self._encoder, self._mean, deviation = encoder, features.mean(0), features.std(0)
        self._deviation = np.where(deviation > 1e-5 * np.abs(self._mean), deviation, np.inf)
        if np.isinf(self._deviation).all():  # a single shape gives nothing to standardise by
            self._mean, self._deviation = 0, np.ones_like(deviation)
        self._directions = self._direction(features)

    def most_like(self, shape: Shape, count: int) -> list[dict[str, Any]]:
        similarities = self._directions @ self._direction(embedding(self._encoder, shape.prepared().cloud))
        best = np.argsort(-similarities, kind="stable")[:count]
        return [{"name": self._names[at], "similarity": float(similarities[at].clip(-1, 1))} for at in best]

    def _direction(self, features: Any) -> Any:
        standard = (features - self._mean) / self._deviation
        return standard / np.linalg.norm(standard, axis=-1, keepdims=True).clip(min=1e-12)


def _identity(encoder: Encoder) -> str:
    treatment = encoder.preparation.treatment if encoder.preprocessing else 1
    network = f"{fingerprint(encoder)}, k={encoder.config.model.k}, {encoder.config.data.points} points"
    return network if treatment == 1 else f"{network}, treatment {treatment}"


def _members(path: Path) -> list[str]:
    if not zipfile.is_zipfile(path):
        return []
    with zipfile.ZipFile(path) as archive:
        return archive.namelist()
