"""The scheduler: which run a free worker gets, and what becomes of a run that has been scored.

Both are pure functions of the records. They read no clock, and whoever calls them does the writing.
"""

from collections.abc import Callable, Collection

from sweeps.analysis.finals import finals_of
from sweeps.analysis.ranking import baseline_of, best_trial, planned_baseline
from sweeps.config import space
from sweeps.config.spec import Spec
from sweeps.records import Records, Run, State, Trial
from sweeps.search.pruners import PRUNERS
from sweeps.search.samplers import own_trials, propose


def next_run(records: Records, under_way: Collection[str] = (), in_time: bool = True) -> Run | None:
    """Return an unfinished trial, else a new one, else what follows the search, else None.

    Args:
        under_way: The keys of the runs that other workers have.
        in_time: Whether the time budget still lasts. After it, the only new trial is the search's very first.
    """
    trials = records.trials()
    for trial in trials:
        if trial.state == "running" and trial.key not in under_way:
            return trial
    params = propose(records.spec, trials) if in_time or not trials else None
    if params is not None:
        return Trial(number=records.next_number(), params=params)
    if any(trial.state == "running" for trial in trials):
        return None
    waiting = (run for run in after_the_search(records, trials) if run.state == "running")
    return next((run for run in waiting if run.key not in under_way), None)


def next_state(spec: Spec, run: Run, last_epoch: int, trials: Callable[[], list[Trial]]) -> State:
    """Decide whether a run that has just been scored goes on. `trials` reads the search's, if a pruner needs them."""
    if run.scores[-1].epoch == last_epoch:
        return "complete"
    if not (spec.search and spec.prunes and isinstance(run, Trial)):
        return "running"
    return PRUNERS[spec.search.pruner](run, [other for other in trials() if other.number != run.number], spec.metric)


def after_the_search(records: Records, trials: list[Trial]) -> list[Run]:
    """List the runs of the finals and the best trial's baseline, whether or not they have been started."""
    if (best := best_trial(trials, records.spec.metric)) is None:
        return []
    return [*finals_of(records, trials).runs, baseline_of(records, best) or planned_baseline(best)]


def started_runs(records: Records, trials: list[Trial]) -> list[Run]:
    """List the trials, and those runs after the search that have a record."""
    return [*trials, *filter(None, map(records.stored, after_the_search(records, trials)))]


def trials_left(records: Records) -> int:
    """Return the most trials that the search can still run."""
    trials = records.trials()
    untried = min(records.spec.trial_limit - own_trials(trials), space.size(records.spec.space) - len(trials))
    return sum(trial.state == "running" for trial in trials) + max(0, int(untried))


def most_at_once(records: Records) -> int:
    """Return how many runs could still be under way together."""
    return max(trials_left(records), records.spec.widest_finals)


def retries(records: Records) -> list[Run]:
    """Return the failed runs, made unfinished again."""
    failed = (run for run in started_runs(records, records.trials()) if run.state == "failed")
    return [run.model_copy(update={"state": "running", "ended": None, "error": None}) for run in failed]
