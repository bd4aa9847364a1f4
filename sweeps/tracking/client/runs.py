"""Making an experiment's runs match their views."""

import math
import re
import tempfile
import time
from collections.abc import Collection, Iterable
from pathlib import Path

import mlflow
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunData, RunTag, ViewType

from graphter.config import settings
from sweeps.tracking.model_entry import digest
from sweeps.tracking.store import Store
from sweeps.tracking.views import HEADLINE, MEASURED, OWNER_TAG, PARENT, Point, RunView

_KEY_TAG, _DIGEST_TAG, _RANK_TAG = "graphter.trial", "graphter.synced", "rank"
_NOTE_TAG, _OUR_NOTE_TAG = "mlflow.note.content", "graphter.note"
_GONE = "deleted"
_STATUSES = {
    "running": "RUNNING",
    "complete": "FINISHED",
    "paused": "KILLED",  # MLflow has no status of its own for these three
    "pruned": "KILLED",
    "interrupted": "KILLED",
    "failed": "FAILED",
}


class Runs:
    """The runs of one `owner`, which is a sweep or a promoted model, in the experiment `name`."""

    def __init__(self, store: Store, name: str, owner: str) -> None:
        self._store, self._owner = store, owner
        mlflow.set_tracking_uri(store.uri)  # the registry looks models up through the global setting
        with store.writing():
            store.create_whole(lambda uri: MlflowClient(uri, uri).search_experiments())
            self.client = MlflowClient(store.uri, store.uri)
            store.follow_move()
            self.experiment_id = self._experiment(name)
        self._ids: dict[str, str] = {}  # all by the view's key
        self._digests: dict[str, str | None] = {}  # of what the run holds
        self._ranks: dict[str, str | None] = {}
        self._logged: dict[str, set[tuple[str, int, float]]] = {}  # for unfinished runs: their points' identities
        self._deleted: set[str] = set()

    def run_id(self, key: str) -> str | None:
        return None if key in self._deleted else self._ids.get(key)

    def sync(self, views: Iterable[RunView]) -> None:
        """Bring the runs of these views up to date. A parent must come before its children."""
        with self._store.writing():
            if not self._ids:
                self._find()
            for view in views:
                if view.key not in self._deleted:
                    self._update(view)
                    self._update_rank(view)

    def keys(self) -> list[str]:
        """List the keys of all the owner's runs, deleted ones too."""
        self.sync([])
        return list(self._ids)

    def retire_all_but(self, keys: Collection[str]) -> None:
        """Take the runs whose records are gone out of the ranking. They stay, since a model may have come from one."""
        with self._store.writing():
            for key in self._ids.keys() - self._deleted - set(keys):
                if self._digests.get(key) != _GONE:
                    run_id, run = self._ids[key], self.client.get_run(self._ids[key])
                    if steps := [point.step for point in self.client.get_metric_history(run_id, HEADLINE)]:
                        self.client.log_metric(run_id, HEADLINE, math.nan, step=max(steps))
                    if _RANK_TAG in run.data.tags:
                        self.client.delete_tag(run_id, _RANK_TAG)
                    if run.info.status == "RUNNING":
                        self.client.set_terminated(run_id, "KILLED")
                    self.client.log_batch(run_id, tags=[RunTag("state", _GONE), RunTag(_DIGEST_TAG, _GONE)])
                    self._digests[key], self._ranks[key] = _GONE, None

    def save_layout(self, layout: str) -> None:
        """Store how `ui` first shows the sweep's runs."""
        with self._store.writing():
            self.client.set_experiment_tag(self.experiment_id, f"mlflow.sharedViewState.{self._owner}", layout)

    def _experiment(self, name: str) -> str:
        experiment = self.client.get_experiment_by_name(name)
        if experiment is None:
            kind = {"mlflow.experimentKind": "custom_model_development"}  # or the UI opens in its GenAI mode
            return self.client.create_experiment(name, self._store.artifact_uri(name), kind)
        if experiment.lifecycle_stage == "deleted":  # its name stays taken
            self.client.restore_experiment(experiment.experiment_id)
        return experiment.experiment_id

    def _find(self) -> None:
        query, token = f"tags.`{OWNER_TAG}` = '{self._owner}'", None
        found: list[Run] = []
        while True:
            page = self.client.search_runs([self.experiment_id], query, ViewType.ALL, page_token=token)
            found += page
            if not (token := page.token):
                break
        # A call that timed out may have made a second, empty run.
        for run in sorted(found, key=lambda run: _DIGEST_TAG not in run.data.tags):
            tags, deleted = run.data.tags, run.info.lifecycle_stage == "deleted"
            key = tags.get(_KEY_TAG, PARENT)
            if key not in self._ids:
                self._ids[key] = run.info.run_id
                self._digests[key], self._ranks[key] = tags.get(_DIGEST_TAG), tags.get(_RANK_TAG)
                self._deleted |= {key} if deleted else set()
            elif not deleted:
                self.client.set_terminated(run.info.run_id, "KILLED")
                self.client.delete_run(run.info.run_id)

    def _update(self, view: RunView) -> None:
        version = digest(view.version)
        if self._digests.get(view.key) == version:
            return
        client, content = self.client, view.content()
        if view.key not in self._ids:
            identity = {OWNER_TAG: self._owner} | ({_KEY_TAG: view.key} if view.key != PARENT else {})
            self._ids[view.key] = client.create_run(
                self.experiment_id, _ms(content.started), identity, content.name
            ).info.run_id
        run_id = self._ids[view.key]
        held = client.get_run(run_id).data
        tags = content.tags | ({"mlflow.parentRunId": self._ids[PARENT]} if view.key != PARENT else {})
        if _NOTE_TAG in tags:
            ours, current = held.tags.get(_OUR_NOTE_TAG), held.tags.get(_NOTE_TAG)
            tags[_OUR_NOTE_TAG] = tags[_NOTE_TAG]
            if current not in (None, ours):
                del tags[_NOTE_TAG]  # a person's stays
        client.log_batch(
            run_id,
            metrics=[
                Metric(name, value, _ms(at), step) for name, value, at, step in self._new(view, content.points, held)
            ],
            # Parameters cannot be rewritten, though a source may move and the device may change.
            params=[
                Param(key, settings.spelled(value)) for key, value in content.params.items() if key not in held.params
            ],
            tags=[RunTag(tag, value) for tag, value in tags.items()],
        )
        if "error" in held.tags and "error" not in tags:
            client.delete_tag(run_id, "error")
        for file in content.files:
            with tempfile.TemporaryDirectory() as folder:
                Path(folder, file.name).write_bytes(file.read_bytes())
                client.log_artifact(run_id, str(Path(folder, file.name)))
        status = _STATUSES[tags["state"]]
        if status == "RUNNING":
            client.update_run(run_id, status)
        else:
            client.set_terminated(run_id, status, _ms(content.ended) if content.ended else None)
            self._logged.pop(view.key, None)
        client.set_tag(run_id, _DIGEST_TAG, version)
        self._digests[view.key] = version

    def _new(self, view: RunView, points: list[Point], held: RunData) -> list[Point]:
        points = [(_metric_name(name), value, at, step) for name, value, at, step in points]
        if view.key == PARENT:  # its figures are revised. With the record's own time, MLflow knows one that it has
            return points
        # An epoch that is repeated after a damaged checkpoint has a new time, but is not a new point.
        if view.key not in self._logged:
            histories = (self.client.get_metric_history(self._ids[view.key], name) for name in held.metrics)
            self._logged[view.key] = {_identity(each.key, each.step, each.value) for own in histories for each in own}
        logged = self._logged[view.key]
        new = [point for point in points if _identity(point[0], point[3], point[1]) not in logged]
        # Finals take over the headline. A metric cannot be deleted, but its latest value counts, and NaN sorts last.
        wanted = next((value for name, value, *_ in points if name == HEADLINE), math.nan)
        if HEADLINE in held.metrics and repr(held.metrics[HEADLINE]) != repr(wanted):
            step = max(step for name, step, _ in logged if name == HEADLINE)
            new = [*(point for point in new if point[0] != HEADLINE), (HEADLINE, wanted, time.time(), step)]
        logged |= {_identity(name, step, value) for name, value, _, step in new}
        return new

    def _update_rank(self, view: RunView) -> None:
        if view.rank is not None and self._ranks.get(view.key) != str(view.rank):
            self.client.set_tag(self._ids[view.key], _RANK_TAG, str(view.rank))
            self._ranks[view.key] = str(view.rank)


def _identity(name: str, epoch: int, value: float) -> tuple[str, int, float]:
    """Tell points apart. A run that was cut within an epoch and then went on has two scores for it."""
    return name, epoch, value if name.startswith(MEASURED) else 0


def _metric_name(name: str) -> str:
    """Replace what MLflow does not allow in a metric's name. A category's name is the user's text."""
    return re.sub(r"[^\w/ -]|/(?=/|$)", "_", name)[:250]


def _ms(seconds: float) -> int:
    return round(seconds * 1000)
