"""Making an experiment's runs match their views."""

import math
import re
import tempfile
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from mlflow.entities import Metric, Param, Run, RunTag, ViewType

from graphter.config import settings
from graphter.io.storage import Location
from sweeps.tracking.client import bulk
from sweeps.tracking.client.bulk import WholeRun
from sweeps.tracking.client.experiment import NOTE_TAG, OUR_NOTE_TAG, Experiment, every
from sweeps.tracking.model_card import revised
from sweeps.tracking.model_entry import digest
from sweeps.tracking.views import FIGURES, MEASURED, OWNER_TAG, PARENT, RANK, RunView

MANY = 30  # new runs, from which on they go into a database directly
_KEY_TAG, _DIGEST_TAG = "graphter.trial", "graphter.synced"
_EARLIER_NOTE_TAG = "graphter.note"  # where stores from before 0.6 have `OUR_NOTE_TAG`
_GONE = "deleted"
_AT_ONCE, _REQUESTS, _METRICS_BESIDE_TAGS = 500, 4, 800
_STATUSES = {
    "running": "RUNNING",
    "complete": "FINISHED",
    "paused": "KILLED",  # MLflow has no status of its own for these three
    "pruned": "KILLED",
    "interrupted": "KILLED",
    "failed": "FAILED",
}

Ranks = Mapping[str, int] | None  # by key. None leaves them as they are


@dataclass
class _Held:
    """What is known of a run in the store."""

    id: str
    digest: str | None = None  # of the view that it matches
    rank: Metric | None = None
    has_rank_tag: bool = False
    points: set[tuple[str, int, float]] | None = None  # their identities, while the run is unfinished


class Runs:
    """The runs of an experiment's owner. Those that a person deleted stay so, unless `anew` asks for them again."""

    def __init__(self, experiment: Experiment, anew: bool = False) -> None:
        self._experiment, self._client, self._anew = experiment, experiment.client, anew
        self._held: dict[str, _Held] = {}  # by the view's key
        self._deleted: set[str] = set()
        with experiment.store.writing():
            self._find()

    def run_id(self, key: str) -> str | None:
        return self._held[key].id if key in self._held else None

    def is_deleted(self, key: str) -> bool:
        was_there = key in self._deleted or self._experiment.had("run", key) or self._experiment.is_deleted
        return was_there and key not in self._held and not self._anew

    def keys(self) -> list[str]:
        """List the keys of all the owner's runs, deleted ones too."""
        return [*self._held, *self._deleted]

    def sync(self, views: Iterable[RunView], ranks: Ranks = None) -> None:
        """Bring the runs of these views up to date."""
        views = [view for view in views if not self.is_deleted(view.key)]
        children = [view for view in views if view.key != PARENT]
        with self._experiment.store.writing():
            self._for_each(lambda view: self._update(view, ranks), [view for view in views if view.key == PARENT])
            new = [view for view in children if view.key not in self._held]
            if len(new) >= MANY and re.match("sqlite|postgresql", self._experiment.store.uri):
                for start in range(0, len(new), _AT_ONCE):
                    self._insert(new[start : start + _AT_ONCE], ranks)
            self._for_each(lambda view: self._update(view, ranks), children)
            for key in self.keys():
                self._experiment.mark("run", key)
            self._experiment.save_marks()

    def restore_files(self, views: Iterable[RunView]) -> None:
        """Upload again the files that the runs have lost."""
        for view in views:
            if view.files and (run_id := self.run_id(view.key)):
                held = {each.path for each in self._client.list_artifacts(run_id)}
                self._upload(run_id, [file for file in view.files if file.name not in held])

    def retire_all_but(self, keys: Collection[str]) -> None:
        """Take the runs whose records are gone out of the ranking. They stay, since a model may have come from one."""
        with self._experiment.store.writing():
            for held in (self._held[key] for key in self._held.keys() - set(keys)):
                if held.digest != _GONE:
                    run = self._client.get_run(held.id)
                    self._update_rank(held, None)
                    if run.info.status == "RUNNING":
                        self._client.set_terminated(held.id, "KILLED")
                    tags = [RunTag("state", _GONE), RunTag(_DIGEST_TAG, _GONE)]
                    self._client.log_batch(held.id, _revisions({}, _latest(run), FIGURES), tags=tags)
                    held.digest = _GONE

    def _find(self) -> None:
        query = f"tags.`{OWNER_TAG}` = '{self._experiment.owner}'"
        found = every(self._client.search_runs, [self._experiment.id], query, ViewType.ALL)
        # A call that timed out may have made a second, empty run.
        for run in sorted(found, key=lambda run: _DIGEST_TAG not in run.data.tags):
            tags, key = run.data.tags, run.data.tags.get(_KEY_TAG, PARENT)
            if run.info.lifecycle_stage == "deleted":
                self._deleted.add(key)
            elif key not in self._held:
                rank = _latest(run).get(RANK) if RANK in run.data.metrics else None
                self._held[key] = _Held(run.info.run_id, tags.get(_DIGEST_TAG), rank, RANK in tags)
            else:
                self._client.set_terminated(run.info.run_id, "KILLED")
                self._client.delete_run(run.info.run_id)

    def _for_each(self, work: Callable[[RunView], None], views: Sequence[RunView]) -> None:
        """A server takes several requests at a time, and a database one."""
        with ThreadPoolExecutor(_REQUESTS) as pool:
            is_worth_it = self._experiment.store.folder is None and len(views) >= MANY
            list(pool.map(work, views) if is_worth_it else map(work, views))

    def _insert(self, views: list[RunView], ranks: Ranks) -> None:
        wholes = [self._whole(view, (ranks or {}).get(view.key)) for view in views]
        for view, whole, run_id in zip(views, wholes, bulk.insert(self._experiment, wholes), strict=True):
            self._hold(view.key, run_id, whole).digest = digest(view.version)
            self._upload(run_id, view.files)

    def _hold(self, key: str, run_id: str, whole: WholeRun) -> _Held:
        rank = next((each for each in whole.metrics if each.key == RANK), None)
        self._held[key] = _Held(run_id, None, rank, rank is not None)
        return self._held[key]

    def _whole(self, view: RunView, rank: int | None) -> WholeRun:
        content, now = view.content(), _ms(time.time())
        tags = self._identity(view.key) | content.tags | {_DIGEST_TAG: digest(view.version)}
        tags |= {"mlflow.parentRunId": parent} if view.key != PARENT and (parent := self.run_id(PARENT)) else {}
        tags |= dict.fromkeys((NOTE_TAG, OUR_NOTE_TAG), content.note) if content.note else {}
        tags |= {RANK: str(rank)} if rank else {}
        figures = content.figures | ({RANK: rank} if rank else {})
        return WholeRun(
            name=content.name[:250],
            status=_STATUSES[tags["state"]],
            start_time=_ms(content.started),
            end_time=_ms(content.ended) if content.ended else None,
            params={key: settings.spelled(value)[:6000] for key, value in content.params.items()},
            tags=tags,
            metrics=[Metric(_metric_name(name), value, _ms(at), step) for name, value, at, step in content.points]
            + [Metric(name, value, now, 0) for name, value in figures.items()],
        )

    def _identity(self, key: str) -> dict[str, str]:
        return {OWNER_TAG: self._experiment.owner} | ({_KEY_TAG: key} if key != PARENT else {})

    def _update(self, view: RunView, ranks: Ranks) -> None:
        held, rank = self._held.get(view.key), (ranks or {}).get(view.key)
        if held is None:
            whole = self._whole(view, rank)
            run = self._client.create_run(self._experiment.id, whole.start_time, self._identity(view.key), whole.name)
            held = self._hold(view.key, run.info.run_id, whole)
            self._write(held, view, whole)
        elif held.digest != digest(view.version):
            self._write(held, view, self._what_is_new(held, view))
        if ranks is not None:
            self._update_rank(held, rank)

    def _what_is_new(self, held: _Held, view: RunView) -> WholeRun:
        client, whole, run = self._client, self._whole(view, None), self._client.get_run(held.id)
        tags, had = whole.tags, run.data.tags
        if NOTE_TAG in tags:
            ours = had.get(OUR_NOTE_TAG, had.get(_EARLIER_NOTE_TAG))
            tags[NOTE_TAG] = revised(had.get(NOTE_TAG), ours, tags[NOTE_TAG])
        for tag in ({"error"} - tags.keys() | ({_EARLIER_NOTE_TAG} if NOTE_TAG in tags else set())) & had.keys():
            client.delete_tag(held.id, tag)
        points = [each for each in whole.metrics if each.key not in FIGURES]
        if view.key != PARENT:  # whose points are revised. With the record's own time, MLflow knows one that it has
            # An epoch that is repeated after a damaged checkpoint has a new time, but is not a new point.
            if held.points is None:
                names = run.data.metrics.keys() - {*FIGURES, RANK}
                held.points = {_identity(each) for name in names for each in client.get_metric_history(held.id, name)}
            points = [each for each in points if _identity(each) not in held.points]
        figures = {each.key: each.value for each in whole.metrics if each.key in FIGURES}
        return whole._replace(
            # Parameters cannot be rewritten, though a source may move and the device may change.
            params={key: value for key, value in whole.params.items() if key not in run.data.params},
            metrics=[*points, *_revisions(figures, _latest(run), FIGURES)],
        )

    def _write(self, held: _Held, view: RunView, run: WholeRun) -> None:
        """Write the tags last, since their digest says that all is there."""
        if run.status == "RUNNING":
            self._client.update_run(held.id, run.status)
        else:
            self._client.set_terminated(held.id, run.status, run.end_time)
        self._upload(held.id, view.files)
        if len(run.metrics) > _METRICS_BESIDE_TAGS:
            self._client.log_batch(held.id, run.metrics[_METRICS_BESIDE_TAGS:])
        params, tags = [Param(*each) for each in run.params.items()], [RunTag(*each) for each in run.tags.items()]
        self._client.log_batch(held.id, run.metrics[:_METRICS_BESIDE_TAGS], params, tags)
        held.points = {*(held.points or ()), *map(_identity, run.metrics)} if run.status == "RUNNING" else None
        held.digest = digest(view.version)

    def _upload(self, run_id: str, files: Iterable[Location]) -> None:
        for file in files:
            with tempfile.TemporaryDirectory() as folder:
                Path(folder, file.name).write_bytes(file.read_bytes())
                self._client.log_artifact(run_id, str(Path(folder, file.name)))

    def _update_rank(self, held: _Held, rank: int | None) -> None:
        """Keep it as a metric too, since tags sort as text."""
        if changed := _revisions({RANK: rank} if rank else {}, {RANK: held.rank} if held.rank else {}, [RANK]):
            self._client.log_batch(held.id, changed, tags=[RunTag(RANK, str(rank))] if rank else [])
            held.rank = changed[0]
        if held.has_rank_tag and not rank:
            self._client.delete_tag(held.id, RANK)
        held.has_rank_tag = bool(rank)


def _latest(run: Run) -> dict[str, Metric]:
    return {each.key: Metric.from_proto(each) for each in run.data.to_proto().metrics}


def _revisions(wanted: Mapping[str, float], latest: Mapping[str, Metric], names: Iterable[str]) -> list[Metric]:
    """Return the points that give these metrics their `wanted` values. One that is to go becomes NaN."""
    found, now = [], _ms(time.time())
    for name in names:
        value, held = float(wanted.get(name, math.nan)), latest.get(name, Metric(name, math.nan, 0, 0))
        if repr(value) != repr(float(held.value)):
            found.append(Metric(name, value, max(now, held.timestamp + 1), held.step))
    return found


def _identity(point: Metric) -> tuple[str, int, float]:
    """Tell points apart. A run that was cut within an epoch and then went on has two scores for it."""
    return point.key, point.step, point.value if point.key.startswith(MEASURED) else 0


def _metric_name(name: str) -> str:
    """Replace what MLflow does not allow in a metric's name. A category's name is the user's text."""
    return re.sub(r"[^\w/ -]|/(?=/|$)", "_", name)[:250]


def _ms(seconds: float) -> int:
    return round(seconds * 1000)
