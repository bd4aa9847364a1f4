import time
from collections import Counter

import mlflow

from graphter.io.history import read_history
from tests.support.sweeps import title


def assert_mirrored(sweep, uri):
    """Each trial has exactly one run, none is RUNNING, and each epoch is in it once."""
    client = mlflow.MlflowClient(uri, uri)
    experiment = client.get_experiment_by_name(sweep.spec.name).experiment_id
    runs = client.search_runs([experiment], f"tags.`graphter.sweep` = '{sweep.id}'")
    trials = {trial.key: trial for trial in sweep.trials()}
    assert Counter(run.data.tags.get("graphter.trial") for run in runs) == Counter([None, *trials])
    assert "RUNNING" not in {run.info.status for run in runs}
    for run in runs:
        if trial := trials.get(run.data.tags.get("graphter.trial")):
            points = sorted((point.step, point.value) for point in client.get_metric_history(run.info.run_id, "loss"))
            assert points == [(row["epoch"], row["loss"]) for row in read_history(sweep.folder(trial))]
    return client


def assert_nothing_left(cluster):
    deadline = time.monotonic() + 60
    while left := cluster.left_behind() + [name for name in map(title, cluster.processes()) if is_ours(name)]:
        assert time.monotonic() < deadline, left
        time.sleep(1)


def is_ours(name):
    actors = (
        "ray::_Launcher",
        "ray::RayTrain",
        "ray::Train",
        "ray::Sync",
        "ray::Placement",
        "ray::_check",
        "ray::Mailbox",
    )
    return name.startswith(actors) or "-m sweeps" in name


def seats(sweep, trial):
    """Where the trial's workers ran when it was last started."""
    return sweep.starts(trial)[-1]["workers"]
