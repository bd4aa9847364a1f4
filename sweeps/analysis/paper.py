"""A paper preset's results, in the layout of the paper's tables and beside its figures."""

from dataclasses import dataclass
from typing import NamedTuple

from graphter.config import settings
from graphter.data.shapenet import CATEGORY_PARTS
from graphter.io.results import optional
from sweeps.analysis.ranking import baseline_of, best_trial, ranked
from sweeps.config.loading import PRESETS, load_spec
from sweeps.config.space import Params
from sweeps.records import Run, Sweep, Trial

_COLUMNS: dict[str, Params] = {
    f"{sampling} {name}": {"transform.sampling": sampling, "transform.isotropic": name == "iso"}
    for sampling in ("global", "local")
    for name in ("iso", "aniso")
}
_HEADLINE: Params = {"transform.kind": "shear", **_COLUMNS["global iso"]}


class _Published(NamedTuple):
    """Test figures in per cent from Gao, Hu and Qi (CVPR 2020). A row's figures follow `_COLUMNS`."""

    title: str
    row_key: str
    rows: dict[str | float, tuple[float, ...]]


_TABLES = {
    "table2": _Published(
        "Table 2",
        "transform.kind",
        {
            "translation": (90.15, 90.15, 89.91, 89.55),
            "rotation": (91.29, 90.24, 90.48, 89.87),
            "shear": (92.02, 90.32, 91.65, 89.99),
        },
    ),
    "table3": _Published(
        "Table 3",
        "transform.rate",
        {
            0.25: (90.15, 90.15, 89.91, 89.55),
            0.5: (90.03, 89.63, 89.95, 89.47),
            0.75: (91.00, 89.67, 91.41, 89.75),
            1.0: (89.67, 89.99, 89.67, 89.99),
        },
    ),
    "table5": _Published(
        "Table 5",
        "transform.kind",
        {
            "translation": (79.83, 79.88, 80.05, 79.85),
            "rotation": (80.20, 80.29, 80.87, 80.02),
            "shear": (81.88, 80.28, 81.89, 80.48),
        },
    ),
    "classification": _Published("The headline", "transform.kind", {"shear": (92.0,)}),
    "segmentation": _Published("The headline", "transform.kind", {"shear": (81.9,)}),
}
_TABLE_4 = (81.7, 68.1, 83.7, 74.6, 88.1, 68.9, 90.6, 86.6, 80.0, 95.6, 56.3, 90.0, 80.8, 55.2, 70.7, 79.1)

# The standard HDF5 releases: name, training shapes, test shapes, classes and stored points.
_RELEASES = {
    "classification": ("ModelNet40", 9840, 2468, 40, 2048),
    "segmentation": ("ShapeNet-Part", 12137, 2874, 16, 2048),
}
_NOT_PROTOCOL = (
    "data.treatment",
    "probe.balance",
    "transform.bounded",
    "name",
    "resources",
    "device",
    "data.source",
    "search.repeats",
    "finalists",
    "registry",
)


@dataclass(frozen=True, kw_only=True)
class Figures:
    """Shares in [0, 1] on the test split, or None where they have not been measured."""

    ours: float | None
    interval: float | None
    miou: float | None = optional()  # as the paper defines it, while `ours` is as its code does


@dataclass(frozen=True, kw_only=True)
class Cell(Figures):
    row: str | float
    column: str
    trial: int | None
    paper: float


@dataclass(frozen=True, kw_only=True)
class Category(Figures):
    category: str
    paper: float | None


@dataclass(frozen=True)
class PaperTable:
    """One of the paper's tables, with our figures beside its own."""

    title: str
    measure: str
    row_key: str
    cells: list[Cell]
    categories: list[Category]  # Table 4, for segmentation
    untrained: Figures
    caveats: list[str]


def compare(sweep: Sweep, trials: list[Trial]) -> PaperTable:
    spec, published = sweep.spec, _TABLES[sweep.spec.paper or ""]
    segments = spec.fixed["task"] == "segmentation"
    measure = "miou_flat" if segments else "accuracy"
    complete = [trial for trial in ranked(trials, spec.metric) if trial.state == "complete"]

    def find(cell: Params) -> Trial | None:
        return next(
            (one for one in complete if spec.experiment(one.params | cell) == spec.experiment(one.params)), None
        )

    def figures(run: Run | None, suffix: str = "") -> dict[str, float | None]:
        metrics, intervals, name = run.metrics if run else {}, run.intervals if run else {}, f"test/{measure}{suffix}"
        return {"ours": metrics.get(name), "interval": intervals.get(name), "miou": metrics.get(f"test/miou{suffix}")}

    cells = []
    for row, papers in published.rows.items():
        for (column, setting), paper in zip(_COLUMNS.items(), papers, strict=False):
            trial = find({published.row_key: row, **setting})
            number = trial.number if trial else None
            cells.append(Cell(row=row, column=column, trial=number, paper=round(paper / 100, 4), **figures(trial)))
    table_4 = {name: round(paper / 100, 4) for name, paper in zip(CATEGORY_PARTS, _TABLE_4, strict=True)}
    # Another data set's "table" is not ShapeNet's.
    is_shapenet = {name.lower() for name in sweep.data["classes"]} <= table_4.keys()
    headline = find(_HEADLINE)
    categories = [
        Category(category=name, paper=table_4[name.lower()] if is_shapenet else None, **figures(headline, f"/{name}"))
        for name in (sweep.data["classes"] if segments else [])
    ]
    untrained = Figures(**figures(baseline_of(sweep, best_trial(trials, spec.metric))))
    return PaperTable(published.title, measure, published.row_key, cells, categories, untrained, _caveats(sweep))


def _caveats(sweep: Sweep) -> list[str]:
    spec, data, caveats = sweep.spec, sweep.data, []
    preset = load_spec(str(PRESETS / f"paper-{spec.paper}.yaml"), {})
    if changes := settings.differences(preset.as_written(), spec.as_written(), _NOT_PROTOCOL):
        caveats.append(f"The paper's settings were overridden: {changes}.")
    release, *standard = _RELEASES[spec.fixed["task"]]
    ours = [data["splits"]["train"], data["splits"]["test"], len(data["classes"]), data["points"]]
    if ours != standard:
        size = "{:,} training and {:,} test shapes, classes: {}, stored points: {}"
        caveats.append(
            f"The data is not the standard release of {release} ({size.format(*standard)}). "
            f"It has {size.format(*ours[:3], ours[3] or 'generated')}."
        )
    if "val" not in data["splits"]:
        held_out = f"{100 * spec.fixed['data.val_fraction']:g}%"
        caveats.append(f"{held_out} of the training shapes are held out for validation. The paper trains on all.")
    caveats.append(
        "Ours are from the last epoch, with BatchNorm over the whole batch. The authors' code keeps the epoch that "
        "is best on test, and normalises over a quarter of the batch."
    )
    return caveats
