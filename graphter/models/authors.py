"""Reading the checkpoints of the paper's authors (github.com/gyshgx868/graph-ter)."""

import re
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from graphter.config import load_config
from graphter.errors import InputError
from graphter.models.encoder import Encoder
from graphter.models.heads import Classifier

# Their name for a layer → ours. The first pattern that matches counts.
_RENAMES = [
    (r"encoder\.conv(\d)\.conv\.", r"encoder.layers.\1."),
    (r"encoder\.conv(\d)\.bn\.", r"encoder.layers.\1.norm."),
    (r"(tail|decoder)\.(?:conv\.)?(?:conv(\d)\.bn|bn(\d))\.", r"\1.\2\3.norm."),
    (r"(tail|decoder)\.(?:conv\.)?conv(\d)\.(?:conv\.)?", r"\1.\2."),
    (r"conv\.conv(\d)\.", r"points.\1."),
    (r"conv\.bn(\d)\.", r"points.\1.norm."),
    (r"classifier\.fc1\.", "hidden.0."),
    (r"classifier\.bn1\.", "hidden.0.norm."),
    (r"classifier\.fc2\.", "hidden.1."),
    (r"classifier\.bn2\.", "hidden.1.norm."),
    (r"classifier\.fc3\.", "linear."),
]


def is_checkpoint(stored: Any) -> bool:
    weights = stored.get("model") if isinstance(stored, dict) and "format" not in stored else None
    return isinstance(weights, dict) and all(isinstance(value, Tensor) for value in weights.values())


def our_key(key: str) -> str:
    key = key.removeprefix("module.")  # left by DataParallel
    return next((re.sub(theirs, ours, key, count=1) for theirs, ours in _RENAMES if re.match(theirs, key)), key)


def our_weights(checkpoint: dict[str, Any]) -> dict[str, Tensor]:
    """The weights under our keys, without the unit axes of their 1×1 convolutions."""
    weights = checkpoint["model"].items()
    return {our_key(key): value.flatten(1) if value.ndim > 2 else value for key, value in weights}


def encoder_from(file: Path, checkpoint: dict[str, Any], k: int | None) -> Encoder:
    if k is None:
        raise InputError(f"{file} is in the authors' format, which does not store k. Set k (model.k); theirs is 20.")
    encoder = Encoder(load_config({"model.k": k, "pretrain.optimizer": "sgd"}))
    weights = our_weights(checkpoint).items()
    own = {key.removeprefix("encoder."): value for key, value in weights if key.startswith("encoder.")}
    _load(encoder, own, f"{file} is not the authors' backbone")
    return encoder


def model_from(encoder: Encoder, file: Path, checkpoint: Any) -> Classifier:
    """Their files hold no class names, so the classes are named by their numbers."""
    weights = our_weights(checkpoint) if is_checkpoint(checkpoint) else {}
    encoder.config = load_config(encoder.config, {"probe.kind": "head"})
    model = Classifier(encoder, [str(label) for label in range(len(weights.get("linear.weight", "?")))])
    _load(model.head, weights, f"{file} is not the authors' head for this backbone")
    return model


def _load(network: nn.Module, weights: dict[str, Tensor], complaint: str) -> None:
    try:
        network.load_state_dict(weights)
    except RuntimeError:
        raise InputError(f"{complaint}: its layers differ. Check which file is which.") from None
