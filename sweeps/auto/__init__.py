"""`auto`: turning a budget and whatever the user has set into a whole spec, which then runs like any other."""

import time
from typing import NamedTuple

from graphter.models.predictor import is_fitted_at_once
from graphter.probes.fitting import folds_for
from graphter.runs.pretraining import initial_encoder
from graphter.runs.probing import check_labels
from graphter.runtime.reporter import Reporter
from sweeps.auto import race, screening, sizing
from sweeps.auto.draft import Draft
from sweeps.config.spec import Spec
from sweeps.records.timetable import Costs
from sweeps.search import budget
from sweeps.trial import preflight
from sweeps.trial.timing import Hardware, time_runs


class Settled(NamedTuple):
    """The spec that `auto` has made, and what it has measured on the way."""

    spec: Spec
    costs: Costs
    screening_seconds: float


def settle(spec: Spec, hardware: Hardware, spent: float, reporter: Reporter, screens: bool = True) -> Settled:
    """Choose the sizes, settle what untrained probes can, and plan the race, after `spent` seconds of the budget.

    This runs on a worker like those of the runs. Without `screens`, as in a plan, it only times.
    """
    origin = time.monotonic() - spent

    def usable_seconds() -> float:
        return budget.usable_seconds(spec, time.monotonic() - origin)

    draft, data = sizing.opened(Draft.of(spec), reporter)
    config = draft.config()
    folds = folds_for(config, data, encoder := initial_encoder(config))
    if data.classes:
        check_labels(config, data, folds > 1 and is_fitted_at_once(config))
    draft = sizing.choose(draft, data, hardware, usable_seconds)

    before = time.monotonic()
    if data.classes and screens:
        draft = screening.screen(draft, data, hardware, usable_seconds(), reporter)
    screened = time.monotonic() - before
    sizes = {"Sizes": sizing.described(draft, data)}
    settled = race.plan(draft, data, hardware, usable_seconds(), folds).spec()
    settled = settled.model_copy(update={"reasons": sizes | settled.reasons})
    last_folds = preflight.survivor_folds(settled, folds, encoder)
    return Settled(settled, time_runs(settled, settled.default or {}, data, hardware, folds, last_folds)[0], screened)
