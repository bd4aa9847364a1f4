"""`graphter predict`: a class or a number for each shape, or a file with a part for each of its points."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from graphter.clouds.geometry import naming
from graphter.clouds.labelling import Writer, copies_of, ply
from graphter.clouds.reading import READERS
from graphter.errors import InputError
from graphter.inference.answers import answers_for, category_of, columns_of, parts_of
from graphter.inference.inputs import Shape
from graphter.inference.results import Prediction
from graphter.io.own_files import OwnFiles
from graphter.io.spreadsheets import as_csv
from graphter.io.storage import write_atomically
from graphter.models.predictor import Predictor
from graphter.runtime.reporter import Reporter

TABLE_FILE = "predictions.csv"
_HEADERS = (b"name,label,probability", b"name,value,familiar")


def of_shapes(model: Predictor, shapes: Sequence[Shape], out: Path | None, reporter: Reporter) -> list[Prediction]:
    """Give each shape its class or its number, and write predictions.csv into `out` if that is given."""
    if out:
        table = out / TABLE_FILE
        if table.exists() and not table.read_bytes().startswith(_HEADERS):
            raise InputError(f"{table} exists and is not an earlier prediction. Choose another --out.")
        out.mkdir(parents=True, exist_ok=True)
    columns, rows = ("name", *columns_of(model)), list[tuple[Any, ...]]()
    for shape, answer in zip(shapes, answers_for(model, (shape.prepared() for shape in shapes)), strict=True):
        rows.append((shape.name, *answer))
        reporter.progress("predicting", len(rows), len(shapes))
    if out:
        write_atomically(out / TABLE_FILE, as_csv([columns, *rows]))
    return [Prediction(**dict(zip(columns, row, strict=True))) for row in rows]


def of_points(
    model: Predictor, shapes: Sequence[Shape], out: Path | None, category: str | None, as_ply: bool, reporter: Reporter
) -> list[Prediction]:
    """Give every point of each shape its part: in a file in `out`, or without that in the result."""
    how = "Give --category" if category else "{} has no known category. Give --category"
    categories = [category_of(model, category, shape.groups, how.format(shape.name)) for shape in shapes]
    files: list[dict[Path, Writer]] = [{} for _ in shapes]
    if out:
        folder, files = OwnFiles(out, "prediction"), _files(shapes, out.absolute(), as_ply)
        folder.check(file for own in files for file in own)
    found = []
    answers = parts_of(model, (each.prepared() for each in shapes), (each.preprocessing for each in shapes), categories)
    for shape, index, own, (labeller, familiar) in zip(shapes, categories, files, answers, strict=True):
        with naming(shape.name):
            for file, write in own.items():
                folder.write(file, write(labeller))
            where: dict[str, Any] = (
                {"file": next(iter(own))} if own else {"parts": labeller.parts_at(shape.original().vertices)}
            )
        found.append(Prediction(name=shape.name, category=model.classes[index], familiar=familiar, **where))
        reporter.progress("predicting", len(found), len(shapes))
    return found


def _writers(shape: Shape, as_ply: bool) -> dict[str, Writer]:
    own = copies_of(shape.file) if shape.file and not as_ply else {}
    return own or {".ply": lambda labeller: ply.of_geometry(shape.original(), labeller)}


def _files(shapes: Sequence[Shape], out: Path, as_ply: bool) -> list[dict[Path, Writer]]:
    """Name each input's files after it. Where two would meet, their folders and extensions tell them apart."""

    def within_out(name: str) -> str:
        return "/".join(part for part in name.replace("\\", "/").split("/") if part not in ("", ".", "..")) or "shape"

    def without_format(name: str) -> str:
        suffix = PurePosixPath(name).suffix
        return name.removesuffix(suffix) if suffix.lower() in READERS else name

    short = [without_format(within_out(shape.inner_name)) for shape in shapes]
    uses, taken, files = Counter(map(str.casefold, short)), Counter[str](), []
    for shape, name in zip(shapes, short, strict=True):
        name = name if uses[name.casefold()] == 1 else within_out(shape.name)
        taken[name.casefold()] += 1
        name = name if taken[name.casefold()] == 1 else f"{name}-{taken[name.casefold()]}"
        files.append({out / f"{name}{ending}": write for ending, write in _writers(shape, as_ply).items()})
    return files
