"""Asynchronous successive halving (ASHA; Li et al., MLSys 2020), decided from the sweep's records.

A trial makes the decision itself, so its workers stop together and a continued sweep has nothing to restore.
"""

import math
import statistics

from sweeps.records import Trial
from sweeps.spec import Spec

MIN_SCORES = 4


def probe_epochs(spec: Spec, training_shapes: int) -> list[int]:
    """Rungs at a quarter and a half of the schedule but not before `search.grace_steps`, then the last epoch."""
    if spec.encoder:
        return [0]
    schedule = spec.config().pretrain
    if spec.search is None or not spec.space or spec.search.pruner == "none" or not spec.probes:
        return [schedule.epochs]
    earliest = math.ceil(spec.search.grace_steps / math.ceil(training_shapes / schedule.batch_size))
    rungs = {max(earliest, math.ceil(schedule.epochs / parts)) for parts in (4, 2)}
    return [*sorted(rung for rung in rungs if rung < schedule.epochs), schedule.epochs]


def should_prune(trial: Trial, trials: list[Trial], metric: str) -> bool:
    """Whether `trial`'s newest score is below the median at its rung, once that has enough scores to go by."""
    newest = trial.scores[-1]
    others = [score for other in trials if other.number != trial.number for score in other.scores]
    scores = [score.metrics[metric] for score in [newest, *others] if score.epoch == newest.epoch]
    return len(scores) >= MIN_SCORES and newest.metrics[metric] < statistics.median(scores)
