"""Labels in a table of text: as a further column, or for a PTS file, in a .seg file beside it."""

import csv
import io
from pathlib import Path

from graphter.clouds.formats import tables
from graphter.clouds.labeller import Labeller


def labelled(path: Path, labeller: Labeller) -> bytes:
    """Keep titles, comments and the spelling of every cell."""
    stream, layout = tables.laid_out(path)
    lines, separator, header = list(stream), layout.separator or " ", layout.header or []
    rows = [row for row in tables.rows_in(lines, layout) if tables.is_a_point(row[0], row[2], layout, "")]
    name = labeller.name_among(header)
    place = header.index(name) if name in header else max(len(header), *(len(cells) for *_, cells in rows))
    for (number, line, cells), part in zip(rows, labeller(tables.read(path, False).points).tolist(), strict=True):
        cells += [""] * (place + 1 - len(cells))
        cells[place] = str(part)
        remark = line[len(tables.without_remark(line)) :].rstrip("\n")
        csv.writer(text := io.StringIO(), delimiter=separator, lineterminator="").writerow(cells)
        lines[number - 1] = f"{text.getvalue()}{remark}\n"
    for at, line in enumerate(lines[: layout.first_line] if header and name not in header else ()):
        if (cells := tables.cells_of(line.lstrip("#/% "), layout.separator)) in (header, header[1:]):
            heading = str(int(cells[-1]) + 1) if cells[-1].isdecimal() else name  # pandas numbers its columns
            lines[at] = f"{line.rstrip().rstrip(separator)}{separator}{heading}\n"
    return "".join(lines).encode()


def labels(path: Path, labeller: Labeller) -> bytes:
    return "".join(f"{part}\n" for part in labeller(tables.read(path, False).points).tolist()).encode()
