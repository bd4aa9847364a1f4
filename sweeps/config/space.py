"""The search space: for each searched key, a list of values or a range, and perhaps a condition."""

import math
from collections.abc import Iterable, Iterator
from itertools import product
from typing import Any

from graphter.config import settings
from graphter.config.settings import Section

Value = bool | int | float | str
Params = dict[str, Value]  # one value for each searched key that applies


class Range(Section):
    """An interval that includes both ends. It holds whole numbers if its ends are ints."""

    low: int | float
    high: int | float
    step: int | float | None = None
    log: bool = False


Dimension = list[Value] | Range
Space = dict[str, Dimension]
# A searched key applies only while each of the other keys in its entry has one of the listed values.
Conditions = dict[str, dict[str, list[Value]]]


def size(space: Space) -> float:
    """Return the number of combinations, which is infinite if a range is continuous."""
    return math.prod(count(dimension) for dimension in space.values())


def grid(space: Space) -> Iterator[Params]:
    """Yield every combination of a space of finite size."""
    for values in product(*map(_values, space.values())):
        yield dict(zip(space, values, strict=True))


def applicable(params: Params, conditions: Conditions) -> Params:
    """Drop the keys whose conditions do not hold."""

    def applies(key: str) -> bool:
        return all(params.get(other) in values and applies(other) for other, values in conditions.get(key, {}).items())

    return {key: value for key, value in params.items() if applies(key)}


def stand_ins(space: Space, conditions: Conditions) -> Params:
    """Return a value for each key that always applies, for work that needs some trial's settings.

    It is the first, or the largest where a small one could rule out another key's.
    """

    def stand_in(key: str, dimension: Dimension) -> Value:
        values = ends(dimension)
        return max(values) if key.startswith(("data.points", "pretrain.objective.")) else values[0]

    return {key: stand_in(key, dimension) for key, dimension in space.items() if key not in conditions}


def ends(dimension: Dimension) -> list[Any]:
    """Return a list's values, or a range's two ends."""
    return dimension if isinstance(dimension, list) else [dimension.low, dimension.high]


def without_pretraining(params: Params) -> Params:
    """Keep the keys that matter to an untrained encoder and its probe too."""
    unused = ("transform.", "pretrain.", "model.decoder")
    return {key: value for key, value in params.items() if not key.startswith(unused)}


def affecting_cost(params: Params) -> Params:
    """Keep the keys that decide how long a trial takes."""
    of_pretraining = ("lr", "weight_decay", "optimizer", "schedule", "temperature", "views.")
    free = ("transform.", *(f"pretrain.{key}" for key in of_pretraining), "probe.c", "probe.lr")
    return {key: value for key, value in params.items() if not key.startswith(free)}


def setting(params: Params) -> str:
    """Spell values as arguments that `graphter pretrain` accepts."""
    return " ".join(f"{key}={settings.spelled(value)}" for key, value in params.items())


def short_names(keys: Iterable[str]) -> dict[str, str]:
    """Map each key to its last part, or to itself where two would look alike."""
    lasts = {key: key.rpartition(".")[2] for key in keys}
    return {key: last if list(lasts.values()).count(last) == 1 else key for key, last in lasts.items()}


def short_setting(params: Params) -> str:
    return setting({short: params[key] for key, short in short_names(params).items()})


def outside(space: Space, params: Params) -> str:
    """Spell those of `params` that the space does not hold. The text is empty if it holds all."""
    return setting({key: value for key, value in params.items() if not _holds(space[key], value)})


def nearest(dimension: Dimension, value: Value) -> Value:
    """Return the value itself if the dimension holds it, else the nearest number that it holds, or its first name."""
    if _holds(dimension, value):
        return value
    if isinstance(dimension, Range):
        steps = round((float(value) - dimension.low) / dimension.step) if dimension.step else 0
        wanted = dimension.low + steps * dimension.step if dimension.step else float(value)
        return tidy(min(max(wanted, dimension.low), dimension.high), dimension)
    numbers = [] if isinstance(value, str) else [each for each in dimension if not isinstance(each, str)]
    return min(numbers, key=lambda each: abs(each - float(value)), default=dimension[0])


def tidy(value: Value, dimension: Dimension) -> Value:
    """Round a drawn number, so that the figure in a table is exactly the one that was run."""
    if isinstance(dimension, list) or not isinstance(value, float):
        return value
    return min(max(float(f"{value:.{12 if dimension.step else 3}g}"), dimension.low), dimension.high)


def count(dimension: Dimension) -> float:
    if isinstance(dimension, list):
        return len(dimension)
    if dimension.step is None:
        return 1 if dimension.low == dimension.high else math.inf
    return math.floor((dimension.high - dimension.low) / dimension.step + 1e-9) + 1


def _holds(dimension: Dimension, value: Value | None) -> bool:
    if isinstance(dimension, list) or value is None:
        return value in ends(dimension)
    steps = (float(value) - dimension.low) / dimension.step if dimension.step else 0
    return dimension.low <= float(value) <= dimension.high and abs(steps - round(steps)) < 1e-9


def _values(dimension: Dimension) -> list[Value]:
    if isinstance(dimension, list):
        return dimension
    return [tidy(dimension.low + n * (dimension.step or 0), dimension) for n in range(int(count(dimension)))]
