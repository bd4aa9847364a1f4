"""metrics.jsonl: one row for each finished epoch."""

import json
from pathlib import Path

from graphter.storage import write_atomically

METRICS_FILE = "metrics.jsonl"

Row = dict[str, float]


def write_history(folder: Path, rows: list[Row]) -> None:
    write_atomically(folder / METRICS_FILE, "".join(json.dumps(row) + "\n" for row in rows))


def read_history(folder: Path) -> list[Row]:
    path = folder / METRICS_FILE
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []
