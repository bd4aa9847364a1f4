"""Encoders and models behind MLflow's generic interface. MLflow calls this module; it needs no MLflow itself."""

import json
from collections.abc import Callable, Iterable, Iterator
from functools import wraps
from itertools import repeat, tee
from pathlib import Path
from typing import Any

import numpy as np
import pandas
from numpy.typing import NDArray

from graphter.clouds.contents import given_cloud
from graphter.clouds.geometry import Points, as_rows, naming
from graphter.clouds.preprocessing import Prepared
from graphter.errors import InputError
from graphter.inference import answers
from graphter.io.packed_arrays import packed, unpacked
from graphter.models.encoder import Encoder
from graphter.models.files import MODEL_FILE, load_encoder, load_model
from graphter.models.predictor import Predictor
from graphter.plugins.loading import load_plugins, names_a_file
from graphter.runtime.memory import reusing_memory
from graphter.runtime.workers import pick_device

PLUGINS_FILE = "plugins.json"
REQUIREMENTS = ("filelock", "numba", "numpy", "pandas", "pydantic", "pyyaml", "scipy", "torch")

Params = dict[str, Any] | None


def _also_packed(predict: Callable[..., Any]) -> Callable[..., Any]:
    """Let `predict` take all clouds as one packed text. An array is then answered in the same way."""

    @wraps(predict)
    def call(model: object, clouds: Any, params: Params = None) -> Any:
        if getattr(clouds, "shape", None) != (1,) or not isinstance(clouds[0], str):
            return predict(model, clouds, params)
        if (array := unpacked(clouds[0])).ndim != 3 or array.dtype.kind not in "fiu" or not array.size:
            raise InputError(f"The packed array is {array.dtype} {array.shape}, not numbers (clouds, points, 3).")
        answer = predict(model, array, params)
        return packed(answer) if isinstance(answer, np.ndarray) else answer

    return call


class Embedder:
    """The MLflow model of an encoder."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder

    @_also_packed
    @reusing_memory()
    def predict(self, clouds: Iterable[Any], params: Params = None) -> NDArray[np.float32]:
        """Map clouds (B, N, 3) of any number type to float32 embeddings (B, 2C)."""
        shapes = (each for _, each in _prepared(self._encoder, clouds))
        rows = (row for _, row in answers.embeddings_of(self._encoder, shapes))
        return np.fromiter(rows, (np.float32, 2 * self._encoder.channels))  # a list of them would fragment the heap


class WholeShapeModel:
    """The MLflow model that gives a cloud's class, or its number."""

    def __init__(self, model: Predictor) -> None:
        self._model = model

    @_also_packed
    @reusing_memory()
    def predict(self, clouds: Iterable[Any], params: Params = None) -> Any:
        """Return a table with each cloud's `label` and `probability`, or its `value`, and whether it is `familiar`."""
        rows = list(answers.answers_for(self._model, (each for _, each in _prepared(self._model.encoder, clouds))))
        table = pandas.DataFrame(rows, columns=answers.columns_of(self._model))
        return table if self._model.familiarity else table.drop(columns="familiar")


class Segmenter:
    """The MLflow model that names each point's part."""

    def __init__(self, model: Predictor) -> None:
        self._model = model

    @_also_packed
    @reusing_memory()
    def predict(self, clouds: Iterable[Any], params: Params = None) -> Any:
        """Return each point's part id (B, N), or −1 for one with NaN; a list of rows if the clouds differ in size."""
        model, (given, shapes) = self._model, tee(_prepared(self._model.encoder, clouds))
        category = answers.category_of(model, (params or {}).get("category"), [], "Give params={'category': NAME}")
        parts = answers.parts_of(
            model, (each for _, each in shapes), repeat(model.encoder.preparation), repeat(category)
        )
        rows = [labeller(points).astype(np.int64) for (points, _), (labeller, _) in zip(given, parts, strict=True)]
        return np.stack(rows) if len({len(row) for row in rows}) == 1 else rows


def _prepared(encoder: Encoder, clouds: Iterable[Any]) -> Iterator[tuple[Points, Prepared]]:
    treatment = encoder.preparation
    for number, given in enumerate(clouds):
        try:
            points = np.array(given, np.float64)
        except (TypeError, ValueError):
            raise InputError(f"Cloud {number} must be rows of numbers, all of the same length.") from None
        if points.ndim != 2:
            raise InputError("Give clouds of the shape (clouds, points, 3).")
        with naming(f"Cloud {number}"):
            geometry = given_cloud(points := as_rows(points), treatment.features)
            prepared = treatment.apply(geometry)
        yield points[:, :3], prepared


def _load_pyfunc(path: str) -> Embedder | WholeShapeModel | Segmenter:
    """Load what MLflow hands over: a model file, or a folder with that file and the plug-ins that it came with."""
    file, device = Path(path), pick_device("auto")
    if file.is_dir():
        names = json.loads((file / PLUGINS_FILE).read_bytes())
        load_plugins([file / name if names_a_file(name) else name for name in names])
        (file,) = file.glob("*.pt")
    if file.name != MODEL_FILE:
        return Embedder(load_encoder(file).to(device))
    model = load_model(file).to(device)
    return WholeShapeModel(model) if model.parts is None else Segmenter(model)
