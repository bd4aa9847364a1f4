"""Where trials run, on logical GPUs, and that they give their places back."""

import json
import os
import sys
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import pytest

from sweeps.config.loading import load_spec
from sweeps.records import Sweep
from sweeps.trial import preflight
from tests.cluster.checks import assert_nothing_left, seats
from tests.cluster.services import LocalCluster, Server
from tests.support.helpers import finish, free_port, start
from tests.support.sweeps import trial as scored
from tests.support.sweeps import write_spec

pytestmark = [pytest.mark.slow, pytest.mark.exhaustive]


def run(cluster, folder, *words):
    err = finish(start("sweeps", "run", "tiny.yaml", "device=auto", *words, cwd=folder, env=cluster.environment))[1]
    assert_nothing_left(cluster)
    return Sweep.open(folder / "runs/tiny"), err


def most_at_once(sweep):
    """The most workers that each GPU, named by its node and its index, held at one time."""
    most = Counter()
    for moment in (sweep.starts(trial)[-1]["time"] for trial in sweep.trials()):
        active = [trial for trial in sweep.trials() if sweep.starts(trial)[-1]["time"] <= moment < trial.ended]
        most |= Counter((seat["node"], *seat["gpus"]) for trial in active for seat in seats(sweep, trial))
    return most


@pytest.mark.parametrize(
    ("resources", "trials", "epochs", "line", "on_each_gpu", "threads"),
    [
        ({"gpus_per_worker": 0.25, "cpus_per_worker": 0.25}, 9, 60, "8 at a time, each on 0.25 CPU and 0.25 GPU", 4, 1),
        ({}, 3, 20, "2 at a time, each on 2 CPU and 1 GPU", 1, 2),
        ({"workers": 2}, 1, 2, "1 at a time, each on 2 workers of 2 CPU and 1 GPU", 1, 2),
    ],
    ids=["a quarter", "one", "two"],
)
def test_gpus_for_a_trial(cluster, tmp_path, resources, trials, epochs, line, on_each_gpu, threads):
    write_spec(tmp_path, {"model.k": list(range(3, 3 + trials))}, {"resources": resources}, pruner="none")
    sweep, err = run(cluster, tmp_path, f"pretrain.epochs={epochs}")
    assert line in err
    assert list(most_at_once(sweep).values()) == [on_each_gpu] * 2
    assert all(len(gpu) == 2 for gpu in most_at_once(sweep))
    assert {seat["threads"] for trial in sweep.trials() for seat in seats(sweep, trial)} == {threads}


@pytest.mark.parametrize("options", [[], ["--no-dashboard"]], ids=["with the dashboard", "without"])
def test_pruned_pairs_of_workers_give_their_places_back(tmp_path, options):
    changes = {"pretrain.epochs": 4, "resources.workers": 2, "device": "auto"}
    spec = load_spec(
        str(write_spec(tmp_path, {"model.k": list(range(2, 13))}, changes, pruner="asha", grace_steps=0)), {}
    )
    (tmp_path / "runs/tiny").mkdir(parents=True)
    sweep = Sweep.begin(tmp_path / "runs/tiny", spec, *preflight.inspect(spec))
    for number in range(6):  # a median that no real trial reaches
        sweep.write(scored(number, [1.0], "pruned", {"model.k": 2 + number}))
    sweep.write(scored(6, [1.0], "running", {"model.k": 8}))  # the one that gets through
    with LocalCluster("--cpus", 1, "--gpus", 1, *options) as cluster:
        sweep, _ = run(cluster, tmp_path)
    assert [trial.state for trial in sweep.trials()[6:]] == ["complete"] + ["pruned"] * 4


@contextmanager
def autoscaling_cluster(folder, version):
    """Ray's real autoscaler, whose test provider starts nodes as local processes. Yields the environment to join."""
    head, port = "f" * 51 + "00000", free_port()
    types = {
        "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
        "gpu": {"resources": {"CPU": 2, "GPU": 1}, "node_config": {}, "min_workers": 0, "max_workers": 1},
    }
    provider = {
        "type": "external",  # under its own type it needs a file that Ray's wheel lacks
        "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
        "use_node_id_as_ip": True,
        "head_node_id": head,
        "launch_multiple": version == 2,
    }
    provider |= {"gcs_address": f"127.0.0.1:{port}", "disable_node_updaters": True, "disable_launch_config_check": True}
    config = {"cluster_name": "test", "max_workers": 1, "provider": provider, "available_node_types": types}
    config |= {
        "head_node_type": "ray.head.default",
        "idle_timeout_minutes": 5,
        "auth": {},
        "docker": {},
        "file_mounts": {},
    }
    config |= {"upscaling_speed": 1, "cluster_synced_files": [], "file_mounts_sync_continuously": False}
    for stage in ("initialization", "setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray"):
        config[f"{stage}_commands"] = []
    (folder / "autoscaling.json").write_text(json.dumps(config))
    (folder / "ray_bootstrap_config.yaml").write_text("{}")  # or the head asks which cloud it is in
    environment = os.environ | {
        "HOME": str(folder),
        "RAY_AUTH_TOKEN": "0" * 64,
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "off",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_enable_autoscaler_v2": str(version - 1),
        "RAY_ADDRESS": f"127.0.0.1:{port}",
    }
    fake = {"RAY_FAKE_CLUSTER": "1", "RAY_CLOUD_INSTANCE_ID": head, "RAY_OVERRIDE_NODE_ID_FOR_TESTING": head}
    command = [Path(sys.executable).with_name("ray"), "start", "--head", "--block", "--num-cpus=0", f"--port={port}"]
    command += ["--include-dashboard=false", f"--autoscaling-config={folder}/autoscaling.json"]
    with Server(command, port, folder / "head.log", env=environment | fake | {"GRAPHTER_LOGICAL_GPUS": "1"}):
        yield environment


@pytest.mark.parametrize("version", [1, 2])
def test_a_sweep_waits_for_the_autoscaler_and_then_uses_the_gpus_that_came(tmp_path, version):
    words = "run", write_spec(tmp_path, {"model.k": [3]}, {"device": "auto"})
    with autoscaling_cluster(tmp_path, version) as environment:
        err = finish(start("sweeps", *words, cwd=tmp_path, env=environment))[1]
        assert "Waiting for the cluster to grow" in err and "each on 2 CPU and 1 GPU" in err
        if version == 2:
            too_wide = start(
                "sweeps", *words, "name=wide", "resources.cpus_per_worker=3", cwd=tmp_path, env=environment
            )
            assert "the autoscaler may add no nodes" in finish(too_wide, 2)[1]


def test_waiting_workers_give_way_when_more_trials_are_asked_for_than_fit(cluster, tmp_path):
    resources = {"workers": 2, "concurrent_trials": 2}
    write_spec(tmp_path, {"model.k": [3, 4, 5]}, {"resources": resources}, pruner="none")
    sweep, _ = run(cluster, tmp_path)
    assert [trial.state for trial in sweep.trials()] == ["complete"] * 3
    assert max(most_at_once(sweep).values()) == 1
