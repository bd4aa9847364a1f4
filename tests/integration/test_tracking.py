import mlflow
import numpy as np
import pytest

from graphter import load_config
from graphter.models.encoder import Encoder
from graphter.models.files import save_encoder
from sweeps.records import Sweep
from sweeps.tracking import syncing
from sweeps.tracking.client.tracker import Tracker
from sweeps.tracking.store import Store, without_credentials
from tests.support.helpers import TINY
from tests.support.sweeps import FIVE_DIMENSIONS, begin, make_spec, trial

CLOUD = np.random.default_rng(0).normal(size=(1, 24, 3))


def publish(sweep, store, *trials):
    for each in trials:
        sweep.write(each)
        save_encoder(Encoder(load_config(TINY)), sweep.folder(each) / "encoder.pt")
    tracker = Tracker(sweep, store)
    tracker.sync(active=False)
    return tracker.register_best() and sweep.registration().model_uri


@pytest.mark.slow
def test_the_alias_moves_only_to_a_better_comparable_model(tmp_path):
    store, spec = Store.of(tmp_path / "a b?%41#é", local=True), make_spec(tmp_path, FIVE_DIMENSIONS)
    sweep = begin(tmp_path / "first", spec)
    assert publish(sweep, store, trial(0, [0.5, 0.6])) == publish(sweep, store) == "models:/tiny@best"
    assert publish(sweep, store, trial(1, [0.9], "pruned"), trial(2, [0.5, 0.7])) == "models:/tiny@best"
    assert publish(begin(tmp_path / "worse", spec), store, trial(0, [0.5, 0.65])) == "models:/tiny/3"
    assert publish(begin(tmp_path / "other", spec, data="other"), store, trial(0, [1, 1])) == "models:/tiny/4"
    client = mlflow.MlflowClient(store.uri)
    assert int(client.get_model_version_by_alias("tiny", "best").version) == 2
    client.set_registered_model_alias("tiny", "best", "1")  # by a person
    assert publish(sweep, store, trial(3, [0.5, 0.8])) == "models:/tiny/5"
    assert (store.folder / "mlflow.db").exists()
    assert mlflow.pyfunc.load_model("models:/tiny/5").predict(CLOUD).shape == (1, 128)

    # Runs deleted in the UI stay deleted, and stop nothing.
    experiment = client.get_experiment_by_name("tiny").experiment_id
    client.delete_run(client.search_runs([experiment], "tags.`graphter.trial` = 'trials/0003'")[0].info.run_id)
    assert publish(sweep, store, trial(3, [0.5, 0.81]), trial(4, [0.5, 0.9])) == "models:/tiny/6"
    assert not client.search_runs([experiment], "tags.`graphter.trial` = 'trials/0003'")


def test_where_runs_are_kept(tmp_path, monkeypatch):
    assert Store.of(tmp_path, local=True).uri == f"sqlite:///{tmp_path}/mlflow.db"
    assert tmp_path not in Store.of(tmp_path, local=False).folder.parents
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "https://me:p@ss@127.0.0.1:1/x")
    store = Store.of(tmp_path, local=True)
    assert (store.public_uri, store.artifact_uri("tiny")) == ("https://127.0.0.1:1/x", None)
    assert without_credentials("at postgresql://me:a/b@127.0.0.1/db") == "at postgresql://127.0.0.1/db"
    assert without_credentials("sqlite:////home/me@work/mlflow.db") == "sqlite:////home/me@work/mlflow.db"
    assert "secret" not in without_credentials("at postgresql://127.0.0.1/db?password=secret&ssl=1")


@pytest.mark.slow
def test_a_storage_that_was_moved_with_its_database_still_serves_its_models(tmp_path, monkeypatch):
    spec = make_spec(tmp_path, FIVE_DIMENSIONS)
    publish(begin(tmp_path / "old place", spec), Store.of(tmp_path / "old place", local=True), trial(0, [0.5, 0.6]))
    monkeypatch.delenv("MLFLOW_TRACKING_URI")  # which MLflow has just set in this process
    moved = (tmp_path / "old place").rename(tmp_path / "new")
    result = syncing.sync(Sweep.find(moved, None), store := Store.existing(moved))
    assert store.folder == moved and not (tmp_path / "old place").exists()
    assert mlflow.pyfunc.load_model(result.model_uri).predict(CLOUD).shape == (1, 128)
    assert len(mlflow.MlflowClient(store.uri).search_model_versions()) == 1


@pytest.mark.slow
def test_what_a_cut_off_call_left_in_mlflow_is_not_doubled(tmp_path):
    sweep, store = begin(tmp_path, make_spec(tmp_path, FIVE_DIMENSIONS)), Store.of(tmp_path, local=True)
    publish(sweep, store, trial(0, [0.5], "running"))
    client = mlflow.MlflowClient(store.uri)
    experiment = client.get_experiment_by_name("tiny").experiment_id
    client.create_run(experiment, tags={"graphter.sweep": sweep.id, "graphter.trial": "trials/0000"})
    client.create_logged_model(experiment, "encoder", tags={"origin": f"{sweep.id}/trials/0000@2"})
    publish(sweep, store, trial(0, [0.5, 0.6]))
    assert [run.info.status for run in client.search_runs([experiment], "tags.`graphter.trial` != ''")] == ["FINISHED"]
    assert [model.status for model in client.search_logged_models([experiment])] == ["READY"]


@pytest.mark.slow
def test_a_database_whose_creation_was_cut_off_is_made_again(tmp_path, monkeypatch):
    def cut_off(*_, **__):
        raise KeyboardInterrupt

    sweep, store = begin(tmp_path, make_spec(tmp_path, FIVE_DIMENSIONS)), Store.of(tmp_path, local=True)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("alembic.op.create_table", cut_off)  # in the middle of MLflow's migrations
        Tracker(sweep, store)
    assert not (tmp_path / "mlflow.db").exists()
    assert publish(sweep, store, trial(0, [0.5, 0.6])) == "models:/tiny@best"
