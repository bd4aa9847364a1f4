"""Pruners, which decide at each rung whether a trial goes on. To add one, see docs/architecture.md."""

import math
import statistics
from collections.abc import Callable

from sweeps.config.spec import Spec
from sweeps.records import State, Trial

MIN_SCORES = 4
DEFAULT_RUNGS = (0.125, 0.25, 0.5)

# From a trial with its newest score, a way to read the others, and the metric, a pruner tells the trial's next state.
Pruner = Callable[[Trial, Callable[[], list[Trial]], str], State]


def asha(trial: Trial, others: Callable[[], list[Trial]], metric: str) -> State:
    """Prune a trial that is below the median at its rung, once that has enough scores (Li et al., MLSys 2020)."""
    newest = trial.scores[-1]
    scores = [score.metrics[metric] for each in [trial, *others()] if (score := each.score_at(newest.epoch))]
    return "pruned" if len(scores) >= MIN_SCORES and newest.metrics[metric] < statistics.median(scores) else "running"


PRUNERS: dict[str, Pruner] = {
    "halving": lambda trial, others, metric: "paused",  # halving.py says which go on
    "asha": asha,
    "none": lambda trial, others, metric: "running",
}


def probe_epochs(spec: Spec, training_shapes: int) -> list[int]:
    """Return the rungs, then the last epoch. Rungs that prune do not come before any trial's `search.grace_steps`."""
    if spec.encoder:
        return [0]
    epochs = spec.fixed["pretrain.epochs"]
    if spec.search is None:
        return [epochs]
    shares = spec.search.rungs if spec.search.rungs is not None else DEFAULT_RUNGS if spec.prunes else ()
    grace = (spec.search.grace_steps or 0) * spec.prunes
    largest_batch = max(map(int, spec.values_of("pretrain.batch_size")))
    earliest = math.ceil(grace / math.ceil(training_shapes / largest_batch))
    rungs = {max(earliest, epoch_at(share, epochs)) for share in shares}
    return [*sorted(rung for rung in rungs if rung < epochs), epochs]


def epoch_at(share: float, epochs: int) -> int:
    return max(1, math.ceil(round(share * epochs, 9)))  # 0.7 · 10 is a little more than 7
