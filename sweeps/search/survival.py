"""Which trial is trained on once the search is over, and why."""

import math
import statistics
from collections import defaultdict
from itertools import pairwise

import numpy as np

from sweeps.analysis.finals import finals_of
from sweeps.analysis.findings import points
from sweeps.analysis.ranking import best_trial, default_trial, furthest_first
from sweeps.records import Records, Survivor, Trial
from sweeps.uncertainty import Estimate, estimate

_FEWEST_CHANGES = 3  # beyond one for each rung. Fewer could not tell luck from a setting that learns faster


def choose_survivor(records: Records, trials: list[Trial]) -> Survivor | None:
    """Return the winner of the finals, else the default unless it is clearly beaten, else the best trial."""
    spec = records.spec
    assert spec.survivor is not None
    chosen, reason = best_trial(trials, spec.metric), "it had the search's best score"
    if winner := finals_of(records, trials).winner:
        chosen, reason = winner.trial, "it won the finals"
    elif (default := default_trial(spec, trials)) and default.state != "failed" and default.imported_from is None:
        chosen, reason = _against_the_default(records, trials, default)
    return Survivor.of(chosen, spec.survivor.probe, reason if len(trials) > 1 else "") if chosen else None


def _against_the_default(records: Records, trials: list[Trial], default: Trial) -> tuple[Trial, str]:
    """Hold each rung's leader against the default, unless it has since lost, or the default has since done better."""
    metric, nearest, defaults_best = records.spec.metric, "", 0.0
    rivals = [trial for trial in trials if trial.state != "failed" and trial is not default]
    for own in reversed([score for score in default.scores if score.at_rung]):
        rung, defaults_best = own.epoch, max(defaults_best, own.metrics[metric])
        scores = {trial.number: score.metrics[metric] for trial in rivals if (score := trial.score_at(rung))}
        there = [trial for trial in furthest_first(rivals, metric) if trial.number in scores]
        leader = max(there, key=lambda trial: scores[trial.number], default=None)
        if leader and min(leader.reached, default.reached) == rung and (lead := _lead(records, leader, default, rung)):
            lead = lead._replace(interval=math.hypot(lead.interval, _wandering(trials, metric)))
            figures = f"{points(*lead)} points after epoch {rung}"
            if lead.verdict == "better" and scores[leader.number] > defaults_best:
                return leader, f"it led the default by more than the noise ({figures})"
            nearest = nearest or f" (trial {leader.number}: {figures})"
    return default, f"it is the default, which no other led by more than the noise{nearest}"


def _lead(records: Records, ours: Trial, theirs: Trial, rung: int) -> Estimate | None:
    first, second = (records.rung_shape_scores(trial, rung) for trial in (ours, theirs))
    return estimate(np.subtract([first], [second])) if first and second else None


def _wandering(trials: list[Trial], metric: str) -> float:
    """Return the 95% interval that training's own luck adds to the gap between two scores.

    Shapes cannot show it, since it moves them all together. It shows in how unequally trials change between rungs.
    """
    changes: dict[int, list[float]] = defaultdict(list)
    for trial in trials:
        for before, after in pairwise(score for score in trial.scores if score.at_rung):
            changes[after.epoch].append(after.metrics[metric] - before.metrics[metric])
    freedom = sum(len(own) - 1 for own in changes.values())
    squares = sum(len(own) * statistics.pvariance(own) for own in changes.values())
    return 1.96 * math.sqrt(squares / freedom) if freedom >= _FEWEST_CHANGES else 0
