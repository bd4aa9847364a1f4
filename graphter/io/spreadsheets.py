"""CSV files that a spreadsheet shows as they are."""

import csv
import io
from collections.abc import Iterable
from typing import Any


def as_csv(rows: Iterable[Iterable[Any]], missing: str = "null") -> str:
    """Return the text of a CSV file, with `missing` in place of None."""
    text = io.StringIO()
    csv.writer(text).writerows([missing if value is None else _cell(value) for value in row] for row in rows)
    return text.getvalue()


def _cell(value: Any) -> str:
    """Spell a value, and quote text that a spreadsheet would run as a formula."""
    if isinstance(value, bool):
        return str(value).lower()
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else str(value)
