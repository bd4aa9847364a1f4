"""Running one piece of the benchmark in a process of its own, and watching its time and memory."""

import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from graphter.errors import RunError
from sweeps.background import repeating

_LOOK_SECONDS = 0.1
_ELSEWHERE = ("MLFLOW_TRACKING_URI", "RAY_ADDRESS")  # the user's own store and cluster are left alone


class Command(NamedTuple):
    """Arguments for Python. They are timed as a user waits for them, from the start of the process to its end."""

    arguments: tuple[object, ...]


class Call(NamedTuple):
    """A function that sets up some work, does it, and returns the seconds that the work alone took."""

    function: Callable[..., float]
    arguments: tuple[Any, ...]


class Measurement(NamedTuple):
    seconds: float
    whole: float  # the seconds of its whole process
    peak_bytes: int  # resident, of that process and its children together


def measure(job: Command | Call, scratch: Path) -> Measurement:
    """Run a job in an empty folder within `scratch`, which also holds its cache."""
    with tempfile.TemporaryDirectory(dir=scratch) as name:
        folder, peak = Path(name), 0
        if isinstance(job, Call):
            (folder / "call").write_bytes(pickle.dumps(tuple(job)))
        arguments = job.arguments if isinstance(job, Command) else ("-m", __name__)
        environment = {key: value for key, value in os.environ.items() if key not in _ELSEWHERE}
        environment |= {"XDG_CACHE_HOME": str(folder / "cache"), "PYTHONPATH": os.pathsep.join(map(_whole, sys.path))}

        def look() -> None:
            nonlocal peak
            with suppress(psutil.Error):
                peak = max(peak, sum(each.memory_info().rss for each in [child, *child.children(recursive=True)]))

        with (folder / "log").open("w") as log:
            started = time.perf_counter()
            command = [sys.executable, *map(str, arguments)]
            with subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log) as process:
                child = psutil.Process(process.pid)
                with repeating(look, _LOOK_SECONDS):
                    status, whole = process.wait(), time.perf_counter() - started
        if status:
            raise RunError(f"A measurement ended with status {status}:\n{(folder / 'log').read_text()[-2000:]}")
        return Measurement(float((folder / "seconds").read_text()) if isinstance(job, Call) else whole, whole, peak)


def _whole(path: str) -> str:
    return str(Path(path).absolute())


if __name__ == "__main__":
    _function, _arguments = pickle.loads(Path("call").read_bytes())
    Path("seconds").write_text(str(_function(*_arguments)))
    os._exit(0)  # as the commands do, which are held against this process
