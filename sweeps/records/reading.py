"""Reading a record that may be damaged, or have keys that a later release added."""

from collections.abc import Callable
from typing import Any

from pydantic import BaseModel, ValidationError

from graphter.errors import DamagedError
from graphter.io.storage import Format, Location, report_damage


def read_record[Value](kind: Format, path: Location, read: Callable[[dict[str, Any]], Value]) -> Value:
    """Return what `read` makes of a JSON file. Raises FileNotFoundError, or DamagedError if it cannot be made."""
    try:
        return read(kind.read_json(path))
    except (ValidationError, KeyError, TypeError):
        raise DamagedError(f"{path} is damaged: a value is missing or wrong. Restore it from a copy.") from None


def read_if_whole[Value](
    kind: Format, path: Location, read: Callable[[dict[str, Any]], Value], loss: str
) -> Value | None:
    """Read a record, or return None if it is missing or damaged. `loss` tells the user what the damage means."""
    try:
        return read_record(kind, path, read)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except DamagedError:
        report_damage(path, loss)
        return None


def as_a[Record: BaseModel](model: type[Record]) -> Callable[[dict[str, Any]], Record]:
    return lambda content: model.model_validate(content, extra="ignore")
