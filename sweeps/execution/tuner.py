"""Ray Tune places the runs that the scheduler hands out. The records are the only state, so Tune keeps none."""

import pickle
import tempfile
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.search import Searcher

from graphter.errors import RunError
from sweeps.background import patient, repeating
from sweeps.ending import always_closed
from sweeps.execution import ray_train
from sweeps.execution.dispatcher import Dispatcher
from sweeps.execution.launcher import launcher_for
from sweeps.execution.placement import Placement
from sweeps.execution.retries import ATTEMPTS, Retries
from sweeps.records import Baseline, Run

_CLEANING_SECONDS = 5.0


def do_runs(dispatcher: Dispatcher, placement: Placement, survivor_threads: int | None) -> None:
    """Have runs done until none is left. Without `survivor_threads`, it returns before the survivor's."""
    sweep, searcher = dispatcher.sweep, _Searcher(dispatcher, survivor_threads)
    with always_closed(tempfile.TemporaryDirectory(prefix="graphter-tune-", ignore_cleanup_errors=True)) as scratch:
        tuner = tune.Tuner(
            launcher_for(sweep, placement),
            tune_config=tune.TuneConfig(
                search_alg=searcher,
                num_samples=-1,
                max_concurrent_trials=placement.concurrent_trials,
                reuse_actors=True,
            ),
            run_config=tune.RunConfig(
                name=Path(scratch).name,
                storage_path=scratch,  # Tune keeps no checkpoints, so only the driver needs to see it
                verbose=0,
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        )
        with repeating(ray_train.release_orphaned_reservations, _CLEANING_SECONDS):
            tuner.fit()
    if searcher.trouble:
        raise RunError(
            f"The sweep cannot go on: {searcher.trouble}\nOnce that is put right, the same command continues."
        )


class _Searcher(Searcher):
    """Passes the scheduler's decisions to Tune, and records them."""

    def __init__(self, dispatcher: Dispatcher, survivor_threads: int | None) -> None:
        super().__init__()
        self.trouble: str | None = None  # with the storage or the data. No trial is to blame, and none starts after it
        self._sweep, self._dispatcher, self._survivor_threads = dispatcher.sweep, dispatcher, survivor_threads
        self._retries = Retries(self._sweep)
        self._under_way: dict[str, str] = {}  # Tune's trial id → our key
        self._waiting = False

    def suggest(self, trial_id: str) -> Any:
        if not self._waiting and not self.trouble:
            try:
                run = self._dispatcher.waiting(self._under_way.values())
                if run is not None and (self._survivor_threads or not run.is_last):
                    order = self._dispatcher.start(run, self._survivor_threads if self._is_alone(run) else None)
                    self._under_way[trial_id] = run.key
                    return {"order": pickle.dumps(order)}  # Tune would take a tuple apart
            except OSError as error:
                self.trouble = str(error)
        self._waiting = True  # nothing changes until a trial ends
        return None if self._under_way else Searcher.FINISHED

    def _is_alone(self, run: Run) -> bool:
        """Tell whether no other run can start beside this one, so that it may have all threads."""
        return run.is_last or (isinstance(run, Baseline) and not self._under_way and not self._sweep.spec.finalists)

    def on_trial_complete(self, trial_id: str, result: dict[Any, Any] | None = None, error: bool = False) -> None:
        self._waiting = False
        try:
            self._look_after(self._under_way.pop(trial_id), (result or {}).get("trouble"))
        except OSError as failure:
            self.trouble = str(failure)

    @patient
    def _look_after(self, key: str, trouble: str | None) -> None:
        trial = self._sweep.read(key)
        if trial.state != "running":
            return
        if not self._retries.are_used_up(trial, sum(not node["Alive"] for node in ray.nodes())):
            return
        if trouble:
            self.trouble = trouble
            return
        died = RunError(
            f"Its worker died {ATTEMPTS} times without getting further, perhaps out of memory; see {self._sweep.log}. "
            "Lower pretrain.batch_size or resources.concurrent_trials."
        )
        self._sweep.record_failure(key, died)

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).touch()  # Tune insists on a file, which nothing reads
