"""What the finals and the survivor show, and how sure that is."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from sweeps.analysis.finals import Finals, first_error, joint_state
from sweeps.analysis.ranking import baseline_of
from sweeps.analysis.results import ComparisonResult, CurvePoint, Verdict, Verdicts
from sweeps.records import AFTER_FINETUNING, Run, Survivor, Sweep
from sweeps.uncertainty import estimate, over_seeds


def measured(sweep: Sweep, **runs_by_split: Sequence[Run]) -> tuple[dict[str, float], dict[str, float]]:
    """Return the means over seeds of each split's metrics, and the interval of the one that ranks."""
    metrics: dict[str, float] = {}
    intervals = {}
    for split, runs in runs_by_split.items():
        if _all_complete(runs):
            names = (name for name in runs[0].metrics if (name.split("/")[0] if "/" in name else "val") == split)
            metrics |= {name: float(np.mean([run.metrics[name] for run in runs])) for name in names}
            intervals[f"{split}/{sweep.spec.measure}"] = estimate(_table(sweep, runs, split)).interval
    return metrics, intervals


def verdicts_of(sweep: Sweep, finals: Finals, survivor: Survivor | None) -> Verdicts:
    runner_up = untrained = None
    complete = [finalist for finalist in finals.finalists if finalist.state == "complete"]
    if finals.winner and len(complete) > 1:
        compared = _compare(sweep, complete[0].runs, complete[1].runs, "val", math.comb(len(complete), 2))
        runner_up = replace(compared, trial=complete[1].trial.number)
    ours: Sequence[Run] = [survivor] if survivor else finals.tests
    theirs = [*filter(None, [baseline_of(sweep, survivor)])] if survivor else finals.untrained
    if _all_complete(ours) and _all_complete(theirs):
        is_tested = all(f"test/{sweep.spec.measure}" in run.metrics for run in (*ours, *theirs))
        untrained = _compare(sweep, ours, theirs, "test" if is_tested else "val", 1)
    return Verdicts(runner_up, untrained)


def curve_of(sweep: Sweep, finals: Finals) -> list[CurvePoint]:
    if not finals.winner or len(finals.winner.runs[0].scores) < 2:
        return []
    curve = []
    groups: list[Sequence[Run]] = [finals.untrained, finals.winner.runs]
    for runs in filter(_all_complete, groups):
        by_epoch = [{score.epoch: score.metrics[sweep.spec.metric] for score in run.scores} for run in runs]
        # A seed that was added after the sweep was lengthened lacks its earlier end.
        shared = (epoch for epoch in by_epoch[0] if all(epoch in each for each in by_epoch))
        curve += [CurvePoint(epoch, *over_seeds([each[epoch] for each in by_epoch])) for epoch in shared]
    return curve


def comparisons_of(sweep: Sweep, finals: Finals) -> list[ComparisonResult]:
    """Return a row for each probe of `finalists.compare`, and a second for the linear probe after finetuning."""
    rows = []
    for comparison in finals.comparisons:
        runs, first = [*comparison.pretrained, *comparison.untrained], comparison.untrained[0]
        finetunes = sweep.spec.config(first.params, first.seed, first.probe).probe.kind == "finetune"
        for split in ["test", *[AFTER_FINETUNING] * finetunes]:
            row = ComparisonResult(
                probe=first.probe, then_linear=split != "test", state=joint_state(runs), error=first_error(runs)
            )
            if _all_complete(runs):
                ours, theirs = _table(sweep, comparison.pretrained, split), _table(sweep, comparison.untrained, split)
                gain = estimate(ours - theirs)
                row = replace(
                    row, pretrained=estimate(ours), untrained=estimate(theirs), gain=gain, verdict=gain.verdict
                )
            rows.append(row)
    return rows


def _compare(sweep: Sweep, ours: Sequence[Run], theirs: Sequence[Run], split: str, comparisons: int) -> Verdict:
    gap = estimate(_table(sweep, ours, split) - _table(sweep, theirs, split), comparisons)
    metric = f"{split}/{sweep.spec.measure}"
    return Verdict(verdict=gap.verdict, metric=metric, difference=gap.mean, interval=gap.interval)


def _table(sweep: Sweep, runs: Sequence[Run], split: str) -> NDArray[np.float64]:
    return np.array([sweep.shape_scores(run)[split] for run in runs])


def _all_complete(runs: Sequence[Run]) -> bool:
    return {run.state for run in runs} == {"complete"}
