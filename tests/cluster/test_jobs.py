"""`ray job submit` on two nodes, with S3 and an MLflow server."""

import json
import os
import shutil
import socket
import subprocess
import sys
import urllib.request
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import requests
import torch

import graphter
from graphter.io.history import read_history
from sweeps.config.loading import load_spec
from sweeps.records import Sweep
from tests.cluster.checks import assert_mirrored, assert_nothing_left, seats
from tests.cluster.services import ROOT, SECRET, LocalCluster, private_disk
from tests.support.helpers import finish, free_port, run_json, start, wait_until
from tests.support.plugins import write_examples
from tests.support.shapes import write_meshes
from tests.support.sweeps import listening, run_here, summary_of, write_spec

pytestmark = pytest.mark.slow

COUNTING = """
import os, time, graphter
from graphter.data import preparation

def slowly(entries, *more, prepared=preparation._prepared):
    time.sleep(0.3)  # so that the helpers come in time
    with open({log!r}, "a") as log:
        log.write(f"{{os.getpid()}} " * len(entries))
    return prepared(entries, *more[:-1], False)

preparation._prepared = slowly
graphter.register_transform("counted", parameters=1, low=-0.2, high=0.2)(lambda points, values: points * (1 + values))
"""
EMBED = """
import mlflow, numpy as np
np.save("embeddings.npy", mlflow.pyfunc.load_model("models:/tiny@best").predict(np.load("clouds.npy")))
"""


def assert_serves(uri, encoder, folder):
    clouds = np.random.default_rng(0).normal(size=(2, 24, 3))
    np.save(folder / "clouds.npy", clouds)
    subprocess.run([sys.executable, "-c", EMBED], cwd=folder, env=os.environ | {"MLFLOW_TRACKING_URI": uri}, check=True)
    loaded = graphter.load_encoder(encoder)
    expected = loaded.embed(torch.stack([loaded.prepare(cloud) for cloud in clouds]))
    np.testing.assert_allclose(np.load(folder / "embeddings.npy"), expected, atol=1e-5)


def test_a_job_from_a_clone_trains_across_both_nodes(cluster, bucket, tracking, hdf5_set, tmp_path, sandbox):
    for file in hdf5_set.iterdir():
        (bucket / "shapes" / file.name).write_bytes(file.read_bytes())
    clone = tmp_path / "clone"
    for package in ("graphter", "sweeps"):
        shutil.copytree(ROOT / package, clone / package, ignore=shutil.ignore_patterns("__pycache__"))
    changes = {"data.source": str(bucket / "shapes"), "device": "auto", "resources.workers": 2, "pretrain.epochs": 6}
    changes["resources.cpus_per_worker"] = 1
    # The plug-ins lie outside the job's folder, so only the driver can bring them to the workers.
    changes |= {"plugins": write_examples(tmp_path), "transform.kind": "bulge", "pretrain.objective.denoise": 1}
    write_spec(clone, None, changes)
    public_uri = f"http://127.0.0.1:{tracking.port}"
    (tmp_path / "env.yaml").write_text(json.dumps({"env_vars": {"MLFLOW_TRACKING_URI": tracking.uri}}))
    command = "python", "-m", "sweeps", "run", "tiny.yaml", "--storage", bucket / "runs"
    job = cluster.job("submit", "--working-dir", ".", "--runtime-env", tmp_path / "env.yaml", "--", *command, cwd=clone)
    wait_until(lambda: read_history(bucket / "runs/tiny/trials/0000"), job)
    assert all(address.is_loopback for address in listening(cluster.processes()))
    log = "".join(finish(job))

    assert "succeeded" in log and "2 workers of 1 CPU and 1 GPU" in log and "trial 0: val/accuracy" in log
    own_lines = log[log.index("Joining Ray") : log.index("MLflow UI")]
    assert "\x1b" not in own_lines and "\r" not in own_lines and "pid=" not in own_lines
    sweep = Sweep.find(bucket / "runs", None)
    (trial,) = sweep.trials()
    assert len({seat["node"] for seat in seats(sweep, trial)}) == 2
    assert len(list((sandbox / ".cache/graphter/data").glob(f"*{bucket.name}*"))) == 1
    assert_mirrored(sweep, tracking.uri)
    assert_nothing_left(cluster)
    best = run_json("sweeps", "best", "--storage", bucket / "runs")["best"]
    assert (best["encoder"], best["tracking_uri"]) == (f"{bucket}/runs/tiny/trials/0000/encoder.pt", public_uri)
    assert_serves(tracking.uri, best["encoder"], tmp_path)
    stored = [file.read_bytes() for file in sweep.path.files()]
    assert sweep.log.is_file() and not any(SECRET.encode() in content for content in [*stored, log.encode()])

    # A laptop has the bucket, but no tracking server.
    laptop = start("sweeps", "ui", "--storage", bucket / "runs", "--port", port := free_port(), "--json")
    try:
        assert json.loads(laptop.stdout.readline())["url"].startswith(f"http://127.0.0.1:{port}/")
        address = f"http://127.0.0.1:{port}/model-versions/get-artifact?name=tiny&version=1&path=data/encoder.pt"
        with urllib.request.urlopen(address) as reply:
            assert reply.read() == (sweep.folder(trial) / "encoder.pt").read_bytes()
    finally:
        laptop.terminate()
    finish(laptop)
    assert sweep.registration().tracking_uri == public_uri


@pytest.mark.parametrize(
    "storage", [pytest.param([], marks=pytest.mark.exhaustive), ["--storage", "$PWD/runs"]], ids=str
)
def test_a_job_that_would_lose_its_results_fails_at_once(cluster, tmp_path, storage):
    (tmp_path / "note.txt").write_text("something to upload")
    command = " ".join(["python -m sweeps run", *storage])
    log = "".join(finish(cluster.job("submit", "--working-dir", tmp_path, "--", "sh", "-c", command), 1))
    assert "results would be lost" in log and "failed" in log and "Traceback" not in log


@pytest.mark.exhaustive
def test_a_job_needs_no_working_dir_and_its_status_tells_failure(cluster, tmp_path):
    spec = write_spec(tmp_path, {"pretrain.lr": [1e30]})
    command = "submit", "--", "graphter-sweep", "run", spec, "--storage", tmp_path / "runs"
    assert "Every trial failed" in "".join(finish(cluster.job(*command), 1))
    assert "succeeded" in "".join(finish(cluster.job(*command, "name=sound", "search.space.pretrain.lr=[0.01]")))


@pytest.mark.exhaustive
def test_finals_on_two_workers_in_s3_resume_and_agree_with_one_process(cluster, bucket, tmp_path):
    finalists = {"top": 1, "seeds": 2, "probe": {"points": 40}, "compare": [{"label_fraction": 0.5}]}
    changes = {"precision": "float64", "finalists": finalists, "resources.workers": 2}
    words = "run", write_spec(tmp_path, None, changes), "resources.cpus_per_worker=1", "--storage", bucket
    driver = start("sweeps", *words, env=cluster.environment)
    wait_until((bucket / "tiny/finalists/0000/seed-1000/trial.json").is_file, driver)
    driver.terminate()
    finish(driver, 130)
    shared = run_json("sweeps", *words, env=cluster.environment)
    alone = summary_of(run_here(load_spec(str(words[1]), {}), tmp_path / "alone"))
    assert shared["verdicts"] == alone["verdicts"] and shared["verdicts"]["untrained"]
    assert shared["comparisons"] == alone["comparisons"] and shared["comparisons"][0]["state"] == "complete"
    assert shared["best"]["metrics"] == pytest.approx(alone["best"]["metrics"])
    assert b"models:/tiny/1" in (bucket / "tiny/report.html").read_bytes()


def test_ray_and_mlflow_refuse_strangers(cluster, tracking):
    for address in (
        f"{cluster.variables['RAY_API_SERVER_ADDRESS']}/api/jobs/",
        f"http://127.0.0.1:{tracking.port}/api/2.0/mlflow/experiments/search",
    ):
        with pytest.raises(urllib.error.HTTPError, match="401"):
            urllib.request.urlopen(address)


def test_the_mlflow_server_accepts_its_own_names_and_pages_alone(tracking):
    def status(host, origin):
        address = f"http://127.0.0.1:{tracking.port}/api/2.0/mlflow/experiments/search"
        headers = {"Host": host, "Origin": origin}
        return requests.post(address, json={"max_results": 1}, headers=headers, auth=("admin", SECRET)).status_code

    own = f"{socket.gethostname()}:{tracking.port}"
    assert status(own, f"http://{own}") == status("mlflow.example", "https://mlflow.example") == 200
    assert status("other.example", "https://mlflow.example") == status(own, "https://other.example") == 403


def test_a_rayjob_with_a_mistyped_key_stops_where_kuberay_would_retry_a_failure(cluster, tmp_path):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    command = (
        "env",
        f"PATH={path}",
        ROOT / "cluster/kuberay/sweep.sh",
        "quickstart",
        "model.kk=3",
        "--storage",
        tmp_path,
    )
    log = "".join(cluster.job("submit", "--submission-id", "mistyped", "--", *command).communicate(timeout=120))
    assert "model.kk" in log and "was stopped" in log


def test_the_nodes_prepare_a_folder_once_between_them(cluster, tmp_path):
    write_meshes(tmp_path / "shapes", each=180, suffixes=["off"])
    own_cache = cluster.environment | {"XDG_CACHE_HOME": str(tmp_path / "driver")}
    (tmp_path / "count.py").write_text(COUNTING.format(log=str(tmp_path / "prepared")))
    spec = write_spec(tmp_path, {"transform.kind": ["counted"]}, {"plugins": ["count.py"], "data.source": "shapes"})
    finish(start("sweeps", "run", spec, cwd=tmp_path, env=own_cache))
    by_process = Counter((tmp_path / "prepared").read_text().split())
    assert len(by_process) > 1 and 540 <= by_process.total() < 600


@pytest.mark.parametrize(
    ("private", "message"),
    [
        ("runs", "is not shared with the driver"),
        pytest.param("data", "no training files", marks=pytest.mark.exhaustive),
    ],
)
def test_the_nodes_say_what_only_the_driver_can_see(cluster, tmp_path, hdf5_set, private, message):
    with private_disk(tmp_path / private, "8m") as (prefix, disk):
        shutil.copytree(hdf5_set, disk if private == "data" else tmp_path / "data", dirs_exist_ok=True)
        words = "run", write_spec(tmp_path), f"data.source={tmp_path / 'data'}", "--storage", tmp_path / "runs"
        err = finish(start("sweeps", *words, prefix=prefix, env=cluster.environment), 2)[1]
        assert message in err.splitlines()[-1] and "Traceback" not in err
        assert not list(disk.glob("*/trials")) + list(tmp_path.glob("runs/*/trials"))


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (["resources.workers=3", "device=auto"], "does not autoscale, and has 4 CPU and 2 GPU on 2 nodes"),
        (["resources.cpus_per_worker=3"], "with at most 2 CPU on one"),
        (["device=cuda"], "finds no GPU" if torch.backends.cuda.is_built() else "built without CUDA"),
    ],
)
def test_resources_that_the_cluster_can_never_supply(cluster, tmp_path, changes, message):
    if "device=cuda" in changes and torch.cuda.is_available():
        pytest.skip("this machine has a GPU")
    driver = start("sweeps", "run", write_spec(tmp_path), *changes, cwd=tmp_path, env=cluster.environment)
    assert message in finish(driver, 2)[1]
    assert_nothing_left(cluster)


@pytest.mark.exhaustive
def test_nodes_without_the_package_say_so(tmp_path, monkeypatch):
    (tmp_path / "broken/graphter").mkdir(parents=True)
    (tmp_path / "broken/graphter/__init__.py").write_text("import a_missing_dependency")
    with monkeypatch.context() as on_the_nodes:
        on_the_nodes.setenv("PYTHONPATH", str(tmp_path / "broken"), prepend=os.pathsep)
        nodes = LocalCluster("--no-dashboard")
    with nodes:
        err = finish(start("sweeps", "run", write_spec(tmp_path), cwd=tmp_path, env=nodes.environment), 2)[1]
    assert "a_missing_dependency" in err and "--working-dir" in err and "Traceback" not in err
