"""Reading the checkpoints of the paper's authors (github.com/gyshgx868/graph-ter)."""

import re
from typing import Any

from torch import Tensor, nn

from graphter.config.tree import resolved_config
from graphter.data.shapenet import CATEGORY_PARTS
from graphter.errors import InputError
from graphter.io.storage import Location
from graphter.models.encoder import Encoder
from graphter.models.predictor import Predictor

# Their name for a layer → ours. The first pattern that matches counts.
_BACKBONE = [
    (r"encoder\.conv(\d)\.conv\.layer1\.conv1\.", r"encoder.layers.\1.second_"),
    (r"encoder\.conv(\d)\.conv\.layer1\.bn1\.", r"encoder.layers.\1.second_norm."),
    (r"encoder\.conv(\d)\.(conv\.layer0\.bn0|bn)\.", r"encoder.layers.\1.norm."),
    (r"encoder\.conv(\d)\.conv\.(layer0\.conv0\.)?", r"encoder.layers.\1."),
    (r"(tail|decoder)\.(?:conv\.)?(?:conv(\d)\.bn|bn(\d))\.", r"objectives.0.\1.\2\3.norm."),
    (r"(tail|decoder)\.(?:conv\.)?conv(\d)\.(?:conv\.)?", r"objectives.0.\1.\2."),
]
# For each task: their linear layer, their BatchNorm after it, and our name for the two.
_HEADS = {
    "classification": [
        *((f"conv.conv{n}", f"conv.bn{n}", f"points.{n}") for n in range(3)),
        ("classifier.fc1", "classifier.bn1", "hidden.0"),
        ("classifier.fc2", "classifier.bn2", "hidden.1"),
        ("classifier.fc3", None, "linear"),
    ],
    "segmentation": [
        ("conv0.conv0", "conv0.bn0", "cloud"),
        ("conv1.conv0", "conv1.bn0", "category"),
        ("classifier.conv0", "classifier.bn0", "first"),
        ("classifier.conv1", "classifier.bn1", "second"),
        ("classifier.conv2", "classifier.bn2", "third"),
        ("classifier.conv3", None, "linear"),
    ],
}


def is_checkpoint(stored: Any) -> bool:
    weights = stored.get("model") if isinstance(stored, dict) and "format" not in stored else None
    return isinstance(weights, dict) and all(isinstance(value, Tensor) for value in weights.values())


def backbone_key(key: str) -> str:
    return next((re.sub(theirs, ours, key, count=1) for theirs, ours in _BACKBONE if re.match(theirs, key)), key)


def backbone_weights(checkpoint: dict[str, Any]) -> dict[str, Tensor]:
    """Return the weights of the authors' checkpoint under the keys of a `PretextNetwork`."""
    return {backbone_key(key): value for key, value in _weights(checkpoint).items()}


def encoder_from(file: Location, checkpoint: dict[str, Any], k: int | None) -> Encoder:
    if k is None:
        raise InputError(f"{file} is in the authors' format, which does not store k. Set k (model.k); theirs is 20.")
    weights = backbone_weights(checkpoint).items()
    own = {key.removeprefix("encoder."): value for key, value in weights if key.startswith("encoder.")}
    task = "segmentation" if "layers.0.second_weight" in own else "classification"
    encoder = Encoder(
        resolved_config({"task": task, "model.k": k, "pretrain.optimizer": "sgd", "transform.standardise": False})
    )
    _load(encoder, own, f"{file} is not the authors' backbone")
    return encoder


def model_from(encoder: Encoder, file: Location, checkpoint: Any) -> Predictor:
    """Their files hold no names: classes are named by their numbers, and categories are ShapeNet-Part's."""
    task = encoder.config.task
    layers = {linear: ours for linear, _, ours in _HEADS[task]}
    layers |= {norm: f"{ours}.norm" for _, norm, ours in _HEADS[task] if norm}
    weights = {}
    for key, value in (_weights(checkpoint) if is_checkpoint(checkpoint) else {}).items():
        layer, _, name = key.rpartition(".")
        weights[f"{layers.get(layer, layer)}.{name}"] = value
    encoder.config = resolved_config(encoder.config, {"probe.kind": "head"})
    if task == "segmentation":
        model = Predictor(encoder, list(CATEGORY_PARTS), list(CATEGORY_PARTS.values()))
    else:
        model = Predictor(encoder, [str(label) for label in range(len(weights.get("linear.weight", "?")))])
    _load(model.head, weights, f"{file} is not the authors' head for this backbone")
    return model


def _weights(checkpoint: dict[str, Any]) -> dict[str, Tensor]:
    """Without DataParallel's prefix, and without the unit axes of their 1×1 convolutions."""
    weights = checkpoint["model"].items()
    return {key.removeprefix("module."): value.flatten(1) if value.ndim > 2 else value for key, value in weights}


def _load(network: nn.Module, weights: dict[str, Tensor], complaint: str) -> None:
    try:
        network.load_state_dict(weights)
    except RuntimeError:
        raise InputError(f"{complaint}: its layers differ. Check which file is which.") from None
