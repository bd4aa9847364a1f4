"""`data.features`: the attributes that a point has beside its coordinates, and which channels hold them."""

from collections.abc import Sequence
from typing import Any

COLOR, NORMAL = "color", "normal"
MAX_FEATURES = 12
_SPELLINGS = {"colour": COLOR, "colours": COLOR, "colors": COLOR, "rgb": COLOR, "normals": NORMAL}

Features = tuple[str, ...]


def read_features(given: Any) -> Any:
    """Read a list of names, or the same as text, with or without its brackets."""
    if given is None or isinstance(given, str | int):
        given = [] if str(given).lower() == "none" else str(given).strip("[] ").split(",")
    if not isinstance(given, list | tuple):
        return given
    names = [name for each in given if (name := str(each).strip().lower())]
    if len(names) > MAX_FEATURES:
        raise ValueError(f"data.features lists {len(names)} attributes, over the limit of {MAX_FEATURES}.")
    return tuple(dict.fromkeys(_SPELLINGS.get(name, name) for name in names))


def as_text(features: Features) -> str:
    """Spell the list as one value, which a record can compare and a sweep can search."""
    return f"[{','.join(features)}]"


def width_of(name: str) -> int:
    return 3 if name in (COLOR, NORMAL) else 1


def channels_of(features: Sequence[str]) -> int:
    """Count the numbers of a point, with its three coordinates."""
    return 3 + sum(map(width_of, features))


def place_of(name: str, features: Sequence[str]) -> slice:
    """Return the channels of a cloud that hold one of its `features`."""
    first = channels_of(features[: features.index(name)])
    return slice(first, first + width_of(name))
