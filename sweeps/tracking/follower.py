"""The process behind `graphter pretrain --track`: python -m sweeps.tracking.follower FOLDER STORAGE

It prints an empty line, or in JSON why it refuses. Then it copies the run until its input ends, with the outcome or,
if the run was killed, without. Last it prints where MLflow has the run.
"""

import json
import re
import sys
import time
import uuid
from dataclasses import replace
from pathlib import Path
from typing import Any

from graphter.cli.output import console
from graphter.config.run_record import read_record
from graphter.errors import InputError
from graphter.io.storage import Format, locate
from graphter.plugins.loading import load_plugins
from sweeps.background import repeating
from sweeps.records.reading import read_if_whole
from sweeps.tracking import syncing
from sweeps.tracking.store import LOCAL_RUNS, Store

_TRACKED, _FILE = Format("graphter.tracked", 1), "tracked.json"
_SECONDS = 2.0


class Follower:
    """Keeps one local run up to date in MLflow. Its failures are reported, and never reach the run."""

    def __init__(self, folder: Path, store: Store) -> None:
        self._folder, self._store, self._started, self._failing = folder, store, time.time(), False
        self._opened: Any = None  # the experiment and its runs
        self._anew = True  # asking for --track brings back a run that was deleted before

    @property
    def has_begun(self) -> bool:
        return not self._anew

    def update(self, outcome: dict[str, Any]) -> dict[str, Any] | None:
        try:
            found, self._failing = self._copy(outcome), False
            return found
        except Exception as error:
            if not self._failing or outcome["state"] != "running":
                console(sys.stderr).print(
                    f"MLflow at {self._store.public_uri} is not up to date: {syncing.reason(error, self._store)}\n"
                    "The run's folder has everything, and the same command fills MLflow in later."
                )
            self._opened, self._failing = None, True
            return None

    def _copy(self, outcome: dict[str, Any]) -> dict[str, Any] | None:
        from sweeps.tracking import local_runs  # these take seconds, for which the run should not wait
        from sweeps.tracking.client.descriptions import describe_all
        from sweeps.tracking.client.experiment import Experiment
        from sweeps.tracking.client.models import Models
        from sweeps.tracking.client.runs import Runs
        from sweeps.tracking.views import PARENT

        if not read_record(self._folder):
            return None
        if not self._opened:
            experiment = Experiment(self._store, LOCAL_RUNS, self._owner())
            self._opened = experiment, Runs(experiment, self._anew)
        (experiment, runs), entry = self._opened, None
        if outcome["state"] == "complete":
            load_plugins(name for name in outcome.get("plugins", []) if name != "__main__")
            entry = local_runs.entry_of(self._folder)
            entry = replace(entry, owner=experiment.owner, position=entry.owner, label=f"{_label(self._folder)}-")
        tags: dict[str, str] = {key: outcome[key][:500] for key in ("state", "error") if key in outcome}
        tested = {name: value for name, value in outcome.get("metrics", {}).items() if name.startswith("test/")}
        runs.sync(
            filter(None, [local_runs.view_of(self._folder, self._folder.name, tags, self._started, entry, tested)])
        )
        self._anew, logged = False, []
        if entry and runs.run_id(PARENT):
            with self._store.writing():
                models = Models(experiment, runs, anew=True)
                logged = [models.logged(entry, kind) for kind in entry.kinds]
                describe_all(experiment, models)
        model_uri = logged[-1].model_uri if logged and logged[-1] else None
        return {"tracking_uri": self._store.public_uri, "run_id": runs.run_id(PARENT), "model_uri": model_uri}

    def _owner(self) -> str:
        """Return the run's id, which stays with its folder."""
        path = self._folder / _FILE
        if not (owner := read_if_whole(_TRACKED, path, lambda content: str(content["id"]), "MLflow gets a new run.")):
            _TRACKED.write_json(path, {"id": (owner := uuid.uuid4().hex)})
        return owner


def _label(folder: Path) -> str:
    return re.sub(r"[^\w-]", "-", folder.name)[:100]


def follow(folder: Path, storage: str) -> None:
    try:
        place = locate(storage, "--storage")
        follower = Follower(folder, Store.for_local_runs(place.resolve() if isinstance(place, Path) else place))
    except InputError as error:
        print(json.dumps(str(error)))
        return
    print(flush=True)
    with repeating(lambda: follower.update({"state": "running"}), _SECONDS):
        outcome = json.loads(sys.stdin.read() or "{}")
    if outcome.get("is_refused") and not follower.has_begun:
        return
    found = follower.update({"state": "interrupted"} | outcome)
    if found and outcome.get("state") == "complete":
        print(json.dumps(found))


if __name__ == "__main__":
    follow(Path(sys.argv[1]), sys.argv[2])
