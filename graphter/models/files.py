"""encoder.pt and model.pt: weights together with all that is needed to rebuild their network."""

import hashlib
from os import PathLike
from typing import Any

import torch
from torch import nn

from graphter.clouds.preprocessing import Preprocessing
from graphter.config import settings
from graphter.config.members import plugins_in
from graphter.config.sections import NAMED_SETS, SYNTHETIC, ModelConfig
from graphter.config.tree import Config, recorded_settings, resolved_config
from graphter.errors import InputError, MissingPluginError
from graphter.io.storage import Format, Location, locate
from graphter.io.tensor_files import read_tensors, write_tensors
from graphter.models import authors
from graphter.models.encoder import Encoder, Pretraining
from graphter.models.familiarity import Familiarity
from graphter.models.predictor import FittedShapes, Predictor
from graphter.models.scales import SizeScale, ValueScale
from graphter.models.user_modules import load_weights
from graphter.plugins.loading import Plugins, load_plugins
from graphter.plugins.registry import ENCODERS, PROBES, Registry

ENCODER_FILE, MODEL_FILE = "encoder.pt", "model.pt"
_ENCODER = Format("graphter.encoder", 4)
_MODEL = Format("graphter.model", 4)
# These change no stored network, so a new probe of one that lacks them has today's defaults.
_FOR_NEW_PROBES = {"data.size": "auto", "data.part_field": None}


def save_encoder(encoder: Encoder, path: Location) -> None:
    write_tensors(path, _ENCODER.stamp(_describe(encoder)))


def save_model(model: Predictor, path: Location) -> None:
    own: dict[str, Any] = {
        "classes": model.classes,
        "parts": model.parts,
        "fitted_on": model.fitted_on,
        "head": _weights(model.head),
    }
    own |= {"balanced": model.balanced, "offsets": model.offsets, "temperature": model.temperature}
    own |= {"familiarity": _as_dict(model.familiarity), "fitted_shapes": _as_dict(model.fitted_shapes)}
    own |= {"size_scale": _as_dict(model.size_scale), "value_scale": _as_dict(model.value_scale)}
    own |= {"separates_parts": model.separates_parts, "part_field": model.part_field}
    write_tensors(path, _MODEL.stamp({**_describe(model.encoder), **own}))


def load_encoder(path: str | PathLike[str] | Location, k: int | None = None, plugins: Plugins = ()) -> Encoder:
    """Load an encoder onto the CPU, in eval mode and frozen.

    Args:
        path: A run's folder, an encoder or model file, or the authors' backbone file. It may be in S3.
        k: Replaces the stored number of neighbours. The authors' files need it.
        plugins: Files or modules to load first. The model file itself never imports any.

    Raises:
        InputError: If the file is missing or damaged, or needs a plug-in that is not loaded.
    """
    load_plugins(plugins)
    return _encoder_in(*_read(locate(path, "The model's path"), ENCODER_FILE, MODEL_FILE), k)


def load_model(
    path: str | PathLike[str] | Location,
    head: str | PathLike[str] | None = None,
    k: int | None = None,
    plugins: Plugins = (),
) -> Predictor:
    """Load an encoder with its head onto the CPU, in eval mode and frozen.

    Args:
        path: A probe's folder, its model file, or the authors' backbone file.
        head: The authors' head file, which goes with their backbone.
        k: As for `load_encoder`.
        plugins: As for `load_encoder`.

    Raises:
        InputError: As `load_encoder` does, and if the file has no head.
    """
    load_plugins(plugins)
    return _model_in(*_read(locate(path, "The model's path"), MODEL_FILE, ENCODER_FILE), head, k)


def _model_in(file: Location, stored: Any, head: str | PathLike[str] | None, k: int | None) -> Predictor:
    if authors.is_checkpoint(stored) != (head is not None):
        raise InputError(f"{file}: give head= with the authors' backbone file, and with no other.")
    if _is(_ENCODER, stored):
        raise InputError(f"{file} is an encoder without a head. Use load_encoder, or `graphter probe` it first.")
    encoder = _encoder_in(file, stored, k)
    if head is not None:
        model = authors.model_from(encoder, *_read(locate(head, "head"), MODEL_FILE))
    else:
        _require(PROBES, encoder.config.probe.kind, file, stored)
        size_scale = _from_dict(SizeScale, stored.get("size_scale"))
        model = Predictor(encoder, stored["classes"], stored["parts"], size_scale, stored.get("separates_parts", False))
        model.value_scale, model.part_field = (
            _from_dict(ValueScale, stored.get("value_scale")),
            stored.get("part_field"),
        )
        _load(model.head, stored["head"], file)
        model.offsets = stored.get("offsets")
        model.fitted_on, model.balanced = stored.get("fitted_on"), stored.get("balanced", False)
        model.temperature = stored.get("temperature", 1.0)
        model.familiarity = _from_dict(Familiarity, stored.get("familiarity"))
        model.fitted_shapes = _from_dict(FittedShapes, stored.get("fitted_shapes"))
    return model.eval().requires_grad_(False)


def load_network(
    path: str | PathLike[str], head: str | PathLike[str] | None = None, k: int | None = None, plugins: Plugins = ()
) -> Encoder | Predictor:
    """Load a model if `path` has a head, and otherwise an encoder. The arguments are those of `load_model`."""
    load_plugins(plugins)
    file, stored = _read(locate(path, "The model's path"), MODEL_FILE, ENCODER_FILE)
    return _model_in(file, stored, head, k) if head or _is(_MODEL, stored) else _encoder_in(file, stored, k)


def load_preprocessing(file: Location) -> tuple[Preprocessing | None, bool]:
    """Read how the network in one of our files prepares its inputs, and whether it uses size. This needs no plug-in."""
    _, stored = _read(file, ENCODER_FILE)
    return _preprocessing_in(stored, resolved_config(recorded_settings(stored["config"]))), bool(
        stored.get("size_scale")
    )


def dtype_of(config: Config) -> torch.dtype:
    """Return the type of the weights, which stay float32 under bf16."""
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
        "pretraining": _as_dict(encoder.pretraining),
        "preprocessing": _as_dict(encoder.preprocessing),
        "plugins": {member: plugin.title for member, plugin in plugins_in(encoder.config).items()},  # for messages only
        "encoder": _weights(encoder),
    }


def _encoder_in(file: Location, stored: Any, k: int | None) -> Encoder:
    if authors.is_checkpoint(stored):
        return authors.encoder_from(file, stored, k).freeze()
    stored = (_MODEL if _is(_MODEL, stored) else _ENCODER).check(stored, file)
    config = resolved_config(recorded_settings(_FOR_NEW_PROBES | settings.flat(stored["config"])))
    if k is not None:  # not held to the stored data.points: the clouds to come may be larger
        model = settings.validated(ModelConfig, {**config.model.model_dump(), "k": k}, "model.")
        config = config.model_copy(update={"model": model})
    _require(ENCODERS, config.model.encoder, file, stored)
    encoder = Encoder(config).to(dtype_of(config))
    _load(encoder, stored["encoder"], file)
    finetuned = "head" in stored and config.probe.kind == "finetune"
    encoder.pretraining = _from_dict(Pretraining, stored["pretraining"], saw_labels=finetuned)
    encoder.preprocessing = _preprocessing_in(stored, config)
    return encoder.freeze()


def _preprocessing_in(stored: dict[str, Any], config: Config) -> Preprocessing | None:
    preprocessing, source = stored.get("preprocessing"), config.data.source
    # Version 1 does not record the up axis. Its HDF5 and named sets had y, and only those were not always scaled.
    from_a_set = source in NAMED_SETS or (source != SYNTHETIC and (preprocessing or {}).get("scaling") != "always")
    up = config.data.up or ("y" if from_a_set else "z")
    return _from_dict(Preprocessing, preprocessing, treatment=1, up=up)


def _require(registry: Registry, name: str, file: Location, stored: dict[str, Any]) -> None:
    try:
        registry.require(name, stored.get("plugins", {}).get(f"{registry.kind} {name}"))
    except MissingPluginError as error:
        raise MissingPluginError(f"{file} needs a plug-in: {error}") from None


def _load(network: nn.Module, weights: dict[str, torch.Tensor], file: Location) -> None:
    try:
        load_weights(network, weights)
    except RuntimeError as error:
        reason = " ".join(str(error).split())[:200]
        raise InputError(f"{file} does not fit its network ({reason}). Has a plug-in changed since?") from None


def _as_dict(record: Any) -> dict[str, Any] | None:
    return None if record is None else record._asdict()


def _from_dict(kind: Any, stored: dict[str, Any] | None, **where_unrecorded: Any) -> Any:
    """Make a named tuple from its stored form, without any keys that a later release has added."""
    if not stored:
        return None
    return kind(**{key: value for key, value in (where_unrecorded | stored).items() if key in kind._fields})


def _weights(module: nn.Module) -> dict[str, torch.Tensor]:
    return {key: value.cpu() for key, value in module.state_dict().items()}
