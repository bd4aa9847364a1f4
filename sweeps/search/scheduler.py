"""The scheduler: which run a free worker gets, and what becomes of a run that has been scored.

Both are pure functions of the records and an `Allowance`. They read no clock, and their caller does the writing.
"""

from collections.abc import Callable, Collection

from sweeps.analysis.finals import finals_of
from sweeps.analysis.ranking import (
    baseline_of,
    best_trial,
    default_trial,
    furthest_first,
    planned_baseline,
    survivor_in,
)
from sweeps.config import space
from sweeps.config.spec import Spec
from sweeps.records import Records, Run, State, Survivor, Trial
from sweeps.search import halving
from sweeps.search.allowance import Allowance
from sweeps.search.pruners import PRUNERS
from sweeps.search.samplers import own_trials, propose
from sweeps.search.survival import choose_survivor


def next_run(records: Records, under_way: Collection[str] = (), allowed: Allowance | None = None) -> Run | None:
    """Return the next record to write, or None if there is nothing to do until a run under way has ended.

    If its state is `running`, it is for a free worker. Any other is a decision that takes no work.

    Args:
        under_way: The keys of the runs that other workers have.
    """
    trials, allowed = records.trials(), allowed or Allowance(records.spec)
    if survivor := survivor_in(trials):
        return _for_the_survivor(records, trials, survivor, under_way)
    if records.spec.survivor and not (trials or records.spec.has_trials):
        return _chosen(Survivor(number=records.next_number(), params={}, probe=records.spec.survivor.probe))
    if trial := _of_the_search(records, trials, under_way, allowed):
        return trial
    if any(trial.state == "running" for trial in trials):
        return None
    if leader := _leader_to_complete(records.spec, trials):
        return leader.finished("complete", cut=allowed.cut)
    ends_with_a_survivor = records.spec.survivor and not allowed.stopped
    runs = finals_of(records, trials).runs if ends_with_a_survivor else after_the_search(records, trials)
    unfinished = [run for run in runs if run.state == "running"]
    if waiting := next((run for run in unfinished if run.key not in under_way), None):
        return waiting if allowed.fits(waiting) else waiting.finished("paused", cut=allowed.cut)
    survivor = choose_survivor(records, trials) if ends_with_a_survivor and not unfinished else None
    return survivor and _chosen(survivor)


def _of_the_search(
    records: Records, trials: list[Trial], under_way: Collection[str], allowed: Allowance
) -> Trial | None:
    """Return an unfinished trial, else one to promote, else a new one. Out of time, only the very first is new."""
    spec = records.spec
    if unfinished := next((each for each in trials if each.state == "running" and each.key not in under_way), None):
        return unfinished
    # In the last part of a deadline's search, no new trial could catch up, so the time goes to those that lead.
    closes = allowed.timetable is not None and not allowed.starts_trials and untried(spec, trials) > 0
    due = list(halving.promotions(spec, trials))
    if closes:
        due = _for_the_last_part(records, trials, due, allowed, bool(under_way))
    if promoted := next(filter(allowed.can_train, due), None):
        return promoted.resumed()
    if (allowed.starts_trials or not trials) and (params := propose(spec, trials)) is not None:
        return Trial(number=records.next_number(), params=params)
    if closes:
        return None
    headed_for_the_end = sum(trial.state in ("running", "complete") for trial in trials)
    wanted = headed_for_the_end < _complete_trials_wanted(spec)
    others = halving.paused(spec, trials) if wanted else halving.spare_promotions(spec, trials)
    return next((trial.resumed() for trial in others if allowed.can_train(trial)), None)


def _for_the_last_part(
    records: Records, trials: list[Trial], due: list[Trial], allowed: Allowance, others_work: bool
) -> list[Trial]:
    """Order the paused trials. A survivor is chosen by scores at rungs, so there those come first that reach one."""
    leaders = halving.paused(records.spec, trials)
    if not records.spec.stretches:
        return leaders

    def reaches_a_rung(trial: Trial) -> bool:
        rung = next(epoch for epoch in records.probe_epochs if epoch > trial.reached)
        return allowed.can_train(trial, rung - trial.reached)

    return [*filter(reaches_a_rung, [*due, *leaders]), *leaders * others_work]


def _complete_trials_wanted(spec: Spec) -> int:
    return spec.finalists.top if spec.finalists else 1


def _leader_to_complete(spec: Spec, trials: list[Trial]) -> Trial | None:
    """Return a paused trial that would have been among the first to finish, had there been time."""
    missing = _complete_trials_wanted(spec) - sum(trial.state == "complete" and not trial.cut for trial in trials)
    unfinished = [trial for trial in trials if trial.state == "paused" or trial.cut]
    leaders = furthest_first(unfinished, spec.metric)[: max(0, missing)]
    return next((trial for trial in leaders if trial.state == "paused"), None)


def _chosen(survivor: Survivor) -> Survivor:
    return survivor.finished("paused")  # until its baseline has been measured


def _for_the_survivor(
    records: Records, trials: list[Trial], survivor: Survivor, under_way: Collection[str]
) -> Run | None:
    """Prune the outrun trials, then measure the baseline, which tells how long the survivor's own probe will take."""
    if outrun := next((each for each in trials if each.state in ("paused", "running") and each is not survivor), None):
        return outrun.finished("pruned")
    if under_way:
        return None
    waiting = [run for run in after_the_search(records, trials) if run.state == "running" and run.is_last]
    return waiting[0] if waiting else survivor.resumed() if survivor.state in ("paused", "running") else None


def next_state(spec: Spec, run: Run, last_epoch: int, trials: Callable[[], list[Trial]]) -> State:
    """Decide whether a run that has just been scored goes on. `trials` reads the search's, if a pruner needs them."""
    if run.scores[-1].epoch >= last_epoch:
        return "complete"
    if not (spec.search and spec.prunes and isinstance(run, Trial)):
        return "running"
    state = PRUNERS[spec.search.pruner](run, lambda: [each for each in trials() if each.key != run.key], spec.metric)
    return "running" if state == "pruned" and default_trial(spec, [run]) else state


def after_the_search(records: Records, trials: list[Trial]) -> list[Run]:
    """List the runs of the finals and the best trial's baseline, whether or not they have been started."""
    if (best := survivor_in(trials) or best_trial(trials, records.spec.metric)) is None or not records.spec.labelled:
        return []
    return [*finals_of(records, trials).runs, baseline_of(records, best) or planned_baseline(best)]


def started_runs(records: Records, trials: list[Trial]) -> list[Run]:
    """List the trials, and those runs after the search that have a record."""
    return [*trials, *filter(None, map(records.stored, after_the_search(records, trials)))]


def untried(spec: Spec, trials: list[Trial]) -> int:
    """Return the most trials that the search can still start."""
    if survivor_in(trials):
        return 0
    return max(0, int(min(spec.trial_limit - own_trials(trials), space.size(spec.space) - len(trials))))


def trials_left(records: Records) -> int:
    """Count the trials that are unfinished or still to be started."""
    trials = records.trials()
    return sum(trial.state == "running" for trial in trials) + untried(records.spec, trials)


def most_at_once(records: Records) -> int:
    """Return how many runs could still be under way together."""
    paused = sum(trial.state == "paused" for trial in records.trials())
    return max(trials_left(records) + paused, records.spec.widest_finals)


def retries(records: Records) -> list[Run]:
    """Return the failed runs, made unfinished again."""
    return [run.resumed() for run in _resumable(records) if run.state == "failed"]


def given_more_time(records: Records, causes: Collection[str]) -> list[Run]:
    """Return the runs that were cut for one of these `causes`, made unfinished again."""
    return [run.resumed() for run in _resumable(records) if run.cut in causes]


def _resumable(records: Records) -> list[Run]:
    trials = records.trials()
    runs = started_runs(records, trials)
    return [run for run in runs if run.is_last] if survivor_in(trials) else runs
