"""Following a running sweep from its records: a line for each piece of news, and bars on a terminal."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console
from rich.progress import TaskID

from graphter.cli.progress import progress_bars
from graphter.io.history import read_history
from sweeps.analysis.findings import as_text
from sweeps.background import repeating
from sweeps.config.space import setting
from sweeps.records import Run, Sweep
from sweeps.search.scheduler import started_runs

_LOOK_SECONDS, _LOOK_SECONDS_IN_S3 = 1.0, 5.0
_SIGN_OF_LIFE_SECONDS = 300.0  # in a log, which has no bars


@contextmanager
def following(sweep: Sweep, output: Console) -> Iterator[None]:
    earlier = _started(sweep)
    seen = {trial.key: trial for trial in earlier if trial.state != "running"}
    unfinished = {trial.key for trial in earlier if trial.state == "running"}
    tasks: dict[str, TaskID] = {}
    bars = progress_bars(output)
    overall = bars.add_task("trials", total=sweep.spec.trial_limit)

    quiet_since = time.monotonic()

    def epochs_in_all(trial: Run) -> int:
        return sweep.probe_epochs[-1] * len(sweep.repeat_folders(trial))

    def epochs_done(trial: Run) -> int:
        return sum(len(read_history(folder)) for folder in sweep.repeat_folders(trial))

    def look() -> None:
        nonlocal quiet_since
        trials = _started(sweep)
        for trial in trials:
            if trial.key not in seen and trial.pretrains:
                verb = "resumed" if trial.key in unfinished else "started"
                output.print(f"{trial.title}: {verb} {setting(trial.params)}".strip())
            for line in _news(seen.get(trial.key), trial, sweep.spec.metric):
                output.print(f"{trial.title}: {line}")
            seen[trial.key] = trial
        training = {
            trial.key: trial
            for trial in trials
            if trial.state == "running" and trial.pretrains and not sweep.spec.encoder
        }
        if output.is_terminal:
            bars.update(overall, completed=sum(trial.state != "running" for trial in sweep.trials()))
            for key in tasks.keys() - training.keys():
                bars.remove_task(tasks.pop(key))
            for key, trial in training.items():
                if key not in tasks:
                    tasks[key] = bars.add_task(f"{trial.title}, epochs", total=epochs_in_all(trial))
                bars.update(tasks[key], completed=epochs_done(trial))
        elif time.monotonic() - quiet_since >= _SIGN_OF_LIFE_SECONDS:
            quiet_since = time.monotonic()
            for trial in training.values():
                output.print(f"{trial.title}: {epochs_done(trial)} of {epochs_in_all(trial)} epochs")

    with bars, repeating(look, _LOOK_SECONDS if isinstance(sweep.path, Path) else _LOOK_SECONDS_IN_S3):
        yield
    look()


def _started(sweep: Sweep) -> list[Run]:
    trials = sweep.trials()
    searching = any(trial.state == "running" for trial in trials)
    return list(trials) if searching else started_runs(sweep, trials)


def _news(before: Run | None, trial: Run, metric: str) -> Iterator[str]:
    metric = metric.replace("val/", f"{trial.split}/")
    for score in trial.scores[len(before.scores) if before else 0 :]:
        ending = f", {trial.state}" if score is trial.scores[-1] and trial.state in ("complete", "pruned") else ""
        yield (
            f"{metric} {as_text(metric, score.metrics[metric])}"
            + (f" at epoch {score.epoch}" if score.epoch else "")
            + ending
        )
    if trial.state == "failed" and before != trial:
        yield f"failed. {trial.error}"
