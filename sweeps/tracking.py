"""Copies a sweep's records into MLflow. Doing so twice adds nothing. Only this module imports MLflow."""

import hashlib
import json
import os
import re
import tempfile
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from sweeps.tracking_store import MLFLOW_ENVIRONMENT, Store

for _name, _value in MLFLOW_ENVIRONMENT.items():  # MLflow reads some of them as it is imported
    os.environ.setdefault(_name, _value)

import mlflow.pyfunc
import numpy as np
from mlflow import MlflowClient
from mlflow.entities import LoggedModelOutput, LoggedModelStatus, Metric, Param, Run, RunTag, ViewType
from mlflow.entities.model_registry import ModelVersion
from mlflow.models import ModelSignature
from mlflow.types import Schema, TensorSpec

from graphter import serving, settings
from graphter.history import read_history
from graphter.models.files import ENCODER_FILE, load_encoder
from sweeps.records import Registration, Sweep, Trial

_ALIAS = "best"
_MEASURED = ("val/", "test/")
_STATUSES = {
    "running": "RUNNING",
    "complete": "FINISHED",
    "pruned": "KILLED",  # MLflow has no status of its own for these two
    "interrupted": "KILLED",
    "failed": "FAILED",
}


class Tracker:
    def __init__(self, sweep: Sweep, store: Store) -> None:
        self._sweep, self._store = sweep, store
        self._name = sweep.spec.name
        mlflow.set_tracking_uri(store.uri)  # the registry looks models up through the global setting
        with store.writing():
            self._client = MlflowClient(store.uri, store.uri)
            store.follow_move()
            self.experiment_id = self._experiment()
        self._runs: dict[str, str] = {}  # a trial's key, or "" for the sweep → its run's id
        self._synced: dict[str, str | None] = {}  # the same keys → a digest of what that run holds
        self._deleted: set[str] = set()
        self._settled: dict[str, float | None] = {}  # finished trials that are up to date → when they ended
        self._logged: dict[str, set[tuple[str, int]]] = {}  # the others → the metrics and epochs in their runs

    def sync(self, active: bool) -> None:
        """Bring the runs up to date. `active` tells whether a driver is working on the sweep."""
        sweep, trials = self._sweep, self._sweep.trials()
        with self._store.writing():
            if not self._runs:
                self._find_runs()
            self._sync_parent(trials, active)
            for trial in trials:
                if trial.ended and self._settled.get(trial.key) == trial.ended:
                    continue
                state = "interrupted" if trial.state == "running" and not active else trial.state
                tags = {"mlflow.parentRunId": self._runs[""], "state": state, "folder": str(sweep.folder(trial))}
                self._sync_run(
                    trial.key,
                    name=" ".join([trial.title, *map(settings.spelled, trial.params.values())]),
                    times=(trial.started, trial.ended),
                    params=settings.flat(sweep.spec.config(trial.params).model_dump()),
                    points=self._curves(trial),
                    tags=tags | ({"error": trial.error} if trial.error else {}),
                )
                if trial.ended:
                    self._settled[trial.key] = trial.ended
                    self._logged.pop(trial.key, None)

    def register_best(self) -> Registration | None:
        """Register the best encoder, unless it is already. Call it after `sync`."""
        best = self._sweep.best(self._sweep.trials())
        if best is None:
            return None
        with self._store.writing():
            if not self._client.search_registered_models(f"name = '{self._name}'"):
                self._client.create_registered_model(self._name)
            origin = f"{self._sweep.id}/{best.key}"
            versions = self._client.search_model_versions(f"name = '{self._name}' AND tags.origin = '{origin}'")
            version = versions[0] if versions else self._new_version(best, origin)
            uri = f"models:/{self._name}" + (f"@{_ALIAS}" if self._take_alias(version) else f"/{version.version}")
        registration = Registration(trial=best.number or 0, model_uri=uri, tracking_uri=self._store.public_uri)
        # The sweep's record names a server rather than one person's own copy. A read-only sweep keeps what it has.
        recorded = self._sweep.registration()
        outranked = (
            recorded and not recorded.tracking_uri.startswith("sqlite:") and self._store.uri.startswith("sqlite:")
        )
        if recorded != registration and not (outranked and recorded and recorded.trial == registration.trial):
            with suppress(OSError):
                self._sweep.write_registration(registration)
        return registration

    def _experiment(self) -> str:
        experiment = self._client.get_experiment_by_name(self._name)
        if experiment is None:
            kind = {"mlflow.experimentKind": "custom_model_development"}  # or the UI opens in its GenAI mode
            return self._client.create_experiment(self._name, self._store.artifact_uri(self._name), kind)
        if experiment.lifecycle_stage == "deleted":  # its name stays taken
            self._client.restore_experiment(experiment.experiment_id)
        return experiment.experiment_id

    def _find_runs(self) -> None:
        query, token = f"tags.`graphter.sweep` = '{self._sweep.id}'", None
        found: list[Run] = []
        while True:
            page = self._client.search_runs([self.experiment_id], query, ViewType.ALL, page_token=token)
            found += page
            if not (token := page.token):
                break
        # A call that timed out may have made a second, empty run.
        for run in sorted(found, key=lambda run: "graphter.synced" not in run.data.tags):
            key = run.data.tags.get("graphter.trial", "")
            if key in self._runs:
                if run.info.lifecycle_stage != "deleted":
                    self._client.set_terminated(run.info.run_id, "KILLED")
                    self._client.delete_run(run.info.run_id)
                continue
            self._runs[key], self._synced[key] = run.info.run_id, run.data.tags.get("graphter.synced")
            if run.info.lifecycle_stage == "deleted":
                self._deleted.add(key)

    def _sync_parent(self, trials: list[Trial], active: bool) -> None:
        sweep, spec = self._sweep, self._sweep.spec
        best = sweep.best(trials)
        baseline = sweep.baseline(best)
        ended = max((trial.ended or 0 for trial in [*trials, baseline] if trial), default=0) or None
        if active:
            state = "running"
        elif baseline and baseline.state != "running" and all(trial.state != "running" for trial in trials):
            state = "complete"
        else:
            state = "failed" if {trial.state for trial in trials} == {"failed"} else "interrupted"
        points = [
            (f"{role}/{name}", value, ended or sweep.created, len(trials))
            for role, trial in (("best", best), ("baseline", baseline))
            if trial and not active
            for name, value in trial.metrics.items()
            if name.startswith(_MEASURED)
        ]
        search = spec.search.model_dump(exclude={"space", "trials", "time_budget"}) if spec.search else {}
        space = spec.model_dump(exclude_none=True).get("search", {}).get("space", {})
        params = {
            **spec.fixed,
            **settings.flat({"search": search}),
            **{f"search.space.{key}": json.dumps(dimension) for key, dimension in space.items()},
        }
        tags = {"state": state, "folder": str(sweep.path), "best_trial": str(best.number) if best else ""}
        self._sync_run("", spec.name, (sweep.created, None if active else ended), params, points, tags)

    def _curves(self, trial: Trial) -> list[tuple[str, float, float, int]]:
        """(name, value, time, epoch). Only complete trials have a `score`, so it is safe to sort by."""
        points = [
            (name, value, row["time"], int(row["epoch"]))
            for row in read_history(self._sweep.folder(trial))
            for name, value in row.items()
            if name in ("loss", "guess_loss", "lr", "seconds")
        ]
        for score in trial.scores:
            measured = {name: value for name, value in score.metrics.items() if name.startswith(_MEASURED)}
            if trial.state == "complete" and score is trial.scores[-1]:
                measured["score"] = measured[self._sweep.spec.metric]
                if score.intervals:
                    measured["score_interval"] = score.intervals[self._sweep.spec.metric]
            points += [(name, value, score.time, score.epoch) for name, value in measured.items()]
        return points

    def _sync_run(
        self,
        key: str,
        name: str,
        times: tuple[float, float | None],
        params: dict[str, Any],
        points: list[tuple[str, float, float, int]],
        tags: dict[str, str],
    ) -> None:
        digest = hashlib.sha256(repr((times, points, tags)).encode()).hexdigest()[:16]
        if self._synced.get(key) == digest or key in self._deleted:
            return
        client, (started, ended) = self._client, times
        if key not in self._runs:
            identity = {"graphter.sweep": self._sweep.id} | ({"graphter.trial": key} if key else {})
            self._runs[key] = client.create_run(self.experiment_id, _ms(started), identity, name).info.run_id
        run_id = self._runs[key]
        held = client.get_run(run_id).data
        if key:  # an epoch that is repeated after a damaged checkpoint has a new time, but is not a new point
            if key not in self._logged:
                histories = (client.get_metric_history(run_id, metric) for metric in held.metrics)
                self._logged[key] = {(point.key, point.step) for history in histories for point in history}
            points = [point for point in points if (_metric_name(point[0]), point[3]) not in self._logged[key]]
            self._logged[key] |= {(_metric_name(metric), step) for metric, _, _, step in points}
        client.log_batch(
            run_id,
            # With the record's own time, MLflow recognises a point that it has already.
            metrics=[Metric(_metric_name(metric), value, _ms(time), step) for metric, value, time, step in points],
            # Parameters cannot be rewritten, though a source may move and the device may change.
            params=[Param(k, settings.spelled(value)) for k, value in params.items() if k not in held.params],
            tags=[RunTag(tag, value) for tag, value in tags.items()],
        )
        if "error" in held.tags and "error" not in tags:
            client.delete_tag(run_id, "error")
        status = _STATUSES[tags["state"]]
        if status == "RUNNING":
            client.update_run(run_id, status)
        else:
            client.set_terminated(run_id, status, _ms(ended) if ended else None)
        client.set_tag(run_id, "graphter.synced", digest)
        self._synced[key] = digest

    def _new_version(self, best: Trial, origin: str) -> ModelVersion:
        client, sweep = self._client, self._sweep
        run_id = None if best.key in self._deleted else self._runs[best.key]
        score = best.metrics[sweep.spec.metric]
        # An upload that was cut off is finished, not begun again.
        earlier = client.search_logged_models([self.experiment_id], f"tags.origin = '{origin}'")
        model = (
            earlier[0]
            if earlier
            else client.create_logged_model(self.experiment_id, "encoder", run_id, {"origin": origin})
        )
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, ENCODER_FILE).write_bytes((sweep.folder(best) / ENCODER_FILE).read_bytes())
            _save_model(Path(folder, ENCODER_FILE), Path(folder, "model"))
            client.log_model_artifacts(model.model_id, str(Path(folder, "model")))
        client.finalize_logged_model(model.model_id, LoggedModelStatus.READY)
        outputs = run_id and client.get_run(run_id).outputs
        if run_id and not (outputs and outputs.model_outputs):
            client.log_outputs(run_id, [LoggedModelOutput(model.model_id, best.scores[-1].epoch)])
        return client.create_model_version(
            self._name,
            f"models:/{model.model_id}",
            run_id,
            tags={"origin": origin, "score": repr(score), "measure": _measure(sweep)},
            description=f"The encoder of {best.title}, with {sweep.spec.metric} {score:.2%}. "
            "It maps clouds (B, N, 3) to embeddings (B, 2C).",
            model_id=model.model_id,
        )

    def _take_alias(self, version: ModelVersion) -> bool:
        """Point the alias at `version`, unless a person set it, or its holder cannot be shown to be worse."""
        model = self._client.get_registered_model(self._name)
        holder_number = str(model.aliases.get(_ALIAS, ""))
        if holder_number == str(version.version):
            return True
        if holder_number:
            holder = self._client.get_model_version(self._name, holder_number)
            comparable = holder.tags.get("measure") == version.tags["measure"]
            if model.tags.get("graphter.best") != holder_number or not comparable:
                return False
            if float(holder.tags["score"]) > float(version.tags["score"]):
                return False
        self._client.set_registered_model_alias(self._name, _ALIAS, version.version)
        self._client.set_registered_model_tag(self._name, "graphter.best", str(version.version))
        return True


def _save_model(encoder: Path, folder: Path) -> None:
    # A float signature refuses the other float type. `object` is MLflow's way to accept any array.
    clouds = TensorSpec(np.dtype(object), (-1,))
    embeddings = TensorSpec(np.dtype(np.float32), (-1, 2 * load_encoder(encoder).channels))
    mlflow.pyfunc.save_model(
        str(folder),
        loader_module=serving.__name__,
        data_path=str(encoder),
        code_paths=[str(Path(serving.__file__).parent)],
        signature=ModelSignature(Schema([clouds]), Schema([embeddings])),
        # Without local labels such as +cpu, which no package index has.
        pip_requirements=[f"{name}=={metadata.version(name).partition('+')[0]}" for name in serving.REQUIREMENTS],
    )


def _measure(sweep: Sweep) -> str:
    """Equal for sweeps whose scores can be compared."""
    shared = {key: value for key, value in sweep.spec.fixed.items() if key.startswith(("data.", "probe."))}
    shared["data.source"] = sweep.inputs["data"]
    return hashlib.sha256(repr((sweep.spec.metric, sorted(shared.items()))).encode()).hexdigest()[:16]


def _metric_name(name: str) -> str:
    """A category's name is the user's text, and MLflow allows few characters."""
    return re.sub(r"[^\w/ -]|/(?=/|$)", "_", name)[:250]


def _ms(seconds: float) -> int:
    return round(seconds * 1000)
