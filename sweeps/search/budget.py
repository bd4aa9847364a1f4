"""Sharing a deadline out among a sweep's stages. All times are seconds on the sweep's clock."""

import heapq
import math
from collections.abc import Iterable
from typing import Any

from graphter.errors import InputError
from sweeps.analysis.ranking import RUNNERS_UP
from sweeps.config.spec import Spec
from sweeps.records.timetable import Costs, Timetable

# What no step can foretell: starting Ray and a worker, and Ray Train's workers; then Ray's end, MLflow and the report.
STARTING_SECONDS, STARTING_TRAIN_SECONDS, CLOSING_SECONDS = 12.0, 15.0, 7.0
SEARCH_SHARE = 1 / 3  # at most, if a survivor can use the rest
_FINALS_SLACK = 1.25  # a finalist that is cut has been trained in vain
_MARGIN, _SECONDS_FOR_A_MODEL = 0.005, 0.15


def basis_of(spec: Spec) -> dict[str, Any]:
    """Return the settings whose change calls for a new timetable."""
    tree = spec.model_dump(mode="json", include={"finalists", "survivor", "resources"})
    own = {key: spec.fixed[key] for key in ("device", "pretrain.epochs")}
    return {"budget": spec.deadline, "trials": spec.trial_limit, **own, **tree}


def usable_seconds(spec: Spec, now: float) -> float:
    """Return the time for which runs can be under way, if Ray is started `now`."""
    return _end(spec) - now - _starting(spec)


def lay_out(spec: Spec, costs: Costs, now: float, at_once: int) -> Timetable:
    """Share out what is left of the deadline, for a sweep that has `at_once` runs under way at a time."""
    began, end, usable = now + _starting(spec), _end(spec), usable_seconds(spec, now)
    finals_end = end - _last_seconds(spec, costs)
    room = usable * (SEARCH_SHARE if spec.stretches else 1 / 2)
    tops = range(1, min(spec.finalists.top, spec.trial_limit) + 1) if spec.finalists else ()
    needs = [
        _FINALS_SLACK * finals_seconds(spec, costs, top, at_once, compares=compares)
        for top in tops
        for compares in (False, True)
    ]
    finals = max((need for need in needs if need <= room), default=0)
    if spec.stretches:
        finals_end = min(finals_end, began + usable * SEARCH_SHARE + finals)
    search = finals_end - finals
    return Timetable(
        basis=basis_of(spec),
        costs=costs,
        at_once=at_once,
        began=began,
        new_trials=last_start(spec, costs, began, search),
        search=search,
        finals=finals_end,
        end=end,
    )


def last_start(spec: Spec, costs: Costs, began: float, end: float) -> float:
    """Return when a search that is over at `end` stops starting trials. Halving then takes its leaders to the top."""
    whole_trial = spec.repeats * (spec.fixed["pretrain.epochs"] * costs.epoch + 2 * costs.probe)
    return end - max(2 * costs.probe, min(whole_trial, (end - began) / 4) * spec.pauses)


def least_budget(spec: Spec, costs: Costs, now: float) -> float:
    """Return the budget in which one run can train for a moment and be scored, with all that follows it."""
    scored = costs.probe * spec.has_trials
    return (now + _starting(spec) + scored + _last_seconds(spec, costs) + closing_seconds(spec) + 2) / (1 - _MARGIN)


def enough(spec: Spec, costs: Costs, now: float) -> str:
    """Spell a budget that is safely above the least, since timings vary."""
    seconds = now + 1.25 * (least_budget(spec, costs, now) - now) + 3
    return (
        f"search.time_budget={5 * math.ceil(seconds / 5)}s"
        if seconds < 300
        else f"search.time_budget={math.ceil(seconds / 60)}m"
    )


def require_enough(spec: Spec, costs: Costs, now: float) -> None:
    """Refuse a deadline that is too near for anything, and name one that would do."""
    if spec.deadline and spec.deadline < least_budget(spec, costs, now):
        raise InputError(
            f"search.time_budget={spec.deadline:g}s is too small to start, train a model, score it and register it. "
            f"Give at least {enough(spec, costs, now)}."
        )


def finals_seconds(spec: Spec, costs: Costs, top: int, at_once: int, stops: int = 1, compares: bool = True) -> float:
    """Return the time of finals among `top` settings, whose runs are each probed at `stops` epochs."""
    if not spec.finalists:
        return 0
    finalists = [finalist_seconds(spec, costs, stops)] * spec.finalists.seeds * top
    return makespan(finalists, at_once) + tests_seconds(spec, costs, at_once, compares)


def finalist_seconds(spec: Spec, costs: Costs, stops: int = 1) -> float:
    return spec.fixed["pretrain.epochs"] * costs.epoch + stops * costs.finalist_probe + costs.on_val


def tests_seconds(spec: Spec, costs: Costs, at_once: int, compares: bool) -> float:
    """Return the time of what follows the choice of a winner. A survivor takes the place of all that."""
    if not spec.finalists or spec.survivor:
        return 0
    untrained = costs.finalist_probe + costs.on_val + costs.on_test
    runs = [costs.on_test, untrained, *(2 * costs.comparisons if compares else ())]
    return makespan((seconds for seconds in runs for _ in range(spec.finalists.seeds)), at_once)


def makespan(runs: Iterable[float], at_once: int, last_start: float | None = None) -> float:
    """Return when the last run ends, if each starts once a place is free, and none after `last_start`."""
    free = [0.0] * at_once
    for seconds in runs:
        if last_start is None or free[0] < last_start:
            heapq.heapreplace(free, free[0] + seconds)
    return max(free)


def closing_seconds(spec: Spec) -> float:
    """Return the time from the last run's end to the command's. It grows with the trials that get a model in MLflow."""
    complete = min(RUNNERS_UP, spec.trial_limit) // (3 if spec.prunes else 1)
    return CLOSING_SECONDS + _SECONDS_FOR_A_MODEL * max(0, complete - 1)


def _starting(spec: Spec) -> float:
    return STARTING_SECONDS + STARTING_TRAIN_SECONDS * spec.is_under_train(spec.resources.workers)


def _end(spec: Spec) -> float:
    return (spec.deadline or math.inf) * (1 - _MARGIN) - closing_seconds(spec)


def _last_seconds(spec: Spec, costs: Costs) -> float:
    """Return the time of the untrained baseline, and of the survivor's head."""
    return costs.survivor_probe * (1 + spec.labelled) if spec.survivor else spec.repeats * costs.probe
