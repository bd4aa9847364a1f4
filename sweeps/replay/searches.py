"""Searches run again on a recorded grid, by the sampler and the pruner that real sweeps use."""

import statistics
from dataclasses import dataclass, field

import numpy as np

from graphter.config import settings
from graphter.config.settings import Tree
from graphter.config.tree import resolved_config
from graphter.errors import InputError
from graphter.runtime.reporter import Reporter
from sweeps.config.loading import GRACE_STEPS, PRESETS
from sweeps.config.sections import MAX_TRIALS, Search
from sweeps.config.spec import Spec
from sweeps.records import Run, Sweep, Trial
from sweeps.records.timetable import Costs, Timetable
from sweeps.replay.grid import Recorded
from sweeps.search.allowance import Allowance
from sweeps.search.budget import last_start
from sweeps.search.pruners import probe_epochs
from sweeps.search.scheduler import next_run, next_state
from sweeps.uncertainty import Estimate, estimate

SEARCHES = {
    "random": ("random", "none"),
    "random with ASHA": ("random", "asha"),
    "TPE with ASHA": ("tpe", "asha"),
    "TPE with halving": ("tpe", "halving"),
}
BUDGETS = (0.125, 0.25, 0.5)  # shares of the exhaustive search's time
CLOSE = 0.005
_NEVER = 1e12
_SEARCH_ALONE = {"finalists": None, "survivor": None}
FREE_KEYS = ("search.rungs", "search.grace_steps")


@dataclass(frozen=True)
class SearchResult:
    """What one way of searching finds with a share of the exhaustive search's time."""

    search: str
    budget: float
    test: Estimate
    gap: Estimate  # to the exhaustive search's choice
    close: float  # the share of replays that come within `CLOSE` of it


def searching(sweep: Sweep, sampler: str, pruner: str, seed: int, changes: Tree) -> Spec:
    """Return the sweep's spec as if it had been run with another search. `changes` holds `FREE_KEYS`, for a pruner."""
    if other := sorted(settings.flat(changes).keys() - set(FREE_KEYS)):
        raise InputError(f"A replay cannot change {other[0]}. It takes only {' and '.join(FREE_KEYS)}.")
    tree = sweep.spec.model_dump()
    search = tree["search"] | {"sampler": sampler, "pruner": pruner, "rungs": None, "start_from": []}
    search |= {"trials": MAX_TRIALS, "time_budget": None}  # only the replay's own budget ends it
    search["grace_steps"] = search["grace_steps"] if _has_own_grace(sweep.spec) else GRACE_STEPS[pruner]
    search = settings.validated(Search, search | (changes.get("search", {}) if pruner != "none" else {}), "search.")
    return Spec.model_validate(tree | {"search": search, "fixed": tree["fixed"] | {"seed": seed}} | _SEARCH_ALONE)


def _has_own_grace(spec: Spec) -> bool:
    return spec.search is not None and spec.search.grace_steps != GRACE_STEPS[spec.search.pruner]


def rung_epochs(sweep: Sweep, pruner: str, training_shapes: int, changes: Tree) -> list[int]:
    """Return the epochs at which that pruner would have trials scored. Raises InputError if the grid lacks one."""
    epochs = probe_epochs(searching(sweep, "tpe", pruner, 0, changes), training_shapes)
    if missing := sorted(set(epochs) - set(sweep.probe_epochs)):
        raise InputError(
            f"search.pruner={pruner} would decide after epoch {missing[0]}, but the trials were scored after epochs "
            f"{settings.spelled(sweep.probe_epochs)}. Set search.rungs and search.grace_steps to fit those."
        )
    return epochs


def best_on_validation(grid: list[Recorded], metric: str) -> Recorded:
    return max(grid, key=lambda each: each.trial.metrics[metric])


@dataclass
class _Simulated:
    """The records of a search that is only replayed."""

    spec: Spec
    probe_epochs: list[int]
    by_number: dict[int, Trial] = field(default_factory=dict)

    def trials(self) -> list[Trial]:
        return list(self.by_number.values())

    def next_number(self) -> int:
        return len(self.by_number)

    def stored(self, planned: Run) -> None:
        return None

    def finalist_numbers(self) -> set[int]:
        return set()

    def rung_shape_scores(self, trial: Trial, rung: int) -> None:
        return None


def completions(spec: Spec, grid: list[Recorded], epochs: list[int], budget: float) -> list[Recorded]:
    """Return the trials that one search completes within `budget` seconds, one at a time, or else its first."""
    known, records = {spec.experiment(each.trial.params): each for each in grid}, _Simulated(spec, epochs)
    epoch, probe = (statistics.fmean(getattr(each, f"{part}_seconds") for each in grid) for part in ("epoch", "probe"))
    costs, spent, complete = Costs(epoch=epoch, probe=probe), 0.0, list[Recorded]()
    # Trials are never cut here, since the grid has test scores only for whole ones.
    ends: Tree = dict.fromkeys(("search", "finals", "end"), _NEVER)
    new_trials = last_start(spec, costs, 0, min(budget, _NEVER))
    timetable = Timetable(basis={}, costs=costs, at_once=1, began=0, new_trials=new_trials, **ends)
    while isinstance(trial := next_run(records, (), Allowance(spec, spent, timetable)), Trial):
        found = known[spec.experiment(trial.params)]
        while trial.state == "running":
            rung = next(rung for rung in epochs if rung > trial.reached)
            spent += found.seconds(rung - max(0, trial.reached), 1)
            trial = trial.model_copy(update={"scores": (*trial.scores, found.trial.score_at(rung))})
            trial = trial.model_copy(update={"state": next_state(spec, trial, epochs[-1], records.trials)})
        if spent > budget and complete:
            break
        records.by_number[trial.number] = trial
        complete += [found] * (trial.state == "complete")
    return complete


def compare_searches(
    sweep: Sweep, grid: list[Recorded], rungs: dict[str, list[int]], changes: Tree, times: int, reporter: Reporter
) -> list[SearchResult]:
    """Replay each way of searching `times` times, and return a row for each budget."""
    spec, last = sweep.spec, sweep.probe_epochs[-1]
    total, exhaustive = sum(each.seconds(last, 1) for each in grid), best_on_validation(grid, spec.metric)

    def row(name: str, budget: float, choices: list[Recorded]) -> SearchResult:
        table = np.array([choice.test for choice in choices])
        gaps = table - exhaustive.test
        gap = estimate(gaps) if gaps.any() else Estimate(0.0, 0.0)
        return SearchResult(name, budget, estimate(table), gap, float(np.mean(gaps.mean(1) >= -CLOSE)))

    rows = [row("exhaustive", 1.0, [exhaustive])]
    if paper := _papers_setting(spec, grid):
        rows.append(row("the paper's transformation", paper.seconds(last, 1) / total, [paper]))
    for name, (sampler, pruner) in SEARCHES.items():
        choices: dict[float, list[Recorded]] = {budget: [] for budget in BUDGETS}
        for seed in range(times):
            replayed = searching(sweep, sampler, pruner, seed, changes)
            for budget, chosen in choices.items():
                complete = completions(replayed, grid, rungs.get(pruner, [last]), budget * total)
                chosen.append(best_on_validation(complete, spec.metric))
            reporter.progress(f"replaying {name}", seed + 1, times)
        rows += [row(name, budget, chosen) for budget, chosen in choices.items()]
    return rows


def _papers_setting(spec: Spec, grid: list[Recorded]) -> Recorded | None:
    """Return the trial with the paper's transformation, if there is exactly one."""
    moves = settings.read_file(PRESETS / "paper-classification.yaml")["transform"]
    paper = resolved_config({"transform": moves}, {"transform.standardise": spec.config().transform.standardise})
    found = [each for each in grid if spec.config(each.trial.params).transform == paper.transform]
    return found[0] if len(found) == 1 else None
