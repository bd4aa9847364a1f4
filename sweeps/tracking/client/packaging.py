"""An encoder or model file as an MLflow model that needs nothing but its own requirements."""

from importlib import metadata
from pathlib import Path

import mlflow.pyfunc
import numpy as np
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema, TensorSpec

from graphter import serving
from graphter.models.files import MODEL_FILE, load_encoder, load_model


def save_pyfunc(file: Path, folder: Path) -> None:
    encoder = load_encoder(file)
    example = np.random.default_rng(0).uniform(-0.5, 0.5, (1, max(16, encoder.config.model.k), 3)).round(3)
    # A float signature refuses the other float type. `object` is MLflow's way to accept any array.
    clouds, params = Schema([TensorSpec(np.dtype(object), (-1,))]), None
    if file.name != MODEL_FILE:
        answers = Schema([TensorSpec(np.dtype(np.float32), (-1, 2 * encoder.channels))])
    elif (model := load_model(file)).parts is None:
        familiar = [ColSpec("boolean", "familiar")] if model.familiarity else []
        answers = Schema([ColSpec("string", "label"), ColSpec("double", "probability"), *familiar])
    else:
        answers = Schema([TensorSpec(np.dtype(np.int64), (-1, -1))])
        params = ParamSchema([ParamSpec("category", "string", "")])
        example = (
            example,
            {"category": next(name for name, own in zip(model.classes, model.parts, strict=True) if own)},
        )  # type: ignore[assignment]
    mlflow.pyfunc.save_model(
        str(folder),
        loader_module=serving.__name__,
        data_path=str(file),
        code_paths=[str(Path(serving.__file__).parent)],  # graphter is not on PyPI
        signature=ModelSignature(clouds, answers, params),  # type: ignore[arg-type]
        input_example=example,
        # Without local labels such as +cpu, which no package index has.
        pip_requirements=[f"{name}=={metadata.version(name).partition('+')[0]}" for name in serving.REQUIREMENTS],
    )
