"""Following a running sweep from its records: a line for each piece of news, and bars on a terminal."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console
from rich.progress import TaskID

from graphter.cli.progress import progress_bars
from graphter.config.tree import ENDLESS
from graphter.io.history import read_history
from sweeps.analysis.findings import as_text
from sweeps.background import repeating
from sweeps.config.space import setting
from sweeps.records import Run, Survivor, Sweep
from sweeps.records.clock import Clock
from sweeps.search.scheduler import started_runs

_LOOK_SECONDS, _LOOK_SECONDS_IN_S3 = 1.0, 5.0
_SIGN_OF_LIFE_SECONDS = 300.0  # in a log, which has no bars


@contextmanager
def following(sweep: Sweep, clock: Clock, output: Console) -> Iterator[None]:
    earlier = _started(sweep)
    seen = {trial.key: trial for trial in earlier if trial.state != "running"}
    unfinished = {trial.key for trial in earlier if trial.state == "running"}
    tasks: dict[str, TaskID] = {}
    bars = progress_bars(output)
    deadline = sweep.spec.deadline
    overall = bars.add_task("seconds" if deadline else "trials", total=deadline or sweep.spec.trial_limit)

    quiet_since = time.monotonic()

    def epochs_in_all(trial: Run) -> int | None:
        last = sweep.scored_epochs(trial)[-1]
        return None if last == ENDLESS else last * len(sweep.repeat_folders(trial))

    def epochs_done(trial: Run) -> int:
        return sum(len(read_history(folder)) for folder in sweep.repeat_folders(trial))

    def look() -> None:
        nonlocal quiet_since
        trials = _started(sweep)
        for trial in trials:
            if trial.key not in seen and trial.pretrains and not trial.cut and not isinstance(trial, Survivor):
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
            done = min(deadline, clock.now()) if deadline else sum(trial.state != "running" for trial in sweep.trials())
            bars.update(overall, completed=done)
            for key in tasks.keys() - training.keys():
                bars.remove_task(tasks.pop(key))
            for key, trial in training.items():
                if key not in tasks:
                    tasks[key] = bars.add_task(f"{trial.title}, epochs", total=epochs_in_all(trial))
                bars.update(tasks[key], completed=epochs_done(trial))
        elif time.monotonic() - quiet_since >= _SIGN_OF_LIFE_SECONDS:
            quiet_since = time.monotonic()
            for trial in training.values():
                whole = epochs_in_all(trial)
                output.print(f"{trial.title}: {epochs_done(trial)}{f' of {whole}' if whole else ''} epochs")

    with bars, repeating(look, _LOOK_SECONDS if isinstance(sweep.path, Path) else _LOOK_SECONDS_IN_S3):
        yield
    look()


def _started(sweep: Sweep) -> list[Run]:
    trials = sweep.trials()
    searching = any(trial.state == "running" and not trial.is_last for trial in trials)
    return list(trials) if searching else started_runs(sweep, trials)


def _news(before: Run | None, trial: Run, metric: str) -> Iterator[str]:
    metric = metric.replace("val/", f"{trial.split}/")
    if isinstance(trial, Survivor) and not isinstance(before, Survivor):
        yield "is the survivor, and is trained on" + (f", since {trial.reason}" if trial.reason else "")
    elif before and before.state == "paused" and trial.state == "running" and not trial.is_last:
        yield "promoted"
    for score in trial.scores:
        if metric in score.metrics and not (before and score in before.scores):
            where = f" at epoch {score.epoch}" if score.epoch or score.steps else ""
            where += f" and {score.steps} steps" if score.steps else ""
            ending = (
                f", {trial.state}" if score is trial.scores[-1] and trial.state not in ("running", "failed") else ""
            )
            yield f"{metric} {as_text(metric, score.metrics[metric])}{where}{ending}"
    if trial.state == "failed" and before != trial:
        yield f"failed. {trial.error}"
