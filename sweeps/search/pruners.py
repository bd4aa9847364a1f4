"""Asynchronous successive halving (ASHA; Li et al., MLSys 2020), decided from the sweep's records.

A trial makes the decision itself, so its workers stop together and a continued sweep has nothing to restore.
"""

import math
import statistics

from sweeps.config.spec import Spec
from sweeps.records import Trial

MIN_SCORES = 4
DEFAULT_RUNGS = (0.125, 0.25, 0.5)


def probe_epochs(spec: Spec, training_shapes: int) -> list[int]:
    """The rungs, then the last epoch. Rungs that prune do not come before `search.grace_steps`."""
    if spec.encoder:
        return [0]
    schedule = spec.config().pretrain
    if spec.search is None:
        return [schedule.epochs]
    shares = spec.search.rungs if spec.search.rungs is not None else DEFAULT_RUNGS if spec.prunes else ()
    grace = spec.search.grace_steps if spec.prunes else 0
    earliest = math.ceil(grace / math.ceil(training_shapes / schedule.batch_size))
    rungs = {max(earliest, epoch_at(share, schedule.epochs)) for share in shares}
    return [*sorted(rung for rung in rungs if rung < schedule.epochs), schedule.epochs]


def epoch_at(share: float, epochs: int) -> int:
    return max(1, math.ceil(round(share * epochs, 9)))  # 0.7 · 10 is a little more than 7


def should_prune(trial: Trial, trials: list[Trial], metric: str) -> bool:
    """Whether `trial`'s newest score is below the median at its rung, once that has enough scores to go by."""
    newest = trial.scores[-1]
    others = [score for other in trials if other.number != trial.number for score in other.scores]
    scores = [score.metrics[metric] for score in [newest, *others] if score.epoch == newest.epoch]
    return len(scores) >= MIN_SCORES and newest.metrics[metric] < statistics.median(scores)
