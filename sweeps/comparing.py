"""`graphter-sweep compare`: the winners of two sweeps, held against each other shape by shape."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from rich.console import Console

from graphter.cli.output import table
from graphter.config.tree import as_probed
from graphter.data.dataset import LABELLED
from graphter.errors import InputError
from graphter.models.files import load_model
from graphter.probes.fitting import validation_answers
from graphter.runtime import workers
from graphter.runtime.reporter import Reporter
from sweeps.analysis.finals import finals_of
from sweeps.analysis.findings import percent, points, relation
from sweeps.analysis.ranking import best_trial
from sweeps.config.space import Params, setting
from sweeps.records import Run, Survivor, Sweep
from sweeps.trial.data import data_of
from sweeps.uncertainty import Estimate, estimate


@dataclass(frozen=True)
class Contender:
    """One sweep's winner, and its score on the shapes that both were scored on."""

    name: str
    trial: int | None
    params: Params
    seeds: int
    score: Estimate


@dataclass(frozen=True, kw_only=True)
class HeadToHead:
    """Whether the `first` sweep's winner is `better` or `worse` than the `second`'s, or `cannot be told apart`."""

    first: Contender
    second: Contender
    metric: str
    shapes: int
    verdict: str
    difference: float
    interval: float


def compare(first: Sweep, second: Sweep, reporter: Reporter) -> HeadToHead:
    """Compare on test if both winners have been scored there already, and otherwise on validation."""
    winners, names = [_winners_runs(sweep) for sweep in (first, second)], f"{first.spec.name} and {second.spec.name}"
    if first.spec.measure != second.spec.measure:
        raise InputError(
            f"{names} were ranked by {first.spec.metric} and {second.spec.metric}, which do not compare. "
            "Run both with the same search.metric."
        )
    split = "test" if all("test" in runs for runs in winners) else "val"
    sides = [
        _by_shape(sweep, runs[split], split, reporter) for sweep, runs in zip((first, second), winners, strict=True)
    ]
    shared = [shape for shape in sides[0] if shape in sides[1]]
    if len(shared) < 2:
        raise InputError(f"{names} were scored on different {split} shapes. Compare sweeps on the same data.")
    tables = [np.array([side[shape] for shape in shared]).T for side in sides]
    if min(map(len, tables)) > 1:  # a single seed is held against each of the other's
        tables = [each[: min(map(len, tables))] for each in tables]
    gap = estimate(tables[0] - tables[1])
    ours, theirs = (
        Contender(sweep.spec.name, runs["val"][0].number, runs["val"][0].params, len(scores), estimate(scores))
        for sweep, runs, scores in zip((first, second), winners, tables, strict=True)
    )
    return HeadToHead(
        first=ours,
        second=theirs,
        metric=f"{split}/{first.spec.measure}",
        shapes=len(shared),
        verdict=gap.verdict,
        difference=gap.mean,
        interval=gap.interval,
    )


def print_comparison(found: HeadToHead, output: Console) -> None:
    rows, sides = table("sweep", "winner", "seeds", found.metric), (found.first, found.second)
    for each in sides:
        rows.add_row(each.name, f"trial {each.trial}  {setting(each.params)}", str(each.seeds), percent(*each.score))
    output.print(rows)
    verdict = f"{found.first.name} {relation(found.verdict)} {found.second.name}"
    gap = points(found.difference, found.interval)
    output.print(f"{verdict}: {gap} points, on the same {found.shapes:,} shapes.")
    if min(each.seeds for each in sides) == 1:
        output.print("That compares these models. With one seed, it cannot show how much another would differ.")
    if found.metric.startswith("val/"):
        output.print("Not both have a test score. Validation favours the sweep that tried more settings.")


def _winners_runs(sweep: Sweep) -> Mapping[str, Sequence[Run]]:
    """Return, by split, the run of each of the winner's seeds that was scored there."""
    trials = sweep.trials()
    finals, best = finals_of(sweep, trials), best_trial(trials, sweep.spec.metric)
    if best is None or not sweep.spec.probes:
        raise InputError(f"Sweep {sweep.spec.name} has no model with a score. See `graphter-sweep status`.")
    if finals.winner and not sweep.spec.survivor:
        is_tested = all(run.state == "complete" for run in finals.tests)
        return {"val": finals.winner.runs, "test": finals.tests} if is_tested else {"val": finals.winner.runs}
    is_tested = isinstance(best, Survivor) and f"test/{sweep.spec.measure}" in best.metrics
    return {split: [best] for split in ("val", "test")[: 1 + is_tested]}


def _by_shape(sweep: Sweep, runs: Sequence[Run], split: str, reporter: Reporter) -> dict[object, NDArray[np.float64]]:
    """Return each shape's score on every seed. A trial of the search keeps none, so its model answers again."""
    run = runs[0]
    data = data_of(sweep, as_probed(sweep.spec.config(run.params, run.seed, run.probe)))
    if run.role:
        scores = [sweep.shape_scores(each)[split] for each in runs]
    else:
        model = load_model(path := sweep.model_file(run)).to(workers.pick_device("auto"))
        scores = [validation_answers(model, data, path.parent, reporter).shape_scores(sweep.spec.measure)]
    cross_validated = split == "val" and len(scores[0]) != data.sizes.get("val")
    shapes = data.identities(LABELLED if cross_validated else split)
    if len(shapes) != len(scores[0]):
        raise InputError(f"The {split} split of {data.config.source} has changed since {sweep.spec.name} was scored.")
    return dict(zip(shapes, np.array(scores).T, strict=True))
