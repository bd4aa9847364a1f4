"""Turning the typed result of a function into the object that its command prints with `--json`."""

from collections.abc import Mapping
from dataclasses import field, fields, is_dataclass
from pathlib import Path
from typing import Any

from graphter.io.s3 import S3Path


def optional() -> Any:
    """Declare a field that is left out of the JSON while it is None."""
    return field(default=None, metadata={"json": "unless None"})


def not_in_json() -> Any:
    """Declare a field that only Python programs get, such as a large array."""
    return field(default=None, repr=False, compare=False, metadata={"json": "never"})


def metric_as_text(name: str, value: float) -> str:
    """Spell a metric as a percentage, unless it is an error in the labels' own units."""
    return f"{value:.5g}" if name.rpartition("/")[2] == "mae" and name.count("/") < 2 else f"{value:.2%}"


def as_json(value: Any) -> Any:
    """Convert a result, with the results and paths within it, to plain lists, mappings and text."""
    if isinstance(value, Path | S3Path):
        return str(value)
    if is_dataclass(value):
        shown = ((each, getattr(value, each.name)) for each in fields(value) if each.metadata.get("json") != "never")
        return {each.name: as_json(own) for each, own in shown if own is not None or not each.metadata}
    if isinstance(value, Mapping):
        return {key: as_json(own) for key, own in value.items()}
    if hasattr(value, "_asdict"):
        return as_json(value._asdict())
    return [as_json(own) for own in value] if isinstance(value, list | tuple) else value
