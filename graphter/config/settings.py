"""Settings as users write them, in YAML files and `key=value` arguments, and what is said when they are wrong.

Values stay text until a typed tree reads them, so `1e-3` is a number and a folder named `007` is not.
"""

import difflib
import re
from collections.abc import Iterable, Mapping
from itertools import chain
from pathlib import Path
from typing import Any, get_args

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic.fields import FieldInfo

from graphter.errors import InputError
from graphter.io.text import user_text

Tree = dict[str, Any]

MAX_FILE_BYTES = 1 << 20
MAX_DEPTH = 32
DERIVED = "derived"  # marks a field that follows from other settings, and is no key
_TOO_DEEP = f"it is nested more deeply than the limit of {MAX_DEPTH} levels"
_FOR_ANCHORS = re.compile(
    r"(x-|[._]).*|anchors|base|common|defaults?|shared"
)  # top-level keys that only define aliases
_NOTHING = ("", "~", "null")


class Section(BaseModel):
    """A node of the typed tree."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def described(default: Any, meaning: str, default_in_words: str | None = None, exclude: bool = False) -> Any:
    """Declare a key of a section. `default_in_words` is for a default that depends on other things."""
    return Field(default, description=meaning, json_schema_extra={"in words": default_in_words}, exclude=exclude)


class _TextLoader(yaml.BaseLoader):
    """Reads YAML with `<<` merges, and refuses what would be too deep or too large once its aliases are written out."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._depth = 0
        self._extents: dict[yaml.Node, tuple[int, int]] = {}  # each whole node's size and depth

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise _fault(_TOO_DEEP, event)
        node: Any = super().compose_node(parent, index)
        if node not in self._extents:
            if isinstance(event, yaml.AliasEvent):
                raise _fault(f"*{event.anchor} is used within itself", event)
            self._extents[node] = self._extent(node)
        self._depth -= 1
        size, depth = self._extents[node]
        if self._depth + depth > MAX_DEPTH:
            raise _fault(_TOO_DEEP, event)
        if size > MAX_FILE_BYTES:
            raise _fault("with its aliases written out, it is over the limit of 1 MiB", event)
        return node

    def _extent(self, node: Any) -> tuple[int, int]:
        if isinstance(node, yaml.ScalarNode):
            return 1 + len(node.value), 1
        children = chain.from_iterable(node.value) if isinstance(node, yaml.MappingNode) else node.value
        extents = [self._extents[child] for child in children]
        return 1 + sum(size for size, _ in extents), 1 + max((depth for _, depth in extents), default=0)

    def construct_scalar(self, node: Any) -> Any:
        return None if node.style is None and node.value.lower() in _NOTHING else node.value

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        inherited: Tree = {}
        own: Tree = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise _fault("a key must be a name", key)
            if key.value in own:
                raise _fault(f"{key.value} is set twice", key)
            content = self.construct_object(value, deep=True)
            if key.value != "<<":
                own[key.value] = content
                continue
            for source in content if isinstance(content, list) else [content]:
                if not isinstance(source, dict):
                    raise _fault("<< must be followed by a mapping, or by a list of them", key)
                inherited = source | inherited
        return inherited | own


def _fault(problem: str, where: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=where.start_mark)


def read_file(path: Path) -> Tree:
    if not path.is_file():
        raise InputError(f"{path}: no such file. Give the path of a YAML file, or settings as key=value.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path} is over 1 MiB, too large to be settings. Give a YAML file.")
    text = user_text(path)
    tree = _parse(text, str(path))
    if not isinstance(tree, dict):
        raise InputError(f"{path} does not hold settings. Write lines such as `model: {{k: 20}}`.")
    return nested({key: value for key, value in tree.items() if not (_FOR_ANCHORS.fullmatch(key) and "&" in text)})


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
    """Split `[FILE] [key=value …]` into the file's name and the tree of the rest."""
    arguments = arguments or []
    if arguments and ("=" not in arguments[0] or Path(arguments[0]).is_file()):
        return arguments[0], read_overrides(arguments[1:])
    return None, read_overrides(arguments)


def nested(tree: Mapping[str, Any], depth: int = 0) -> Tree:
    """Expand dotted keys: {"model.k": 8} → {"model": {"k": 8}}. `depth` is that of `tree` in a larger one."""
    result: Tree = {}
    for key, value in tree.items():
        parts = str(key).split(".")
        if depth + len(parts) > MAX_DEPTH:
            raise InputError(f"The setting {str(key)[:60]} is not allowed: {_TOO_DEEP}.")
        branch = nested(value, depth + len(parts)) if isinstance(value, Mapping) else value
        for part in reversed(parts):
            branch = {part: branch}
        _graft(result, branch, "")
    return result


def _graft(tree: Tree, branch: Tree, above: str) -> None:
    for key, value in branch.items():
        if isinstance(value, Mapping) and isinstance(tree.get(key), Mapping):
            _graft(tree[key], dict(value), f"{above}{key}.")
        elif key in tree and not isinstance(value, Mapping) and not isinstance(tree[key], Mapping):
            raise InputError(f"{above}{key} is set twice. Remove one of them.")
        else:
            tree[key] = value


def flat(tree: Mapping[str, Any]) -> Tree:
    """Return the leaves of `tree` under dotted keys."""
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
    """Say what changed between two trees, or nothing if they are equal. `ignore` holds keys and sections."""
    before, after = flat(saved), flat(given)
    return "; ".join(
        f"{key} was {spelled(before.get(key))}, now {spelled(after.get(key))}"
        for key in {**before, **after}
        if before.get(key) != after.get(key) and not any(f"{key}.".startswith(f"{skip}.") for skip in ignore)
    )


def changed_inputs(saved: Mapping[str, str], given: Mapping[str, str]) -> str:
    """Say which of two sets of fingerprints differ, as `differences` does for settings."""
    return "; ".join(f"the {name} is not the same" for name in {**saved, **given} if saved.get(name) != given.get(name))


def spelled(value: Any) -> str:
    """Spell a value as a user would type it."""
    if isinstance(value, list):
        return f"[{', '.join(map(spelled, value))}]"
    return "null" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def validated[Model: BaseModel](model: type[Model], tree: Mapping[str, Any], prefix: str = "") -> Model:
    """Read `tree` as `model`. The first fault is raised as an InputError that names its key."""
    try:
        return model.model_validate(tree)
    except ValidationError as invalid:
        error, *others = invalid.errors()
    if error["loc"] and str(error["loc"][-1]).startswith("literal["):  # a union, whose sides fail one by one
        error["loc"], error["msg"] = error["loc"][:-1], error["msg"] + others[0]["msg"].replace("Input should", ", or")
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
    raise InputError(f"{prefix}{key}={spelled(value)[:200]} is not allowed: {demand}.")


def unknown_key(key: str, known: list[str]) -> str:
    same_ending = [other for other in known if other.rpartition(".")[2] == key.lower().rpartition(".")[2]]
    nearest = difflib.get_close_matches(key.lower(), same_ending or known, n=1, cutoff=0)
    return f"{key} is not a known key. Did you mean {nearest[0]}?"


def keys(model: type[BaseModel]) -> dict[str, FieldInfo]:
    """Return every value of a typed tree, by its dotted name."""
    found: dict[str, FieldInfo] = {}
    for name, field in model.model_fields.items():
        if DERIVED in field.metadata:
            continue
        kinds = (field.annotation, *get_args(field.annotation))
        section = next((kind for kind in kinds if isinstance(kind, type) and issubclass(kind, Section)), None)
        found |= {f"{name}.{inner}": own for inner, own in keys(section).items()} if section else {name: field}
    return found


def _parse(text: str, origin: str) -> Any:
    try:
        return yaml.load(text, _TextLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{origin}{line}: {error.problem}. Correct the YAML there.") from None
    except yaml.YAMLError:
        raise InputError(f"{origin} is not plain text. Save it as UTF-8 YAML.") from None
