"""The text files beside a standard set, which name its files and its classes, as people save them."""

import re
from collections import Counter
from pathlib import Path

from graphter.errors import InputError
from graphter.io.text import user_text

_SYNSET = re.compile(r'["\s,;]+\d{7,8}$')  # ShapeNet's second column
_TITLE = re.compile(r".*[\s:].*|(shape|class)?_?(names?|class(es)?|labels?|category)|modelnet\d*", re.I)


def read_class_names(path: Path, needed: int) -> list[str]:
    names = [_SYNSET.sub("", line) for line in lines_of(path)]
    while len(names) > needed and _TITLE.fullmatch(names[0]):
        if _TITLE.fullmatch(names[-1]):
            raise InputError(
                f"{path} has {len(names)} lines for {needed} classes, and {names[0]!r} may be a title or a "
                "class. Remove the title, or the unused names at the end."
            )
        del names[0]
    if len(names) < needed:
        raise InputError(f"{path} names {len(names)} classes, but the labels need {needed}. Put one on each line.")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{path} names {repeated[0]!r} twice. Give each class a name of its own.")
    return names


def lines_of(path: Path) -> list[str]:
    """Return the lines that hold something, without the quotes and empty cells that a spreadsheet adds."""
    text = user_text(path)
    lines = (line.strip().strip('",;').strip() for line in text.splitlines())
    return [line for line in lines if line and not line.startswith("#")]
