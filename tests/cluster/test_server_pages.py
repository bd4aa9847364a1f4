"""Choosing a model in the UI of the MLflow server on PostgreSQL and S3."""

import mlflow
import pytest
from playwright.sync_api import expect

import sweeps
from graphter.io.s3 import S3Path
from sweeps.tracking import server, syncing
from sweeps.tracking.client import runs
from sweeps.tracking.store import Store
from tests.cluster.checks import assert_mirrored
from tests.cluster.services import SECRET
from tests.support.browser import assert_cheap_is, register_as_cheap, row, tab
from tests.support.sweeps import summary_of
from tests.support.syncing import copied

pytestmark = pytest.mark.slow


def test_a_runner_up_is_registered_in_the_ui_and_what_is_lost_is_restored(tracking, tmp_path, monkeypatch):
    monkeypatch.setattr(runs, "MANY", 2)
    sweep, store = copied(tmp_path, 3, ["name=served"]), Store(tracking.uri, None, None)
    result, ranking = syncing.sync(sweep, store), summary_of(sweep)["ranking"]
    assert_mirrored(sweep, tracking.uri)
    with tab(http_credentials={"username": "admin", "password": SECRET}) as page:
        page.goto(store.public_uri + server.runs_page(result.experiment_id, sweep.id))
        expect(row(page, 0).first).to_contain_text(f"trial {ranking[0]}:")
        register_as_cheap(page, 1, ranking[1])
    for file in S3Path(f"bucket/mlflow/{result.experiment_id}/models").rglob("*.pt"):
        file.unlink()
    syncing.sync(sweep, store)
    assert_cheap_is(sweep.path / f"trials/{ranking[1]:04d}", tracking.uri)
    best = sweeps.load("served", storage=tmp_path).best  # the server is not asked where its alias is now
    assert (best.model_uri, best.predictor_uri) == ("models:/served/1", "models:/served-predictor/1")
    description = mlflow.MlflowClient().get_registered_model("mine").description
    assert "models:/mine@cheap" in description and SECRET not in description


def test_many_runs_go_into_postgresql_directly(tracking, tmp_path, monkeypatch):
    monkeypatch.setattr(runs, "MANY", 2)
    monkeypatch.setenv("PGPASSWORD", SECRET)
    sweep = copied(tmp_path, 3, ["name=direct"])
    syncing.sync(sweep, Store(tracking.database, tmp_path, tmp_path / "artifacts"))
    assert_mirrored(sweep, tracking.uri)
