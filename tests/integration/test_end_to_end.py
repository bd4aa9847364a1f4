"""Whole sweeps on real Ray, Optuna and MLflow, started as a user starts them."""

import json
import os
import shutil
import signal
import subprocess
import sys
import urllib.request
from ipaddress import ip_address
from pathlib import Path

import mlflow
import numpy as np
import pytest
import torch

import graphter
from graphter.io.history import read_history
from sweeps.analysis.ranking import best_trial
from sweeps.records import Sweep
from tests.support.helpers import finish, free_port, run_json, start, wait_until
from tests.support.sweeps import FIVE_DIMENSIONS, assert_gone, family, listening, title, write_spec

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """A folder in which a sweep of 6 trials was run and then extended to 12, and what each command printed."""
    folder = tmp_path_factory.mktemp("sweep")
    write_spec(folder, FIVE_DIMENSIONS, {"pretrain.epochs": 4, "resources.cpus_per_worker": 1}, trials=6, grace_steps=0)
    first = run_json("sweeps", "run", "tiny.yaml", cwd=folder)
    out, err = finish(start("sweeps", "run", "tiny.yaml", "search.trials=12", cwd=folder))
    return folder, first, out, err


def children(storage):
    client = mlflow.MlflowClient(f"sqlite:///{storage}/mlflow.db")
    runs = client.search_runs([client.get_experiment_by_name("tiny").experiment_id])
    (parent,) = (run for run in runs if "mlflow.parentRunId" not in run.data.tags)
    runs = sorted((run for run in runs if run is not parent), key=lambda run: run.data.tags["graphter.trial"])
    assert {run.data.tags["mlflow.parentRunId"] for run in runs} == {parent.info.run_id}
    return client, parent, runs


def test_the_summary(finished):
    folder, first, out, err = finished
    status = run_json("sweeps", "status", cwd=folder)
    assert status == run_json("sweeps", "best", "tiny", "--storage", folder / "runs")
    assert len(status["trials"]) == 12
    for before, after in zip(first["trials"], status["trials"], strict=False):
        assert before == after or (before["state"] == "paused" and before["epochs"] < after["epochs"])
    assert {trial["state"] for trial in status["trials"]} == {"complete", "paused"}
    complete = [trial for trial in status["trials"] if trial["state"] == "complete"]
    assert all(trial["epochs"] == (4 if trial in complete else min(trial["epochs"], 2)) for trial in status["trials"])
    best = status["best"]
    assert best["metrics"]["val/accuracy"] == max(trial["metrics"]["val/accuracy"] for trial in complete)
    assert status["baseline"]["params"] == {"model.k": best["params"]["model.k"]}
    for expected in ("paused", "Untrained:", best["encoder"], "models:/tiny@best", "ui tiny --storage"):
        assert expected in out
    assert all(
        line.startswith(("Starting Ray", "Sweep tiny: 6 of 12", "trial", "untrained")) for line in err.splitlines()
    )
    assert "Started a local Ray instance" in (folder / "runs/tiny/ray.log").read_text()
    assert {path.name for path in folder.iterdir()} == {"tiny.yaml", "runs"}


def test_the_winner_and_its_baseline_can_be_reproduced_without_ray(finished, tmp_path):
    status = run_json("sweeps", "status", cwd=finished[0])
    config = Path(status["best"]["encoder"]).with_name("config.yaml")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        trained = graphter.probe(graphter.pretrain(config, tmp_path / "run").encoder, {}, tmp_path / "probe")
        untrained = graphter.probe("random", config, tmp_path / "random")
    finally:
        torch.set_num_threads(threads)
    assert trained.metrics.items() <= status["best"]["metrics"].items()
    assert untrained.metrics == status["baseline"]["metrics"]


def test_mlflow_mirrors_the_records(finished):
    folder = finished[0]
    _, err = finish(start("sweeps", "run", "tiny.yaml", "search.trials=12", cwd=folder))
    assert not err  # nothing is left to do, so Ray does not start
    sweep = Sweep.find(folder / "runs", None)
    client, parent, runs = children(folder / "runs")
    assert parent.info.status == "FINISHED" and "baseline/val/accuracy" in parent.data.metrics
    for trial, run in zip(sweep.trials(), runs, strict=True):
        assert run.info.status == {"complete": "FINISHED", "paused": "KILLED"}[trial.state]
        assert run.data.params["model.k"] == str(trial.params["model.k"])
        assert run.data.metrics.get("score") == (trial.metrics["val/accuracy"] if trial.state == "complete" else None)
        losses = [point.value for point in client.get_metric_history(run.info.run_id, "loss")]
        assert losses == [row["loss"] for row in read_history(sweep.folder(trial))]
        steps = [point.step for point in client.get_metric_history(run.info.run_id, "val/accuracy")]
        assert steps == [score.epoch for score in trial.scores]
    winner = runs[best_trial(sweep.trials(), sweep.spec.metric).number]
    assert client.get_model_version_by_alias("tiny", "best").run_id == winner.info.run_id


def test_the_registered_model_embeds_in_a_new_process(finished, tmp_path):
    best = run_json("sweeps", "best", cwd=finished[0])["best"]
    clouds = np.random.default_rng(0).normal(size=(3, 40, 3))
    np.save(tmp_path / "clouds.npy", clouds)
    script = """
import mlflow, numpy as np
model, clouds = mlflow.pyfunc.load_model("models:/tiny@best"), np.load("clouds.npy")
assert model.metadata.signature.outputs.inputs[0].shape == (-1, 128)
np.save("embeddings.npy", [model.predict(clouds), model.predict(clouds.astype(np.float32))])
"""
    environment = {**os.environ, "MLFLOW_TRACKING_URI": best["tracking_uri"]}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)
    encoder = graphter.load_encoder(best["encoder"])
    expected = encoder.embed(torch.stack([encoder.prepare(cloud) for cloud in clouds])).numpy()
    np.testing.assert_allclose(np.load(tmp_path / "embeddings.npy"), [expected, expected], atol=1e-5)


def test_the_ui_is_rebuilt_from_a_copy_of_the_folder(finished, tmp_path):
    shutil.copytree(finished[0] / "runs/tiny", tmp_path / "tiny")
    server = start("sweeps", "ui", "--storage", tmp_path, "--port", port := free_port(), "--json")
    try:
        url = json.loads(server.stdout.readline())["url"]
        query = json.dumps({"experiment_ids": [url.split("/")[-2]]}).encode()
        address = f"http://127.0.0.1:{port}/api/2.0/mlflow/runs/search"
        with urllib.request.urlopen(
            urllib.request.Request(address, query, {"Content-Type": "application/json"})
        ) as reply:
            assert len(json.load(reply)["runs"]) == 13
        processes = family(server)
        assert listening(processes) == {ip_address("127.0.0.1")}
        assert "another --port" in finish(start("sweeps", "ui", "--storage", tmp_path, "--port", port), 2)[1]
    finally:
        server.terminate()
    finish(server)
    assert_gone(processes)


def test_a_time_budget_ends_a_sweep_cleanly_and_ctrl_c_leaves_no_process(tmp_path):
    words = "run", write_spec(tmp_path, FIVE_DIMENSIONS, trials=5000, time_budget="1s"), "--json"
    assert "Give at least search.time_budget=" in finish(start("sweeps", *words, cwd=tmp_path), 2)[1]
    assert not (tmp_path / "runs").exists()
    words = "run", write_spec(tmp_path, FIVE_DIMENSIONS, trials=5000, time_budget="1s", deadline=False), "--json"
    out, err = finish(start("sweeps", *words, cwd=tmp_path))
    result = json.loads(out)
    assert "time_budget is spent" in err and {trial["state"] for trial in result["trials"]} == {"complete"}
    assert result["baseline"]["state"] == "complete" and result["best"]["model_uri"] == "models:/tiny@best"
    assert run_json("sweeps", *words[:-1], cwd=tmp_path) == result

    longer = start("sweeps", *words, "search.time_budget=1h", cwd=tmp_path)
    wait_until(lambda: read_history(tmp_path / f"runs/tiny/trials/{len(result['trials']) + 1:04d}"), longer)
    processes = family(longer)
    assert "in use by another process" in finish(start("sweeps", *words, cwd=tmp_path), 2)[1]
    assert run_json("sweeps", "sync", cwd=tmp_path)["left_to_driver"]
    longer.send_signal(signal.SIGINT)
    assert "Traceback" not in finish(longer, 130)[1]
    assert_gone(processes)
    assert "RUNNING" not in {run.info.status for run in children(tmp_path / "runs")[2]}


def test_auto_without_labels_registers_an_encoder_and_a_larger_budget_replaces_it(tmp_path):
    np.savez(tmp_path / "bare.npz", points=np.random.default_rng(0).normal(size=(12, 100, 3)))
    words = "run", "auto", "data.source=bare.npz", "model.width=0.0625", "search.time_budget=10m"
    first = run_json("sweeps", *words, "survivor.epochs=2", cwd=tmp_path)
    assert (first["best"]["model_uri"], first["best"]["model"], first["baseline"]) == ("models:/auto@best", None, None)
    assert "A few labelled shapes" in first["notes"]["Race"]

    driver = start("sweeps", *words, "survivor.epochs=null", "search.time_budget=11m", cwd=tmp_path)
    wait_until(lambda: len(read_history(tmp_path / "runs/auto/trials/0000")) > 5, driver)
    stopped = run_json("sweeps", "stop", cwd=tmp_path)
    assert "Stopped:" in finish(driver)[0] and stopped["time"]["seconds"] > first["time"]["seconds"]
    version = mlflow.MlflowClient(stopped["best"]["tracking_uri"]).get_model_version_by_alias("auto", "best")
    assert f"@{stopped['best']['epochs']}" in version.tags["origin"] and stopped["best"]["epochs"] > 5
    assert "stopped" in finish(start("sweeps", "list", cwd=tmp_path))[0]


def test_under_ray_train_a_diverged_trial_fails_alone_and_a_lost_worker_does_not(tmp_path):
    resources = {"resources.workers": 2, "resources.cpus_per_worker": 0.5, "resources.concurrent_trials": 1}
    spec = write_spec(
        tmp_path, {"pretrain.lr": [1e30, 0.01, 0.02]}, {**resources, "pretrain.epochs": 20}, sampler="grid"
    )
    driver = start("sweeps", "run", spec, "--json", cwd=tmp_path)
    wait_until(lambda: read_history(tmp_path / "runs/tiny/trials/0001"), driver)
    processes = family(driver)
    addresses = listening(processes)
    next(process for process in processes if "RayTrainWorker" in title(process)).kill()
    result = json.loads(finish(driver)[0])
    assert addresses and all(address.is_loopback for address in addresses)
    assert [trial["state"] for trial in result["trials"]] == ["failed", "complete", "complete"]
    assert result["trials"][0]["error"].startswith("Training diverged")
    assert [run.info.status for run in children(tmp_path / "runs")[2]] == ["FAILED", "FINISHED", "FINISHED"]
    sweep = Sweep.open(tmp_path / "runs/tiny")
    resumed, following = ([seat["pid"] for seat in sweep.starts(trial)[-1]["workers"]] for trial in sweep.trials()[1:])
    assert resumed == following and len(set(resumed)) == 2  # the workers stay for the next trial


@pytest.mark.exhaustive
def test_when_every_trial_fails_the_first_error_is_shown(tmp_path):
    spec = write_spec(tmp_path, {"pretrain.lr": [1e30, 1e31]}, sampler="grid")
    unreachable = {**os.environ, "MLFLOW_TRACKING_URI": f"http://me:secret@127.0.0.1:{free_port()}"}
    out, err = finish(start("sweeps", "run", spec, "--json", cwd=tmp_path, env=unreachable), 1)
    assert err.splitlines()[-1].startswith("Error: Every trial failed. Trial 0: Training diverged")
    assert [trial["state"] for trial in json.loads(out)["trials"]] == ["failed", "failed"]
    assert "is not up to date" in err
    assert "secret" not in out + err + (tmp_path / "runs/tiny/ray.log").read_text()
