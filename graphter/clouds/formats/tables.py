"""XYZ, PTS, CSV and other tables of text: finding the three columns of coordinates in them."""

import csv
import io
import math
import re
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from graphter.clouds.contents import Contents
from graphter.clouds.formats.text import text_of
from graphter.clouds.geometry import MAX_CHANNELS, MalformedError, NoPointsError
from graphter.io.text import doubt_about_commas

_SEPARATORS = (";", "\t", "|", ",", None)  # None: any run of blanks
_LINES_TO_LOOK_AT, _BYTES_TO_LOOK_AT = 200, 1 << 16
_NUMBER = re.compile(r"[-+−]?((\d[\d.,]*|[.,]\d+)(e[-+]?\d+)?|nan|inf(inity)?)", re.I)
_GROUPED = re.compile(r"(?<![\d.,])\d{1,3}([ \xa0\u202f]\d{3})+[.,]\d+")
_MISSING = {"", "na", "n/a", "#n/a", "null"}
_UNIT = re.compile(r"\(.*\)|\[.*\]|[_ ](m|mm|cm|ft)$")
_PLAIN_WORDS = {"", "pos", "position", "point", "points", "coord", "coordinate", "location", "vertex"}
_OTHER_AXIS_NAMES = {"easting": "x", "east": "x", "northing": "y", "north": "y", "elevation": "z", "height": "z"}
_OTHER_AXIS_NAMES |= {"points:0": "x", "points:1": "y", "points:2": "z"}
_RGB = ["red", "green", "blue"]
_IMPLIED = {(".pts", 4): ["intensity", *_RGB], (".xyzrgb", 3): _RGB, (".xyzi", 1): ["intensity"]}  # by the extension
_WITH_DECIMAL_POINTS = str.maketrans({"−": "-"})
_WITH_DECIMAL_COMMAS = str.maketrans({"−": "-", ",": ".", ".": "?"})


class Layout(NamedTuple):
    separator: str | None
    first_line: int  # counted from 0
    columns: list[int]
    header: list[str] | None
    decimal_comma: bool
    others: list[int]  # the further columns

    def name_of(self, place: int) -> str:
        """Return a column's heading, or else its number."""
        heading = self.header[place] if self.header and place < len(self.header) else ""
        return heading if heading and not _NUMBER.fullmatch(heading) else str(place + 1)


def read(path: Path, with_fields: bool) -> Contents:
    lines, layout = laid_out(path)
    others = layout.others if with_fields else []
    values = _values(lines, layout._replace(others=others), path.suffix.lower())
    table = np.frombuffer(values).reshape(-1, 3 + len(others))
    names = list(map(layout.name_of, others))
    if all(map(str.isdecimal, names)):
        names = _IMPLIED.get((path.suffix.lower(), len(names)), names)
    fields = {name: column for name, column in zip(names, table.T[3:], strict=True) if not np.isnan(column).all()}
    return Contents(table[:, :3], fields)


def laid_out(path: Path) -> tuple[io.StringIO, Layout]:
    """Return a table's text with a line for each point, and how those lines are to be read."""
    stream = io.StringIO(text_of(path))
    head = list(islice(stream, _LINES_TO_LOOK_AT))
    if head and re.match(r"\s*ncols\s", head[0], re.I):
        raise MalformedError("it is a raster of heights, not a list of points. Export it as XYZ")
    if len(head) < _LINES_TO_LOOK_AT and (upright := _transposed(head)):
        stream = io.StringIO("".join(upright))
        head = upright[:_LINES_TO_LOOK_AT]
    stream.seek(0)
    return stream, _layout(head)


def has_points(path: Path) -> bool:
    """Tell whether the start of a text file looks like points, if damaged ones, rather than like a list or a note."""
    try:
        _rows_of_numbers(text_of(path, _BYTES_TO_LOOK_AT).split("\n")[:_LINES_TO_LOOK_AT])
    except (MalformedError, OSError) as error:
        return not isinstance(error, NoPointsError)
    return True


def _transposed(lines: list[str]) -> list[str] | None:
    """Give each point a line, if these few lines have a column for each."""
    if sum(bool(line.strip()) and not _is_comment(line) for line in lines) > MAX_CHANNELS + 1:
        return None
    separator, found = _rows_of_numbers(lines)
    rows = list(found.values())
    if len(rows) < 3 or len(set(map(len, rows[1:]))) > 1 or len(rows[-1]) <= 2 * MAX_CHANNELS:
        return None
    if any(_axis_places(cells_of(line.lstrip("#/% "), separator)) for line in lines):
        return None
    if (first := _counted_from(rows[0])) is not None:
        rows = [row[first - len(rows[0]) :] for row in rows[1:]]
    return [";".join(point) + "\n" for point in zip(*rows, strict=True)]


def cells_of(line: str, separator: str | None) -> list[str]:
    if line.count('"') == 2 and line.startswith('"') and line.rstrip().endswith('"'):  # a whole row in one cell
        line = line.replace('"', "")
    if '"' in line:
        cells = next(csv.reader([line.strip("\n")], delimiter=separator or " ", skipinitialspace=True))
    else:
        cells = line.split(separator)
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _is_comment(line: str) -> bool:
    return line.lstrip(' \t"').startswith(("#", "//", "%"))


def without_remark(line: str) -> str:
    return re.split(r"\s(#(?!N/A)|//)", line)[0] if "#" in line or "//" in line else line


def _numeric_places(cells: list[str]) -> tuple[int, ...]:
    return tuple(place for place, cell in enumerate(cells) if _NUMBER.fullmatch(cell))


def _layout(head: list[str]) -> Layout:
    separator, rows = _rows_of_numbers(head)
    header, columns, below_header = _numbered_header(rows)
    rows = {at: cells for at, cells in rows.items() if at >= below_header}
    numeric = Counter(map(_numeric_places, reversed(rows.values()))).most_common(1)[0][0]
    rows = {at: cells for at, cells in rows.items() if set(numeric[:3]) <= set(_numeric_places(cells))}
    first_line = min(rows)
    for at, line in enumerate(head[:first_line]):
        names = cells_of(line.lstrip("#/% "), separator)
        if axes := _axis_places(names):
            # R and pandas may give the column of row names no heading at all.
            has_row_names = len(rows[first_line]) == len(names) + 1 and _names_rows(list(rows.values()), 0)
            header, columns = [""] * has_row_names + names, [axis + has_row_names for axis in axes]
            below_header = at + 1
    if columns is None:
        above = [cells_of(line, separator) for line in head[:first_line] if line.strip() and not _is_comment(line)]
        columns = _unnamed_columns(list(rows.values()), numeric, above[-1] if above else [])
    for at in range(below_header, first_line):  # a damaged first row must not pass for a title
        own = set(columns) & set(_numeric_places(cells_of(head[at], separator)))
        if len(own) > 1 and (header or columns[0] in own):
            first_line = min(first_line, at)
    coordinates = [cells[place] for cells in rows.values() for place in columns if place < len(cells)]
    width = len(header) if header else Counter(map(len, rows.values())).most_common(1)[0][0]
    others = [place for place in range(0 if header else columns[0], width) if place not in columns]
    others = [place for place in others if place > columns[0] or (header and header[place])]  # not an index
    return Layout(separator, first_line, columns, header, _has_decimal_commas(coordinates), others)


def _counted_from(cells: list[str]) -> int | None:
    """Find where the headings 0, 1, 2, … start, which pandas gives to an array's columns after those of its index."""
    first = next(iter(_numeric_places(cells)), 0)
    values = list(map(_value, cells[first:]))
    return first if len(values) >= 3 and values[0] in (0, 1) and set(np.diff(values)) == {1} else None


def _numbered_header(rows: dict[int, list[str]]) -> tuple[list[str] | None, list[int] | None, int]:
    """If the first row of numbers only counts the columns: that header, the coordinates' columns, and the next line."""
    (at, names), *others = rows.items()
    if not others or (first := _counted_from(names)) is None:
        return None, None, 0
    below = [cells for _, cells in others]
    if len(below[0]) == len(names) + 1 and _names_rows(below, 0):  # blanks leave no trace of an empty heading
        names, first = ["", *names], first + 1
    if not first and not _is_a_header(names, below, at + 1):
        return None, None, 0
    columns = list(range(first, len(names)))
    return names, _unnamed_columns(below, tuple(columns), []) if len(below[0]) == len(names) else columns[:3], at + 1


def _is_a_header(names: list[str], below: list[list[str]], line: int) -> bool:
    """Tell whether a first row of 0, 1, 2 is no point: it is written unlike the points, or lies far from them."""
    own, points = list(map(_value, names[:3])), np.array([list(map(_value, cells[:3])) for cells in below])
    if all(map(str.isdecimal, names)) and not any(cell.isdecimal() for cells in below for cell in cells[:3]):
        return True
    lows, highs = np.nanmin(points, 0), np.nanmax(points, 0)
    if own[0] or ((lows - (highs - lows) <= own) & (own <= highs + (highs - lows))).all():
        return not own[0] and all(map(str.isdecimal, names)) and bool((points % 1 > 0).any())
    if not (points % 1 > 0).any():
        raise MalformedError(f"line {line} may be a point, or number the columns. Name them x, y and z")
    return True


def _value(cell: str) -> float:
    """Near enough to tell an index from a coordinate. NaN for what is no plain number."""
    try:
        return float(cell.replace(",", ".").translate(_WITH_DECIMAL_POINTS))
    except ValueError:
        return math.nan


def _names_rows(rows: list[list[str]], place: int) -> bool:
    """Tell whether a column has a different whole number in each row, as even a filtered or shuffled index has."""
    values = {_value(row[place]) for row in rows}
    return len(values) == len(rows) > 2 and all(value >= 0 and value.is_integer() for value in values)


def _rows_of_numbers(head: list[str]) -> tuple[str | None, dict[int, list[str]]]:
    """Find the separator that explains the most lines and leaves the least as text, and those lines' cells."""
    lines = {at: without_remark(line) for at, line in enumerate(head) if not _is_comment(line)}
    for line in lines.values():
        if (grouped := _GROUPED.search(line)) and (" " not in grouped[0] or re.search(r"[;\t|]|\d,\d.*\.", line)):
            raise MalformedError(f"{grouped[0]!r} may be one number or several. Write numbers without blanks in them")

    def rows_under(separator: str | None) -> dict[int, list[str]]:
        rows = {at: cells_of(line, separator) for at, line in lines.items()}
        return {at: cells for at, cells in rows.items() if len(_numeric_places(cells)) >= 3}

    def fit(separator: str | None) -> tuple[int, int]:
        rows = found[separator].values()
        return len(rows), -sum(len(cells) - cells.count("") - len(_numeric_places(cells)) for cells in rows)

    found = {each: rows_under(each) for each in _SEPARATORS if each is None or any(each in line for line in head)}
    if not found[separator := max(found, key=fit)]:
        raise NoPointsError("it has no rows of three numbers, so it holds no points")
    return separator, found[separator]


def _unnamed_columns(rows: list[list[str]], numeric: tuple[int, ...], line_above: list[str]) -> list[int]:
    """Pick the first three columns of numbers, not counting any that number the rows."""
    is_header = len(line_above) == len(rows[0]) and not (line_above[0] and _numeric_places(line_above))
    candidates = list(numeric)
    while len(candidates) > 3 and _is_an_index(rows, candidates, is_header and not line_above[candidates[0]]):
        del candidates[0]
    if is_header and not line_above[candidates[0]] and any(line_above) and _names_rows(rows, candidates[0]):
        raise MalformedError("it has only two columns of numbers besides its index. Give it x, y and z")
    if len(candidates) > 3 and is_header and not re.fullmatch(r"(?i)v1|x1|0", line_above[candidates[0]]):
        raise MalformedError(f"its header ({', '.join(line_above)}) does not say which are x, y and z. Name them so")
    return candidates[:3]


def _is_an_index(rows: list[list[str]], places: list[int], lacks_heading: bool) -> bool:
    """Tell whether the first of these columns numbers the rows."""
    serials = [row[places[0]] for row in rows]
    are_written_whole = len(rows) > 2 and all(map(str.isdecimal, serials))
    if are_written_whole and (lacks_heading or {int(b) - int(a) for a, b in pairwise(serials)} == {1}):
        return True
    if not all(any(_value(row[place]) % 1 > 0 for row in rows if place < len(row)) for place in places[1:4]):
        return False  # these may all be coordinates in whole units
    if are_written_whole and not _names_rows(rows, places[0]):
        raise MalformedError("its first column has only whole numbers, and may be x or an id. Name x, y and z")
    return _names_rows(rows, places[0])


def _axis_places(names: list[str]) -> list[int] | None:
    """Find where a header has x, y and z. A normal's `nx` or `normal x` is none of them."""
    places: dict[str, int] = {}
    for place, name in enumerate(names):
        name = _UNIT.sub("", name.lower()).strip()
        words = re.split(r"[\W_]+", name)
        if len(own := [word for word in words if word not in _PLAIN_WORDS]) == 1 and own[0] in ("x", "y", "z"):
            places.setdefault(own[0], place)
        elif name in _OTHER_AXIS_NAMES:
            places.setdefault(f"other {_OTHER_AXIS_NAMES[name]}", place)
    axes = [places.get(axis, places.get(f"other {axis}", -1)) for axis in "xyz"]
    if min(axes[:2]) >= 0 and axes[2] < 0:
        raise MalformedError(f"its header ({', '.join(names)}) has x and y but no z. Name the third coordinate z")
    return axes if min(axes) >= 0 else None


def _has_decimal_commas(coordinates: list[str]) -> bool:
    if doubt := doubt_about_commas(coordinates):
        raise MalformedError(doubt)
    return any("," in cell for cell in coordinates)


def _values(lines: Iterable[str], layout: Layout, suffix: str) -> "array[float]":
    values, marks = array("d"), _WITH_DECIMAL_COMMAS if layout.decimal_comma else _WITH_DECIMAL_POINTS
    claimed = rows = width = 0
    for number, line, cells in rows_in(lines, layout):
        if not is_a_point(number, cells, layout, suffix):
            claimed += int(cells[0]) if _is_a_count(cells, suffix) else 0
        else:
            if layout.header and len(cells) > len(layout.header) and not rows:
                raise MalformedError(
                    f"line {number} has {len(cells)} columns, and its header {len(layout.header)}. Name each column"
                )
            if len(cells) < width and not line.endswith("\n") and not line.endswith(layout.separator or "\n"):
                raise MalformedError(f"it is truncated in line {number:,}")
            width, rows = min(width or len(cells), len(cells)), rows + 1
            try:
                values.extend([float(cells[place].translate(marks)) for place in layout.columns])
            except (ValueError, IndexError):
                values.extend(_with_gaps(number, line, cells, layout))
            if layout.others:
                values.extend([_field(cells, place) for place in layout.others])
    if claimed > rows:
        raise MalformedError(f"it is truncated: it claims {claimed:,} points, but holds {rows:,}")
    return values


def is_a_point(number: int, cells: list[str], layout: Layout, suffix: str) -> bool:
    """Tell whether one of the `rows_in` a table is a point, and no title, header or count."""
    return number > layout.first_line and cells != layout.header and not _is_a_count(cells, suffix)


def _is_a_count(cells: list[str], suffix: str) -> bool:
    """Each scan of a PTS file starts with one."""
    return len(cells) == 1 and suffix == ".pts" and cells[0].isdecimal()


def _field(cells: list[str], place: int) -> float:
    try:
        return float(cells[place])
    except ValueError:
        return _value(cells[place])
    except IndexError:
        return math.nan


def rows_in(lines: Iterable[str], layout: Layout) -> Iterator[tuple[int, str, list[str]]]:
    """Yield the number, the text and the cells of each line that is neither blank nor a comment."""
    for number, line in enumerate(lines, 1):
        if not _is_comment(line) and (cells := cells_of(without_remark(line), layout.separator)):
            yield number, line, cells


def _with_gaps(number: int, line: str, cells: list[str], layout: Layout) -> list[float]:
    """Read rows with an empty coordinate as points that were not measured. Anything else in its place is an error."""
    cells = cells + [""] * (line.count(layout.separator) + 1 - len(cells) if layout.separator else 0)
    if max(layout.columns) >= len(cells):
        raise MalformedError(f"line {number:,} is truncated, or is not a point: {line.strip()[:60]!r}")
    marks = _WITH_DECIMAL_COMMAS if layout.decimal_comma else _WITH_DECIMAL_POINTS
    for cell in (cells[place] for place in layout.columns):
        if cell.lower() not in _MISSING and not re.fullmatch(
            r"[-+]?\d*\.?\d+(e[-+]?\d+)?|nan", cell.translate(marks), re.I
        ):
            raise MalformedError(
                f"line {number:,} has {cell[:40]!r} for a coordinate. Write a plain number, like 1234.5"
            )
    return [np.nan] * 3
