"""Asynchronous successive halving with promotions (Li et al., MLSys 2020): which paused trial goes on.

Every trial pauses at each rung. It is promoted once it is among the best that have been scored there.
"""

from collections.abc import Iterator

from sweeps.analysis.ranking import default_trial, furthest_first
from sweeps.config.spec import Spec
from sweeps.records import Trial

REDUCTION = 2  # one in so many is promoted from each rung


def promotions(spec: Spec, trials: list[Trial]) -> Iterator[Trial]:
    """Yield the paused trials that are due, from the highest rung down. The default keeps up with the leader."""
    default = default_trial(spec, trials)
    if default and default.state == "paused" and any(_is_beyond(trial, default.reached) for trial in trials):
        yield default
    for rung in sorted({trial.reached for trial in trials if trial.state == "paused"}, reverse=True):
        best = _best_at(rung, trials, spec.metric)
        yield from (trial for trial in best if trial.state == "paused" and trial.reached == rung)


def paused(spec: Spec, trials: list[Trial]) -> list[Trial]:
    """List all paused trials, the most promising first."""
    return furthest_first([trial for trial in trials if trial.state == "paused"], spec.metric)


def spare_promotions(spec: Spec, trials: list[Trial]) -> list[Trial]:
    """List what a worker may take up rather than wait for the last trials, without much delaying the search's end."""
    running = [trial for trial in trials if trial.state == "running"]
    due = [
        trial.reached for trial in running if not trial.scores or trial in _best_at(trial.reached, trials, spec.metric)
    ]
    waiting = paused(spec, trials)
    highest = max([*due, min((trial.reached for trial in waiting), default=0)])
    return [trial for trial in waiting if due and trial.reached <= highest]


def _is_beyond(trial: Trial, rung: int) -> bool:
    return trial.reached > rung or (trial.reached == rung and trial.state == "running")


def _best_at(rung: int, trials: list[Trial], metric: str) -> list[Trial]:
    scores = [(score.metrics[metric], trial) for trial in trials if (score := trial.score_at(rung))]
    alive = [trial for _, trial in sorted(scores, key=lambda pair: -pair[0]) if trial.state != "failed"]
    return alive[: len(alive) // REDUCTION]
