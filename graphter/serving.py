"""The encoder behind MLflow's generic model interface. MLflow calls this module; it needs no MLflow itself."""

from collections.abc import Iterable
from itertools import groupby
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from graphter.errors import InputError
from graphter.evaluation.features import batch_size
from graphter.models.files import load_encoder
from graphter.workers import pick_device

REQUIREMENTS = ("filelock", "numba", "numpy", "pydantic", "pyyaml", "torch")


class Embedder:
    def __init__(self, path: str) -> None:
        self._device = pick_device("auto")
        self._encoder = load_encoder(path).to(self._device)

    def predict(self, clouds: Iterable[Any], params: dict[str, Any] | None = None) -> NDArray[np.float32]:
        """Clouds (B, N, 3) of any number type → float32 embeddings (B, 2C)."""
        embeddings = [np.empty((0, 2 * self._encoder.channels), np.float32)]
        for _, alike in groupby(clouds, np.shape):
            points = torch.from_numpy(np.array(list(alike), np.float64))
            if points.ndim != 3 or not points.isfinite().all():
                raise InputError("Give clouds of the shape (clouds, points, 3), without NaN or infinity.")
            for batch in points.split(batch_size(points, self._device)):
                embeddings.append(self._encoder.embed(batch.to(self._device)).float().cpu().numpy())
        return np.concatenate(embeddings)


def _load_pyfunc(path: str) -> Embedder:
    return Embedder(path)
