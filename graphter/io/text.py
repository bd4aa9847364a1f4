"""Turning the bytes of a user's text file into text, and the doubt that commas in its numbers leave."""

import re

from graphter.errors import InputError
from graphter.io.storage import Location

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # a guess among all would turn è into č
ENCODINGS = "UTF-8, UTF-16 or Windows-1252"


def user_text(path: Location) -> str:
    """Return the text of a file in which every letter counts, such as a table of labels."""
    content = path.read_bytes()
    if not (encoding := encoding_of(content)) or (text := decoded(content, encoding))[:64].count("\0") > 4:
        raise InputError(f"{path} is not text in {ENCODINGS}. Save it as UTF-8.")
    return text.replace("\0", "")


def encoding_of(content: bytes) -> str | None:
    """Return the first of UTF-8, UTF-16 with a byte order mark, and Windows-1252 that fits, if any does."""
    from charset_normalizer import from_bytes

    # Tables of numbers look like no language, so nothing is ruled out for looking odd.
    matches = from_bytes(content, cp_isolation=_ENCODINGS, threshold=100, preemptive_behaviour=False)
    return min((match.encoding for match in matches), key=_ENCODINGS.index, default=None)


def decoded(content: bytes, encoding: str) -> str:
    """Return the text without a byte order mark, and with every kind of line break as a newline."""
    return content.decode(encoding, "replace").removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def doubt_about_commas(numbers: list[str]) -> str | None:
    """Say what is wrong if only some of the numbers have a comma, and each of those could set thousands apart."""
    commas = [number for number in numbers if "," in number]
    if 0 < len(commas) < len(numbers) and all(re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", number) for number in commas):
        return f"the comma in {commas[0]} may mark decimals or thousands. Use only a decimal point"
    return None
