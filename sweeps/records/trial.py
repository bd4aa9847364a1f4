"""A trial's record: its setting, its part in the sweep, and its scores."""

import time
from typing import Any, Literal

from pydantic import Field

from graphter.config.settings import Section
from sweeps.config.space import Params, setting

State = Literal["running", "complete", "pruned", "failed"]
Role = Literal["finalist", "test", "untrained", "comparison"]


class Score(Section):
    epoch: int
    metrics: dict[str, float]  # means, if the trial is repeated on several seeds
    intervals: dict[str, float] = Field(default_factory=dict)  # then also the half-width of each one's 95% interval,
    repeats: list[dict[str, float]] = Field(default_factory=list)  # and each seed's own metrics
    time: float


def mean_score(epoch: int, repeats: list[dict[str, float]]) -> Score:
    """The mean over seeds, with the half-width of Student's 95% interval when there are several."""
    if len(repeats) == 1:
        return Score(epoch=epoch, metrics=repeats[0], time=time.time())
    from sweeps.uncertainty import over_seeds  # SciPy would slow down every `status`

    found = {name: over_seeds([metrics[name] for metrics in repeats]) for name in repeats[0]}
    return Score(
        epoch=epoch,
        metrics={name: each.mean for name, each in found.items()},
        intervals={name: each.interval for name, each in found.items()},
        repeats=repeats,
        time=time.time(),
    )


class Trial(Section):
    """A trial of the search, or the probe of an untrained encoder (a baseline, which has no number).

    With a `role`, it is one `seed` of the finals: that trial retrained, its model on test, that baseline, or
    one of `finalists.compare`'s probes of either.
    """

    number: int | None
    params: Params
    role: Role | None = None
    seed: int | None = None
    probe: dict[str, Any] = Field(default_factory=dict)  # a comparison's
    started: float
    state: State = "running"
    scores: tuple[Score, ...] = ()
    ended: float | None = None
    error: str | None = None
    imported_from: str | None = None  # the earlier sweep's name, and the key there

    @property
    def key(self) -> str:
        """Its folder within the sweep."""
        if self.role == "comparison":
            return f"{self.source.key}/compare-{'-'.join(f'{key}={value}' for key, value in self.probe.items())}"
        if self.number is None:
            network = (f"{key}={value}" for key, value in sorted(self.params.items()))
            return "-".join(["baselines/untrained", *network, *([f"seed={self.seed}"] if self.role else [])])
        if self.role is None:
            return f"trials/{self.number:04d}"
        return f"finalists/{self.number:04d}/seed-{self.seed}" + ("/test" if self.role == "test" else "")

    @property
    def title(self) -> str:
        if self.role is None:
            return "untrained baseline" if self.number is None else f"trial {self.number}"
        name = "untrained" if self.number is None else f"finalist {self.number}"
        detail = {"test": ", on test", "comparison": f", {setting(self.probe)}"}.get(self.role, "")
        return f"{name}, seed {self.seed}{detail}"

    @property
    def pretrains(self) -> bool:
        return self.number is not None and self.role in (None, "finalist")

    @property
    def source(self) -> "Trial":
        """The run of the finals whose encoder a test or a comparison uses."""
        return self.model_copy(update={"role": "untrained" if self.number is None else "finalist", "probe": {}})

    @property
    def metrics(self) -> dict[str, float]:
        return self.scores[-1].metrics if self.scores else {}

    @property
    def intervals(self) -> dict[str, float]:
        return self.scores[-1].intervals if self.scores else {}

    def finished(self, state: State, error: str | None = None) -> "Trial":
        return self.model_copy(update={"state": state, "ended": time.time(), "error": error})
