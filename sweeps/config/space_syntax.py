"""Reading `search.space` as users write it, and writing it back."""

import re
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from graphlib import CycleError, TopologicalSorter
from itertools import islice
from typing import Any

from graphter.config import settings
from graphter.config.sections import MAX_POINTS, Positive
from graphter.config.settings import Section, Tree
from graphter.config.tree import Config, load_config
from graphter.errors import InputError
from sweeps.config.space import Conditions, Dimension, Range, Space, count, tidy

MAX_VALUES, MAX_STEPS = 10_000, 1_000_000_000  # in a list, and in a range
# Scores compare only if trials agree on these. Every other setting can be searched.
_SHARED = re.compile(
    r"task|seed|device|plugins|options|data\.(?!points|augment|features|size|align).*"
    r"|pretrain\.(epochs|time_budget|init|objective)|probe\.(folds|label_fraction)"
)
_OF_A_PLUGIN = re.compile(r"(pretrain\.objective|options\.[^.]+)\.[^.]+")
_KEYS = list(settings.keys(Config))


class _WrittenRange(Section):
    low: float
    high: float
    step: Positive | None = None
    log: bool = False


def read_space(written: Any, fixed: Tree) -> tuple[Space, Conditions]:
    """Return the space that a spec describes, with every value checked against the settings in `fixed`.

    A key whose condition the fixed settings rule out is not searched.
    """
    entries, wanted = _entries(written if isinstance(written, Mapping) else {})
    for key in [*entries, *(other for condition in wanted.values() for other in condition if other in entries)]:
        _check_searchable(key)
    # One searched key's default must not count against another's values.
    lenient = {key: 1 for key in entries if key == "model.k" or key.startswith("pretrain.objective.")}
    lenient |= {"data.points": MAX_POINTS} if "data.points" in entries else {}
    typed = partial(_typed, settings.merged(fixed, settings.nested(lenient)))
    space = {key: _read_dimension(key, entry, partial(typed, key)) for key, entry in entries.items()}

    conditions: Conditions = {}
    held = settings.flat(load_config(fixed, lenient).model_dump()) if wanted else {}
    for key in _in_order(wanted):
        for other, given in wanted[key].items():
            if other not in entries and other not in held:
                raise InputError(f"search.space.{key}.when: {settings.unknown_key(other, _KEYS)}")
            values = [typed(other, value) for value in (given if isinstance(given, list | tuple) else [given])]
            if other not in space:
                if other in entries or held[other] not in values:
                    space.pop(key, None)
            elif isinstance(listed := space[other], list) and set(values) & set(listed):
                conditions.setdefault(key, {})[other] = values
            elif isinstance(listed, list):
                space.pop(key, None)
            else:
                raise InputError(f"search.space.{key}.when needs {other} to be a list of values, not a range.")
    return space, {key: condition for key, condition in conditions.items() if key in space}


def as_written(space: Space, conditions: Conditions) -> Tree:
    """Return what `read_space` would read this space from."""
    written: Tree = {}
    for key, dimension in space.items():
        if isinstance(dimension, list):
            written[key] = {"values": dimension} if key in conditions else dimension
        else:
            written[key] = dimension.model_dump(exclude={"step"} if dimension.log else None)
        if key in conditions:
            written[key]["when"] = conditions[key]
    return written


def _entries(written: Mapping[str, Any]) -> tuple[Tree, dict[str, Tree]]:
    """Find each key's values or range, and its `when`, however the keys were nested."""
    entries: Tree = {}
    conditions: dict[str, Tree] = {}
    for path, leaf in settings.flat(written).items():
        key, _, last = path.rpartition(".")
        if ".when." in path:
            key, _, other = path.partition(".when.")
            entries.setdefault(key, {})
            conditions.setdefault(key, {})[other] = leaf
        elif last == "when" and _is_a_setting(key):
            raise InputError(f"search.space.{path} must name other keys, as in when: {{transform.kind: shear}}.")
        elif not _is_a_setting(path) and (last in _WrittenRange.model_fields or _is_a_setting(key)):
            entries.setdefault(key, {})[last] = leaf
        elif leaf is not None:
            entries[path] = leaf
    return entries, conditions


def _in_order(conditions: dict[str, Tree]) -> list[str]:
    """Sort the conditional keys so that each follows those on which it depends."""
    try:
        return [key for key in TopologicalSorter(conditions).static_order() if key in conditions]
    except CycleError as error:
        raise InputError(f"search.space: the `when` of {error.args[1][0]} depends on that key itself.") from None


def _is_a_setting(key: str) -> bool:
    return key in _KEYS or bool(_OF_A_PLUGIN.fullmatch(key))


def _check_searchable(key: str) -> None:
    if key == "pretrain.objective":
        raise InputError("search.space: search one weight of pretrain.objective, such as pretrain.objective.graphter.")
    if key in _KEYS and _SHARED.fullmatch(key):
        raise InputError(
            f"search.space: {key} cannot be searched, because trials compare only if they share their shapes, "
            "labels, epochs and measure. Run a sweep for each value."
        )
    if not _is_a_setting(key):
        searchable = [other for other in _KEYS if not _SHARED.fullmatch(other)]
        raise InputError(f"search.space: {settings.unknown_key(key, searchable)}")


def _typed(fixed: Tree, key: str, written: Any) -> Any:
    try:
        value = settings.flat(load_config(fixed, {key: written}).model_dump())[key]
    except InputError as error:
        raise type(error)(f"search.space: {error}" if str(error).startswith(key) else error) from None
    if value is None:
        raise InputError(f"search.space.{key} cannot hold null. Give the value that it stands for.")
    return value


def _read_dimension(key: str, written: Any, typed: Callable[[Any], Any]) -> Dimension:
    where = f"search.space.{key}"
    if isinstance(written, Mapping) and "values" in written:
        if len(written) > 1:
            raise InputError(f"{where} has both values and a range. Keep one of them.")
        written = written["values"]
    if isinstance(written, Iterable) and not isinstance(written, str | Mapping):  # in Python, also a tuple or an array
        written = list(islice(written, MAX_VALUES + 1))
        if not written:
            raise InputError(f"{where} is an empty list. Give it values, or remove it.")
        if len(written) > MAX_VALUES:
            raise InputError(f"{where} lists more values than the limit of {MAX_VALUES:,}. Give a range.")
        return list(dict.fromkeys(map(typed, written)))
    if isinstance(settings.flat(Config().model_dump()).get(key), str | bool):
        raise InputError(f"{where} must be a list of values. Put them in brackets, separated by commas.")
    if not isinstance(written, Mapping):
        raise InputError(f"{where}={written} is neither a list nor a range. Write [a, b] or {{low: a, high: b}}.")

    given = settings.validated(_WrittenRange, written, f"{where}.")
    if given.low > given.high:
        raise InputError(f"{where} is an empty range: low={given.low:g} is above high={given.high:g}. Swap them.")
    low, high = typed(written["low"]), typed(written["high"])
    if isinstance(low, str | bool):
        raise InputError(f"{where} must be a list of values. Put them in brackets, separated by commas.")
    if given.log and (given.step or given.low <= 0):
        raise InputError(f"{where} has log: true, which needs low above 0 and no step. Change one of them.")
    whole = isinstance(low, int)
    if whole and not (given.step or 1.0).is_integer():
        raise InputError(f"{where}.step={given.step} is not allowed: it must be a whole number.")
    step = int(given.step or 1) if whole else given.step
    if step and (given.high - given.low) / step > MAX_STEPS:
        raise InputError(f"{where} has more steps than the limit of {MAX_STEPS:,}. Raise its step, or leave that out.")
    found = Range(low=low, high=high, step=step, log=given.log)
    return found.model_copy(update={"high": tidy(low + int(count(found) - 1) * step, found)}) if step else found
