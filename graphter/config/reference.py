"""What each key means and its default, read from the settings' own declarations."""

from typing import Any, NamedTuple

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from graphter.config.settings import keys, spelled


class Key(NamedTuple):
    """One entry of the reference. Its texts mark what is to be typed with backticks."""

    name: str
    meaning: str
    default: str


def reference_of(model: type[BaseModel]) -> list[Key]:
    """List the keys that users can set in a typed tree."""
    return [Key(name, own.description, _default(own)) for name, own in keys(model).items() if own.description]


def _default(field: FieldInfo) -> str:
    extra: Any = field.json_schema_extra
    value = int(field.default) if isinstance(field.default, float) and field.default.is_integer() else field.default
    return extra["in words"] or ("none" if value in (None, [], {}) else f"`{spelled(value)}`")
