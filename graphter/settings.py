"""Settings as users write them, in YAML files and `key=value` arguments, and what is said when they are wrong.

Values stay text until a typed tree reads them, so `1e-3` is a number and a folder named `007` is not.
"""

import difflib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar, get_args

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError

from graphter.errors import InputError

Tree = dict[str, Any]
Model = TypeVar("Model", bound=BaseModel)

MAX_FILE_BYTES = 1 << 20
_NOTHING = ("", "~", "null")


class Section(BaseModel):
    """A node of the typed tree."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class _TextLoader(yaml.BaseLoader):
    def construct_scalar(self, node: Any) -> Any:
        return None if node.style is None and node.value.lower() in _NOTHING else node.value

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = []
        for key, _ in node.value:
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is set twice", problem_mark=key.start_mark)
            seen.append(key.value)
        return super().construct_mapping(node, deep)


def read_file(path: Path) -> Tree:
    if not path.is_file():
        raise InputError(f"{path}: no such file. Give the path of a YAML file, or settings as key=value.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path} is over 1 MiB, too large to be settings. Give a YAML file.")
    tree = _parse(path.read_bytes(), str(path))
    if not isinstance(tree, dict):
        raise InputError(f"{path} does not hold settings. Write lines such as `model: {{k: 20}}`.")
    return nested(tree)


def read_overrides(arguments: Iterable[str]) -> Tree:
    tree: Tree = {}
    for argument in arguments:
        key, equals, text = (part.strip() for part in argument.partition("="))
        if not equals or not key:
            raise InputError(f"{argument!r} is not a setting. Write it as key=value, such as model.k=20.")
        value = _parse(text, key) if text.startswith(("[", "{")) or text.lower() in _NOTHING else text
        tree = merged(tree, nested({key: value}))
    return tree


def split_arguments(arguments: list[str] | None) -> tuple[str | None, Tree]:
    """`[FILE] [key=value …]` → the file's name, and the tree of the rest."""
    arguments = arguments or []
    if arguments and ("=" not in arguments[0] or Path(arguments[0]).is_file()):
        return arguments[0], read_overrides(arguments[1:])
    return None, read_overrides(arguments)


def read_arguments(arguments: list[str] | None) -> Tree:
    """`[FILE] [key=value …]` as one tree."""
    file, overrides = split_arguments(arguments)
    return merged(read_file(Path(file)) if file else {}, overrides)


def nested(tree: Mapping[str, Any]) -> Tree:
    """Expand dotted keys: {"model.k": 8} → {"model": {"k": 8}}."""
    result: Tree = {}
    for key, value in tree.items():
        branch = nested(value) if isinstance(value, Mapping) else value
        for part in reversed(str(key).split(".")):
            branch = {part: branch}
        if twice := flat(result).keys() & flat(branch).keys():
            raise InputError(f"{min(twice)} is set twice. Remove one of them.")
        result = merged(result, branch)
    return result


def flat(tree: Mapping[str, Any]) -> Tree:
    """The leaves of `tree` under dotted keys."""
    result: Tree = {}
    for key, value in tree.items():
        if isinstance(value, Mapping):
            result.update({f"{key}.{inner}": leaf for inner, leaf in flat(value).items()})
        else:
            result[key] = value
    return result


def merged(base: Mapping[str, Any], later: Mapping[str, Any]) -> Tree:
    result = dict(base)
    for key, value in later.items():
        both_trees = isinstance(value, Mapping) and isinstance(result.get(key), Mapping)
        result[key] = merged(result[key], value) if both_trees else value
    return result


def differences(saved: Mapping[str, Any], given: Mapping[str, Any], ignore: tuple[str, ...] = ()) -> str:
    """What changed between two trees, as a phrase; empty if nothing did. `ignore` holds keys and sections."""
    before, after = flat(saved), flat(given)
    return "; ".join(
        f"{key} was {spelled(before.get(key))}, now {spelled(after.get(key))}"
        for key in {**before, **after}
        if before.get(key) != after.get(key) and not any(f"{key}.".startswith(f"{skip}.") for skip in ignore)
    )


def changed_inputs(saved: Mapping[str, str], given: Mapping[str, str]) -> str:
    """Like `differences`, for fingerprints."""
    return "; ".join(f"the {name} is not the same" for name in {**saved, **given} if saved.get(name) != given.get(name))


def spelled(value: Any) -> str:
    """A value as a user would type it."""
    if isinstance(value, list):
        return f"[{', '.join(map(spelled, value))}]"
    return "null" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def validated(model: type[Model], tree: Mapping[str, Any], prefix: str = "") -> Model:
    """Read `tree` as `model`. The first fault is raised as an InputError that names its key."""
    try:
        return model.model_validate(tree)
    except ValidationError as invalid:
        error = invalid.errors()[0]
    key, value = ".".join(map(str, error["loc"])), error["input"]
    if error["type"] == "extra_forbidden":
        if isinstance(value, Mapping):
            key = ".".join([key, *list(flat(value))[:1]])
        raise InputError(unknown_key(prefix + key, [prefix + known for known in keys(model)]))
    if error["type"] == "value_error":
        raise InputError(str(error["ctx"]["error"]))
    if error["type"] == "missing":
        raise InputError(f"{prefix}{key} is missing. Set it.")
    if error["type"] == "model_type":
        inner = next(known for known in keys(model) if known.startswith(key))
        raise InputError(f"{prefix}{key} is a section, not a value. Set its keys, such as {prefix}{inner}.")
    demand = error["msg"].replace("Input should", "it must").partition(", unable")[0]
    raise InputError(f"{prefix}{key}={spelled(value)} is not allowed: {demand}.")


def unknown_key(key: str, known: list[str]) -> str:
    same_ending = [other for other in known if other.rpartition(".")[2] == key.lower().rpartition(".")[2]]
    nearest = difflib.get_close_matches(key.lower(), same_ending or known, n=1, cutoff=0)
    return f"{key} is not a known key. Did you mean {nearest[0]}?"


def keys(model: type[BaseModel]) -> list[str]:
    """The dotted names of every value in a typed tree."""
    found = []
    for name, field in model.model_fields.items():
        kinds = (field.annotation, *get_args(field.annotation))
        section = next((kind for kind in kinds if isinstance(kind, type) and issubclass(kind, Section)), None)
        found += [f"{name}.{inner}" for inner in keys(section)] if section else [name]
    return found


def _parse(text: str | bytes, origin: str) -> Any:
    try:
        return yaml.load(text, _TextLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{origin}{line}: {error.problem}. Correct the YAML there.") from None
    except yaml.YAMLError:
        raise InputError(f"{origin} is not plain text. Save it as UTF-8 YAML.") from None
