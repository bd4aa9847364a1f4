"""The finals: the best settings again on fresh seeds, and only then the test split, for the winner alone."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sweeps.analysis.ranking import planned_baseline, ranked, survivor_in
from sweeps.records import ComparisonRun, FinalistRun, Records, Run, State, Trial, UntrainedRun, WinnerTest

FIRST_SEED = 1000  # above the sweep's own, and clear of those of search.repeats


def joint_state(runs: Sequence[Run]) -> State:
    """Return the state of a group of runs, which is complete only if they all are."""
    states = {run.state for run in runs}
    order: list[State] = ["running", "failed", "paused"]
    return next((state for state in order if state in states), "complete")


def first_error(runs: Sequence[Run]) -> str | None:
    return next((run.error for run in runs if run.error), None)


@dataclass(frozen=True)
class Finalist:
    """One of the search's best trials, with its run on each fresh seed."""

    trial: Trial
    runs: list[FinalistRun]

    @property
    def state(self) -> State:
        return joint_state(self.runs)

    def mean(self, metric: str) -> float:
        return statistics.fmean(run.metrics[metric] for run in self.runs)


@dataclass(frozen=True)
class Comparison:
    """One probe of `finalists.compare`, on each seed."""

    pretrained: list[ComparisonRun]
    untrained: list[ComparisonRun]


@dataclass(frozen=True)
class Finals:
    """All runs of the finals that can be planned so far. Those that have not been started are `running` too."""

    finalists: list[Finalist]  # best first
    winner: Finalist | None  # once all have finished. A setting that failed or was cut on a seed cannot win
    tests: list[WinnerTest]
    untrained: list[UntrainedRun]
    comparisons: list[Comparison]

    @property
    def are_cut(self) -> bool:
        """Whether they have ended for lack of time, without a winner."""
        states = {finalist.state for finalist in self.finalists}
        return "paused" in states and not states & {"running", "complete"}

    @property
    def runs(self) -> list[Run]:
        compared = (run for each in self.comparisons for run in (*each.pretrained, *each.untrained))
        return [*(run for each in self.finalists for run in each.runs), *self.tests, *self.untrained, *compared]

    def means(self, metric: str) -> dict[int, float]:
        """Return the mean of each finalist that has had all its seeds, by its trial's number and best first."""
        return {each.trial.number: each.mean(metric) for each in self.finalists if each.state == "complete"}


def standings(trials: list[Trial], finals: Finals, metric: str) -> list[Trial]:
    """Return the one ranking that is shown: the survivor, the finalists once they have a winner, then the search's."""
    places = {number: place for place, number in enumerate(finals.means(metric) if finals.winner else ())}
    survivor = survivor_in(trials)
    leader = survivor if survivor and survivor.state != "failed" else None
    return sorted(ranked(trials, metric), key=lambda each: (each is not leader, places.get(each.number, len(places))))


def finals_of(records: Records, trials: list[Trial]) -> Finals:
    plan, metric = records.spec.finalists, records.spec.metric
    if plan is None:
        return Finals([], None, [], [], [])
    seeds = [records.spec.fixed["seed"] + FIRST_SEED + index for index in range(plan.seeds)]

    def runs_of[Kind: Run](kind: type[Kind], like: Run, **more: Any) -> list[Kind]:
        planned = (kind(number=like.number, params=like.params, seed=seed, **more) for seed in seeds)
        return [records.stored(run) or run for run in planned]

    # A finalist stays one when a longer search finds others, since leaving it out would depend on its luck.
    earlier, is_over = records.finalist_numbers(), survivor_in(trials) is not None
    in_order = ranked(trials, metric)
    best = [] if is_over else [trial for trial in in_order if trial.state == "complete"][: plan.top]
    chosen = [Finalist(each, runs_of(FinalistRun, each)) for each in in_order if each in best or each.number in earlier]
    finalists = sorted(
        (each for each in chosen if is_over or each.trial in best or any(run.scores for run in each.runs)),
        key=lambda finalist: -finalist.mean(metric) if finalist.state == "complete" else 1,
    )
    if not finalists or finalists[0].state != "complete" or any(each.state == "running" for each in finalists):
        return Finals(finalists, None, [], [], [])
    if records.spec.survivor:  # which alone is scored on test
        return Finals(finalists, finalists[0], [], [], [])
    winner, baseline = finalists[0].trial, planned_baseline(finalists[0].trial)
    comparisons = [
        Comparison(runs_of(ComparisonRun, winner, probe=probe), runs_of(ComparisonRun, baseline, probe=probe))
        for probe in plan.compare
    ]
    return Finals(finalists, finalists[0], runs_of(WinnerTest, winner), runs_of(UntrainedRun, baseline), comparisons)
