"""What a sweep has left to do, read from its records."""

import time
from collections.abc import Collection

from sweeps.analysis.finals import finals_of
from sweeps.config import space
from sweeps.records import Sweep, Trial
from sweeps.search.samplers import own_trials, propose


def next_trial(sweep: Sweep, under_way: Collection[str] = (), in_time: bool = True) -> Trial | None:
    """An unfinished trial, else a new one, else what follows the search. `under_way` holds the keys being run.

    Once the sweep is no longer `in_time`, the search's only new trial is its very first.
    """
    trials = sweep.trials()
    for trial in trials:
        if trial.state == "running" and trial.key not in under_way:
            return trial
    params = propose(sweep.spec, trials) if in_time or not trials else None
    if params is not None:
        return Trial(number=sweep.next_number(), params=params, started=time.time())
    if any(trial.state == "running" for trial in trials):
        return None
    return next((run for run in afterwards(sweep, trials) if run.state == "running" and run.key not in under_way), None)


def afterwards(sweep: Sweep, trials: list[Trial]) -> list[Trial]:
    """The finals and the best trial's baseline, started or not."""
    best = sweep.best(trials)
    return [*finals_of(sweep, trials).runs, sweep.baseline(best) or sweep.new_baseline(best)] if best else []


def trials_left(sweep: Sweep) -> int:
    """At most this many trials of the search remain."""
    trials = sweep.trials()
    untried = min(sweep.spec.trial_limit - own_trials(trials), space.size(sweep.spec.space) - len(trials))
    return sum(trial.state == "running" for trial in trials) + max(0, int(untried))


def most_at_once(sweep: Sweep) -> int:
    """How many runs could still be under way together."""
    return max(trials_left(sweep), sweep.spec.widest_finals)


def reopen_failed(sweep: Sweep) -> None:
    trials = sweep.trials()
    for trial in [*trials, *afterwards(sweep, trials)]:
        if trial.state == "failed":
            sweep.write(trial.model_copy(update={"state": "running", "ended": None, "error": None}))
