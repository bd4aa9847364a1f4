"""`graphter pretrain --track` and `probe --track`."""

import os
import time

import mlflow
import numpy as np
import pytest

import graphter
from graphter.io.history import read_history
from tests.support.helpers import TINY, arguments, free_port, run_json, start, wait_until

pytestmark = pytest.mark.slow


def test_a_run_is_watched_as_it_trains_and_is_one_run_after_a_kill(tmp_path):
    words = "pretrain", "--out", "first", "--track", *arguments(TINY)
    training = start("graphter", *words, "pretrain.epochs=100000", cwd=tmp_path)
    for pipe in (training.stdout, training.stderr):
        os.set_blocking(pipe.fileno(), False)

    def runs():
        training.stderr.buffer.read()  # or it would fill up
        if not (tmp_path / "runs/mlflow.db").exists():
            return []
        client = mlflow.MlflowClient(f"sqlite:///{tmp_path}/runs/mlflow.db")
        return client.search_runs([each.experiment_id for each in client.search_experiments()])

    try:
        wait_until(lambda: any("loss" in run.data.metrics for run in runs()), training)
        assert runs()[0].info.status == "RUNNING" and runs()[0].data.params["model.k"] == "4"
    finally:
        training.kill()
    deadline = time.monotonic() + 60
    while runs()[0].info.status != "KILLED":
        assert time.monotonic() < deadline
        time.sleep(0.2)

    epochs = len(read_history(tmp_path / "first")) + 2
    tracked = run_json("graphter", *words, f"pretrain.epochs={epochs}", cwd=tmp_path)["tracking"]
    (run,) = runs()
    assert (run.info.run_id, run.info.status) == (tracked["run_id"], "FINISHED")
    assert {"parameters", "training_seconds", "embed_ms"} <= run.data.metrics.keys()
    client = mlflow.MlflowClient(tracked["tracking_uri"])
    assert sorted(point.step for point in client.get_metric_history(run.info.run_id, "loss")) == [*range(1, epochs + 1)]

    probed = graphter.probe(tmp_path / "first", {}, tmp_path / "probe", test=True, track=tmp_path / "runs")
    metrics = client.get_run(probed.tracking.run_id).data.metrics
    assert probed.metrics.items() <= metrics.items() and metrics["score"] == metrics["val/accuracy"]
    mlflow.set_tracking_uri(probed.tracking.tracking_uri)
    clouds = np.random.default_rng(0).normal(size=(3, 24, 3))
    served = mlflow.pyfunc.load_model(probed.tracking.model_uri).predict(clouds)
    assert list(served["label"]) == graphter.predict(probed.model, clouds).labels
    assert mlflow.pyfunc.load_model(tracked["model_uri"]).predict(clouds).shape == (3, 128)


def test_a_store_that_is_down_costs_no_run_and_one_that_cannot_work_is_refused(tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "databricks")
    with pytest.raises(graphter.InputError, match="Databricks"):
        graphter.pretrain(TINY, tmp_path / "run", track=True)
    assert not read_history(tmp_path / "run")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:secret@127.0.0.1:{free_port()}")
    result, said = graphter.pretrain(TINY, tmp_path / "run", track=True), capfd.readouterr().err
    assert (result.epochs, result.tracking) == (2, None) and "Connection refused" in said and "secret" not in said
