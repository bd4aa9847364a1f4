"""metrics.jsonl: one row for each finished epoch."""

import json

from graphter.storage import Location, write_atomically

METRICS_FILE = "metrics.jsonl"

Row = dict[str, float]


def write_history(folder: Location, rows: list[Row]) -> None:
    write_atomically(folder / METRICS_FILE, "".join(json.dumps(row) + "\n" for row in rows))


def read_history(folder: Location) -> list[Row]:
    try:
        return [json.loads(line) for line in (folder / METRICS_FILE).read_bytes().splitlines()]
    except FileNotFoundError:
        return []
