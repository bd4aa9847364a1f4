"""`data.labels`: a table of `file,label[,split]`, as spreadsheets save it."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from graphter.config.sections import DataConfig
from graphter.data.folders.catalogue import Catalogue, Member, split_named, splits_named
from graphter.data.folders.finder import Finder
from graphter.errors import InputError
from graphter.io.storage import Location, locate
from graphter.io.text import user_text

MAX_BYTES = 1 << 30
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_HEADINGS = {
    "file": ("file", "filename", "files", "filepath", "path", "name", "shape", "mesh", "model", "scan", "id"),
    "label": ("label", "labels", "class", "classname", "labelname", "category", "type", "target"),
    "split": ("split", "set", "subset", "partition"),
}
_ROWS_TO_LOOK_AT = 50

Rows = list[tuple[int, list[str]]]  # each with its line's number


def with_labels(catalogue: Catalogue, config: DataConfig) -> Catalogue:
    """Add the table's labels and splits to the catalogue.

    A shape without a label is a fault, unless its folder is `data.unlabelled` too: then it is left to that.
    """
    assert config.labels is not None
    table, finder, faults = locate(config.labels, "data.labels"), Finder(catalogue.members), list(catalogue.faults)
    chosen = {"file": config.file_column, "label": config.label_column, "split": config.split_column}
    records = list(_records(table, finder, chosen))
    splits = splits_named(split for *_, split in records)
    given: dict[int, tuple[int, str, str | None]] = {}
    for line, name, label, split in records:
        where, found = f"{table}, line {line}", finder.find(name)
        if not name:
            faults.append(f"{where}: the label {label} has no file")
        elif not found:
            faults.append(f"{where}: {name} is not among the shapes")
        elif len(found) > 1:
            both = " or ".join(catalogue.members[index].entry.name for index in found[:2])
            faults.append(f"{where}: {name} may mean {both}. Give its whole path")
        elif split and not splits[split]:
            raise InputError(f"{where}: {split} is not a split. Write train, val or test.")
        elif label:
            earlier = given.setdefault(found[0], (line, label, splits[split]))
            if (earlier[1].casefold(), earlier[2]) != (label.casefold(), splits[split]):
                raise InputError(f"{table}: lines {earlier[0]} and {line} disagree about {name}. Remove one of them.")
    states_splits, members = any(split for _, _, split in given.values()), []
    for index, member in enumerate(catalogue.members):
        if index in given:
            _, label, stated = given[index]
            members.append(Member(member.entry, label, stated or member.split or ("train" if states_splits else None)))
        elif config.unlabelled != config.source:
            faults.append(
                f"{member.entry.place}: it has no label in {table.name}. "
                "Add one, or pretrain on such shapes by also giving this folder as data.unlabelled"
            )
    return replace(catalogue, members=members, faults=faults, classes=None)


def _records(table: Location, finder: Finder, chosen: dict[str, str | None]) -> Iterator[tuple[int, str, str, str]]:
    """Return each row's line, file, label and split. `chosen` has the headings that the user named."""
    rows = _rows(table, finder, chosen)
    header = _header(rows, chosen)
    if header is None and any(chosen.values()):
        header = _partly_named(table, rows, finder, chosen)
    start, columns = header or _without_header(table, rows, finder)
    records = [(line, cells) for line, cells in rows[start:] if not _is_comment(cells, finder)]
    if header and not chosen["file"] and not _shapes_named(records, columns[0], finder):  # `id` may number the rows
        columns[0] = _file_column(records, finder, besides=columns[1], otherwise=columns[0])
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


def _shapes_named(rows: Rows, place: int, finder: Finder) -> int:
    """Count the different shapes that a column names in the first rows."""
    return len(
        {cells[place] for _, cells in rows[:_ROWS_TO_LOOK_AT] if place < len(cells) and finder.find(cells[place])}
    )


def _file_column(rows: Rows, finder: Finder, besides: int = -1, otherwise: int = -1) -> int:
    """Return the only column that names the most shapes."""
    width = max((len(cells) for _, cells in rows), default=0)
    counts = {place: _shapes_named(rows, place, finder) for place in range(width) if place != besides}
    best = [place for place, count in counts.items() if count == max(counts.values()) > 0]
    return best[0] if len(best) == 1 else otherwise


def _is_comment(cells: list[str], finder: Finder) -> bool:
    return cells[0].startswith("#") and not finder.find(cells[0])


def _rows(table: Location, finder: Finder, chosen: dict[str, str | None]) -> Rows:
    """Read the rows of the sheet, or under the separator, that names the most shapes."""
    if not table.is_file():
        raise InputError(f"data.labels: {table} is not a file. Give a table with the columns file and label.")
    if table.stat().st_size > MAX_BYTES:
        raise InputError(f"data.labels: {table} is over the limit of 1 GiB. Give a table of files and labels.")

    def fit(rows: Rows) -> tuple[int, bool, int]:
        several = [cells for _, cells in rows[:_ROWS_TO_LOOK_AT] if len(cells) > 1]
        return sum(any(map(finder.find, cells)) for cells in several), bool(_header(rows, chosen)), len(several)

    if not table.name.lower().endswith(_WORKBOOKS):
        return max(_separated(table), key=fit)
    sheets = _sheets(table)
    best = [name for name, rows in sheets.items() if fit(rows)[:2] == max(map(fit, sheets.values()))[:2]]
    if len(best) > 1 and fit(sheets[best[0]])[0]:
        raise InputError(f"{table}: the sheets {best[0]} and {best[1]} both name the shapes. Keep one of them.")
    return sheets[best[0]] if best else []


def _separated(table: Location) -> Iterator[Rows]:
    text = user_text(table)
    for separator in ",;\t| ":
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        try:
            yield _filled((reader.line_num, cells) for cells in reader)
        except csv.Error as error:
            raise InputError(f"data.labels: {table} is not a table ({error}). Save it as CSV.") from None


def _sheets(table: Location) -> dict[str, Rows]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(table.read_bytes()))
        sheets = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names}
    except CalamineError as error:
        raise InputError(f"data.labels: {table} cannot be read as a workbook ({error}). Save it again.") from None
    return {
        name: _filled(enumerate(sheet.to_python(), 1 + (sheet.start or (0, 0))[0])) for name, sheet in sheets.items()
    }


def _filled(rows: Iterable[tuple[int, list[Any]]]) -> Rows:
    """Return the rows that hold something, as text and without empty cells at their ends.

    A workbook stores 7 as 7.0.
    """
    texts = (
        (line, [str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip() for cell in cells])
        for line, cells in rows
    )
    return [
        (line, cells[: 1 + max(at for at, cell in enumerate(cells) if cell)]) for line, cells in texts if any(cells)
    ]


def _word(heading: str) -> str:
    return re.sub(r"[\W_]+", "", heading.casefold()) or heading


def _places(cells: list[str], chosen: dict[str, str | None]) -> list[int]:
    """Return the columns of the file, the label and the split under these headings; −1 for one that is missing."""
    words, taken = list(map(_word, cells)), {_word(name) for name in chosen.values() if name}
    wanted = (
        [_word(name)] if (name := chosen[role]) else [usual for usual in own if usual not in taken]
        for role, own in _HEADINGS.items()
    )
    return [next((words.index(name) for name in names if name in words), -1) for names in wanted]


def _header(rows: Rows, chosen: dict[str, str | None]) -> tuple[int, list[int]] | None:
    """Find where the rows start and the three columns, if a row has headings for the file and the label."""
    for at, (_, cells) in enumerate(rows[:_ROWS_TO_LOOK_AT]):
        if min((columns := _places(cells, chosen))[: 3 if chosen["split"] else 2]) >= 0:
            return at + 1, columns
    return None


def _first_record(rows: Rows, finder: Finder) -> int | None:
    """Titles and unknown headings come before the first row that names a shape, or starts with a file at all."""
    for at, (_, cells) in enumerate(rows):
        if any(map(finder.find, cells)) or (len(cells) > 1 and re.fullmatch(r"[^#].*\.[a-z]{3}", cells[0], re.I)):
            return at
    return None


def _partly_named(table: Location, rows: Rows, finder: Finder, chosen: dict[str, str | None]) -> tuple[int, list[int]]:
    """Take the headings from a row above the first shape. Columns that it leaves open must follow from the cells."""
    start = _first_record(rows, finder)
    above = [cells for _, cells in reversed(rows[: start or 1])]  # a row of units may follow the headings
    headings = max(
        above, key=lambda cells: (sum(place >= 0 for place in _places(cells, chosen)), len(cells)), default=[]
    )
    columns, listed = _places(headings, chosen), ", ".join(filter(None, headings[:50]))
    for role, place in zip(chosen, columns, strict=True):
        if chosen[role] and place < 0:
            raise InputError(
                f"data.{role}_column={chosen[role]} is not a column of {table}. Its first row has: {listed}."
            )
    records = [row for row in rows[start or 1 :] if not _is_comment(row[1], finder)]
    if columns[0] < 0:
        columns[0] = _file_column(records, finder, besides=columns[1])
    others = [place for place, heading in enumerate(headings) if heading and place not in columns]
    if columns[1] < 0 and len(left := [place for place in others if not _names_splits(records, place)]) == 1:
        columns[1] = left[0]
    for role, place in zip(("file", "label"), columns, strict=False):
        if place < 0:
            raise InputError(
                f"It is unclear which column of {table} has the {role}s. Set data.{role}_column to one of: {listed}."
            )
    return start or 1, columns


def _without_header(table: Location, rows: Rows, finder: Finder) -> tuple[int, list[int]]:
    """Find where the rows start and the three columns, in a table without the usual headings."""
    if (start := _first_record(rows, finder)) is None:
        raise InputError(f"data.labels: no row of {table} names a shape's file. Give it the columns file and label.")
    records = [row for row in rows[start:] if not _is_comment(row[1], finder)]
    width, file = max(len(cells) for _, cells in records), _file_column(records, finder, otherwise=0)
    others = [place for place in range(width) if place != file]
    splits = [place for place in others if _names_splits(records, place)]
    if not (labels := [place for place in others if place not in splits]):
        raise InputError(f"{table} has no labels in its second column. Give it the columns file and label.")
    if len(labels) == 1:
        return start, [file, labels[0], splits[0] if splits else width]
    if start and len(rows[start - 1][1]) >= width:
        return _partly_named(table, rows, finder, dict.fromkeys(_HEADINGS))
    raise InputError(
        f"{table} has further columns from line {records[0][0]} on, so its labels are unclear. "
        "Add a first row that names the columns file, label and, if there is one, split."
    )
