"""The sweep's folder: the one record, from which Optuna's study, ASHA's rungs and MLflow are rebuilt."""

import textwrap
import time
import traceback
import uuid
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import Field

from graphter import settings
from graphter.errors import InputError, RunError
from graphter.settings import Section
from graphter.storage import Format, Location, entries, write_atomically
from sweeps.space import Params
from sweeps.spec import Spec

_SWEEP = Format("graphter.sweep", 1)
_TRIAL = Format("graphter.trial", 1)
_REGISTRATION = Format("graphter.registration", 1)
_CLOCK = Format("graphter.clock", 1)
_WORKERS = Format("graphter.workers", 1)
_CLOCK_FILE, _WORKERS_FILE = "clock.json", "workers.json"
_SWEEP_FILE, _TRIAL_FILE, _REGISTRATION_FILE = "sweep.json", "trial.json", "registration.json"

# A moved source or encoder is recognised by its fingerprint.
_MAY_CHANGE = ("search.trials", "search.time_budget", "resources", "device", "data.source", "encoder")

State = Literal["running", "complete", "pruned", "failed"]


class Score(Section):
    epoch: int
    metrics: dict[str, float]  # means, if the trial is repeated on several seeds
    intervals: dict[str, float] = Field(default_factory=dict)  # then also the half-width of each one's 95% interval,
    repeats: list[dict[str, float]] = Field(default_factory=list)  # and each seed's own metrics
    time: float


class Trial(Section):
    """A trial of the search, or the probe of an untrained encoder (a baseline, which has no number)."""

    number: int | None
    params: Params
    started: float
    state: State = "running"
    scores: tuple[Score, ...] = ()
    ended: float | None = None
    error: str | None = None

    @property
    def key(self) -> str:
        """Its folder within the sweep."""
        if self.number is not None:
            return f"trials/{self.number:04d}"
        return "-".join(["baselines/untrained", *(f"{key}={value}" for key, value in sorted(self.params.items()))])

    @property
    def title(self) -> str:
        return "untrained baseline" if self.number is None else f"trial {self.number}"

    @property
    def metrics(self) -> dict[str, float]:
        return self.scores[-1].metrics if self.scores else {}

    @property
    def intervals(self) -> dict[str, float]:
        return self.scores[-1].intervals if self.scores else {}

    def finished(self, state: State, error: str | None = None) -> "Trial":
        return self.model_copy(update={"state": state, "ended": time.time(), "error": error})


class Registration(Section):
    """Where the best encoder was last registered."""

    trial: int
    model_uri: str
    tracking_uri: str  # without credentials


@dataclass(frozen=True)
class Sweep:
    path: Location
    id: str
    created: float
    spec: Spec
    inputs: dict[str, str]  # fingerprints of the data, and of the encoder when the sweep only probes
    data: dict[str, Any]  # as `graphter data info` describes it
    probe_epochs: list[int]  # ASHA's rungs, then the last epoch
    # Only `run --retry-failed` changes a finished record, before its trials start. So each is read once.
    _finished: dict[str, Trial] = field(default_factory=dict, compare=False, repr=False)

    @classmethod
    def begin(
        cls, path: Location, spec: Spec, inputs: dict[str, str], data: dict[str, Any], probe_epochs: list[int]
    ) -> "Sweep":
        """Start the sweep at `path`, or continue the one that is there if its trials compare with new ones."""
        if (path / _SWEEP_FILE).exists():
            saved = cls.open(path)
            changes = settings.differences(saved.spec.as_written(), spec.as_written(), _MAY_CHANGE)
            changes = changes or settings.changed_inputs(saved.inputs, inputs)
            if changes:
                raise InputError(
                    f"{path} holds a sweep with other settings: {changes}. "
                    "Repeat its settings to continue it, or start another with name=NEW."
                )
            sweep = cls(path, saved.id, saved.created, spec, inputs, data, saved.probe_epochs)
        else:
            if any(not entry.name.startswith(".") for entry in entries(path)):
                raise InputError(f"{path} holds files that are not a sweep's. Use another name= or --storage.")
            sweep = cls(path, uuid.uuid4().hex, time.time(), spec, inputs, data, probe_epochs)
        content = {key: value for key, value in vars(sweep).items() if key not in ("path", "_finished")}
        _SWEEP.write_json(path / _SWEEP_FILE, {**content, "spec": spec.model_dump()})
        return sweep

    @classmethod
    def open(cls, path: Location) -> "Sweep":
        content = _SWEEP.read_json(path / _SWEEP_FILE)
        return cls(path, **{**content, "spec": Spec.model_validate(content["spec"])})

    @classmethod
    def find(cls, storage: Location, name: str | None) -> "Sweep":
        """The sweep with that name, or else the one that was run last."""
        paths = sweeps_in(storage)
        if not paths:
            raise InputError(f"{storage} holds no sweep. Name its folder with --storage, or run one first.")
        names = [path.name for path in paths]
        if name is not None and name not in names:
            raise InputError(f"{storage} holds no sweep named {name}. It has: {', '.join(sorted(names))}.")
        return cls.open(storage / name if name else paths[-1])

    @property
    def log(self) -> Location:
        return self.path / "ray.log"

    def folder(self, trial: Trial) -> Location:
        return self.path / trial.key

    def repeat_folders(self, trial: Trial) -> list[Location]:
        """A run's folder for each seed. The first is the trial's own, and its encoder stands for the trial."""
        return [self.folder(trial), *(self.folder(trial) / f"repeat-{n}" for n in range(1, self.spec.repeats))]

    def is_last(self, trial: Trial, epoch: int) -> bool:
        return trial.number is None or epoch == self.probe_epochs[-1]

    def trials(self) -> list[Trial]:
        trials = []
        for folder in entries(self.path / "trials"):
            with suppress(FileNotFoundError, NotADirectoryError):
                trials.append(self.read(f"trials/{folder.name}"))
        return trials

    def read(self, key: str) -> Trial:
        trial = self._finished.get(key) or Trial.model_validate(_TRIAL.read_json(self.path / key / _TRIAL_FILE))
        if trial.state != "running":
            self._finished[key] = trial
        return trial

    def write(self, trial: Trial) -> Trial:
        self.folder(trial).mkdir(parents=True, exist_ok=True)
        _TRIAL.write_json(self.folder(trial) / _TRIAL_FILE, trial.model_dump())
        self._finished.pop(trial.key, None)
        return trial

    def record_failure(self, key: str, error: Exception) -> None:
        trial = self.read(key)
        if trial.state != "running":  # its result was recorded before something else went wrong
            return
        write_atomically(self.folder(trial) / "error.txt", "".join(traceback.format_exception(error)))
        message = str(error) if isinstance(error, InputError | RunError) else f"{type(error).__name__}: {error}"
        self.write(trial.finished("failed", textwrap.shorten(message, 500)))

    def starts(self, trial: Trial) -> list[dict[str, Any]]:
        """Each time that the trial was started or resumed: when, and where its workers ran."""
        path = self.folder(trial) / _WORKERS_FILE
        return _WORKERS.read_json(path)["starts"] if path.is_file() else []

    def record_start(self, trial: Trial, workers: list[dict[str, Any]]) -> None:
        starts = [*self.starts(trial), {"time": time.time(), "workers": workers}]
        _WORKERS.write_json(self.folder(trial) / _WORKERS_FILE, {"starts": starts})

    def seconds_spent(self) -> float:
        """For how long drivers have been running trials, in all."""
        path = self.path / _CLOCK_FILE
        return _CLOCK.read_json(path)["seconds"] if path.is_file() else 0.0

    def write_seconds_spent(self, seconds: float) -> None:
        _CLOCK.write_json(self.path / _CLOCK_FILE, {"seconds": seconds})

    def ranked(self, trials: list[Trial]) -> list[Trial]:
        """Best first. A score counts only against those of trials that got as far."""

        def standing(trial: Trial) -> tuple[int, int, float]:
            group = ("complete", "running", "pruned", "failed").index(trial.state)
            return group, -len(trial.scores), -trial.metrics.get(self.spec.metric, 0)

        return sorted(trials, key=standing)

    def best(self, trials: list[Trial]) -> Trial | None:
        return next((trial for trial in self.ranked(trials) if trial.state == "complete"), None)

    def new_baseline(self, best: Trial) -> Trial:
        network = {key: value for key, value in best.params.items() if key.startswith("model.")}
        return Trial(number=None, params=network, started=time.time())

    def baseline(self, best: Trial | None) -> Trial | None:
        """The probe of an untrained encoder with the network of `best`, once it has been started."""
        key = best and self.new_baseline(best).key
        return self.read(key) if key and (self.path / key / _TRIAL_FILE).exists() else None

    def registration(self) -> Registration | None:
        path = self.path / _REGISTRATION_FILE
        return Registration.model_validate(_REGISTRATION.read_json(path)) if path.exists() else None

    def write_registration(self, registration: Registration) -> None:
        _REGISTRATION.write_json(self.path / _REGISTRATION_FILE, registration.model_dump())


def sweeps_in(storage: Location) -> list[Location]:
    """The sweeps' folders, in the order in which they were last run."""
    last_run = {}
    for folder in entries(storage):
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError):  # such as lost+found
            last_run[folder] = (folder / _SWEEP_FILE).stat().st_mtime
    return sorted(last_run, key=last_run.__getitem__)
