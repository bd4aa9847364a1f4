"""What `sweeps.run` and `sweeps.load` return. A command's `--json` is made from the same objects."""

from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from graphter.io.results import not_in_json, optional
from graphter.io.storage import Location
from sweeps.analysis.costs import Cost
from sweeps.analysis.paper import PaperTable
from sweeps.config.space import Params
from sweeps.config.spec import Spec
from sweeps.records import Cut, State, Trial
from sweeps.uncertainty import Estimate

if TYPE_CHECKING:
    import optuna
    import pandas


@dataclass(frozen=True, kw_only=True)
class TrialResult:
    """A setting and its scores: those of a trial, or means over the seeds of the finals."""

    number: int | None  # None for an untrained encoder
    params: Params
    state: State
    epochs: int  # of pretraining, so far
    metrics: dict[str, float]
    intervals: dict[str, float]  # half-widths of 95% intervals, for the metrics that have one
    error: str | None
    seeds: list[int | None] | None = optional()  # in the finals
    steps: int | None = optional()  # after the whole epochs, if it was cut within the next
    cut: Cut | None = optional()  # what ended it before its last epoch
    cost: Cost = not_in_json()  # `--json` has these under `costs`, since timings differ between equal sweeps


@dataclass(frozen=True, kw_only=True)
class Best(TrialResult):
    """The survivor, else the winner of the finals, or until there is one of those, the best trial."""

    encoder: Location
    model: Location | None  # the encoder with its probe. There is none without labels
    model_uri: str | None  # these three once it is registered in MLflow
    predictor_uri: str | None
    tracking_uri: str | None
    version_uri: str | None = optional()  # the same model by its version, which stays true if the alias is moved
    unregistered: str | None = optional()  # why it has no address, if it once had one


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """Whether the winner is `better` or `worse` than another model, or `cannot be told apart` from it."""

    trial: int | None = optional()  # the other's number, if it was pretrained
    verdict: str
    metric: str
    difference: float
    interval: float


@dataclass(frozen=True)
class Verdicts:
    """The winner against the second finalist, and against an untrained encoder. Each is None until it is known."""

    runner_up: Verdict | None = None
    untrained: Verdict | None = None


@dataclass(frozen=True)
class CurvePoint:
    """The winner's validation score after some epochs, over its seeds. Epoch 0 is the untrained encoder."""

    epoch: int
    mean: float
    interval: float


@dataclass(frozen=True, kw_only=True)
class ComparisonResult:
    """What pretraining gains on test under one probe of `finalists.compare`. The scores come once it is complete."""

    probe: dict[str, Any]
    then_linear: bool  # whether it is the linear probe of the encoder that this probe finetuned
    state: State
    error: str | None
    pretrained: Estimate | None = optional()
    untrained: Estimate | None = optional()
    gain: Estimate | None = optional()
    verdict: str | None = optional()


@dataclass(frozen=True)
class TimeSpent:
    """Where the time of all the sweep's commands went, in seconds."""

    budget: float | None
    seconds: float
    stages: dict[str, float]
    left: float | None = optional()  # an estimate, while the sweep runs


@dataclass(frozen=True)
class Running:
    """A run that is under way."""

    title: str
    epochs: int | None  # so far, if it pretrains
    last_epoch: int | None  # unless only the deadline ends it


@dataclass(frozen=True, kw_only=True)
class SweepResult:
    """A sweep as it stood when it was read."""

    name: str
    folder: Location
    active: bool  # whether a driver is working on it
    metric: str
    repeats: int
    folds: int
    notes: dict[str, str]  # sentences on how it was scored, by label
    trials: list[TrialResult]  # in the order of their numbers
    ranking: list[int]  # those numbers, from best to worst: the survivor, the finalists, then the others
    best: Best | None
    baseline: TrialResult | None  # an untrained encoder
    finalists: list[TrialResult]
    verdicts: Verdicts
    curve: list[CurvePoint]
    comparisons: list[ComparisonResult]
    time: TimeSpent
    costs: dict[int, Cost]  # by the trial's number
    running: list[Running] = field(default_factory=list)
    survivor: int | None = optional()  # the trial that is trained on, once it has been chosen
    paper: PaperTable | None = optional()
    spec: Spec = not_in_json()
    records: list[Trial] = not_in_json()  # of the trials, with the score at each rung

    @property
    def ranked(self) -> list[TrialResult]:
        """The trials, from best to worst."""
        by_number = {trial.number: trial for trial in self.trials}
        return [by_number[number] for number in self.ranking]

    @property
    def final_scores(self) -> dict[int | None, float]:
        """The finalists' means over their seeds, by the number of their trial."""
        return {each.number: each.metrics[self.metric] for each in self.finalists if each.state == "complete"}

    def rows(self) -> list[dict[str, Any]]:
        """Return a flat mapping for each trial, from best to worst, with the columns of trials.csv."""
        metrics = dict.fromkeys(name for trial in self.ranked for name in trial.metrics)
        finals = self.final_scores
        return [
            {"rank": rank, "trial": trial.number, "state": trial.state, "epochs": trial.epochs}
            | {key: trial.params.get(key) for key in self.spec.space}
            | {name: trial.metrics.get(name) for name in metrics}
            | ({"final_score": finals.get(trial.number)} if finals else {})
            | asdict(trial.cost)
            | {"error": trial.error}
            for rank, trial in enumerate(self.ranked, 1)
        ]

    def dataframe(self) -> "pandas.DataFrame":
        """Return `rows` as a table."""
        import pandas

        return pandas.DataFrame(self.rows())

    @cached_property
    def study(self) -> "optuna.Study":
        """The search as an Optuna study in memory, for Optuna's own plots. Changing it does not change the sweep."""
        from sweeps.analysis.study import study_of

        return study_of(self.spec, self.records)
