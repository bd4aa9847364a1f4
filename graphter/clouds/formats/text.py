"""What the text formats share."""

from pathlib import Path

import numpy as np

from graphter.clouds.geometry import MalformedError, Points
from graphter.io.text import ENCODINGS, decoded, encoding_of


def text_of(path: Path, size: int = -1) -> str:
    """Return a file's text, or that of its first `size` bytes.

    Only numbers matter, so a comment may be in any encoding.
    """
    with path.open("rb") as stream:
        content = stream.read(size)
    text = decoded(content, encoding_of(content) or "ascii")
    if "\0" in text[:1024]:
        raise MalformedError(f"it is not text in {ENCODINGS}. Save it as UTF-8")
    return text


def rows_of(text: str) -> list[list[str]]:
    """Return the words of each line that has any before a `#`."""
    return [row for line in text.splitlines() if (row := line.partition("#")[0].split())]


def further_columns(rows: list[list[str]]) -> Points:
    """Return the numbers that every row has after its first three (rows, k)."""
    width = min(map(len, rows), default=3)
    return np.array([row[3:width] for row in rows], np.float64).reshape(len(rows), width - 3)


def vertices_of(rows: list[list[str]]) -> Points:
    if short := next((number for number, row in enumerate(rows, 1) if len(row) < 3), None):
        raise MalformedError(f"it is truncated: vertex {short:,} has fewer than three coordinates")
    return np.array([row[:3] for row in rows], np.float64)
