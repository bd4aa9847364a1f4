"""`graphter predict`: a class for each shape, or a PLY file with a part for each of its points."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from graphter.clouds.geometry import naming
from graphter.clouds.ply_output import is_prediction, write_parts
from graphter.clouds.reading import READERS
from graphter.errors import InputError
from graphter.inference.answers import category_of, likeliest_class, parts_of
from graphter.inference.inputs import Shape
from graphter.inference.results import Prediction
from graphter.io.spreadsheets import as_csv
from graphter.io.storage import write_atomically
from graphter.models.predictor import Predictor
from graphter.runtime.reporter import Reporter

TABLE_FILE = "predictions.csv"
_COLUMNS = ("name", "label", "probability", "familiar")


def classify(model: Predictor, shapes: Sequence[Shape], out: Path | None, reporter: Reporter) -> list[Prediction]:
    """Name each shape's class, and write predictions.csv into `out` if that is given."""
    if out:
        table = out / TABLE_FILE
        if table.exists() and not table.read_bytes().startswith(as_csv([_COLUMNS[:3]]).strip().encode()):
            raise InputError(f"{table} exists and is not an earlier prediction. Choose another --out.")
        out.mkdir(parents=True, exist_ok=True)
    rows = []
    for shape in shapes:
        rows.append((shape.name, *likeliest_class(model, shape.prepared())))
        reporter.progress("predicting", len(rows), len(shapes))
    if out:
        write_atomically(out / TABLE_FILE, as_csv([_COLUMNS, *rows]))
    return [Prediction(name=name, label=label, probability=odds, familiar=known) for name, label, odds, known in rows]


def segment(
    model: Predictor, shapes: Sequence[Shape], out: Path | None, category: str | None, reporter: Reporter
) -> list[Prediction]:
    """Give every point of each shape its part: in a PLY file in `out`, or without that in the result."""
    how = "Give --category" if category else "{} has no known category. Give --category"
    categories = [category_of(model, category, shape.groups, how.format(shape.name)) for shape in shapes]
    files: Sequence[Path | None] = _files(shapes, out.absolute()) if out else [None] * len(shapes)
    found = []
    for shape, index, file in zip(shapes, categories, files, strict=True):
        with naming(shape.name):
            original = shape.original()
        parts, familiar = parts_of(model, shape.prepared(), shape.preprocessing.upright(original.vertices), index)
        if file:
            write_parts(file, original, parts)
        where: dict[str, Any] = {"file": file} if file else {"parts": parts}
        found.append(Prediction(name=shape.name, category=model.classes[index], familiar=familiar, **where))
        reporter.progress("predicting", len(found), len(shapes))
    return found


def _files(shapes: Sequence[Shape], out: Path) -> list[Path]:
    """Name each input's .ply file after it. Where two would meet, their folders and extensions tell them apart."""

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
        files.append(out / (f"{name}.ply" if taken[name.casefold()] == 1 else f"{name}-{taken[name.casefold()]}.ply"))
        if files[-1].exists() and not is_prediction(files[-1]):
            raise InputError(f"{files[-1]} exists and is not an earlier prediction. Choose another --out.")
    return files
