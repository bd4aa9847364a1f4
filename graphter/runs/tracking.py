"""`--track`: having a process of its own copy a run's folder into MLflow while the run goes on.

So training neither waits for MLflow nor fails with it, and a run that is killed is still marked as interrupted.
"""

import json
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

from graphter.errors import InputError
from graphter.plugins.registry import REGISTRIES
from graphter.runtime import workers

Track = bool | str | PathLike[str]  # True stands for the storage ./runs
_FOLLOWER = "sweeps.tracking.follower"


@dataclass(frozen=True)
class Tracked:
    """Where MLflow has a run and its model."""

    tracking_uri: str
    run_id: str
    model_uri: str | None


def tracked[Result](work: Callable[[], Result], folder: Path, track: Track) -> Result:
    """Do the `work` of the run in `folder`, and add to its result where MLflow has it."""
    if not track:
        return work()
    followers: list[subprocess.Popen[str]] = []
    workers.from_leader(lambda: followers.append(_start(folder, "runs" if track is True else str(track))))
    outcome: dict[str, Any] = {"state": "failed"}
    try:
        result: Any = work()
        plugins = [plugin.name for registry in REGISTRIES for plugin in registry.plugins()]
        outcome = {"state": "complete", "metrics": getattr(result, "metrics", {}), "plugins": plugins}
    except (InputError, KeyboardInterrupt) as error:
        outcome = {"is_refused": isinstance(error, InputError)}  # the folder may hold another run, which is whole
        raise
    except Exception as error:
        outcome["error"] = str(error)
        raise
    finally:
        answers = [follower.communicate(json.dumps(outcome))[0] for follower in followers]
    with suppress(IndexError, ValueError):  # it has said why there is no answer
        return replace(result, tracking=Tracked(**json.loads(answers[0])))
    return result


def _start(folder: Path, storage: str) -> "subprocess.Popen[str]":
    """Start the follower, and wait for its first line, which is empty unless it refuses the store."""
    follower = subprocess.Popen(
        [sys.executable, "-m", _FOLLOWER, folder, storage],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        encoding="utf-8",
        start_new_session=True,  # it outlasts a Ctrl-C, to note that
    )
    assert follower.stdout
    if refusal := follower.stdout.readline().strip():
        follower.communicate()
        raise InputError(json.loads(refusal))
    return follower
