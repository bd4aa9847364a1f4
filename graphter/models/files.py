"""encoder.pt and model.pt: weights together with all that is needed to rebuild their network."""

import hashlib
from os import PathLike
from typing import Any

import torch
from torch import nn

from graphter import settings
from graphter.clouds.preprocessing import Preprocessing
from graphter.config import Config, ModelConfig, load_config
from graphter.errors import InputError
from graphter.models import authors
from graphter.models.encoder import Encoder, Pretraining
from graphter.models.predictor import Predictor
from graphter.storage import Format, Location, locate
from graphter.tensor_files import read_tensors, write_tensors

ENCODER_FILE, MODEL_FILE = "encoder.pt", "model.pt"
_ENCODER = Format("graphter.encoder", 1)
_MODEL = Format("graphter.model", 1)


def save_encoder(encoder: Encoder, path: Location) -> None:
    write_tensors(path, _ENCODER.stamp(_describe(encoder)))


def save_model(model: Predictor, path: Location) -> None:
    own = {"classes": model.classes, "parts": model.parts, "fitted_on": model.fitted_on, "head": _weights(model.head)}
    write_tensors(path, _MODEL.stamp({**_describe(model.encoder), **own}))


def load_encoder(path: str | PathLike[str] | Location, k: int | None = None) -> Encoder:
    """The encoder in a run's folder, an encoder or model file, or the authors' backbone file.

    It is on the CPU, in eval mode and frozen. `k` replaces the stored number of neighbours.
    """
    return _encoder_in(*_read(locate(path, "The model's path"), ENCODER_FILE, MODEL_FILE), k)


def load_model(
    path: str | PathLike[str] | Location, head: str | PathLike[str] | None = None, k: int | None = None
) -> Predictor:
    """The encoder and head in a probe's folder or a model file, or in the authors' backbone and `head` files.

    It is on the CPU, in eval mode and frozen.
    """
    file, stored = _read(locate(path, "The model's path"), MODEL_FILE, ENCODER_FILE)
    if authors.is_checkpoint(stored) != (head is not None):
        raise InputError(f"{file}: give head= with the authors' backbone file, and with no other.")
    if _is(_ENCODER, stored):
        raise InputError(f"{file} is an encoder without a head. Use load_encoder, or `graphter probe` it first.")
    encoder = _encoder_in(file, stored, k)
    if head is not None:
        model = authors.model_from(encoder, *_read(locate(head, "head"), MODEL_FILE))
    else:
        model = Predictor(encoder, stored["classes"], stored["parts"])
        model.head.load_state_dict(stored["head"])
        model.fitted_on = stored.get("fitted_on")
    return model.eval().requires_grad_(False)


def dtype_of(config: Config) -> torch.dtype:
    """That of the weights, which stay float32 under bf16."""
    return torch.float64 if config.precision == "float64" else torch.float32


def fingerprint(network: nn.Module) -> str:
    digest = hashlib.sha256()
    for weights in network.state_dict().values():
        digest.update(weights.cpu().numpy().tobytes())
    return digest.hexdigest()[:16]


def _is(kind: Format, stored: Any) -> bool:
    return isinstance(stored, dict) and stored.get("format") == kind.name


def _read(path: Location, *names: str) -> tuple[Location, Any]:
    file = next((file for file in [path, *(path / name for name in names)] if file.is_file()), None)
    if file is None:
        cause = f"holds no {names[0]}" if path.is_dir() else "does not exist"
        raise InputError(f"{path} {cause}. Give the folder of a finished run, or its {names[0]}.")
    return file, read_tensors(file, f"Give the {names[0]} of a run.")


def _describe(encoder: Encoder) -> dict[str, Any]:
    return {
        "config": encoder.config.model_dump(),
        "pretraining": encoder.pretraining and encoder.pretraining._asdict(),
        "preprocessing": encoder.preprocessing and encoder.preprocessing._asdict(),
        "encoder": _weights(encoder),
    }


def _encoder_in(file: Location, stored: Any, k: int | None) -> Encoder:
    if authors.is_checkpoint(stored):
        return authors.encoder_from(file, stored, k).freeze()
    stored = (_MODEL if _is(_MODEL, stored) else _ENCODER).check(stored, file)
    config = load_config(stored["config"])
    if k is not None:  # not held to the stored data.points: the clouds to come may be larger
        model = settings.validated(ModelConfig, {**config.model.model_dump(), "k": k}, "model.")
        config = config.model_copy(update={"model": model})
    encoder = Encoder(config).to(dtype_of(config))
    encoder.load_state_dict(stored["encoder"])
    if stored["pretraining"]:
        finetuned = "head" in stored and config.probe.kind == "finetune"
        encoder.pretraining = Pretraining(**{"saw_labels": finetuned, **stored["pretraining"]})
    if stored.get("preprocessing"):
        encoder.preprocessing = Preprocessing(**stored["preprocessing"])
    return encoder.freeze()


def _weights(module: nn.Module) -> dict[str, torch.Tensor]:
    return {key: value.cpu() for key, value in module.state_dict().items()}
