"""What MLflow shows of a sweep: a parent run, with a child for each trial and for each seed of the finalists."""

import json
import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any, NamedTuple

from graphter.config import settings
from graphter.io.history import Row, read_history
from graphter.io.storage import Location
from sweeps.analysis.costs import Cost, cost_of
from sweeps.analysis.finals import Finals
from sweeps.analysis.findings import headline, on_the_winner, with_interval
from sweeps.analysis.ranking import best_trial
from sweeps.analysis.summary import summarise
from sweeps.config.space import short_setting
from sweeps.records import PICTURE_FILE, REPORT_FILES, Run, Survivor, Sweep, Trial
from sweeps.search.scheduler import after_the_search
from sweeps.tracking.model_card import code_block, labelled_block

SCORE, FINAL_SCORE, RANK = "score", "final_score", "rank"
OWNER_TAG, PARENT = "graphter.sweep", ""
MEASURED = ("val/", "test/")
FIGURES = (SCORE, "score_interval", FINAL_SCORE, *(each.name for each in fields(Cost)))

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
    figures: dict[str, float] = field(default_factory=dict)  # of `FIGURES`: metrics with one value, which may change
    note: str | None = None  # its description


class RunView(NamedTuple):
    """A run's content, which is read only if its version has changed."""

    key: str
    version: object  # changes whenever the content does, and is cheap to know for a finished run
    content: Callable[[], RunContent]
    files: Sequence[Location] = ()


def views_of(sweep: Sweep, trials: list[Trial], finals: Finals, active: bool, shell: str) -> Iterator[RunView]:
    """Yield the parent and its children. `shell` stands before the commands that they show."""
    parent = _parent(sweep, trials, active)
    report = [file for name in REPORT_FILES if (file := sweep.path / name).is_file()]
    yield RunView(PARENT, (parent, [file.stat().st_mtime for file in report]), lambda: parent, report)

    def view(run: Run, scores: dict[str, float], files: Sequence[Location] = ()) -> RunView:
        state = "interrupted" if run.state == "running" and not active else run.state
        progress = None if run.ended else (len(sweep.starts(run)), len(read_history(sweep.folder(run))))
        version = str(sweep.path), state, run.ended, len(run.scores), progress, scores, shell
        return RunView(run.key, version, partial(_child, sweep, run, state, scores, shell), files)

    means = finals.means(sweep.spec.metric)
    yield from (view(trial, _scores_of(sweep, trial, means.get(trial.number))) for trial in trials)
    for run in filter(None, (sweep.stored(run) for finalist in finals.finalists for run in finalist.runs)):
        yield view(run, {}, [picture] if (picture := sweep.folder(run) / PICTURE_FILE).is_file() else [])


def curves(history: list[Row]) -> list[Point]:
    return [
        (name, value, row["time"], int(row["epoch"]))
        for row in history
        for name, value in row.items()
        if name not in ("epoch", "time")
    ]


def figures_of(cost: Cost) -> dict[str, float]:
    return {name: value for name, value in vars(cost).items() if value is not None}


def can_be_promoted(run: Run) -> bool:
    return run.pretrains and (run.state == "complete" or (run.state in ("paused", "pruned") and run.role is None))


def _scores_of(sweep: Sweep, trial: Trial, finals_mean: float | None) -> dict[str, float]:
    """Return the search's score, which only complete trials have, and the finals' mean or the survivor's last score."""
    metric, found = sweep.spec.metric, {} if finals_mean is None else {FINAL_SCORE: finals_mean}
    if not sweep.spec.labelled:
        return {}
    searched = trial.scores[-1:] if trial.state == "complete" else ()
    if isinstance(trial, Survivor):
        found = found or ({FINAL_SCORE: trial.metrics[metric]} if searched else {})
        searched = tuple(score for score in trial.scores if score.at_rung)[-1:] or searched
    for score in searched:
        found |= {SCORE: score.metrics[metric]} | (
            {"score_interval": score.intervals[metric]} if score.intervals else {}
        )
    return found


def _child(sweep: Sweep, trial: Run, state: str, scores: dict[str, float], shell: str) -> RunContent:
    folder, params = sweep.folder(trial), sweep.spec.flat_config(trial.params, trial.seed)
    history = [] if sweep.spec.encoder else read_history(folder)
    measured = [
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
    promote = shell + shlex.join(["graphter-sweep", "promote", str(folder), "--name", sweep.spec.model_name])
    return RunContent(
        name=f"{trial.title}: {short_setting(trial.params)}".removesuffix(": "),
        started=trial.started,
        ended=trial.ended,
        params=params,
        points=[*curves(history), *measured],
        tags=tags
        | {key: text for key, text in (("error", trial.error), ("imported_from", trial.imported_from)) if text},
        figures=scores | figures_of(cost_of(trial, history)),
        note=f"To register this run's model:\n\n{code_block(promote)}"
        if trial.scores and can_be_promoted(trial)
        else None,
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
    note = None
    if best and not active:
        result = summarise(sweep)
        winner = result.best or best
        figures = {"best": winner.metrics, "baseline": result.baseline.metrics if result.baseline else {}}
        single = f"trial {best.number}, with {spec.metric} {with_interval(best, spec.metric)}"
        undecided = {"Best": single, "Verdicts": "none: that takes finished `finalists`, and one run may be lucky"}
        undecided = undecided if spec.probes else {"Best": single}
        tags |= {"best_trial": str(winner.number)}
        note = labelled_block((on_the_winner(result) or undecided) | result.notes)
        note = f"{headline(result)}\n\n{note}" if result.best else note  # the UI shows one line until it is unfolded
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
        note=note,
    )
