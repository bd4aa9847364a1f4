"""metrics.jsonl: one row for each finished epoch."""

import json
from contextlib import suppress

from graphter.io.storage import Location, report_damage, write_atomically

METRICS_FILE = "metrics.jsonl"

Row = dict[str, float]


def write_history(folder: Location, rows: list[Row]) -> None:
    write_atomically(folder / METRICS_FILE, "".join(json.dumps(row) + "\n" for row in rows))


def read_history(folder: Location) -> list[Row]:
    """Return the rows that are whole, with only their numbers. A damaged line is reported and left out."""
    try:
        lines = [line for line in (folder / METRICS_FILE).read_bytes().splitlines() if line.strip()]
    except FileNotFoundError:
        return []
    rows = [row for row in map(_row, lines) if row]
    if len(rows) < len(lines):
        report_damage(folder / METRICS_FILE, "Its whole lines are used.")
    return rows


def _row(line: bytes) -> Row | None:
    with suppress(ValueError, AttributeError, RecursionError):
        row = {name: value for name, value in json.loads(line).items() if isinstance(value, int | float)}
        return row if {"epoch", "time"} <= row.keys() else None
    return None
