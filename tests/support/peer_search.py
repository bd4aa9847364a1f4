"""Our search beside the one that a user would assemble: python -m tests.support.peer_search DATA SCRATCH SIDE [MINUTES]

`peer` is Ray Tune with OptunaSearch, ASHA and MLflow's callback, over PyTorch Geometric's EdgeConv. `ours` is
graphter-sweep on the same network, space, clouds and split. `plot` draws both.
Each side writes its validation accuracies with their times, and the test accuracy of its best, into SCRATCH/SIDE.json.
"""

import json
import subprocess
import sys
import time
from pathlib import Path

STARTED = time.time()  # libraries are imported later, so that each side pays for its own
POINTS, WIDTH, BATCH, EPOCHS = 128, 0.25, 32, 4
KINDS, RATES, NEIGHBOURS = ["translation", "rotation", "shear"], (0.1, 1.0), (6, 20)
SHAPES = 2000  # for training. On all of ModelNet40, the peer would not finish one trial in 15 minutes
TEST_SECONDS = 20  # that the peer keeps back, to score its best within the budget


def ours(data, scratch, minutes):
    import yaml

    import graphter
    from sweeps.records import Sweep

    space = {
        "transform.kind": KINDS,
        "transform.sampling": ["global", "local"],
        "transform.isotropic": [True, False],
        "transform.rate": dict(zip(("low", "high"), RATES, strict=True)),
        "model.k": dict(zip(("low", "high"), NEIGHBOURS, strict=True)),
    }
    spec = {"data": {"points": POINTS}, "model": {"width": WIDTH}, "pretrain": {"epochs": EPOCHS, "batch_size": BATCH}}
    (scratch / "ours.yaml").write_text(yaml.safe_dump(spec | {"search": {"space": space}}))
    settings = [f"data.source={data}", "data.up=z", f"data.limit={SHAPES}", f"search.time_budget={minutes}m"]
    command = [sys.executable, "-m", "sweeps", "run", scratch / "ours.yaml", *settings]
    command += ["--storage", scratch / "runs", "--json"]
    best = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)["best"]
    trials, seconds = Sweep.open(scratch / "runs" / "ours").trials(), time.time() - STARTED
    scores = [(score.time - STARTED, score.metrics["val/accuracy"]) for trial in trials for score in trial.scores]
    test = graphter.evaluate(best["model"], data).metrics["test/accuracy"]
    return {"scores": sorted(scores), "test": test, "trials": len(trials), "seconds": seconds}


def peer(data, scratch, minutes):
    from sweeps.execution.ray_session import connected  # only so that Ray stays on this machine

    with connected():
        import ray
        from ray import tune
        from ray.air.integrations.mlflow import MLflowLoggerCallback
        from ray.tune.schedulers import ASHAScheduler
        from ray.tune.search.optuna import OptunaSearch

        import graphter
        import sweeps.tracking.client  # noqa: F401 (it switches MLflow's reports off)
        from graphter.data.dataset import Dataset
        from tests.support import peer_trial

        def loaded(split, limit):
            settings = {"data.source": data, "data.points": POINTS, "data.limit": limit}
            return tuple(Dataset(graphter.load_config(settings).data).load(split)[:2])

        splits = {"train": loaded("train", SHAPES), "val": loaded("val", SHAPES), "test": loaded("test", None)}
        space = {
            "kind": tune.choice(KINDS),
            "sampling": tune.choice(["global", "local"]),
            "isotropic": tune.choice([True, False]),
            "rate": tune.uniform(*RATES),
            "k": tune.randint(NEIGHBOURS[0], NEIGHBOURS[1] + 1),
        }
        sizes = {"width": WIDTH, "batch": BATCH, "epochs": EPOCHS}
        results = tune.Tuner(
            tune.with_parameters(peer_trial.train, train=splits["train"], val=splits["val"], **sizes),
            param_space=space,
            tune_config=tune.TuneConfig(
                metric="accuracy",
                mode="max",
                search_alg=OptunaSearch(seed=0),
                scheduler=ASHAScheduler(max_t=EPOCHS, grace_period=1, reduction_factor=2),
                num_samples=-1,
                max_concurrent_trials=int(ray.cluster_resources()["CPU"]),
                time_budget_s=60 * minutes - (time.time() - STARTED) - TEST_SECONDS,
            ),
            run_config=tune.RunConfig(
                storage_path=str(scratch / "tune"),
                callbacks=[MLflowLoggerCallback(f"sqlite:///{scratch}/peer.db", experiment_name="peer")],
            ),
        ).fit()
        reports = [report for each in results for _, report in each.best_checkpoints or ()]
        scores = [(report["at"] - STARTED, report["accuracy"]) for report in reports]
        best = results.get_best_result(scope="all").get_best_checkpoint("accuracy", "max")
        test = peer_trial.tested(Path(best.path), splits["test"])
    return {"scores": sorted(scores), "test": test, "trials": len(results), "seconds": time.time() - STARTED}


def plot(scratch):
    import numpy as np
    from matplotlib.figure import Figure

    names = {"peer": "Ray Tune, Optuna and PyTorch Geometric", "ours": "graphter, the same search"}
    figure = Figure(figsize=(7, 3.6), layout="constrained")
    axes = figure.subplots()
    for side, name in names.items():
        if (file := scratch / f"{side}.json").exists():
            found = json.loads(file.read_text())
            times, scores = np.array([*found["scores"], (found["seconds"], 0)]).T
            label = f"{name} (test {found['test']:.1%})"
            (line,) = axes.step(times / 60, 100 * np.maximum.accumulate(scores), where="post", label=label)
            axes.plot(times[:-1] / 60, 100 * scores[:-1], ".", color=line.get_color(), alpha=0.4)
    axes.set(xlabel="minutes from the command's start", ylabel="validation accuracy (%)", xlim=(0, None))
    axes.legend(frameon=False, loc="lower right")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(scratch / "peers.png", dpi=130)


if __name__ == "__main__":
    data, scratch, side = str(Path(sys.argv[1]).absolute()), Path(sys.argv[2]).absolute(), sys.argv[3]
    minutes = float(sys.argv[4]) if sys.argv[4:] else 15
    scratch.mkdir(exist_ok=True)
    if side == "plot":
        plot(scratch)
    else:
        found = peer(data, scratch, minutes) if side == "peer" else ours(data, scratch, minutes)
        (scratch / f"{side}.json").write_text(json.dumps(found))
        print(found)
