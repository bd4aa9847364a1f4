"""An owner's logged models: what MLflow's Register button takes, and what registered versions point at."""

import json
import tempfile
from collections.abc import Mapping
from pathlib import Path

from mlflow.entities import LoggedModel, LoggedModelOutput, LoggedModelStatus
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from sweeps.tracking.client.experiment import NOTE_TAG, OUR_NOTE_TAG, Experiment, every
from sweeps.tracking.client.runs import Runs
from sweeps.tracking.model_card import Card, card_of, revised
from sweeps.tracking.model_entry import ENCODER, ModelEntry

_CARD_TAG, _FILES_TAG = "mlflow.graphter.card", "mlflow.graphter.files"
_LEAST_FILES = ("MLmodel", ".pt", ".py")  # of a model that has no list of its files, as before 0.6
_DEEPEST_LISTED = 2  # a plug-in's package may have any number of files


def card_in(model: LoggedModel) -> Card | None:
    return Card(*json.loads(model.tags[_CARD_TAG])) if _CARD_TAG in model.tags else None


class Models:
    """Logs an owner's models, and restores their files. One that a person deleted is logged again only `anew`."""

    def __init__(self, experiment: Experiment, runs: Runs, anew: bool = False) -> None:
        self._experiment, self._client, self._runs, self._anew = experiment, experiment.client, runs, anew
        found = [] if experiment.is_deleted else every(self._client.search_logged_models, [experiment.id])
        self._held: dict[tuple[str, str], LoggedModel] = {
            (model.tags["origin"], model.name.rpartition("-")[2]): model
            for model in found
            if model.tags.get("origin", "").startswith(f"{experiment.owner}/")
        }
        self._checked: set[tuple[str, str]] = set()

    def run_id(self, entry: ModelEntry) -> str | None:
        """Return the id of the run that trained the entry's model."""
        return self._runs.run_id(entry.key)

    def all(self) -> list[LoggedModel]:
        return list(self._held.values())

    def logged(self, entry: ModelEntry, kind: str) -> LoggedModel | None:
        """Return the entry's encoder or predictor, whole and described, unless it or its run has been deleted."""
        identity = entry.origin, kind
        model = self._held.get(identity)
        if identity in self._checked:
            return model
        has_lost_a_run = self._runs.is_deleted(entry.key) or self._runs.is_deleted(entry.listed_under)
        if model is None and (has_lost_a_run or self._experiment.had("model", *identity)) and not self._anew:
            return None
        tags = {}
        if (
            model is None
            or model.status != LoggedModelStatus.READY
            or not self.is_whole(model.artifact_location, model.tags)
        ):
            model, tags[_FILES_TAG] = self._upload(entry, kind, model)
        card = card_of(entry, kind, card_in(model))
        note = card.markdown(self._experiment.store.public_uri, model.model_uri)
        tags |= {_CARD_TAG: json.dumps(card), OUR_NOTE_TAG: note}
        tags |= {NOTE_TAG: revised(model.tags.get(NOTE_TAG), model.tags.get(OUR_NOTE_TAG), note)}
        self._set_tags(model, tags)
        if model.status != LoggedModelStatus.READY:
            self._show_on_runs(model, entry)
            model = self._client.finalize_logged_model(model.model_id, LoggedModelStatus.READY)
        elif _FILES_TAG not in model.tags:
            self._show_on_runs(model, entry)
        self._experiment.mark("model", *identity)
        self._held[identity] = model
        self._checked.add(identity)
        return model

    def _set_tags(self, model: LoggedModel, tags: Mapping[str, str]) -> None:
        if changed := {key: value for key, value in tags.items() if model.tags.get(key) != value}:
            self._client.set_logged_model_tags(model.model_id, changed)
            model.tags.update(changed)

    def is_whole(self, location: str, tags: Mapping[str, str]) -> bool:
        """Tell whether the store has all the files of the model at `location`."""
        artifacts = get_artifact_repository(location, tracking_uri=self._experiment.store.uri)

        def sizes(folder: str | None, depth: int) -> dict[str, int | None]:
            found: dict[str, int | None] = {}
            for each in artifacts.list_artifacts(folder):
                found |= (sizes(each.path, depth - 1) if depth else {}) if each.is_dir else {each.path: each.file_size}
            return found

        held = sizes(None, _DEEPEST_LISTED)
        if _FILES_TAG in tags:
            return json.loads(tags[_FILES_TAG]).items() <= held.items()
        return all(any(path.endswith(name) for path in held) for name in _LEAST_FILES)

    def _upload(self, entry: ModelEntry, kind: str, model: LoggedModel | None) -> tuple[LoggedModel, str]:
        """Upload the files to `model`, or to a new one. Returns it, and the list of its files."""
        from sweeps.tracking.client.packaging import save_pyfunc  # it needs torch

        with tempfile.TemporaryDirectory() as scratch:
            copy, folder = Path(scratch, "encoder.pt" if kind == ENCODER else "model.pt"), Path(scratch, "model")
            copy.write_bytes(entry.file(kind).read_bytes())
            save_pyfunc(copy, folder)
            model = model or self._client.create_logged_model(
                self._experiment.id, entry.label + kind, self._runs.run_id(entry.listed_under), {"origin": entry.origin}
            )
            self._client.log_model_artifacts(model.model_id, str(folder))
            paths = (path.relative_to(folder) for path in sorted(folder.rglob("*")) if path.is_file())
            listed = [path for path in paths if len(path.parts) <= _DEEPEST_LISTED or path.suffix == ".pt"]
            return model, json.dumps({str(path): (folder / path).stat().st_size for path in listed})

    def _show_on_runs(self, model: LoggedModel, entry: ModelEntry) -> None:
        for run_id in filter(None, map(self._runs.run_id, {entry.key, entry.listed_under})):
            outputs = self._client.get_run(run_id).outputs
            if model.model_id not in [output.model_id for output in (outputs.model_outputs if outputs else [])]:
                self._client.log_outputs(run_id, [LoggedModelOutput(model.model_id, 0)])
