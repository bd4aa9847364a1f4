"""Opening a store, finding an owner's experiment in it, and remembering what was put there."""

from collections.abc import Callable, Iterator
from typing import Any

import mlflow
from mlflow import MlflowClient
from mlflow.entities import Experiment as Stored
from mlflow.entities import ViewType

from sweeps.tracking.model_card import revised
from sweeps.tracking.model_entry import digest
from sweeps.tracking.store import Store

NOTE_TAG = "mlflow.note.content"
OUR_NOTE_TAG = "mlflow.graphter.note"  # our part of a description. The UI hides tags that start like this
_MARKS_IN_A_TAG = 280  # of 16 characters and a blank, in the 5,000 that every database allows


def open_store(store: Store) -> MlflowClient:
    mlflow.set_tracking_uri(store.uri)  # the registry looks models up through the global setting
    with store.writing():
        store.create_whole(lambda uri: MlflowClient(uri, uri).search_experiments())
        client = MlflowClient(store.uri, store.uri)
        store.follow_move()
    return client


def every(search: Callable[..., Any], *arguments: Any) -> Iterator[Any]:
    """Yield the results of a search from all its pages."""
    token = None
    while True:
        yield from (page := search(*arguments, page_token=token))
        if not (token := page.token):
            return


class Experiment:
    """The part of the experiment `name` that belongs to one `owner`: a sweep, or a local run.

    It keeps a mark for each thing that was put into this store. What has a mark and is gone was deleted by a person.
    A new database has no marks, so it is filled in whole.
    """

    def __init__(self, store: Store, name: str, owner: str) -> None:
        self.store, self.owner, self.client = store, owner, open_store(store)
        with store.writing():
            stored = self._find(name)
        self.id: str = stored.experiment_id
        self.is_deleted, self._tags = stored.lifecycle_stage == "deleted", dict(stored.tags)
        prefix = f"mlflow.graphter.made.{owner}."
        self._marks = dict.fromkeys(
            mark for tag in sorted(self._tags) if tag.startswith(prefix) for mark in self._tags[tag].split()
        )

    def had(self, *thing: str) -> bool:
        return digest(thing) in self._marks

    def mark(self, *thing: str) -> None:
        self._marks[digest(thing)] = None

    def save_marks(self) -> None:
        marks = list(self._marks)
        for number, start in enumerate(range(0, len(marks), _MARKS_IN_A_TAG)):
            tag = f"mlflow.graphter.made.{self.owner}.{number:04d}"
            self._set_tag(tag, " ".join(marks[start : start + _MARKS_IN_A_TAG]))

    def save_view_state(self, state: str) -> None:
        """Store how `ui` first shows the owner's runs. The experiment is known by this if it is renamed."""
        self._set_tag(self._view_tag, state)

    def describe(self, text: str) -> None:
        if text != self._tags.get(OUR_NOTE_TAG):
            now = self.client.get_experiment(self.id).tags
            self._set_tag(NOTE_TAG, revised(now.get(NOTE_TAG), now.get(OUR_NOTE_TAG), text))
            self._set_tag(OUR_NOTE_TAG, text)

    @property
    def _view_tag(self) -> str:
        return f"mlflow.sharedViewState.{self.owner}"

    def _set_tag(self, key: str, value: str) -> None:
        if self._tags.get(key) != value and not self.is_deleted:
            self.client.set_experiment_tag(self.id, key, value)
            self._tags[key] = value

    def _find(self, name: str) -> Stored:
        client = self.client
        named = client.get_experiment_by_name(name)
        if named and self._view_tag in named.tags:
            return named
        if renamed := client.search_experiments(ViewType.ALL, filter_string=f"tags.`{self._view_tag}` LIKE '%'"):
            return renamed[0]
        if named and named.lifecycle_stage != "deleted":
            return named
        if named:  # a deleted one keeps its name taken, and only an active one can be renamed
            client.restore_experiment(named.experiment_id)
            try:
                client.rename_experiment(named.experiment_id, f"{name} (deleted, {named.experiment_id})")
            finally:
                client.delete_experiment(named.experiment_id)
        kind = {"mlflow.experimentKind": "custom_model_development"}  # or the UI opens in its GenAI mode
        return client.get_experiment(client.create_experiment(name, self.store.artifact_uri(name), kind))
