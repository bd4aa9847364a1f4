"""The search space: for each searched key, a list of values or a range."""

import math
from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

from graphter.config import settings
from graphter.config.settings import Section, Tree
from graphter.config.tree import Config, Positive, resolved_config
from graphter.errors import InputError

Value = bool | int | float | str
Params = dict[str, Value]

MAX_VALUES, MAX_STEPS = 10_000, 1_000_000_000  # in a list, and in a range
SEARCHABLE = [
    *(key for key in settings.keys(Config) if key.startswith(("transform.", "model."))),
    "data.augment",
    "pretrain.optimizer",
    "pretrain.lr",
    "pretrain.weight_decay",
]


class Range(Section):
    """Both ends belong to it. It holds whole numbers if its ends are ints."""

    low: int | float
    high: int | float
    step: int | float | None = None
    log: bool = False


class _WrittenRange(Section):
    low: float
    high: float
    step: Positive | None = None
    log: bool = False


Dimension = list[Value] | Range
Space = dict[str, Dimension]


def read_space(written: Any, fixed: Tree) -> Space:
    """The space that a spec describes, with every value checked against the settings in `fixed`."""
    leaves: Tree = {}
    for path, leaf in settings.flat(written if isinstance(written, Mapping) else {}).items():
        key, _, last = path.rpartition(".")
        if last in _WrittenRange.model_fields or key in SEARCHABLE:
            leaves.setdefault(key, {})[last] = leaf
        elif leaf is not None:
            leaves[path] = leaf
    for key in leaves:
        _check_searchable(key)
    # The default k must not count against small clouds when k is searched.
    fixed = settings.merged(fixed, {"model": {"k": 1}}) if "model.k" in leaves else fixed
    return {key: _read_dimension(key, leaf, fixed) for key, leaf in leaves.items()}


def as_written(space: Space) -> Tree:
    """What `read_space` makes this space of."""
    return {
        key: dimension
        if isinstance(dimension, list)
        else dimension.model_dump(exclude={"step"} if dimension.log else None)
        for key, dimension in space.items()
    }


def size(space: Space) -> float:
    """The number of combinations: infinite if a range is continuous."""
    return math.prod(_count(dimension) for dimension in space.values())


def grid(space: Space) -> Iterator[Params]:
    """Every combination of a space of finite size."""
    for values in product(*map(_values, space.values())):
        yield dict(zip(space, values, strict=True))


def first_values(space: Space) -> Params:
    return {key: values[0] if isinstance(values, list) else values.low for key, values in space.items()}


def network(params: Params) -> Params:
    """Those that an untrained encoder has too. Little else affects a trial's cost."""
    return {key: value for key, value in params.items() if key.startswith(("model.", "data."))}


def setting(params: Params) -> str:
    """As arguments that `graphter pretrain` accepts."""
    return " ".join(f"{key}={settings.spelled(value)}" for key, value in params.items())


def short_setting(params: Params) -> str:
    return setting({key.rpartition(".")[2]: value for key, value in params.items()})


def outside(space: Space, params: Params) -> str:
    """Those of `params` that the space does not hold, as arguments. Empty if it holds all."""
    return setting({key: value for key, value in params.items() if not _holds(space[key], value)})


def _holds(dimension: Dimension, value: Value) -> bool:
    if isinstance(dimension, list):
        return value in dimension
    steps = (float(value) - dimension.low) / dimension.step if dimension.step else 0
    return dimension.low <= float(value) <= dimension.high and abs(steps - round(steps)) < 1e-9


def tidy(value: Value, dimension: Dimension) -> Value:
    """Round a drawn number, so that the figure in a table is exactly the one that was run."""
    if isinstance(dimension, list) or not isinstance(value, float):
        return value
    return min(max(float(f"{value:.{12 if dimension.step else 3}g}"), dimension.low), dimension.high)


def _count(dimension: Dimension) -> float:
    if isinstance(dimension, list):
        return len(dimension)
    if dimension.step is None:
        return 1 if dimension.low == dimension.high else math.inf
    return math.floor((dimension.high - dimension.low) / dimension.step + 1e-9) + 1


def _values(dimension: Dimension) -> list[Value]:
    if isinstance(dimension, list):
        return dimension
    return [tidy(dimension.low + n * (dimension.step or 0), dimension) for n in range(int(_count(dimension)))]


def _check_searchable(key: str) -> None:
    if key in SEARCHABLE:
        return
    if key in settings.keys(Config):
        raise InputError(
            f"search.space: {key} cannot be searched, because trials must share their data, schedule and "
            "measure. Search transform.*, model.*, data.augment or pretrain.optimizer, .lr and .weight_decay."
        )
    raise InputError(f"search.space: {settings.unknown_key(key, SEARCHABLE)}")


def _read_dimension(key: str, written: Any, fixed: Tree) -> Dimension:
    where = f"search.space.{key}"

    def typed(value: Any) -> Any:
        try:
            return settings.flat(resolved_config(fixed, {key: value}).model_dump())[key]
        except InputError as error:
            raise InputError(f"search.space: {error}" if str(error).startswith(key) else error) from None

    if isinstance(written, list):
        if not written:
            raise InputError(f"{where} is an empty list. Give it values, or remove it.")
        if len(written) > MAX_VALUES:
            raise InputError(f"{where} lists more values than the limit of {MAX_VALUES:,}. Give a range.")
        return list(dict.fromkeys(map(typed, written)))
    kind = type(settings.flat(Config().model_dump())[key])
    if kind not in (int, float):
        raise InputError(f"{where} must be a list of values. Put them in brackets, separated by commas.")
    if not isinstance(written, Mapping):
        raise InputError(f"{where}={written} is neither a list nor a range. Write [a, b] or {{low: a, high: b}}.")

    given = settings.validated(_WrittenRange, written, f"{where}.")
    if given.low > given.high:
        raise InputError(f"{where} is an empty range: low={given.low:g} is above high={given.high:g}. Swap them.")
    low, high = typed(written["low"]), typed(written["high"])
    if given.log and (given.step or given.low <= 0):
        raise InputError(f"{where} has log: true, which needs low above 0 and no step. Change one of them.")
    if kind is int and not (given.step or 1.0).is_integer():
        raise InputError(f"{where}.step={given.step} is not allowed: it must be a whole number.")
    if (step := given.step or (1 if kind is int else None)) and (given.high - given.low) / step > MAX_STEPS:
        raise InputError(f"{where} has more steps than the limit of {MAX_STEPS:,}. Raise its step, or leave that out.")
    found = Range(low=low, high=high, step=int(given.step or 1) if kind is int else given.step, log=given.log)
    if found.step is None:
        return found
    return found.model_copy(update={"high": tidy(found.low + int(_count(found) - 1) * found.step, found)})
