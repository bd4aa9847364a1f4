"""`sweeps.run` in a user's own process, and plug-ins from there to the registered model."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import graphter
import sweeps
from graphter.io.history import read_history
from tests.support.helpers import TINY, finish, start, wait_until
from tests.support.plugins import EXAMPLES, write_examples
from tests.support.sweeps import assert_gone, family

pytestmark = pytest.mark.slow

# As in a notebook: no guard for `__main__`, streams that are no files, and a thread.
TWICE = """
import io, json, mlflow, os, signal, sys, threading
import sweeps

def process():
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    streams = sys.stdout, sys.stderr, os.fstat(2).st_ino
    return dict(os.environ), handlers, streams, os.getcwd(), mlflow.get_tracking_uri()

plain, with_plugins = json.loads(sys.argv[1])
sys.stderr, os.environ["FORCE_COLOR"] = io.StringIO(), "1"
before, results = process(), []
thread = threading.Thread(target=lambda: results.append(sweeps.run(with_plugins, storage="first")))
thread.start(), thread.join()
assert results and process() == before and "trial 0: val/accuracy" in sys.stderr.getvalue(), sys.stderr.getvalue()
assert chr(27) not in sys.stderr.getvalue()
sys.stderr = sys.__stderr__

from sweeps.execution import ray_session
with ray_session.connected():
    import ray
    from sweeps.execution import ray_internals as private

    before = process()
    results.append(sweeps.run(plain, storage="second"))
    assert process() == before and ray.get(ray.remote(lambda: 7).remote()) == 7
    node = ray.get_runtime_context().get_node_id()
    internals = private.orphaned_reservations(), private.autoscales(), private.refused_by_the_autoscaler()
uris = [each.best.tracking_uri for each in results]
json.dump({"uris": uris, "node": node, "internals": internals}, open("seen.json", "w"))
"""
SERVED = """
import mlflow, numpy as np
mlflow.set_tracking_uri("sqlite:///first/mlflow.db")
np.save("served.npy", mlflow.pyfunc.load_model("models:/ideas@best").predict(np.load("clouds.npy")))
print(*mlflow.pyfunc.load_model("models:/ideas-predictor@best").predict(np.load("clouds.npy"))["label"])
"""
IDEAS = {
    **TINY,
    "precision": "float64",
    "transform.kind": "bulge",
    "model.encoder": "mlp",
    "pretrain.objective.denoise": 0.5,
    "probe.kind": "centroids",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Where a script has run two sweeps: one with plug-ins on two workers, then one on a Ray of its own."""
    folder = tmp_path_factory.mktemp("script")
    write_examples(folder)
    ideas = {**IDEAS, "name": "ideas", "plugins": list(EXAMPLES), "resources": {"workers": 2, "cpus_per_worker": 0.5}}
    plain = {**TINY, "search": {"space": {"model.k": [3]}}}
    (folder / "script.py").write_text(TWICE)
    ended = subprocess.run(
        [sys.executable, "script.py", json.dumps([plain, ideas])],
        cwd=folder,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert ended.returncode == 0, ended.stdout + ended.stderr
    for name in EXAMPLES:
        (folder / name).unlink()
    return folder


def test_each_sweep_has_its_own_store_and_the_second_uses_the_callers_ray(folder):
    seen = json.loads((folder / "seen.json").read_text())
    assert seen["uris"] == [f"sqlite:///{folder}/{name}/mlflow.db" for name in ("first", "second")]
    (start_of_trial,) = json.loads((folder / "second/sweep/trials/0000/workers.json").read_text())["starts"]
    assert start_of_trial["workers"][0]["node"] == seen["node"]


def test_rays_private_names_still_answer(folder):
    from ray.train.torch import TorchTrainer
    from ray.train.v2._internal.exceptions import WorkerHealthCheckFailedError

    from sweeps.execution import ray_internals

    assert json.loads((folder / "seen.json").read_text())["internals"] == [[], False, []]
    assert hasattr(TorchTrainer, "_create_default_callbacks") and hasattr(ray_internals._TorchBackend, "on_start")
    assert ray_internals.is_lost_worker(WorkerHealthCheckFailedError("lost", OSError()))


def test_plugins_on_two_workers_give_one_workers_result(folder, tmp_path):
    alone = graphter.pretrain({**IDEAS, "plugins": write_examples(tmp_path)}, tmp_path / "alone")
    assert sweeps.load(storage=folder / "first").best.metrics["loss"] == pytest.approx(alone.loss, rel=1e-8)


def test_the_registered_models_load_after_their_plugins_are_deleted(folder, tmp_path):
    np.save(folder / "clouds.npy", clouds := np.random.default_rng(0).normal(size=(3, 50, 3)))
    labels = subprocess.check_output([sys.executable, "-c", SERVED], cwd=folder, text=True).split()
    model = graphter.load_model(folder / "first/ideas/trials/0000/probe-2", plugins=write_examples(tmp_path))
    assert labels == graphter.predict(model, clouds).labels
    np.testing.assert_allclose(np.load(folder / "served.npy"), graphter.embed(model, clouds).features, rtol=1e-5)


def test_only_registering_anew_needs_the_plugins(folder, tmp_path):
    assert sweeps.sync(storage=folder / "first").model_uri == "models:/ideas@best"
    trial = folder / "first/ideas/trials/0000"
    assert "mlp.py" in finish(start("sweeps", "promote", trial, "--name", "again", "--storage", tmp_path), 2)[1]
    plugins = write_examples(tmp_path)
    Path(plugins[0]).write_text(EXAMPLES["bulge.py"] + "# changed")
    with pytest.raises(graphter.InputError, match="transformation bulge is not the same"):
        sweeps.promote(trial, "again", plugins=plugins)


def test_bad_input_is_raised_in_the_caller(tmp_path):
    exec(EXAMPLES["bulge.py"], {"__name__": "__main__"})
    with pytest.raises(graphter.InputError, match="Move it to a file of its own"):
        sweeps.run({"transform.kind": "bulge"}, storage=tmp_path)


def test_a_sweep_stops_when_its_caller_is_killed(tmp_path):
    spec = {**TINY, "pretrain.epochs": 100_000, "search": {"space": {"model.k": [3]}}}
    caller = subprocess.Popen([sys.executable, "-c", f"import sweeps; sweeps.run({spec})"], cwd=tmp_path)
    try:
        wait_until(lambda: read_history(tmp_path / "runs/sweep/trials/0000"), caller)
        processes = family(caller)
    finally:
        caller.kill()
        caller.wait()
    assert_gone(processes, patience=120)
    assert not sweeps.load(storage=tmp_path / "runs").active
