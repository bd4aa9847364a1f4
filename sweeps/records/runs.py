"""The six kinds of run in a sweep. Each run has a folder, with a record of its settings, state and scores."""

import hashlib
import time
from typing import Any, ClassVar, Literal, Self, TypeVar
from urllib.parse import quote

from pydantic import Field

from graphter.config.settings import Section
from sweeps.config.space import Params, setting
from sweeps.uncertainty import over_seeds

State = Literal["running", "complete", "pruned", "failed"]
_LONGEST_NAME = 240  # of a folder


class Score(Section):
    """A run's metrics after some epochs of pretraining."""

    epoch: int
    metrics: dict[str, float]  # means, if the trial is repeated on several seeds
    intervals: dict[str, float] = Field(default_factory=dict)  # then also the half-width of each one's 95% interval,
    repeats: list[dict[str, float]] = Field(default_factory=list)  # and each seed's own metrics
    time: float


def mean_score(epoch: int, repeats: list[dict[str, float]]) -> Score:
    """Average the metrics of seeds, and add the half-width of Student's 95% interval when there are several."""
    if len(repeats) == 1:
        return Score(epoch=epoch, metrics=repeats[0], time=time.time())
    found = {name: over_seeds([metrics[name] for metrics in repeats]) for name in repeats[0]}
    return Score(
        epoch=epoch,
        metrics={name: each.mean for name, each in found.items()},
        intervals={name: each.interval for name, each in found.items()},
        repeats=repeats,
        time=time.time(),
    )


class Run(Section):
    """What the records of all kinds of run have in common."""

    role: ClassVar[str | None] = None  # tells the kinds of the finals apart in a stored record
    pretrains: ClassVar[bool] = False
    split: ClassVar[str] = "val"  # that of the score which users are shown

    number: int | None = None  # of the trial whose settings it pretrains with. None stands for an untrained encoder
    params: Params
    seed: int | None = None  # in the finals. Other runs have the sweep's
    probe: dict[str, Any] = Field(default_factory=dict)  # settings that differ from the finals' probe
    started: float = 0.0  # until it is first written
    state: State = "running"
    scores: tuple[Score, ...] = ()
    ended: float | None = None
    error: str | None = None
    imported_from: str | None = None  # the earlier sweep's name, and the key there

    @property
    def key(self) -> str:
        """The run's folder within the sweep."""
        raise NotImplementedError

    @property
    def title(self) -> str:
        raise NotImplementedError

    def scored_epochs(self, rungs_and_last: list[int], prunes: bool) -> list[int]:
        """Return the epochs after which the run is scored, given the sweep's."""
        return [0] if self.number is None else rungs_and_last[-1:]

    @property
    def metrics(self) -> dict[str, float]:
        return self.scores[-1].metrics if self.scores else {}

    @property
    def intervals(self) -> dict[str, float]:
        return self.scores[-1].intervals if self.scores else {}

    def finished(self, state: State, error: str | None = None) -> Self:
        return self.model_copy(update={"state": state, "ended": time.time(), "error": error})

    def as_record(self) -> dict[str, Any]:
        return {"role": self.role, **self.model_dump()}


Kind = TypeVar("Kind", bound=Run)


class Trial(Run):
    """One setting of the search: pretrained, and scored at each rung until it is complete or pruned."""

    pretrains = True
    number: int

    @property
    def key(self) -> str:
        return f"trials/{self.number:04d}"

    @property
    def title(self) -> str:
        return f"trial {self.number}"

    def scored_epochs(self, rungs_and_last: list[int], prunes: bool) -> list[int]:
        return rungs_and_last


class Baseline(Run):
    """The search's probe on an untrained encoder of the best trial's shape."""

    @property
    def key(self) -> str:
        return _untrained_key(self.params)

    @property
    def title(self) -> str:
        return "untrained baseline"


class FinalistRun(Run):
    """One of the best trials, pretrained again on a fresh seed and scored on validation."""

    role, pretrains = "finalist", True
    number: int

    @property
    def key(self) -> str:
        return f"finalists/{self.number:04d}/seed-{self.seed}"

    @property
    def title(self) -> str:
        return f"finalist {self.number}, seed {self.seed}"

    def scored_epochs(self, rungs_and_last: list[int], prunes: bool) -> list[int]:
        """Stop at the rungs only where those are there to draw curves, since a finalist is never pruned."""
        return rungs_and_last[-1:] if prunes else rungs_and_last


class UntrainedRun(Run):
    """The finals' probe on an untrained encoder of the winner's shape, scored on validation and on test."""

    role = "untrained"

    @property
    def key(self) -> str:
        return _untrained_key(self.params, f"seed={self.seed}")

    @property
    def title(self) -> str:
        return f"untrained, seed {self.seed}"


class WinnerTest(Run):
    """The model of one of the winner's seeds, scored on the test split."""

    role, split = "test", "test"
    number: int

    @property
    def source(self) -> FinalistRun:
        """The run that trained the model."""
        return FinalistRun(number=self.number, params=self.params, seed=self.seed)

    @property
    def key(self) -> str:
        return f"{self.source.key}/test"

    @property
    def title(self) -> str:
        return f"{self.source.title}, on test"


class ComparisonRun(Run):
    """One probe of `finalists.compare`, on the winner's encoder or on an untrained one, scored on the test split."""

    role, split = "comparison", "test"

    @property
    def source(self) -> Run:
        """The run whose encoder is probed."""
        if self.number is None:
            return UntrainedRun(params=self.params, seed=self.seed)
        return FinalistRun(number=self.number, params=self.params, seed=self.seed)

    @property
    def key(self) -> str:
        return f"{self.source.key}/compare-{'-'.join(f'{key}={value}' for key, value in self.probe.items())}"

    @property
    def title(self) -> str:
        return f"{self.source.title}, {setting(self.probe)}"


def run_from(record: dict[str, Any]) -> Run:
    """Make the run of the right kind from the content of its trial.json."""
    plain = Baseline if record["number"] is None else Trial
    kinds = {kind.role: kind for kind in (plain, FinalistRun, UntrainedRun, WinnerTest, ComparisonRun)}
    return kinds[record.get("role")].model_validate(record, extra="ignore")


def _untrained_key(params: Params, *more: str) -> str:
    name = "-".join(["untrained", *(f"{key}={quote(str(value), '')}" for key, value in sorted(params.items())), *more])
    return f"baselines/{name if len(name) <= _LONGEST_NAME else hashlib.sha256(name.encode()).hexdigest()}"
