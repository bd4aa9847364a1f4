"""`graphter evaluate --out`: a page that needs no network, and tables, for finding weak classes and wrong labels."""

import base64
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import torch
from matplotlib.figure import Figure

from graphter.data.dataset import LABELLED, Dataset, Split
from graphter.data.sources.treated import ONLY_CATEGORY
from graphter.data.streaming import Clouds
from graphter.evaluation.embeddings import embedded
from graphter.evaluation.scoring import Answers, Outputs
from graphter.inference.mistakes import Review, review_of
from graphter.inference.results import Evaluation
from graphter.inference.similarity import most_like
from graphter.io.confusion import MOST_CLASSES, Table
from graphter.io.own_files import OwnFiles
from graphter.io.results import metric_as_text
from graphter.io.spreadsheets import as_csv
from graphter.models.predictor import Predictor
from graphter.runtime.reporter import Reporter
from graphter.visualization import plots

PAGE, TABLES = "report.html", ("shapes.csv", "classes.csv", "confusion.csv")
SHOWN, NEIGHBOURS = 24, 3


def folder_for(out: Path) -> OwnFiles:
    folder = OwnFiles(out, "evaluation")
    folder.check(out / name for name in (PAGE, *TABLES))
    return folder


def write_page(
    out: Path,
    result: Evaluation,
    found: Outputs,
    names: list[str],
    source: str,
    training: Dataset | None,
    reporter: Reporter,
) -> list[Path]:
    """Write the page and its tables, and return their paths. `training` is the model's own data, if it is at hand."""
    answers, folder = found.answers, folder_for(out)
    review, (model, shapes, chosen) = review_of(answers, found.logits), answers
    order, columns = review.worst_first(), {"name": names, **review.columns}
    known = _Training(model, training, reporter) if training else None
    if known and result.seen_shapes and model.config.task == "classification":
        columns["contradicted"] = _contradicted(shapes, names, known)
    suspects = [
        at for at in order if review.doubt[at] <= 0 and "contradicted" in columns and columns["contradicted"][at]
    ]
    tables: list[Table] = [[list(columns), *([own[at] for own in columns.values()] for at in order)]]
    overview: Figure | None
    if shapes.values is not None:
        overview = plots.against_truth(shapes.values.numpy(), chosen.numpy(), "")
    else:
        confusion = answers.confusion()
        tables.append(confusion.by_class())
        is_small = len(confusion.names) <= MOST_CLASSES
        tables += [confusion.matrix()] if is_small else []
        overview = plots.confusion(confusion, "") if is_small else None
    mistakes = [at for at in order if review.doubt[at] > 0]
    environment = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)
    page = environment.get_template("mistakes.html").render(
        result=result,
        source=source,
        task=model.config.task,
        metrics={name: metric_as_text(name, value) for name, value in result.metrics.items()},
        classes=tables[1] if tables[1:] else None,
        overview=overview and _inline(overview),
        mistakes=len(mistakes),
        rows=_rows(answers, review, names, mistakes[:SHOWN], known, reporter),
        suspects=len(suspects),
        suspect_rows=_rows(answers, review, names, suspects[:SHOWN], known, reporter),
        has_neighbours=training is not None,
        tables=TABLES[: len(tables)],
    )
    contents = {PAGE: page} | {name: as_csv(table, "") for name, table in zip(TABLES, tables, strict=False)}
    for name, text in contents.items():
        folder.write(out / name, text.encode())
    for name in set(TABLES) - contents.keys():  # those of another task's model
        (out / name).unlink(missing_ok=True)
    return [out / name for name in contents]


class _Panel(NamedTuple):
    cloud: plots.Array
    parts: plots.Array | None
    name: str
    caption: str


class _Training:
    """The model's training shapes, to look for those that are most like others."""

    def __init__(self, model: Predictor, data: Dataset, reporter: Reporter) -> None:
        self._model, self._reporter = model, reporter
        self.shapes, self._names = data.load(LABELLED), data.names(LABELLED)
        self._index = self._vectors(self.shapes.points)

    def nearest(self, clouds: Clouds, names: list[str]) -> list[list[int]]:
        """Return the rows of each cloud's nearest training shapes, apart from itself."""
        matches = zip(names, most_like(self._index, self._vectors(clouds), NEIGHBOURS + 1), strict=True)
        return [
            [row for row, cosine in own if cosine < 0.9999 or self._names[row] != name][:NEIGHBOURS]
            for name, own in matches
        ]

    def panel(self, row: int) -> _Panel:
        model, shapes = self._model, self.shapes
        label = model.classes[shapes.labels[row]] if shapes.values is None else f"{shapes.values[row]:.5g}"
        caption = "training shape" if label == ONLY_CATEGORY else f"training shape: {label}"
        return _Panel(
            shapes.points[torch.tensor([row])][0].numpy(), _parts_at(model, shapes, row), self._names[row], caption
        )

    def _vectors(self, clouds: Clouds) -> plots.Array:
        return embedded(self._model.encoder, clouds, self._reporter, "embedding").float().cpu().numpy()


def _contradicted(shapes: Split, names: list[str], training: _Training) -> list[bool]:
    """Tell for each shape whether its nearest training shapes are all of one other class.

    A model mostly agrees with the labels that it was fitted on, wrong ones too.
    """
    theirs = (set(training.shapes.labels[rows].tolist()) for rows in training.nearest(shapes.points, names))
    return [len(found) == 1 and label not in found for found, label in zip(theirs, shapes.labels.tolist(), strict=True)]


def _rows(
    found: Answers, review: Review, names: list[str], shown: list[int], training: _Training | None, reporter: Reporter
) -> list[dict[str, Any]]:
    """Draw each of these shapes beside its nearest training shapes, with a caption for every cloud."""
    (model, shapes, chosen), rows = found, list[dict[str, Any]]()
    neighbours = (
        training.nearest(shapes.points[torch.tensor(shown)], [names[at] for at in shown]) if training and shown else []
    )
    for at in shown:
        clouds, facts = shapes.points[torch.tensor([at])], ((key, own[at]) for key, own in review.columns.items())
        caption = ", ".join(f"{key} {_spelled(key, value)}" for key, value in facts if value != ONLY_CATEGORY)
        panels = [_Panel(clouds[0].numpy(), _parts_at(model, shapes, at), names[at], caption)]
        panels += [_Panel(clouds[0].numpy(), chosen[at, :, 0].numpy(), "", "predicted")] if model.parts else []
        panels += map(training.panel, neighbours[len(rows)]) if training else []
        picture = plots.in_a_row(
            [each.cloud for each in panels], [each.parts for each in panels], model.encoder.preparation.up
        )
        rows.append({"picture": _inline(picture, 100), "panels": panels})
        reporter.progress("drawing", len(rows), len(shown))
    return rows


def _parts_at(model: Predictor, shapes: Split, row: int) -> plots.Array | None:
    return None if model.parts is None or shapes.parts is None else shapes.parts[row].numpy()


def _spelled(column: str, value: Any) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:.1%}" if column in ("probability", "miou") else f"{value:.5g}"


def _inline(figure: Figure, dpi: int = 130) -> str:
    return "data:image/png;base64," + base64.b64encode(plots.rendered(figure, dpi=dpi)).decode()
