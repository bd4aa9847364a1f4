"""Lengths of time as people write them: 90s, 45m, 1h30m or 2d."""

import re
from typing import Any

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
_TERM = r"(\d+(?:\.\d+)?) *([dhms]|days?|hours?|min(?:ute)?s?|sec(?:ond)?s?) *"


def in_seconds(given: Any, key: str) -> Any:
    """Read the value of the setting `key` as seconds, if it is text. A bare number is seconds already."""
    if not isinstance(given, str):
        return given
    text = given.lower().strip() + ("s" if re.fullmatch(r"[\d. ]+", given) else "")
    if not re.fullmatch(f"(?:{_TERM})+", text):
        raise ValueError(f"{key}={given} is not a duration. Write it like 90s, 45m, 1h30m or 2d.")
    return sum(float(number) * _SECONDS[unit[0]] for number, unit in re.findall(_TERM, text))


def duration(seconds: float) -> str:
    """Spell seconds for people, in the unit that suits them."""
    for unit, size, up_to in (("s", 1, 120), ("min", 60, 120), ("h", 3600, 72)):
        if seconds / size < up_to:
            return f"{seconds / size:.{0 if seconds / size >= (10 if size == 1 else 100) else 1}f} {unit}"
    return f"{seconds / 86_400:,.1f} days"
