"""Following a running sweep from its records: progress for the user, and copies for MLflow."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rich.console import Console
from rich.progress import TaskID

from graphter.cli.progress import progress_bars
from graphter.history import read_history
from sweeps.records import Sweep, Trial
from sweeps.summary import setting
from sweeps.tracking_store import Store, without_credentials

if TYPE_CHECKING:
    from sweeps.tracking import Tracker

_PROGRESS_SECONDS, _TRACKING_SECONDS = 1.0, 10.0


class Tracking:
    """MLflow holds only a copy, so its failures are reported and never end a sweep."""

    def __init__(self, sweep: Sweep, store: Store, output: Console) -> None:
        self._sweep, self._store, self._output = sweep, store, output
        self._tracker: Tracker | None = None
        self._failing = False

    def update(self, active: bool = True, register: bool = False) -> None:
        from sweeps.tracking import Tracker  # MLflow takes seconds to import

        try:
            self._tracker = self._tracker or Tracker(self._sweep, self._store)
            self._tracker.sync(active)
            if register:
                self._tracker.register_best()
            self._failing = False
        except Exception as error:
            if not self._failing or not active:
                reason = without_credentials(str(error)).strip().partition("\n")[0][:200]
                self._output.print(
                    f"MLflow at {self._store.public_uri} is not up to date: {reason}\n"
                    "The sweep's folder has everything, and the same command fills MLflow in later."
                )
            self._tracker, self._failing = None, True  # a call may have half worked, so look afresh


@contextmanager
def following(sweep: Sweep, tracking: Tracking, output: Console) -> Iterator[None]:
    """Print each trial's news, show bars on a terminal, and keep MLflow current, all beside the training."""
    seen = {trial.key: trial for trial in sweep.trials() if trial.state != "running"}
    tasks: dict[str, TaskID] = {}
    epochs = sweep.probe_epochs[-1] * sweep.spec.repeats
    bars = progress_bars(output)
    overall = bars.add_task("trials", total=sweep.spec.trial_limit)

    def look() -> None:
        trials = sweep.trials()
        bars.update(overall, completed=sum(trial.state != "running" for trial in trials))
        for trial in [*trials, sweep.baseline(sweep.best(trials))]:
            if trial is None:
                continue
            for line in _news(seen.get(trial.key), trial, sweep.spec.metric):
                output.print(f"{trial.title}: {line}")
            seen[trial.key] = trial
            if trial.state == "running" and trial.number is not None and not sweep.spec.encoder:
                if trial.key not in tasks:
                    tasks[trial.key] = bars.add_task(f"{trial.title}, epochs", total=epochs)
                bars.update(tasks[trial.key], completed=sum(map(len, map(read_history, sweep.repeat_folders(trial)))))
            elif trial.key in tasks:
                bars.remove_task(tasks.pop(trial.key))

    with bars, _repeating(look, _PROGRESS_SECONDS), _repeating(tracking.update, _TRACKING_SECONDS):
        yield
    look()


def _news(before: Trial | None, trial: Trial, metric: str) -> Iterator[str]:
    if before is None and trial.number is not None:
        yield f"{'resumed' if trial.scores else 'started'} {setting(trial.params)}".strip()
    for score in trial.scores[len(before.scores) if before else 0 :]:
        ending = f", {trial.state}" if score is trial.scores[-1] and trial.state in ("complete", "pruned") else ""
        yield (f"{metric} {score.metrics[metric]:.2%}" + (f" at epoch {score.epoch}" if score.epoch else "") + ending)
    if trial.state == "failed" and before != trial:
        yield f"failed. {trial.error}"


@contextmanager
def _repeating(work: Callable[[], None], seconds: float) -> Iterator[None]:
    stop = threading.Event()

    def repeat() -> None:
        while not stop.wait(seconds):
            work()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
