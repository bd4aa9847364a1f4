"""The record of which model of a sweep is in MLflow's registry."""

from typing import Any

from graphter.config.settings import Section
from sweeps.records.runs import Run, Survivor

ADDRESSES = ("model_uri", "predictor_uri", "tracking_uri", "version_uri", "unregistered")


class Registration(Section):
    """Where the best encoder was last registered."""

    trial: int
    seed: int | None = None  # if it is a finalist's
    epoch: int | None = None
    steps: int = 0
    survivor: bool = False
    model_uri: str | None
    predictor_uri: str | None = None
    tracking_uri: str  # without credentials
    version_uri: str | None = None
    predictor_version_uri: str | None = None
    unregistered: str | None = None  # why there is no `model_uri`

    def is_of(self, run: Run) -> bool:
        """Tell whether what was registered is this run's model as it now is."""
        last, is_that_run = run.scores[-1], (self.trial, self.seed) == (run.number, run.seed)
        is_that_model = (self.epoch, self.steps, self.survivor) == (last.epoch, last.steps, isinstance(run, Survivor))
        return is_that_run and (self.epoch is None or is_that_model)

    def addresses(self) -> dict[str, Any]:
        return self.model_dump(include=set(ADDRESSES))
