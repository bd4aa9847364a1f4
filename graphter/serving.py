"""Encoders and models behind MLflow's generic interface. MLflow calls this module; it needs no MLflow itself."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import pandas
import torch
from numpy.typing import NDArray
from torch import Tensor

from graphter.errors import InputError
from graphter.evaluation.features import batch_size
from graphter.models.files import MODEL_FILE, load_encoder, load_model
from graphter.models.predictor import Predictor
from graphter.workers import pick_device

REQUIREMENTS = ("filelock", "numba", "numpy", "pandas", "pydantic", "pyyaml", "torch")

Params = dict[str, Any] | None


class Embedder:
    def __init__(self, path: str) -> None:
        self._device = pick_device("auto")
        self._encoder = load_encoder(path).to(self._device)

    def predict(self, clouds: Iterable[Any], params: Params = None) -> NDArray[np.float32]:
        """Clouds (B, N, 3) of any number type → float32 embeddings (B, 2C)."""
        embeddings = (self._encoder.embed(batch).float().cpu().numpy() for batch in _batches(clouds, self._device))
        return np.concatenate([np.empty((0, 2 * self._encoder.channels), np.float32), *embeddings])


class Classifier:
    def __init__(self, model: Predictor) -> None:
        self._model = model

    def predict(self, clouds: Iterable[Any], params: Params = None) -> Any:
        """A table with each cloud's `label` and its `probability`."""
        rows = [row for batch in _batches(clouds, self._model.device) for row in self._model(batch).softmax(1).cpu()]
        labels = [self._model.classes[row.argmax()] for row in rows]
        return pandas.DataFrame({"label": labels, "probability": [row.max().item() for row in rows]})


class Segmenter:
    def __init__(self, model: Predictor) -> None:
        self._model = model
        pairs = zip(model.classes, model.parts or [], strict=True)
        self._categories = {name: index for index, (name, parts) in enumerate(pairs) if parts}

    def predict(self, clouds: Iterable[Any], params: Params = None) -> Any:
        """Each point's part id (B, N); a list of rows if the clouds differ in size."""
        model, category = self._model, self._category((params or {}).get("category") or "")
        batches = (model.best_parts(model(batch, category), category) for batch in _batches(clouds, model.device))
        rows = [row for batch in batches for row in batch.cpu().numpy()]
        return np.stack(rows) if len({len(row) for row in rows}) == 1 else rows

    def _category(self, name: str) -> int:
        matches = [index for known, index in self._categories.items() if name.lower() in ("", known.lower())]
        if name not in self._categories and len(matches) != 1:
            raise InputError(f"Give params={{'category': NAME}}, with one of: {', '.join(self._categories)}.")
        return self._categories[name] if name in self._categories else matches[0]


def _batches(clouds: Iterable[Any], device: torch.device) -> Iterator[Tensor]:
    for _, alike in groupby(clouds, np.shape):
        points = torch.from_numpy(np.array(list(alike), np.float64))
        if points.ndim != 3 or not points.isfinite().all():
            raise InputError("Give clouds of the shape (clouds, points, 3), without NaN or infinity.")
        for batch in points.split(batch_size(points, device)):
            yield batch.to(device)


def _load_pyfunc(path: str) -> Embedder | Classifier | Segmenter:
    if Path(path).name != MODEL_FILE:
        return Embedder(path)
    model = load_model(path).to(pick_device("auto"))
    return Classifier(model) if model.parts is None else Segmenter(model)
