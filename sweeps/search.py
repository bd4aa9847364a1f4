"""Ray Tune schedules the sweep's agenda. Every run makes a new Tuner: the records are the only state."""

import shutil
import textwrap
import traceback
from functools import partial
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.search import Searcher

from graphter.errors import InputError, RunError
from graphter.storage import write_atomically
from sweeps import agenda, ray_train
from sweeps.placement import Placement
from sweeps.records import Sweep
from sweeps.trial import run_trial

_RETRIES = 2  # after a lost process


def run_search(sweep: Sweep, placement: Placement, private: bool) -> None:
    """Run trials until the agenda is empty."""
    under_train = placement.workers > 1 or not sweep.spec.space
    # An actor that only waits for Train's workers must leave the CPUs to them, but has to ask for something.
    bundle = {"CPU": 0.0, "memory": 2**20} if under_train else {"CPU": placement.cpus, "GPU": placement.gpus}
    launcher = tune.with_parameters(
        _Launcher, sweep=sweep, placement=placement, under_train=under_train, private=private
    )
    tuner = tune.Tuner(
        tune.with_resources(launcher, tune.PlacementGroupFactory([bundle])),
        tune_config=tune.TuneConfig(
            search_alg=_AgendaSearcher(sweep),
            num_samples=-1,
            max_concurrent_trials=placement.concurrent_trials,
            reuse_actors=True,
        ),
        run_config=tune.RunConfig(
            name="tune",
            storage_path=str(sweep.scratch),
            verbose=0,
            callbacks=[_RecordLostTrials(sweep)],
            failure_config=tune.FailureConfig(max_failures=_RETRIES),
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
        ),
    )
    try:
        tuner.fit()
    finally:
        shutil.rmtree(sweep.scratch, ignore_errors=True)


class _AgendaSearcher(Searcher):
    def __init__(self, sweep: Sweep) -> None:
        super().__init__()
        self._sweep = sweep
        self._under_way: dict[str, str] = {}  # Tune's trial id → our key
        self._waiting = False

    def suggest(self, trial_id: str) -> Any:
        trial = None if self._waiting else agenda.next_trial(self._sweep, self._under_way.values())
        if trial is None:
            self._waiting = True  # nothing changes until a trial ends
            return None if self._under_way else Searcher.FINISHED
        self._under_way[trial_id] = self._sweep.write(trial).key
        return {"key": trial.key}

    def on_trial_complete(self, trial_id: str, result: dict[Any, Any] | None = None, error: bool = False) -> None:
        del self._under_way[trial_id]
        self._waiting = False

    def save(self, checkpoint_path: str) -> None:
        write_atomically(Path(checkpoint_path), "")  # Tune insists on a file, which nothing reads


class _Launcher(tune.Trainable):
    """Runs a whole trial in one step. Its actor is reused, with torch imported and the data loaded."""

    def setup(self, config: dict[str, Any], **shared: Any) -> None:
        self._sweep: Sweep = shared["sweep"]
        self._placement: Placement = shared["placement"]
        self._under_train, self._private = shared["under_train"], shared["private"]

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True

    def step(self) -> dict[str, Any]:
        sweep, placement, key = self._sweep, self._placement, self.config["key"]
        work = partial(run_trial, sweep, key, placement.cpus, placement.gpus > 0)
        try:
            if self._under_train:
                ray_train.fit(work, placement, sweep.scratch, self._private)
            else:
                work()
        except ray_train.WorkerLostError:
            raise  # Tune starts the trial again, and it resumes
        except Exception as error:
            _record_failure(sweep, key, error)
        return {"done": True}


class _RecordLostTrials(tune.Callback):
    def __init__(self, sweep: Sweep) -> None:
        self._sweep = sweep

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        error = RunError(
            f"Its worker died {_RETRIES + 1} times, perhaps out of memory; see {self._sweep.log}. "
            "Lower pretrain.batch_size or resources.concurrent_trials."
        )
        error.__cause__ = trial.get_error()
        _record_failure(self._sweep, trial.config["key"], error)


def _record_failure(sweep: Sweep, key: str, error: Exception) -> None:
    trial = sweep.read(key)
    if trial.state != "running":  # its result was recorded before something else went wrong
        return
    write_atomically(sweep.folder(trial) / "error.txt", "".join(traceback.format_exception(error)))
    message = str(error) if isinstance(error, InputError | RunError) else f"{type(error).__name__}: {error}"
    sweep.write(trial.finished("failed", textwrap.shorten(message, 500)))
