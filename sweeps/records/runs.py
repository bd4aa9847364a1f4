"""The kinds of run in a sweep. Each run has a folder, with a record of its settings, state and scores."""

import hashlib
import time
from typing import Any, ClassVar, Literal, Self
from urllib.parse import quote

from pydantic import Field

from graphter.config.settings import Section
from sweeps.config.space import Params, setting
from sweeps.uncertainty import over_seeds

State = Literal["running", "paused", "complete", "pruned", "failed"]
Cut = Literal["budget", "stop"]  # what ended a run before its last epoch
_LONGEST_NAME = 240  # of a folder


class Score(Section):
    """A run's metrics after some epochs of pretraining."""

    epoch: int
    metrics: dict[str, float]  # means, if the trial is repeated on several seeds
    intervals: dict[str, float] = Field(default_factory=dict)  # then also the half-width of each one's 95% interval,
    repeats: list[dict[str, float]] = Field(default_factory=list)  # and each seed's own metrics
    time: float
    steps: int = 0  # after the whole epochs, if training ended within the next
    at_rung: bool = True  # false if it does not compare with other trials' scores after that epoch
    probe_seconds: float | None = None  # for one seed
    parameters: int | None = None  # of the encoder
    embed_seconds: float | None = None  # for one shape

    @property
    def position(self) -> str:
        return position_of(self.epoch, self.steps)


def position_of(epochs: int, steps: int) -> str:
    """Name how far training has come, such as `3`, or `3+120` after 120 steps of the fourth epoch."""
    return f"{epochs}+{steps}" if steps else str(epochs)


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

    role: ClassVar[str | None] = None  # tells the kinds apart in a stored record
    pretrains: ClassVar[bool] = False
    split: ClassVar[str] = "val"  # that of the score which users are shown
    is_last: ClassVar[bool] = False  # whether it has all the hardware to itself, after the search
    stage: ClassVar[str] = "finals"  # in the account of where a sweep's time went

    number: int | None = None  # of the trial whose settings it pretrains with. None stands for an untrained encoder
    params: Params
    seed: int | None = None  # in the finals. Other runs have the sweep's
    probe: dict[str, Any] = Field(default_factory=dict)  # settings that differ from the finals' probe
    started: float = 0.0  # until it is first written
    state: State = "running"
    scores: tuple[Score, ...] = ()
    ended: float | None = None
    error: str | None = None
    cut: Cut | None = None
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
    def reached(self) -> int:
        """The last of its `scored_epochs` that the run has been scored at, or -1."""
        return max((score.epoch for score in self.scores if score.at_rung), default=-1)

    def score_at(self, rung: int) -> Score | None:
        return next((score for score in self.scores if score.at_rung and score.epoch == rung), None)

    def probe_name(self, position: int | str) -> str:
        """Name the folder of its probe after that much training."""
        return f"probe-{position}"

    @property
    def metrics(self) -> dict[str, float]:
        return self.scores[-1].metrics if self.scores else {}

    @property
    def intervals(self) -> dict[str, float]:
        return self.scores[-1].intervals if self.scores else {}

    def finished(self, state: State, error: str | None = None, cut: Cut | None = None) -> Self:
        return self.model_copy(update={"state": state, "ended": time.time(), "error": error, "cut": cut})

    def resumed(self) -> Self:
        """Return the run as unfinished again, without the score at which it was cut."""
        scores = tuple(score for score in self.scores if score.at_rung)
        return self.model_copy(update={"state": "running", "ended": None, "error": None, "cut": None, "scores": scores})

    def as_record(self) -> dict[str, Any]:
        return {"role": self.role, **self.model_dump()}


class Trial(Run):
    """One setting of the search: pretrained, and scored at each rung until it is complete, paused or pruned."""

    pretrains, stage = True, "search"
    number: int

    @property
    def key(self) -> str:
        return f"trials/{self.number:04d}"

    @property
    def title(self) -> str:
        return f"trial {self.number}"

    def scored_epochs(self, rungs_and_last: list[int], prunes: bool) -> list[int]:
        return rungs_and_last


class Survivor(Trial):
    """The trial that is trained on after the search, and then scored on test. It keeps its folder and its number."""

    role, stage, is_last = "survivor", "stretch", True
    reason: str = ""  # a sentence on why it was chosen

    @classmethod
    def of(cls, trial: Trial, probe: dict[str, Any], reason: str = "") -> "Survivor":
        return cls.model_validate(dict(trial.resumed()) | {"probe": probe, "reason": reason})

    @property
    def reached(self) -> int:
        return max((score.epoch for score in self.scores if not score.at_rung), default=-1)

    def probe_name(self, position: int | str) -> str:
        return f"final-{position}"  # it may have been probed there as a trial, with other settings


class SurvivorBaseline(Run):
    """The survivor's probe on an untrained encoder of its shape, scored on validation and on test."""

    role, stage, is_last = "survivor's baseline", "baseline", True

    @property
    def key(self) -> str:
        return _untrained_key(self.params, "final")

    @property
    def title(self) -> str:
        return "untrained baseline"


class Baseline(Run):
    """The search's probe on an untrained encoder of the best trial's shape."""

    stage = "baseline"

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
    with_roles = (Survivor, SurvivorBaseline, FinalistRun, UntrainedRun, WinnerTest, ComparisonRun)
    kinds: dict[str | None, type[Run]] = {kind.role: kind for kind in (plain, *with_roles)}
    return kinds[record.get("role")].model_validate(record, extra="ignore")


def _untrained_key(params: Params, *more: str) -> str:
    name = "-".join(["untrained", *(f"{key}={quote(str(value), '')}" for key, value in sorted(params.items())), *more])
    return f"baselines/{name if len(name) <= _LONGEST_NAME else hashlib.sha256(name.encode()).hexdigest()}"
