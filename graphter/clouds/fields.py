"""Finding colours, normals, labels and the like among a file's fields, under the names that programs give them.

A column without a name is called by its number, counted from 1. What it holds is then told by its values.
"""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphter.clouds.geometry import MalformedError
from graphter.config.features import COLOR, NORMAL, width_of

Fields = Mapping[str, NDArray[Any]]  # by name, a value (n,) or several (n, k) for each point or face

PART = "label"
LAST_COLUMN = "-1"
USUAL_NAMES = {
    COLOR: ("color", "colors", "colour", "colours", "rgb", "rgba"),
    NORMAL: ("normal", "normals"),
    "intensity": ("intensity", "intensities", "reflectance", "reflectivity", "strength", "remission", "i"),
    PART: ("label", "labels", "part", "parts", "partid", "pid", "segment", "seg", "class", "classid", "classification"),
}
_TRIPLES = {
    COLOR: ("{}", "diffuse{}", "color{}", "colour{}"),
    NORMAL: ("n{}", "normal{}", "normals{}"),
}
_AXES = {COLOR: (("red", "green", "blue"), "rgb"), NORMAL: ("xyz", "012")}
_MOST_PARTS = 64  # in a column without a name. More values are those of a measurement


def numbered(table: NDArray[Any], first: int = 4) -> dict[str, NDArray[Any]]:
    """Return the columns of a table (n, k) as fields without names. The `first` follows x, y and z."""
    return {str(number): column for number, column in enumerate(table.T, first)}


@lru_cache(maxsize=1024)
def plain(name: str) -> str:
    """Reduce a name to what all its spellings share. CloudCompare puts `scalar_` before its own."""
    return re.sub(r"[\W_]+", "", name.casefold()).removeprefix("scalar") if name != LAST_COLUMN else name


def names_of(wanted: str, fields: Fields) -> list[str]:
    """Return the field, or the three, that hold an attribute. The list is empty if there is none."""
    known = {plain(name): name for name in reversed(list(fields))}
    for names in _spellings(wanted):
        if all(map(known.__contains__, names)):
            return [known[name] for name in names]
    found = _by_values(fields).get(wanted if wanted in _TRIPLES else "others", [])
    return found if wanted in USUAL_NAMES and len(found) == width_of(wanted) else []


@lru_cache(maxsize=1024)
def _spellings(wanted: str) -> list[list[str]]:
    triples = [[form.format(axis) for axis in axes] for form in _TRIPLES.get(wanted, ()) for axes in _AXES[wanted]]
    return [*([name] for name in USUAL_NAMES.get(wanted, [plain(wanted)])), *triples]


def part_field(wanted: str | None, fields: Fields) -> str | None:
    """Return the field with each point's or face's part: the one that is `wanted`, or else one with a usual name."""
    if wanted == LAST_COLUMN:
        return next(reversed(list(fields)), None)
    known = {plain(name): name for name in reversed(list(fields))}
    if wanted:
        return known.get(plain(wanted))
    for name in filter(known.__contains__, USUAL_NAMES[PART]):
        if name != "classification" or fields[known[name]].any():  # every LAS file has it, filled in or not
            return known[name]
    candidates = [name for name in _by_values(fields).get("others", []) if _could_be_parts(fields[name])]
    return candidates[0] if len(candidates) == 1 else None


def attribute(name: str, fields: Fields) -> NDArray[np.float32] | None:
    """Return an attribute's values (n, 1 or 3): colours from 0 to 1, normals of length 1, and others as they are."""
    names = names_of(name, fields)
    return as_attribute(name, np.column_stack([fields[each] for each in names])) if names else None


def as_attribute(name: str, given: NDArray[Any]) -> NDArray[np.float32]:
    """Bring values (n, k) into the form that `attribute` describes. Missing ones become typical ones."""
    values = (given[:, :3] if name == COLOR and given.shape[1] == 4 else given).astype(np.float32)
    if values.shape[1] != width_of(name):
        raise MalformedError(f"its {name} has {values.shape[1]} values for each point, not {width_of(name)}")
    if not (is_known := np.isfinite(values).all(1)).any():
        raise MalformedError(f"its {name} holds no numbers")
    if not is_known.all():
        values[~is_known] = 0 if name == NORMAL else np.median(values[is_known], 0)
    if name == NORMAL:
        return unit(values)
    if name == COLOR:
        if values.min() < 0 or values.max() > 0xFFFF:
            raise MalformedError(f"its colours run from {values.min():g} to {values.max():g}, not from 0 to 1 or 255")
        is_fraction = given.dtype.kind == "f" and values.max() <= 1
        return values / np.float32(1 if is_fraction else 255 if values.max() <= 255 else 0xFFFF)
    return values


def unit(vectors: NDArray[Any]) -> NDArray[np.float32]:
    return (vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=1e-30)).astype(np.float32)


def missing(what: str, key: str, names: Iterable[str]) -> MalformedError:
    """Make the error for a file that lacks a field which the setting `key` asks for."""
    others = [f"column {name}" if name.isdecimal() else name for name in dict.fromkeys(names)]
    return MalformedError(f"it has no {what}, which {key} needs. It has {', '.join(others[:30]) or 'only x, y and z'}")


def _by_values(fields: Fields) -> dict[str, list[str]]:
    """Sort the columns without names into a normal, a colour and `others`."""
    left, found = [name for name in fields if name.isdecimal()], {}
    for kind, fits in ((NORMAL, _are_normals), (COLOR, _are_colours)):
        triples = (left[first : first + 3] for first in range(len(left) - 2))
        fitting = [own for own in triples if fits(np.column_stack([fields[name] for name in own]))]
        if len(fitting) > 1:  # three of four columns: the other one is a label if it has the fewest values
            rest = {min(set(left) - set(own), key=int): own for own in fitting}
            labels = [name for name in rest if _could_be_parts(fields[name])]
            fitting = [rest[labels[0]]] if len(labels) == 1 and len(left) == 4 else []
        if fitting:
            found[kind], left = fitting[0], [name for name in left if name not in fitting[0]]
    return found | {"others": left}


def _are_normals(values: NDArray[Any]) -> bool:
    lengths = np.linalg.norm(values.astype(np.float32), axis=1)
    return bool((lengths > 0).any() and np.mean(np.abs(lengths[lengths > 0] - 1) < 0.02) > 0.95)


def _are_colours(values: NDArray[Any]) -> bool:
    values = values[np.isfinite(values).all(1)]
    return bool(len(values) and values.min() >= 0 and (values.max() <= 1 or not (values % 1).any()))


def _could_be_parts(values: NDArray[Any]) -> bool:
    known = np.unique(values[np.isfinite(values)])
    return 0 < len(known) <= _MOST_PARTS and not (known % 1).any()
