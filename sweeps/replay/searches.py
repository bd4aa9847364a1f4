"""Searches run again on a recorded grid, by the sampler and the pruner that real sweeps use."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from graphter.config import settings
from graphter.config.settings import Tree
from graphter.config.tree import resolved_config
from graphter.errors import InputError
from graphter.runtime.reporter import Reporter
from sweeps.config.loading import PRESETS
from sweeps.config.sections import MAX_TRIALS, Search
from sweeps.config.spec import Spec
from sweeps.records import Sweep, Trial
from sweeps.replay.grid import Recorded
from sweeps.search.pruners import probe_epochs
from sweeps.search.samplers import propose
from sweeps.search.scheduler import next_state
from sweeps.uncertainty import Estimate, estimate

SEARCHES = {"random": ("random", "none"), "random with ASHA": ("random", "asha"), "TPE with ASHA": ("tpe", "asha")}
BUDGETS = (0.125, 0.25, 0.5)  # shares of the exhaustive search's time
CLOSE = 0.005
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
    """Return the sweep's spec as if it had been run with another search. `changes` holds `FREE_KEYS`, for ASHA."""
    if other := sorted(settings.flat(changes).keys() - set(FREE_KEYS)):
        raise InputError(f"A replay cannot change {other[0]}. It takes only {' and '.join(FREE_KEYS)}.")
    tree = sweep.spec.model_dump()
    search = tree["search"] | {"sampler": sampler, "pruner": pruner, "rungs": None, "start_from": []}
    search["trials"] = MAX_TRIALS  # only the budget ends a replay
    search = settings.validated(Search, search | (changes.get("search", {}) if pruner == "asha" else {}), "search.")
    return Spec.model_validate(tree | {"search": search, "fixed": tree["fixed"] | {"seed": seed}})


def asha_epochs(sweep: Sweep, training_shapes: int, changes: Tree) -> list[int]:
    epochs = probe_epochs(searching(sweep, "tpe", "asha", 0, changes), training_shapes)
    if missing := sorted(set(epochs) - set(sweep.probe_epochs)):
        raise InputError(
            f"ASHA would prune after epoch {missing[0]}, but the trials were scored after epochs "
            f"{settings.spelled(sweep.probe_epochs)}. Set search.rungs and search.grace_steps to fit those."
        )
    return epochs


def best_on_validation(grid: list[Recorded], metric: str) -> Recorded:
    return max(grid, key=lambda each: each.trial.metrics[metric])


def completions(spec: Spec, grid: list[Recorded], epochs: list[int], budget: float) -> Iterator[tuple[float, Recorded]]:
    """Yield each trial that one search completes, one at a time, with the seconds spent by then."""
    known = {spec.experiment(each.trial.params): each for each in grid}
    trials: list[Trial] = []
    spent = 0.0
    while spent < budget and (params := propose(spec, trials)) is not None:
        found = known[spec.experiment(params)]
        trial = Trial(number=len(trials), params=params)
        for score in (score for score in found.trial.scores if score.epoch in epochs):
            trial = trial.model_copy(update={"scores": (*trial.scores, score)})
            if (state := next_state(spec, trial, epochs[-1], lambda: trials)) != "running":
                trial = trial.model_copy(update={"state": state})
                break
        trials.append(trial)
        spent += found.seconds(trial.scores[-1].epoch, len(trial.scores))
        if trial.state == "complete":
            yield spent, found


def compare_searches(
    sweep: Sweep, grid: list[Recorded], asha: list[int], changes: Tree, times: int, reporter: Reporter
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
        epochs, replays = asha if pruner == "asha" else [last], []
        for seed in range(times):
            replayed = searching(sweep, sampler, pruner, seed, changes)
            replays.append(list(completions(replayed, grid, epochs, max(BUDGETS) * total)))
            reporter.progress(f"replaying {name}", seed + 1, times)
        for budget in BUDGETS:
            # Like a real sweep, a search finishes its first trial whatever the budget.
            in_time = (
                [found for place, (spent, found) in enumerate(replay) if not place or spent <= budget * total]
                for replay in replays
            )
            rows.append(row(name, budget, [best_on_validation(found, spec.metric) for found in in_time]))
    return rows


def _papers_setting(spec: Spec, grid: list[Recorded]) -> Recorded | None:
    """Return the trial with the paper's transformation, if there is exactly one."""
    moves = settings.read_file(PRESETS / "paper-classification.yaml")["transform"]
    paper = resolved_config({"transform": moves}, {"transform.standardise": spec.config().transform.standardise})
    found = [each for each in grid if spec.config(each.trial.params).transform == paper.transform]
    return found[0] if len(found) == 1 else None
