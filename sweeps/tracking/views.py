"""What MLflow shows of a sweep: a parent run, with a child for each trial and for each seed of the finalists."""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from graphter.config import settings
from graphter.io.history import read_history
from graphter.io.storage import Location
from sweeps.analysis.finals import Finalist, finals_of
from sweeps.analysis.findings import on_the_winner, with_interval
from sweeps.analysis.ranking import best_trial, ranked, survivor_in
from sweeps.analysis.summary import summarise
from sweeps.config.space import short_setting
from sweeps.records import PICTURE_FILE, REPORT_FILES, Run, Sweep, Trial
from sweeps.search.scheduler import after_the_search
from sweeps.tracking.model_card import labelled_block

HEADLINE, OWNER_TAG, PARENT = "score", "graphter.sweep", ""
MEASURED = ("val/", "test/")

Point = tuple[str, float, float, int]  # a metric's name, its value, the time and the epoch


@dataclass(frozen=True, kw_only=True)
class RunContent:
    """All that one MLflow run should hold."""

    name: str
    started: float
    ended: float | None
    params: dict[str, Any]
    points: list[Point]
    tags: dict[str, str]
    files: list[Location] = field(default_factory=list)


class RunView(NamedTuple):
    """A run's content, which is read only if its version has changed."""

    key: str
    version: object  # changes whenever the content does, and is cheap to know for a finished run
    content: Callable[[], RunContent]
    rank: int | None = None


def views_of(sweep: Sweep, active: bool) -> Iterator[RunView]:
    """Yield the parent and its children. They get ranks only while no driver is `active`, since those keep changing."""
    trials = sweep.trials()
    finals = finals_of(sweep, trials)
    parent = _parent(sweep, trials, active)
    yield RunView(PARENT, (parent, [file.stat().st_mtime for file in parent.files]), lambda: parent)
    # The survivor and the finalists come first, so that the ranks follow `score`.
    survivor, in_order = survivor_in(trials), list[Run](ranked(trials, sweep.spec.metric))
    in_order[bool(survivor) : bool(survivor)] = [finalist.runs[0] for finalist in finals.finalists]
    ranks = {} if active else {trial.key: place for place, trial in enumerate(in_order, 1)}

    def view(trial: Run, headline: list[Point]) -> RunView:
        state = "interrupted" if trial.state == "running" and not active else trial.state
        progress = None if trial.ended else (len(sweep.starts(trial)), len(read_history(sweep.folder(trial))))
        version = str(sweep.path), state, trial.ended, len(trial.scores), progress, headline
        return RunView(trial.key, version, partial(_child, sweep, trial, state, headline), ranks.get(trial.key))

    for trial in trials:
        competes = trial is survivor if survivor else not sweep.spec.finalists or finals.are_cut
        yield view(trial, _headline_of_trial(sweep, trial) if competes else [])
    for finalist in finals.finalists:
        for run in filter(None, map(sweep.stored, finalist.runs)):
            yield view(run, _headline_of_finalist(sweep, finalist) if run == finalist.runs[0] and not survivor else [])


def table_layout(owner: str, metric: str, searched: Iterable[str]) -> str:
    """Return a view state of MLflow's UI: this sweep's runs, unfolded and sorted by the headline metric."""
    columns = [f"metrics.`{HEADLINE}`", f"metrics.`{metric}`", "tags.`state`", "attributes.`Models`"]
    columns += [f"params.`{key}`" for key in searched]
    return json.dumps(
        {
            "searchFilter": f"tags.`{OWNER_TAG}` = '{owner}'",
            "orderByKey": columns[0],
            "orderByAsc": False,
            "selectedColumns": columns,
        }
    )


def curves(folder: Location) -> list[Point]:
    return [
        (name, value, row["time"], int(row["epoch"]))
        for row in read_history(folder)
        for name, value in row.items()
        if name not in ("epoch", "time")
    ]


def _headline_of_trial(sweep: Sweep, trial: Trial) -> list[Point]:
    """Return the metric `score`. Only complete trials have it, so it is safe to sort by."""
    if trial.state != "complete" or not sweep.spec.labelled:
        return []
    last, metric = trial.scores[-1], sweep.spec.metric
    values = {HEADLINE: last.metrics[metric]} | ({"score_interval": last.intervals[metric]} if last.intervals else {})
    return [(name, value, last.time, last.epoch + bool(last.steps)) for name, value in values.items()]


def _headline_of_finalist(sweep: Sweep, finalist: Finalist) -> list[Point]:
    """Return the mean over its seeds. Their number is the step, so that a mean over more seeds is the later one."""
    if finalist.state != "complete":
        return []
    ended = max(run.ended or 0 for run in finalist.runs)
    return [(HEADLINE, finalist.mean(sweep.spec.metric), ended, len(finalist.runs))]


def _child(sweep: Sweep, trial: Run, state: str, headline: list[Point]) -> RunContent:
    folder, params = sweep.folder(trial), sweep.spec.flat_config(trial.params, trial.seed)
    scores = [
        (name, value, score.time, score.epoch + bool(score.steps))
        for score in trial.scores
        for name, value in score.metrics.items()
        if name.startswith(MEASURED)
    ]
    tags = {"state": state, "seed": str(params["seed"]), "folder": str(folder), "data": sweep.inputs["data"]}
    if trial.scores:  # MLflow cannot rewrite the parameter pretrain.epochs when a sweep is lengthened
        tags["epochs"] = str(trial.scores[-1].epoch)
    if starts := sweep.starts(trial):
        seats = starts[-1]["workers"]
        tags["hardware"] = (
            f"{len(seats)} × {seats[0]['device']}, {seats[0]['threads']} threads, on {seats[0].get('host')}"
        )
        tags |= {f"version.{name}": version for name, version in seats[0].get("versions", {}).items()}
        tags |= {"commit": commit} if (commit := seats[0].get("commit")) else {}
    return RunContent(
        name=f"{trial.title}: {short_setting(trial.params)}".removesuffix(": "),
        started=trial.started,
        ended=trial.ended,
        params=params,
        points=[*([] if sweep.spec.encoder else curves(folder)), *scores, *headline],
        tags=tags
        | {key: text for key, text in (("error", trial.error), ("imported_from", trial.imported_from)) if text},
        files=[picture] if (picture := folder / PICTURE_FILE).is_file() else [],
    )


def _parent(sweep: Sweep, trials: list[Trial], active: bool) -> RunContent:
    spec, best = sweep.spec, best_trial(trials, sweep.spec.metric)
    everything = [*trials, *after_the_search(sweep, trials)]
    ended = max((trial.ended or 0 for trial in everything), default=0) or None
    has_paused = any(trial.state == "paused" for trial in trials)
    if active or not trials or any(run.state == "running" for run in everything) or (has_paused and not best):
        state = "running" if active else "interrupted"
    else:
        state = "complete" if best else "failed"
    tags, figures = {"state": state, "folder": str(sweep.path), "data": sweep.inputs["data"]}, {}
    if best and not active:
        result = summarise(sweep)
        winner = result.best or best
        figures = {"best": winner.metrics, "baseline": result.baseline.metrics if result.baseline else {}}
        single = f"trial {best.number}, with {spec.metric} {with_interval(best, spec.metric)}"
        undecided = {"Best": single, "Verdicts": "none: that takes finished `finalists`, and one run may be lucky"}
        undecided = undecided if spec.probes else {"Best": single}
        tags |= {"best_trial": str(winner.number)}
        tags |= {"mlflow.note.content": labelled_block((on_the_winner(result) or undecided) | result.notes)}
    search = (
        spec.search.model_dump(exclude={"space", "conditions", "trials", "time_budget", "deadline", "start_from"})
        if spec.search
        else {}
    )
    space = spec.model_dump(exclude_none=True).get("search", {}).get("space", {})
    space |= {f"{key}.when": condition for key, condition in spec.conditions.items()}
    return RunContent(
        name=spec.name,
        started=sweep.created,
        ended=None if active else ended,
        params={
            **spec.fixed,
            **settings.flat({"search": search}),
            **{f"search.space.{key}": json.dumps(dimension) for key, dimension in space.items()},
        },
        points=[
            (f"{role}/{name}", value, ended or sweep.created, len(everything))
            for role, metrics in figures.items()
            for name, value in metrics.items()
            if name.startswith(MEASURED)
        ],
        tags=tags,
        files=[file for name in REPORT_FILES if (file := sweep.path / name).is_file()],
    )
