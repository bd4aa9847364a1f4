"""After the search: its best settings again on fresh seeds, and only then the test split, for the winner alone."""

import statistics
import time
from dataclasses import dataclass

from graphter.config.settings import Tree
from sweeps.records import Role, Sweep, Trial

FIRST_SEED = 1000  # above the sweep's own, and clear of those of search.repeats


def joint_state(runs: list[Trial]) -> str:
    return next(state for state in ("running", "failed", "complete") if any(run.state == state for run in runs))


@dataclass(frozen=True)
class Finalist:
    trial: Trial  # of the search
    runs: list[Trial]  # one for each seed

    @property
    def state(self) -> str:
        return joint_state(self.runs)

    def mean(self, metric: str) -> float:
        return statistics.fmean(run.metrics[metric] for run in self.runs)


@dataclass(frozen=True)
class Comparison:
    """One probe of `finalists.compare`, on each seed."""

    pretrained: list[Trial]
    untrained: list[Trial]


@dataclass(frozen=True)
class Finals:
    """Runs that have not been started are here too, in the state `running`."""

    finalists: list[Finalist]  # best first
    winner: Finalist | None  # once all have finished. A setting that failed on a seed cannot win
    tests: list[Trial]  # of the winner's models
    untrained: list[Trial]  # its network, probe and seeds, without pretraining
    comparisons: list[Comparison]

    @property
    def runs(self) -> list[Trial]:
        compared = (run for each in self.comparisons for run in (*each.pretrained, *each.untrained))
        return [*(run for each in self.finalists for run in each.runs), *self.tests, *self.untrained, *compared]


def finals_of(sweep: Sweep, trials: list[Trial]) -> Finals:
    plan = sweep.spec.finalists
    if plan is None:
        return Finals([], None, [], [], [])
    seeds = [sweep.spec.fixed["seed"] + FIRST_SEED + index for index in range(plan.seeds)]

    def runs_of(trial: Trial, role: Role, probe: Tree | None = None) -> list[Trial]:
        planned = (
            Trial(
                number=trial.number, params=trial.params, role=role, seed=seed, probe=probe or {}, started=time.time()
            )
            for seed in seeds
        )
        return [sweep.stored(run) or run for run in planned]

    # A finalist stays one when a longer search finds others, since leaving it out would depend on its luck.
    earlier = sweep.finalist_numbers()
    complete = [trial for trial in sweep.ranked(trials) if trial.state == "complete"]
    chosen = [trial for place, trial in enumerate(complete) if place < plan.top or trial.number in earlier]
    finalists = sorted(
        (Finalist(trial, runs_of(trial, "finalist")) for trial in chosen),
        key=lambda finalist: -finalist.mean(sweep.spec.metric) if finalist.state == "complete" else 1,
    )
    if not finalists or finalists[0].state != "complete" or any(each.state == "running" for each in finalists):
        return Finals(finalists, None, [], [], [])
    winner, baseline = finalists[0], sweep.new_baseline(finalists[0].trial)
    comparisons = [
        Comparison(runs_of(winner.trial, "comparison", probe), runs_of(baseline, "comparison", probe))
        for probe in plan.compare
    ]
    return Finals(finalists, winner, runs_of(winner.trial, "test"), runs_of(baseline, "untrained"), comparisons)
