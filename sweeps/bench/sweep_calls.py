"""The benchmark's work on sweeps: what one spends around its trials, and on proposing the next."""

import random
import shutil
import statistics
import subprocess
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import yaml

from graphter.config.settings import Tree, merged
from graphter.io.s3 import S3Path
from graphter.io.storage import Location
from sweeps.config.loading import load_spec
from sweeps.records import Score, Sweep, Trial
from sweeps.records.clock import Clock

_SPACE: Tree = {
    "transform.kind": ["translation", "rotation", "shear"],
    "transform.sampling": ["global", "local"],
    "transform.isotropic": [True, False],
    "transform.rate": {"low": 0.1, "high": 1.0},
    "transform.magnitude": {"low": 1.0, "high": 5.0},
}
_AT_ONCE, _PROPOSALS = 32, 9


def around_the_trials(settings: Tree, clouds: Path, trials: int) -> float:
    """Run a sweep by its command. Return its seconds before the first trial starts and after the last has ended."""
    own = {"data": {"source": str(clouds)}, "pretrain": {"epochs": 1}, "search": {"space": _SPACE, "trials": trials}}
    Path("timed.yaml").write_text(yaml.safe_dump(merged(settings, own)))
    started = time.time()
    subprocess.run([sys.executable, "-m", "sweeps", "run", "timed.yaml"], check=True)
    ended, sweep = time.time(), Sweep.open(Path("runs/timed"))
    first = min(sweep.starts(trial)[0]["time"] for trial in sweep.trials())
    return first - started + ended - max(trial.ended or 0 for trial in sweep.trials())


def proposal(storage: Location, trials: int) -> float:
    """Return the median time for handing out a new trial, less what Optuna's sampler itself takes."""
    import optuna

    from sweeps.execution.dispatcher import Dispatcher

    path, ask, asked = storage / f"bench-{uuid.uuid4().hex}", optuna.Study.ask, list[float]()

    def timed_ask(*arguments: Any) -> Any:
        started, trial = time.perf_counter(), ask(*arguments)
        asked.append(time.perf_counter() - started)
        return trial

    optuna.Study.ask = timed_ask  # type: ignore[method-assign, assignment]
    try:
        sweep, times = _with_records(path, trials), []
        dispatcher = Dispatcher(sweep, Clock(), None, path / "stop")
        under_way = [trial.key for trial in sweep.trials() if trial.state == "running"]
        for _ in range(_PROPOSALS):
            asked.clear()
            started, run = time.perf_counter(), dispatcher.waiting(under_way)
            assert run is not None
            dispatcher.start(run)
            times.append(time.perf_counter() - started - sum(asked))
            sweep.write(run.finished("failed"))
        return statistics.median(times)
    finally:
        _remove(path)


def _remove(folder: Location) -> None:
    if isinstance(folder, Path):
        shutil.rmtree(folder, ignore_errors=True)
        return
    with ThreadPoolExecutor() as threads:
        list(threads.map(S3Path.unlink, folder.files()))


def _with_records(path: Location, trials: int) -> Sweep:
    """Write the records of a search by halving, in which the newest trials are running and no promotion is due."""
    search = {"space": _SPACE, "trials": 2 * trials + _PROPOSALS}
    spec, draw, epochs = load_spec({"search": search}, {}), random.Random(0), [64, 128, 256, 512]
    path.mkdir(parents=True)
    sweep = Sweep.begin(path, spec, {}, {}, epochs)
    finished = max(0, trials - _AT_ONCE)

    def record(number: int) -> Trial:
        params = {
            key: draw.choice(own) if isinstance(own, list) else round(draw.uniform(*own.values()), 3)
            for key, own in _SPACE.items()
        }
        if number >= finished:
            return Trial(number=number, params=params)
        reached = epochs[: 1 + sum(number <= finished >> rung for rung in (1, 2, 3))]
        scores = (Score(epoch=epoch, metrics={spec.metric: 1 - number / trials}, time=0) for epoch in reached)
        trial = Trial(number=number, params=params, scores=tuple(scores))
        return trial.finished("complete" if reached == epochs else "paused")

    sweep.count_trials(trials)
    with ThreadPoolExecutor() as threads:
        list(threads.map(sweep.write, [record(number) for number in range(trials)]))
    return Sweep.open(path)
