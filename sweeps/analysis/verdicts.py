"""What the finals show, and how sure that is."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sweeps.analysis.finals import Finals, joint_state
from sweeps.records import AFTER_FINETUNING, Sweep, Trial
from sweeps.uncertainty import estimate, over_seeds

Verdicts = dict[str, dict[str, Any] | None]


def measured(sweep: Sweep, runs: list[Trial], split: str) -> dict[str, dict[str, float]]:
    """The runs' `metrics` on one split as means over seeds, with the `intervals` of the one that ranks."""
    if not _all_complete(runs):
        return {"metrics": {}, "intervals": {}}
    names = [name for name in runs[0].metrics if name.startswith(f"{split}/") or (split == "val" and "/" not in name)]
    return {
        "metrics": {name: float(np.mean([run.metrics[name] for run in runs])) for name in names},
        "intervals": {f"{split}/{sweep.spec.measure}": estimate(_table(sweep, runs, split)).interval},
    }


def verdicts_of(sweep: Sweep, finals: Finals) -> Verdicts:
    """Each is None until it can be given."""
    verdicts: Verdicts = {"runner_up": None, "untrained": None}
    complete = [finalist for finalist in finals.finalists if finalist.state == "complete"]
    if finals.winner and len(complete) > 1:
        compared = _compare(sweep, complete[0].runs, complete[1].runs, "val", math.comb(len(complete), 2))
        verdicts["runner_up"] = {"trial": complete[1].trial.number, **compared}
    if _all_complete(finals.tests) and _all_complete(finals.untrained):
        verdicts["untrained"] = _compare(sweep, finals.tests, finals.untrained, "test", 1)
    return verdicts


def curve_of(sweep: Sweep, finals: Finals) -> list[dict[str, float]]:
    """The winner's validation score at each rung, over its seeds. Epoch 0 is the untrained encoder."""
    if not finals.winner or len(finals.winner.runs[0].scores) < 2:
        return []
    points = []
    for runs in filter(_all_complete, (finals.untrained, finals.winner.runs)):
        for scores in zip(*(run.scores for run in runs), strict=True):
            found = over_seeds([score.metrics[sweep.spec.metric] for score in scores])
            points.append({"epoch": scores[0].epoch, "mean": found.mean, "interval": found.interval})
    return points


def comparisons_of(sweep: Sweep, finals: Finals) -> list[dict[str, Any]]:
    """A row for each probe of `finalists.compare`, and a second for the linear probe after one that finetunes."""
    rows = []
    for comparison in finals.comparisons:
        sides, first = {"pretrained": comparison.pretrained, "untrained": comparison.untrained}, comparison.untrained[0]
        runs = [*comparison.pretrained, *comparison.untrained]
        finetunes = sweep.spec.config(first.params, first.seed, first.probe).probe.kind == "finetune"
        for split in ["test", *[AFTER_FINETUNING] * finetunes]:
            row: dict[str, Any] = {
                "probe": first.probe,
                "then_linear": split == AFTER_FINETUNING,
                "state": joint_state(runs),
                "error": next((run.error for run in runs if run.error), None),
            }
            if _all_complete(runs):
                tables = {name: _table(sweep, own, split) for name, own in sides.items()}
                gain = estimate(tables["pretrained"] - tables["untrained"])
                row |= {name: estimate(table)._asdict() for name, table in tables.items()}
                row |= {"gain": gain._asdict(), "verdict": gain.verdict}
            rows.append(row)
    return rows


def _compare(sweep: Sweep, ours: list[Trial], theirs: list[Trial], split: str, comparisons: int) -> dict[str, Any]:
    difference = estimate(_table(sweep, ours, split) - _table(sweep, theirs, split), comparisons)
    return {
        "verdict": difference.verdict,
        "metric": f"{split}/{sweep.spec.measure}",
        "difference": difference.mean,
        "interval": difference.interval,
    }


def _table(sweep: Sweep, runs: list[Trial], split: str) -> NDArray[np.float64]:
    return np.array([sweep.shape_scores(run)[split] for run in runs])


def _all_complete(runs: list[Trial]) -> bool:
    return {run.state for run in runs} == {"complete"}
