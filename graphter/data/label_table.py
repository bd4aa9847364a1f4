"""`data.labels`: a table of `file,label[,split]`, as spreadsheets save it."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import PurePosixPath

from graphter.data.catalogue import Catalogue, Member, split_named
from graphter.data.listing import printable
from graphter.errors import InputError
from graphter.storage import Location

MAX_BYTES = 1 << 30
_HEADINGS = {
    "file": ("file", "filename", "files", "filepath", "path", "name", "shape", "mesh", "model", "scan", "id"),
    "label": ("label", "labels", "class", "classname", "labelname", "category", "type", "target"),
    "split": ("split", "set", "subset", "partition"),
}
_ROWS_TO_LOOK_AT = 50

Rows = list[tuple[int, list[str]]]  # each with its line's number


def with_labels(catalogue: Catalogue, table: Location, others_are_unlabelled: bool) -> Catalogue:
    """A shape without a label is a fault, unless `others_are_unlabelled`: then it is left out in silence."""
    finder, faults = _Finder(catalogue.members), list(catalogue.faults)
    given: dict[int, tuple[int, str, str | None]] = {}
    for line, name, label, split in _records(table, finder):
        where, found = f"{table}, line {line}", finder.find(name)
        if not name:
            faults.append(f"{where}: the label {label} has no file")
        elif not found:
            faults.append(f"{where}: {name} is not among the shapes")
        elif len(found) > 1:
            both = " or ".join(catalogue.members[index].entry.name for index in found[:2])
            faults.append(f"{where}: {name} may mean {both}. Give its whole path")
        elif split and not split_named(split):
            raise InputError(f"{where}: {split} is not a split. Write train, val or test.")
        elif label:
            earlier = given.setdefault(found[0], (line, label, split_named(split)))
            if (earlier[1].casefold(), earlier[2]) != (label.casefold(), split_named(split)):
                raise InputError(f"{table}: lines {earlier[0]} and {line} disagree about {name}. Remove one of them.")
    states_splits, members = any(split for _, _, split in given.values()), []
    for index, member in enumerate(catalogue.members):
        if index in given:
            _, label, stated = given[index]
            members.append(Member(member.entry, label, stated or member.split or ("train" if states_splits else None)))
        elif not others_are_unlabelled:
            faults.append(
                f"{member.entry.place}: it has no label in {table.name}. "
                "Add one, or pretrain on such shapes by also giving this folder as data.unlabelled"
            )
    return Catalogue(members, faults)


class _Finder:
    """The shapes that a cell may mean: by their path's end, in any letter case, with or without the extension."""

    def __init__(self, members: list[Member]) -> None:
        self._exact = {member.entry.name: index for index, member in enumerate(members)}
        self._by_ending: dict[str, list[int]] = defaultdict(list)
        self._whole: dict[str, list[int]] = defaultdict(list)
        for name, index in self._exact.items():
            for form in {name.casefold(), str(PurePosixPath(name.casefold()).with_suffix(""))}:
                self._whole[form].append(index)
                for ending in _endings(form):
                    self._by_ending[ending].append(index)

    def find(self, cell: str) -> list[int]:
        name = printable(cell).replace("\\", "/").removeprefix("./")
        if name in self._exact:
            return [self._exact[name]]
        endings = _endings(name.casefold())  # the cell may start above the folder, too
        found = self._whole.get(endings[0]) or self._by_ending.get(endings[0])
        return found or next((self._whole[ending] for ending in endings if ending in self._whole), [])


def _endings(name: str) -> list[str]:
    parts = name.split("/")
    return ["/".join(parts[first:]) for first in range(len(parts))]


def _records(table: Location, finder: _Finder) -> Iterator[tuple[int, str, str, str]]:
    """Each row's line, file, label and split."""
    rows = _rows(table, finder)
    header = _header(rows)
    start, columns = header or _without_header(table, rows, finder)
    records = [(line, cells) for line, cells in rows[start:] if not _is_comment(cells, finder)]
    if columns[2] < 0:  # under any heading: passing over it would train on test shapes
        others = (place for place in range(len(rows[start - 1][1])) if place not in columns)
        columns[2] = next((place for place in others if _names_splits(records, place)), -1)
    for line, cells in records:
        if header and len(cells) > len(rows[start - 1][1]):
            raise InputError(f"{table}, line {line} has more cells than the header. Put quotes around its label.")
        name, label, split = (cells[place] if 0 <= place < len(cells) else "" for place in columns)
        yield line, name, label, split


def _names_splits(rows: Rows, place: int) -> bool:
    values = {cells[place] for _, cells in rows if place < len(cells)} - {""}
    return bool(values) and all(map(split_named, values))


def _is_comment(cells: list[str], finder: _Finder) -> bool:
    return cells[0].startswith("#") and not finder.find(cells[0])


def _rows(table: Location, finder: _Finder) -> Rows:
    if not table.is_file():
        raise InputError(f"data.labels: {table} is not a file. Give a CSV file with the columns file and label.")
    if table.stat().st_size > MAX_BYTES:
        raise InputError(f"data.labels: {table} is over the limit of 1 GiB. Give a CSV file of files and labels.")

    def under(separator: str) -> Rows:
        reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
        stripped = ((reader.line_num, [cell.replace("\0", "").strip() for cell in cells]) for cells in reader)
        return [
            (line, cells[: 1 + max(at for at, cell in enumerate(cells) if cell)])
            for line, cells in stripped
            if any(cells)
        ]

    def fit(rows: Rows) -> tuple[int, bool, int]:
        several = [cells for _, cells in rows[:_ROWS_TO_LOOK_AT] if len(cells) > 1]
        return sum(any(map(finder.find, cells)) for cells in several), bool(_header(rows)), len(several)

    try:
        text = table.read_bytes().decode("utf-8-sig")
        return max(map(under, ",;\t| "), key=fit)
    except (UnicodeDecodeError, csv.Error):
        raise InputError(f"data.labels: {table} is not a table of UTF-8 text. Save it as CSV UTF-8.") from None


def _header(rows: Rows) -> tuple[int, list[int]] | None:
    """Where the rows start, and the columns of the file, the label and the split (−1 if there is none)."""
    for at, (_, cells) in enumerate(rows[:_ROWS_TO_LOOK_AT]):
        words = [re.sub(r"[\W_]+", "", cell.lower()) for cell in cells]
        columns = [next((words.index(name) for name in names if name in words), -1) for names in _HEADINGS.values()]
        if min(columns[:2]) >= 0:
            return at + 1, columns
    return None


def _without_header(table: Location, rows: Rows, finder: _Finder) -> tuple[int, list[int]]:
    """Titles and unknown headings come before the first row that names a shape, or a file at all."""
    for at, (line, cells) in enumerate(rows):
        if finder.find(cells[0]) or (len(cells) > 1 and re.fullmatch(r"[^#].*\.[a-z]{3}", cells[0], re.I)):
            records = [row for row in rows[at:] if not _is_comment(row[1], finder)]
            width = max(len(own) for _, own in records)
            if width > 3 or (width == 3 and not _names_splits(records, 2)):
                raise InputError(
                    f"{table} has further columns from line {line} on, so its labels are unclear. "
                    "Add a first row that names the columns file, label and, if there is one, split."
                )
            if width == 1 or _names_splits(records, 1):
                raise InputError(f"{table} has no labels in its second column. Give it the columns file and label.")
            return at, [0, 1, 2]
    raise InputError(f"data.labels: no row of {table} starts with a shape's file. Give it the columns file and label.")
