"""A sweep's folder: beginning it, finding it, and reading and writing what it holds."""

import textwrap
import time
import traceback
import uuid
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path
from typing import Any, Protocol, cast

from graphter.config import settings
from graphter.config.members import PLUGIN_INPUT
from graphter.config.tree import PLACES, as_probed
from graphter.errors import DamagedError, InputError, RunError
from graphter.io.storage import Format, Location, entries, report_damage, write_atomically
from sweeps.config.spec import SETTLED, Spec
from sweeps.records import recovery
from sweeps.records.reading import as_a, read_if_whole, read_record
from sweeps.records.registration import Registration
from sweeps.records.runs import Run, Survivor, SurvivorBaseline, Trial, run_from

_SWEEP = Format("graphter.sweep", 3)
_TRIAL = Format("graphter.trial", 1)
_REGISTRATION = Format("graphter.registration", 2)
_WORKERS = Format("graphter.workers", 1)
_SHAPES = Format("graphter.shapes", 1)
_COUNTER, _COUNTER_FILE = Format("graphter.counter", 1), "counter.json"
_FACTS = ("id", "created", "inputs", "data", "probe_epochs", "folds")
_WORKERS_FILE, _SHAPES_FILE = "workers.json", "shapes.json"
_SWEEP_FILE, _TRIAL_FILE, _REGISTRATION_FILE = "sweep.json", "trial.json", "registration.json"
PICTURE_FILE = "picture.png"
AFTER_FINETUNING = "test, linear probe"  # among the shapes' scores of a comparison that finetunes
REPORT_FILES = ("report.html", "trials.csv")

_LISTING_SECONDS = 300.0
_RECOVERED = "It is made anew from the other files there; `run` redoes whatever they do not tell."
_MAY_CHANGE = (
    "search.trials",
    "search.time_budget",
    "search.deadline",
    "search.start_from",
    "registry",
    "resources",
    "device",
    "encoder",
    *PLACES,
)


class Records(Protocol):
    """All that a decision may know of a sweep. It can only be read, and a simulation can stand in for it."""

    @property
    def spec(self) -> Spec: ...
    @property
    def probe_epochs(self) -> list[int]: ...
    def trials(self) -> list[Trial]: ...
    def stored[Kind: Run](self, planned: Kind) -> Kind | None: ...
    def finalist_numbers(self) -> set[int]: ...
    def rung_shape_scores(self, trial: Trial, rung: int) -> list[float] | None: ...
    def next_number(self) -> int: ...


@dataclass(frozen=True)
class Sweep:
    """One sweep's folder. Its methods read and write the records there, and decide nothing."""

    path: Location
    id: str
    created: float
    spec: Spec
    inputs: dict[str, str]  # fingerprints of the data, the plug-ins, and the encoder if the sweep only probes
    data: dict[str, Any]  # as `graphter data info` describes it
    probe_epochs: list[int]  # the rungs, then the last epoch
    folds: int = 1  # of the linear probes' cross-validation. It is settled once, so that all trials compare
    # Only the driver changes the record of a run that is not running, so that is read once for each of its writes.
    _known: dict[str, tuple[int, Run]] = field(default_factory=dict, compare=False, repr=False)
    _writes: Counter[str] = field(default_factory=Counter, compare=False, repr=False)
    _listings: list[tuple[float, list[str]]] = field(default_factory=list, compare=False, repr=False)  # the last one

    @classmethod
    def begin(
        cls,
        path: Location,
        spec: Spec,
        inputs: dict[str, str],
        data: dict[str, Any],
        probe_epochs: list[int],
        folds: int = 1,
    ) -> "Sweep":
        """Start the sweep at `path`, or continue the one that is there if its trials compare with new ones."""
        spec = cls.settled(path, spec, data)
        if cls.is_at(path):
            saved = cls.open(path)
            trains_on = saved.spec.can_train_on and probe_epochs[-1] > saved.probe_epochs[-1]
            has_survivor = bool(saved.spec.survivor) and any(isinstance(each, Survivor) for each in saved.trials())
            free = (*_MAY_CHANGE, *["pretrain.epochs"] * trains_on)
            free += ("survivor.epochs",) if has_survivor else ("survivor", *saved._free_finalist_keys(spec))
            changes = settings.differences(saved.spec.as_written(), spec.as_written(), free)
            changes = changes or saved.changed_inputs(inputs)
            if changes:
                raise InputError(
                    f"{path} holds a sweep with other settings: {changes}. "
                    "Leave those out to continue it, or start another with name=NEW."
                )
            # The old end becomes a rung. Once there is a survivor, no other trial goes further.
            epochs = saved.probe_epochs + probe_epochs[-1:] * (trains_on and not has_survivor)
            sweep = cls(path, saved.id, saved.created, spec, saved.inputs | inputs, data, epochs, saved.folds)
        else:
            if any(not entry.name.startswith(".") for entry in entries(path)):
                raise InputError(f"{path} holds files that are not a sweep's. Use another name= or --storage.")
            sweep = cls(path, uuid.uuid4().hex, time.time(), spec, inputs, data, probe_epochs, folds)
        added = _SWEEP.read_json(path / _SWEEP_FILE) if cls.is_at(path) else {}  # perhaps by a later release
        _SWEEP.write_json(
            path / _SWEEP_FILE, added | {key: getattr(sweep, key) for key in _FACTS} | {"spec": spec.model_dump()}
        )
        if not added:
            sweep.count_trials(0)
        return sweep

    @classmethod
    def settled(cls, path: Location, spec: Spec, data: dict[str, Any]) -> Spec:
        """Add to a spec what the data decides for it. A sweep that has begun keeps what it decided then."""
        if cls.is_at(path):
            return spec.model_copy(update=cls.open(path).spec.model_dump(include=set(SETTLED)))
        return spec.model_copy(update={key: data[key] for key in SETTLED if key in data})

    def changed_inputs(self, inputs: dict[str, str]) -> str:
        """Say which fingerprints differ from the sweep's. A plug-in that only one side uses is no difference."""
        one_sided = {name for name in self.inputs.keys() ^ inputs.keys() if name.startswith(PLUGIN_INPUT)}
        saved, given = ({name: each[name] for name in each if name not in one_sided} for each in (self.inputs, inputs))
        return settings.changed_inputs(saved, given)

    def _free_finalist_keys(self, spec: Spec) -> tuple[str, ...]:
        """Finals may be added at any time. Once begun they may only grow, or results could be picked afterwards."""
        if not self.finalist_numbers() or not self.spec.finalists:
            return ("finalists",)
        grows = spec.finalists and spec.finalists.seeds >= self.spec.finalists.seeds
        return ("finalists.top", "finalists.compare", *["finalists.seeds"] * bool(grows))

    @staticmethod
    def is_at(path: Location) -> bool:
        return (path / _SWEEP_FILE).is_file()

    @classmethod
    def specs_in(cls, storage: Location) -> Callable[[str], Spec | None]:
        """Return a function that looks up the spec of a sweep in `storage` by its name."""
        return lambda name: cls.open(storage / name).spec if cls.is_at(storage / name) else None

    @classmethod
    def holding(cls, folder: Location) -> "tuple[Sweep, Run] | None":
        """Return the sweep and the run whose folder this is, if it is one."""
        if (folder / _TRIAL_FILE).is_file():
            for depth in (2, 3, 4):
                path = reduce(lambda inner, _: inner.parent, range(depth), folder)
                if cls.is_at(path):
                    return cls.open(path), read_record(_TRIAL, folder / _TRIAL_FILE, run_from)
        return None

    @classmethod
    def open(cls, path: Location) -> "Sweep":
        def read(content: dict[str, Any]) -> Sweep:
            facts = {key: content[key] for key in _FACTS if key in content}
            return cls(path, spec=Spec.from_record(content["spec"]), **facts)

        return read_record(_SWEEP, path / _SWEEP_FILE, read)

    @classmethod
    def find(cls, storage: Location, name: str | None) -> "Sweep":
        """Open the sweep with that name, or else the one that was run last."""
        paths = sweeps_in(storage)
        if not paths:
            raise InputError(f"{storage} holds no sweep. Name its folder with --storage, or run one first.")
        names = [path.name for path in paths]
        if name is not None and name not in names:
            raise InputError(f"{storage} holds no sweep named {name}. It has: {', '.join(sorted(names))}.")
        return cls.open(storage / name if name else paths[-1])

    @property
    def search_folds(self) -> int:
        """The number of folds behind the search's scores, which is 1 without cross-validation."""
        cross_validates = self.data.get("cross_validates", self.spec.fixed.get("probe.kind") == "linear")
        return self.folds if self.spec.probes and cross_validates else 1

    @property
    def log(self) -> Location:
        return self.path / "ray.log"

    def folder(self, run: Run) -> Location:
        return self.path / run.key

    def probe_folder(self, run: Run, position: int | str) -> Location:
        """Return the folder of the first seed's probe at that epoch, or `Score.position`."""
        in_place = self.spec.encoder and not isinstance(run, Survivor)
        return self.folder(run) if in_place else self.folder(run) / run.probe_name(position)

    def folds_of(self, run: Run) -> int:
        """Return the folds of the run's probe, unless its settings name a number."""
        return self.data["survivor_folds"] if isinstance(run, Survivor | SurvivorBaseline) else self.folds

    def encoder_file(self, run: Run) -> Location:
        """Return the file of the run's encoder as it was last scored."""
        config = self.spec.config(run.params, run.seed, run.probe)
        resized = self.spec.encoder or as_probed(config).data != config.data
        return (self.probe_folder(run, run.scores[-1].position) if resized else self.folder(run)) / "encoder.pt"

    def model_file(self, run: Run) -> Location:
        """Return the file of that encoder together with its probe."""
        return self.probe_folder(run, run.scores[-1].position) / "model.pt"

    def repeat_folders(self, run: Run) -> list[Location]:
        """Return a folder for each of `search.repeats`. The first is the run's own, whose encoder stands for it."""
        repeats = self.spec.repeats if run.role is None else 1
        return [self.folder(run), *(self.folder(run) / f"repeat-{n}" for n in range(1, repeats))]

    def scored_epochs(self, run: Run) -> list[int]:
        if isinstance(run, Survivor):
            return [0 if self.spec.encoder else self.spec.survivor_epochs]
        return run.scored_epochs(self.probe_epochs, self.spec.prunes)

    def next_epoch(self, run: Run) -> int | None:
        """Return the epoch after which the run is to be scored next, unless it has reached the last."""
        return next((epoch for epoch in self.scored_epochs(run) if epoch > run.reached), None)

    def trials(self) -> list[Trial]:
        """Read the trials of the search. A damaged record is made anew from its folder, if that tells enough."""
        trials = []
        for name in self._trial_names():
            try:
                trials.append(cast(Trial, self.read(f"trials/{name}")))
            except (FileNotFoundError, NotADirectoryError):
                continue
            except DamagedError:
                proposed = recovery.search_trial_in(self, folder := self.path / "trials" / name)
                report_damage(
                    folder / _TRIAL_FILE, _RECOVERED if proposed else "The trial had not begun, and is left out."
                )
                trials += [recovery.trial_as_it_was(self, proposed)] if proposed else []
        return trials

    def _trial_names(self) -> list[str]:
        """Name the trials' folders. S3 is slow to list thousands, so between listings the counter tells the new."""
        listed, names = self._listings[0] if self._listings else (0.0, [])
        if isinstance(self.path, Path) or not 0 <= time.time() - listed < _LISTING_SECONDS:
            names = [folder.name for folder in entries(self.path / "trials")]
            self._listings[:] = [(time.time(), names)]
            return names
        return [*names, *(f"{number:04d}" for number in range(_after(names), self.trials_counted() or 0))]

    def read(self, key: str) -> Run:
        writes, known = self._writes[key], self._known.get(key)
        if known and known[0] == writes:
            return known[1]
        run = read_record(_TRIAL, self.path / key / _TRIAL_FILE, run_from)
        if run.state == "complete" and not run.cut and run.scores and self.next_epoch(run) is not None:
            run = run.resumed()  # the sweep has been lengthened
        if run.role and run.state == "complete" and not self._has_whole_shape_scores(run):
            run = run.resumed() if isinstance(run, Survivor) else recovery.with_its_scores(self, run.resumed())
        if run.state != "running":
            self._known[key] = writes, run
        return run

    def forget(self, key: str) -> None:
        """Read that record afresh next time."""
        self._writes[key] += 1

    def write[Kind: Run](self, run: Kind) -> Kind:
        """Store a run's record, and return it. A run that was only planned starts now."""
        run = run if run.started else run.model_copy(update={"started": time.time()})
        if isinstance(run, Trial) and run.number >= (self.trials_counted() or 0):
            self.count_trials(run.number + 1)
        self.folder(run).mkdir(parents=True, exist_ok=True)
        _TRIAL.write_json(self.folder(run) / _TRIAL_FILE, run.as_record())
        self.forget(run.key)
        return run

    def mend(self, run: Run) -> None:
        """Write the run's record if the one on the disk is damaged."""
        try:
            self.read(run.key)
        except DamagedError:
            self.write(run)

    def next_number(self) -> int:
        """Return a number that no trial has had, not even one whose folder was deleted: MLflow would mix the two."""
        return max(self.trials_counted() or 0, _after(self._trial_names()))

    def trials_counted(self) -> int | None:
        """Return how many numbers have been given out, if that is on record."""
        return read_if_whole(
            _COUNTER, self.path / _COUNTER_FILE, lambda content: content["trials"] + 0, "Trials are counted anew."
        )

    def count_trials(self, count: int) -> None:
        _COUNTER.write_json(self.path / _COUNTER_FILE, {"trials": count})

    def record_failure(self, key: str, error: Exception) -> None:
        run = self.read(key)
        if run.state != "running":  # its result was recorded before something else went wrong
            return
        write_atomically(self.folder(run) / "error.txt", "".join(traceback.format_exception(error)))
        message = str(error) if isinstance(error, InputError | RunError) else f"{type(error).__name__}: {error}"
        self.write(run.finished("failed", textwrap.shorten(message, 500)))

    def starts(self, run: Run) -> list[dict[str, Any]]:
        """List when the run was started or resumed, and where its workers ran each time."""
        path = self.folder(run) / _WORKERS_FILE
        return (
            read_if_whole(_WORKERS, path, lambda content: list(content["starts"]), "Where the trial ran is lost.") or []
        )

    def record_start(self, run: Run, workers: list[dict[str, Any]]) -> None:
        starts = [*self.starts(run), {"time": time.time(), "workers": workers}]
        _WORKERS.write_json(self.folder(run) / _WORKERS_FILE, {"starts": starts})

    def stored[Kind: Run](self, planned: Kind) -> Kind | None:
        """Read the record of a run that follows the search, if it has been started. Damage makes it unfinished."""
        try:
            return cast(Kind, self.read(planned.key))
        except FileNotFoundError:
            return None
        except DamagedError:
            report_damage(self.folder(planned) / _TRIAL_FILE, _RECOVERED)
            return recovery.with_its_scores(self, planned)

    def _has_whole_shape_scores(self, run: Run) -> bool:
        try:
            with suppress(FileNotFoundError):
                self.shape_scores(run)
        except DamagedError:
            report_damage(self.folder(run) / _SHAPES_FILE, _RECOVERED)
            return False
        return True

    def finalist_numbers(self) -> set[int]:
        return {int(folder.name) for folder in entries(self.path / "finalists") if folder.name.isdecimal()}

    def shape_scores(self, run: Run) -> dict[str, list[float]]:
        """Read each shape's score in a run of the finals or of the survivor, by split."""
        return _SHAPES.read_json(self.folder(run) / _SHAPES_FILE)

    def write_shape_scores(self, run: Run, scores: dict[str, list[float]]) -> None:
        _SHAPES.write_json(self.folder(run) / _SHAPES_FILE, scores)

    def rung_shape_scores(self, trial: Trial, rung: int) -> list[float] | None:
        """Read each validation shape's score at a rung. Only a search with a `survivor.default` keeps those."""
        path = self.probe_folder(trial, rung) / _SHAPES_FILE
        return read_if_whole(_SHAPES, path, lambda content: list(content["val"]), "No lead can be shown at that rung.")

    def write_rung_shape_scores(self, trial: Trial, rung: int, scores: list[float]) -> None:
        _SHAPES.write_json(self.probe_folder(trial, rung) / _SHAPES_FILE, {"val": scores})

    def registration(self) -> Registration | None:
        path = self.path / _REGISTRATION_FILE
        return read_if_whole(_REGISTRATION, path, as_a(Registration), "`graphter-sweep sync` writes it again.")

    def write_registration(self, registration: Registration) -> None:
        _REGISTRATION.write_json(self.path / _REGISTRATION_FILE, registration.model_dump())


def _after(names: list[str]) -> int:
    """Return the number that follows those of these trials' folders."""
    return 1 + max(map(int, filter(str.isdecimal, names)), default=-1)


def sweeps_in(storage: Location) -> list[Location]:
    """List the sweeps' folders, in the order in which they were last run."""
    last_run = {}
    for folder in entries(storage):
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError):  # such as lost+found
            last_run[folder] = (folder / _SWEEP_FILE).stat().st_mtime
    return sorted(last_run, key=last_run.__getitem__)
