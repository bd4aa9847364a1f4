"""MLflow's copy of a sweep while people edit, delete and move things."""

import json
import os
import re
import shlex
import shutil
import sqlite3
from contextlib import closing

import mlflow
import numpy as np
import pytest
from mlflow.tracking._tracking_service import utils

import graphter
import sweeps
from sweeps.isolation import in_this_process
from sweeps.records import Sweep
from sweeps.tracking import syncing
from sweeps.tracking.client import runs
from sweeps.tracking.client.tracker import Tracker
from sweeps.tracking.store import Store
from tests.support.sweeps import FIVE_DIMENSIONS, make_spec, run_here
from tests.support.syncing import copied

pytestmark = pytest.mark.slow

CLOUD = np.random.default_rng(0).normal(size=(1, 24, 3))


def call(function, *arguments, **keywords):
    os.environ.pop("MLFLOW_TRACKING_URI", None)  # MLflow exports the last one that it was given
    utils._artifact_repos_cache.clear()  # it holds folders by the ids of runs, which the copies of a store share
    with in_this_process():
        return function(*arguments, **keywords)


@pytest.fixture(scope="module")
def synced(tmp_path_factory):
    folder = tmp_path_factory.mktemp("synced")
    syncing.sync(copied(folder, 3), Store.existing(folder))
    os.environ.pop("MLFLOW_TRACKING_URI")
    return folder


@pytest.fixture
def storage(synced, tmp_path):
    """A copy of three trials with their store, at a path with a blank."""
    call(sweeps.sync, storage=(folder := shutil.copytree(synced, tmp_path / "my runs")))
    return folder


def client_of(storage):
    return mlflow.MlflowClient(uri := Store.in_folder(storage).uri, uri)


def assert_loads_the_winner(storage):
    best = call(sweeps.load, storage=storage).best
    mlflow.set_tracking_uri(best.tracking_uri)
    expected = graphter.embed(best.encoder, CLOUD).features
    for uri in (best.model_uri, best.version_uri):
        np.testing.assert_allclose(mlflow.pyfunc.load_model(uri).predict(CLOUD), expected, atol=1e-6)
    return best


def run_lines(description):
    code, names = re.search(r"    import mlflow.*?print[^\n]*", description, re.S)[0], {}
    exec(code.replace("    ", ""), names)
    return names["model"]


def test_every_page_of_a_model_has_lines_that_load_it(storage):
    client = client_of(storage)
    logged = client.search_logged_models(["1"])
    assert len(logged) == 6
    for name in ("tiny", "tiny-predictor"):
        version = client.get_model_version(name, "1")
        (model,) = (each for each in logged if each.model_uri == version.source)
        assert json.loads(model.tags["mlflow.modelVersions"]) == [{"name": name, "version": "1"}]
        pages = client.get_registered_model(name).description, version.description, model.tags["mlflow.note.content"]
        assert len({run_lines(page).metadata.model_uuid for page in pages}) == 1
        assert str(storage) in version.description


def test_a_moved_alias_is_told_of_and_the_other_is_left_alone(storage):
    client, (winner, second, _) = client_of(storage), call(sweeps.load, storage=storage).ranking
    (other,) = client.search_logged_models(["1"], f"name = 'trial-{second}-encoder'")
    client.set_registered_model_alias("tiny", "best", client.create_model_version("tiny", other.model_uri).version)
    client.update_registered_model("tiny", "My remark.\n\n" + client.get_registered_model("tiny").description)
    assert assert_loads_the_winner(storage).model_uri == "models:/tiny/1"  # even before a sync
    assert call(sweeps.sync, storage=storage).model_uri == "models:/tiny/1"
    for name in ("tiny", "tiny-predictor"):
        assert f"It holds:   models:/tiny/1, that of trial {winner} " in client.get_registered_model(name).description
    assert client.get_registered_model("tiny").description.startswith("My remark.")
    assert "load_model('models:/tiny/2')" in client.get_model_version("tiny", "2").description

    sweep = Sweep.find(storage, None)
    last = sweep.trials()[second].scores[-1]
    better = last.model_copy(update={"metrics": last.metrics | {"val/accuracy": 1.0}})
    sweep.write(sweep.trials()[second].model_copy(update={"scores": (better,)}))
    call(sweeps.sync, storage=storage)
    assert [str(client.get_registered_model(name).aliases["best"]) for name in ("tiny", "tiny-predictor")] == ["2", "1"]


@pytest.mark.parametrize("what", ["version", "model", "experiment and model"])
def test_what_a_person_deletes_stays_deleted(storage, what):
    client, best = client_of(storage), call(sweeps.load, storage=storage).best
    client.delete_model_version("tiny", "1") if what == "version" else client.delete_registered_model("tiny")
    if "experiment" in what:
        client.delete_experiment("1")
    assert call(sweeps.load, storage=storage).best.model_uri is None
    result = call(sweeps.sync, storage=storage)
    assert result.model_uri is None and "was deleted" in result.unregistered
    assert call(sweeps.load, storage=storage).best.unregistered == result.unregistered
    assert not client.search_model_versions("name = 'tiny'")
    assert len(client.search_runs(["1"])) == (0 if "experiment" in what else 4)
    if "experiment" not in what:
        call(sweeps.promote, best.encoder.parent, "tiny")
        assert assert_loads_the_winner(storage).model_uri == "models:/tiny@best"


def test_deleted_runs_and_logged_models_stay_so_even_once_collected(storage):
    client = client_of(storage)
    last = client.search_runs(["1"], "tags.rank = '3'")[0]
    client.delete_run(last.info.run_id)
    client._tracking_client.store._hard_delete_run(last.info.run_id)  # as `mlflow gc` does
    for model in client.search_logged_models(["1"]):
        client.delete_logged_model(model.model_id)
    assert call(sweeps.sync, storage=storage).model_uri == "models:/tiny@best"
    assert len(client.search_runs(["1"])) == 3 and not client.search_logged_models(["1"])
    assert_loads_the_winner(storage)


def test_a_new_sweep_does_not_revive_the_deleted_experiment_of_its_name(storage):
    (client := client_of(storage)).delete_experiment("1")
    old = (storage / "tiny").rename(storage.parent / "tiny")
    run_here(make_spec(storage, FIVE_DIMENSIONS, trials=1), storage / "tiny")
    result = call(sweeps.sync, storage=storage)
    assert result.experiment_id == client.get_experiment_by_name("tiny").experiment_id != "1"
    assert syncing.sync(Sweep.open(old), Store.in_folder(storage)).deleted
    assert len(client.search_runs(["1", result.experiment_id])) == 2


def test_lost_files_are_restored(storage):
    call(sweeps.write_report, storage=storage)
    count = len(list(storage.glob("mlflow.artifacts/**/*.*")))
    next(storage.glob("mlflow.artifacts/**/*.zip")).write_bytes(b"cut")
    call(sweeps.sync, storage=storage)
    assert len({path.stat().st_size for path in storage.glob("mlflow.artifacts/**/*.zip")}) == 1
    shutil.rmtree(storage / "mlflow.artifacts")
    assert "sync" in call(sweeps.load, storage=storage).best.unregistered
    call(sweeps.sync, storage=storage)
    assert len(list(storage.glob("mlflow.artifacts/**/*.*"))) == count
    assert assert_loads_the_winner(storage).model_uri == "models:/tiny@best"


@pytest.mark.parametrize(("lost", "moves"), [("mlflow.db", True), ("*mlflow*", False)])
def test_a_deleted_database_belongs_where_it_was(storage, lost, moves):
    os.environ.pop("MLFLOW_TRACKING_URI")
    for path in storage.glob(lost):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    storage = storage.rename(storage.with_name("moved")) if moves else storage
    assert Store.existing(storage).database == storage / "mlflow.db"
    assert call(sweeps.load, storage=storage).best.model_uri is None and not (storage / "mlflow.db").exists()


def test_a_renamed_storage_has_a_working_address_without_a_sync(storage):
    moved = storage.rename(storage.with_name("renamed"))
    assert assert_loads_the_winner(moved).tracking_uri == f"sqlite:///{moved}/mlflow.db" and not storage.exists()


def test_stores_that_cannot_work_are_explained(storage, tmp_path, monkeypatch):
    shutil.copy(storage / "mlflow.db", older := tmp_path / "older.db")
    with closing(sqlite3.connect(older)) as database, database:
        database.execute("UPDATE alembic_version SET version_num = '451aebb31d03'")
    with in_this_process():
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{older}")
        with pytest.raises(graphter.RunError, match=f"run: mlflow db upgrade sqlite:///{older}$"):
            sweeps.sync(storage=storage)
        monkeypatch.setenv("MLFLOW_TRACKING_URI", "databricks://profile")
        with pytest.raises(graphter.InputError, match="Databricks"):
            sweeps.run("quickstart", storage=tmp_path / "new")
    assert not (tmp_path / "new").exists()
    assert syncing.reason(OSError("x" * 5000 + "\nthe cause"), Store.in_folder(storage)).endswith("x the cause")


def test_many_runs_are_written_as_mlflow_would_and_the_best_twenty_get_models(synced, tmp_path, monkeypatch):
    sweep, found = copied(tmp_path, 22), []
    for many in (2, 100):
        monkeypatch.setattr(runs, "MANY", many)
        store = Store.in_folder(tmp_path / str(many))
        store.folder.mkdir()
        shutil.copy(synced / "mlflow.db", store.folder)  # sooner than making one
        tracker = Tracker(sweep, store)
        tracker.sync(active=False)
        client, query = tracker.experiment.client, f"tags.`graphter.sweep` = '{sweep.id}' AND metrics.rank > 0"
        ranked = client.search_runs(["1"], query, order_by=["metrics.rank"])
        found.append([as_compared(client, run) for run in ranked])
    assert found[0] == found[1] and len(found[0]) == 22
    tracker.register_best()
    assert [len(client.get_run(run.info.run_id).outputs.model_outputs) for run in ranked] == [2] * 20 + [0] * 2
    assert {"parameters", "training_seconds", "embed_ms"} <= ranked[-1].data.metrics.keys()
    command = shlex.split(ranked[-1].data.tags["mlflow.note.content"].splitlines()[-1])
    assert command == ["graphter-sweep", "promote", ranked[-1].data.tags["folder"], "--name", "tiny"]


def as_compared(client, run):
    info, data = dict(run.info), run.data.to_dictionary()
    assert info.pop("artifact_uri").endswith(f"/tiny/{info.pop('run_id')}/artifacts")
    assert client.get_run(data["tags"].pop("mlflow.parentRunId")).info.run_name == "tiny"
    return info, data, [dict(point) for point in client.get_metric_history(run.info.run_id, "loss")]
