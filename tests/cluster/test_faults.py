"""Each fault strikes while a trial is paused, or while the survivor trains on. The sweep must end as without it."""

import errno
import json
import os
import shutil
import signal
import subprocess
import uuid
from contextlib import suppress

import psutil
import pytest

import graphter
from graphter.io.history import read_history
from graphter.io.tensor_files import read_tensors
from sweeps.analysis.ranking import baseline_of, best_trial
from sweeps.config.loading import load_spec
from sweeps.records import Sweep
from sweeps.records.timetable import read_timetable
from tests.cluster.checks import assert_mirrored, assert_nothing_left, seats
from tests.cluster.services import LocalCluster, private_disk
from tests.support.helpers import TINY, arguments, assert_same_weights, finish, run_json, start, wait_until
from tests.support.sweeps import assert_gone, family, run_here, title, write_spec

pytestmark = pytest.mark.slow
exhaustive = pytest.mark.exhaustive

# A worker takes a node's one GPU, so two workers span both nodes. Their steps are slower.
SHAPES = {
    1: {"pretrain.epochs": 50, "survivor.epochs": 100, "resources.workers": 1},
    2: {"pretrain.epochs": 10, "survivor.epochs": 20, "resources.workers": 2, "device": "auto"},
}
PAUSED, STRETCH = "paused", "stretch"


def write_grid(folder, workers):
    changes = {"resources.cpus_per_worker": 1, "resources.concurrent_trials": 1, **SHAPES[workers]}
    return write_spec(
        folder, {"model.k": [3, 4]}, changes, sampler="grid", rungs=[0.9], grace_steps=0, time_budget="1h"
    )


def target_of(moment, workers, expected):
    """Return the key of the trial that is to be struck, and the epochs that it must be past."""
    if moment == PAUSED:
        return "trials/0001", 0
    survivor = [state for state, _ in expected[0]].index("complete")
    return f"trials/{survivor:04d}", SHAPES[workers]["pretrain.epochs"]


def results(sweep):
    trials = sweep.trials()
    curves = [[row["loss"] for row in read_history(sweep.folder(trial))] for trial in trials]
    return [
        (trial.state, trial.metrics) for trial in [*trials, baseline_of(sweep, best_trial(trials, sweep.spec.metric))]
    ], curves


@pytest.fixture(scope="module")
def undisturbed(cluster, tmp_path_factory):
    known = {}

    def results_for(workers):
        if workers not in known:
            folder = tmp_path_factory.mktemp("undisturbed")
            spec = write_grid(folder, workers)
            if workers == 1:
                run_here(load_spec(str(spec), {}), folder / "tiny", threads=1)
            else:
                finish(start("sweeps", "run", spec, "--storage", folder, env=cluster.environment))
            known[workers] = results(Sweep.open(folder / "tiny"))
        return known[workers]

    return results_for


class Scene:
    """A sweep on the cluster, in S3, tracked on the server."""

    def __init__(self, cluster, storage, tracking, folder, workers, key):
        self.cluster, self.storage, self.tracking = cluster, storage, tracking
        self.name = f"sweep-{uuid.uuid4().hex[:6]}"
        self.words = "run", write_grid(folder, workers), f"name={self.name}", "--storage", storage
        self.environment = cluster.environment | {"MLFLOW_TRACKING_URI": tracking.uri}
        self.key, self.folder = key, storage / self.name / key

    def start(self, as_job=False):
        if as_job:
            command = "env", f"MLFLOW_TRACKING_URI={self.tracking.uri}", "python", "-m", "sweeps", *self.words
            self.driver = self.cluster.job("submit", "--submission-id", self.name, "--", *command)
        else:
            self.driver = start("sweeps", *self.words, env=self.environment)

    def await_epochs(self, more):
        wanted = len(read_history(self.folder)) + more
        wait_until(lambda: len(read_history(self.folder)) >= wanted, self.driver)
        self.sweep = Sweep.open(self.storage / self.name)
        self.saved = read_history(self.folder)

    def workers(self):
        return [psutil.Process(seat["pid"]) for seat in seats(self.sweep, self.sweep.read(self.key))]

    def start_again(self):
        assert_nothing_left(self.cluster)
        self.saved = read_history(self.folder)
        self.start()


def kill_a_worker(scene):
    scene.workers()[-1].kill()


def kill_workers_again_and_again(scene):
    for _ in range(3):
        kill_a_worker(scene)
        wanted = len(scene.sweep.starts(scene.sweep.read(scene.key))) + 1
        wait_until(lambda n=wanted: len(scene.sweep.starts(scene.sweep.read(scene.key))) == n, scene.driver)
        scene.await_epochs(1)
    kill_a_worker(scene)


def kill_the_launcher(scene):
    (launcher,) = (process for process in scene.cluster.processes() if title(process).endswith(".train"))
    launcher.kill()


def kill_a_node(scene):
    raylets = [process for process in scene.cluster.processes() if "raylet/raylet" in title(process)]
    second = max(raylets, key=lambda raylet: raylet.create_time())
    victims = [second, *second.children(recursive=True)]
    assert set(victims) & set(scene.workers())
    for process in victims:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def kill_the_driver(scene):
    scene.driver.kill()
    finish(scene.driver, -signal.SIGKILL)
    scene.start_again()


def press_ctrl_c(scene):
    scene.driver.send_signal(signal.SIGINT)
    assert "Traceback" not in finish(scene.driver, 130)[1]
    assert_mirrored(scene.sweep, scene.tracking.uri)
    scene.start_again()


def stop_the_job(scene):
    (worker,) = scene.workers()
    worker.suspend()  # or the sweep could end first
    try:
        assert "in use by another process" in finish(start("sweeps", *scene.words, env=scene.environment), 2)[1]
    finally:
        worker.resume()
    finish(scene.cluster.job("stop", scene.name))
    scene.driver.communicate(timeout=60)
    assert "STOPPED" in finish(scene.cluster.job("list"))[0]
    scene.start_again()


def truncate_the_newest_checkpoint(scene):
    """After a SIGKILL of the driver, which `sync` has to clear up after."""
    scene.await_epochs(1)
    scene.driver.kill()
    finish(scene.driver, -signal.SIGKILL)
    assert_nothing_left(scene.cluster)
    assert not run_json("sweeps", "sync", "--storage", scene.storage, env=scene.environment)["active"]
    assert_mirrored(scene.sweep, scene.tracking.uri)
    whole = scene.folder / "state.previous.pt"
    (scene.folder / "state.pt").write_bytes(whole.read_bytes()[:-1000])
    scene.saved = read_tensors(whole, "")["position"]["history"]
    assert scene.saved
    scene.start()


def take_the_tracking_server_down_and_back(scene):
    scene.tracking.stop()
    try:
        out, err = finish(scene.driver)
        assert "is not up to date" in err and "Winner:" in out
        finish(start("sweeps", "sync", "--storage", scene.storage, env=scene.environment), 1)
    finally:
        scene.tracking.start()
    finish(start("sweeps", "sync", "--storage", scene.storage, env=scene.environment))
    scene.driver = start("sweeps", "sync", "--storage", scene.storage, env=scene.environment)


def freeze_the_tracking_server_for_a_while(scene):
    """It takes calls and answers none, which is worse than being down."""
    server = family(scene.tracking.process)
    for process in server:
        process.suspend()
    try:
        scene.await_epochs(5)
        assert any("is not up to date" in line for line in scene.driver.stderr)
    finally:
        for process in server:
            process.resume()


FAULTS = [
    (truncate_the_newest_checkpoint, 1),
    (kill_a_worker, 2),
    (kill_a_node, 2),
    (kill_the_driver, 2),
    (kill_workers_again_and_again, 1),
    (press_ctrl_c, 1),
    (stop_the_job, 1),
    (take_the_tracking_server_down_and_back, 1),
    (freeze_the_tracking_server_for_a_while, 2),
    (kill_the_launcher, 2),
]
ALWAYS = {truncate_the_newest_checkpoint: STRETCH, kill_a_worker: PAUSED, kill_a_node: STRETCH, kill_the_driver: PAUSED}


@pytest.mark.parametrize(
    ("fault", "workers", "moment"),
    [
        pytest.param(fault, workers, moment, marks=() if ALWAYS.get(fault) == moment else exhaustive)
        for fault, workers in FAULTS
        for moment in (PAUSED, STRETCH)
    ],
)
def test_on_a_cluster(cluster, bucket, tracking, tmp_path, undisturbed, fault, workers, moment):
    key, past = target_of(moment, workers, expected := undisturbed(workers))
    scene = Scene(cluster, bucket, tracking, tmp_path, workers, key)
    scene.start(as_job=fault is stop_the_job)
    try:
        scene.await_epochs(past + 2)
        (other,) = (trial for trial in scene.sweep.trials() if trial.key != key)
        assert other.state == ("paused" if moment == PAUSED else "pruned")
        starts, timetable = len(scene.sweep.starts(scene.sweep.read(key))), read_timetable(scene.sweep.path)
        fault(scene)
        finish(scene.driver)
    finally:
        scene.driver.kill()
    sweep = Sweep.open(scene.sweep.path)
    assert results(sweep) == expected
    assert sweep.read(other.key).scores[0] == other.scores[0] and read_timetable(sweep.path) == timetable
    assert read_history(scene.folder)[: len(scene.saved)] == scene.saved  # the times too, so none was trained again
    if fault not in (take_the_tracking_server_down_and_back, freeze_the_tracking_server_for_a_while):
        assert len(sweep.starts(sweep.read(key))) > starts
    assert not list(sweep.path.rglob("state.previous.pt"))
    client = assert_mirrored(sweep, tracking.uri)
    origin = f"{sweep.id}/{best_trial(sweep.trials(), sweep.spec.metric).key}@{sweep.spec.survivor_epochs}/final"
    assert [version.tags["origin"] for version in client.search_model_versions(f"name = '{scene.name}'")] == [origin]
    assert client.get_model_version_by_alias(scene.name, "best").tags["origin"] == origin
    assert_nothing_left(cluster)


def test_auto_is_timed_on_a_worker_and_stopped_from_another_machine(cluster, bucket, tracking):
    given = {**TINY, "pretrain.epochs": 100_000, "probe.points": 24, "search.time_budget": "2h", "resources.workers": 1}
    environment = cluster.environment | {"MLFLOW_TRACKING_URI": tracking.uri}
    driver = start("sweeps", "run", "auto", *arguments(given), "--storage", bucket, "--json", env=environment)
    try:
        wait_until(lambda: len(read_history(bucket / "auto/trials/0001")) > 2, driver)
        stopped = run_json("sweeps", "stop", "auto", "--storage", bucket)  # it knows neither Ray nor MLflow
        result = json.loads(finish(driver)[0])
    finally:
        driver.kill()
    versions = {"model_uri": "models:/auto/1", "predictor_uri": "models:/auto-predictor/1"}  # the alias may have moved
    assert result["best"] | versions == stopped["best"] and not stopped["active"] and "Stopped" in stopped["notes"]
    assert (result["best"]["model_uri"], result["baseline"]["state"]) == ("models:/auto@best", "complete")
    assert_mirrored(Sweep.open(bucket / "auto"), tracking.uri)
    assert_nothing_left(cluster)


@exhaustive
def test_the_survivor_gets_the_workers_that_are_timed_as_fastest(cluster, tmp_path):
    spec = write_spec(tmp_path, {}, {"survivor.epochs": 4, "device": "auto"}, time_budget="1h")
    result = run_json("sweeps", "run", spec, "--storage", tmp_path, env=cluster.environment)
    sweep = Sweep.open(tmp_path / "tiny")
    assert result["best"]["epochs"] == 4 and len(seats(sweep, sweep.trials()[0])) == read_timetable(sweep.path).workers


def fill(path):
    with path.open("wb", buffering=0) as ballast, pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
        while True:
            ballast.write(bytes(4096))


@pytest.mark.parametrize("moment", [PAUSED, pytest.param(STRETCH, marks=exhaustive)])
def test_a_full_disk_ends_the_run_and_fails_no_trial(tmp_path, undisturbed, moment):
    key, past = target_of(moment, 1, undisturbed(1))
    with private_disk(tmp_path / "runs", "24m") as (prefix, disk):
        words, folder = ("run", write_grid(tmp_path, 1), "--storage", tmp_path / "runs"), disk / "tiny" / key
        driver = start("sweeps", *words, prefix=prefix)
        wait_until(lambda: len(read_history(folder)) > past + 2, driver)
        processes, sweep = family(driver), Sweep.open(disk / "tiny")
        for round in range(10_000):  # each save frees the checkpoint before the last
            with suppress(OSError):
                fill(disk / f"ballast-{round}")
            with suppress(subprocess.TimeoutExpired):
                driver.wait(0.01)
                break
        err = finish(driver, 1)[1]
        assert "No space left on device" in err and "the same command continues" in err and "Traceback" not in err
        assert_gone(processes)
        assert {trial.state for trial in sweep.trials()} == {"paused" if moment == PAUSED else "pruned", "running"}
        saved = read_history(folder)

        for ballast in disk.glob("ballast-*"):
            ballast.unlink()
        finish(start("sweeps", *words, prefix=prefix))
        sweep = Sweep.open(sweep.path)
        assert results(sweep) == undisturbed(1)
        assert read_history(folder)[: len(saved)] == saved
        shutil.copy(disk / "mlflow.db", tmp_path)
        assert_mirrored(sweep, f"sqlite:///{tmp_path}/mlflow.db")


@exhaustive
@pytest.mark.parametrize("moment", [PAUSED, STRETCH])
def test_a_private_ray_dies_with_its_driver(tmp_path, undisturbed, moment):
    key, past = target_of(moment, 1, undisturbed(1))
    words, folder = ("run", write_grid(tmp_path, 1)), tmp_path / "runs/tiny" / key
    driver = start("sweeps", *words, cwd=tmp_path)
    wait_until(lambda: len(read_history(folder)) > past + 2, driver)
    processes, saved = family(driver), read_history(folder)
    driver.kill()
    finish(start("sweeps", *words, cwd=tmp_path))  # while the dead cluster's address is still on file
    sweep = Sweep.open(tmp_path / "runs/tiny")
    assert results(sweep) == undisturbed(1) and read_history(folder)[: len(saved)] == saved
    assert_mirrored(sweep, f"sqlite:///{tmp_path}/runs/mlflow.db")
    assert_gone(processes, patience=120)  # Ray's agents are slow to notice


@exhaustive
def test_a_trial_that_keeps_killing_its_worker_fails_and_can_be_retried_on_more_workers(tmp_path):
    words = "run", write_spec(tmp_path, {"model.k": [4]}, {"precision": "float64", "data.limit": 400}), "--json"
    driver, record = start("sweeps", *words, cwd=tmp_path), tmp_path / "runs/tiny/trials/0000/workers.json"
    for attempt in range(1, 4):
        wait_until(lambda n=attempt: record.exists() and len(json.loads(record.read_text())["starts"]) == n, driver)
        os.kill(json.loads(record.read_text())["starts"][-1]["workers"][0]["pid"], signal.SIGKILL)
    assert "died 3 times" in json.loads(finish(driver, 1)[0])["trials"][0]["error"]

    driver = start("sweeps", *words, "--retry-failed", cwd=tmp_path)
    wait_until(lambda: read_history(record.parent), driver)
    driver.send_signal(signal.SIGINT)
    finish(driver, 130)
    assert len(saved := read_history(record.parent)) == 1
    finish(start("sweeps", *words, "resources.workers=2", cwd=tmp_path))
    assert read_history(record.parent)[:1] == saved
    graphter.pretrain(record.parent / "config.yaml", tmp_path / "whole")
    assert_same_weights(tmp_path / "whole/state.pt", record.parent / "state.pt")


@exhaustive
def test_a_driver_waits_for_a_clusters_head_and_then_says_that_it_has_died(tmp_path):
    spec = write_spec(tmp_path, {"model.k": [3]}, {"pretrain.epochs": 5000})
    with LocalCluster() as own:
        driver = start("sweeps", "run", spec, "--storage", tmp_path, "--json", env=own.environment)
        wait_until((tmp_path / "tiny/trials/0000/state.pt").exists, driver)
        next(each for each in own.processes() if each.name() == "gcs_server").kill()
        out, err = finish(driver, 1)
    assert "Waiting for it to come back" in err and "has died" in json.loads(out)["error"]
    assert not list((tmp_path / "tiny/.drivers").iterdir())
