"""What a sweep has left to do, read from its records."""

import time
from collections.abc import Collection

from sweeps.proposals import propose
from sweeps.records import Sweep, Trial


def next_trial(sweep: Sweep, under_way: Collection[str] = (), in_time: bool = True) -> Trial | None:
    """An unfinished trial, else a new one, else the winner's baseline. `under_way` holds the keys being run.

    Once the sweep is no longer `in_time`, the only new trial is its very first.
    """
    trials = sweep.trials()
    for trial in trials:
        if trial.state == "running" and trial.key not in under_way:
            return trial
    params = propose(sweep.spec, trials) if in_time or not trials else None
    if params is not None:
        number = 1 + max((trial.number or 0 for trial in trials), default=-1)
        return Trial(number=number, params=params, started=time.time())
    best = sweep.best(trials)
    if under_way or best is None:
        return None
    baseline = sweep.baseline(best) or sweep.new_baseline(best)
    return baseline if baseline.state == "running" else None


def trials_left(sweep: Sweep) -> int:
    """At most this many trials of the search remain."""
    trials = sweep.trials()
    return sum(trial.state == "running" for trial in trials) + max(0, sweep.spec.trial_limit - len(trials))


def reopen_failed(sweep: Sweep) -> None:
    trials = sweep.trials()
    for trial in [*trials, sweep.baseline(sweep.best(trials))]:
        if trial and trial.state == "failed":
            sweep.write(trial.model_copy(update={"state": "running", "ended": None, "error": None}))
