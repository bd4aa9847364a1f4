"""`auto` beside its default recipe under the same budget: python -m tests.support.budgets DATA SCRATCH ROW SEED"""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from sweeps.records import Sweep
from sweeps.search.scheduler import started_runs

OF_SHAPES = "data.points=64 model.k=6 transform.rate=1 transform.magnitude=3 pretrain.batch_size=16"
OF_PARTS = "data.points=128 model.k=10 model.width=0.5 pretrain.views.turn=false pretrain.batch_size=8"
ROWS = {  # the data, the seconds, and what auto would train without screening and a race
    "modelnet40": ("data.source={data}/data/modelnet40 data.up=z", 900, OF_SHAPES),
    "dales": ("data.source={data}/data/dales-objects", 300, OF_SHAPES),
    "cars": ("data.source={data}/data/shapenetpart-cars task=segmentation", 300, OF_PARTS),
    "ripples": ("data.source={scratch}/ripples.npz", 300, OF_SHAPES),
}
_PLAIN = "data.size=false data.align=none data.features=[]"
_IMPORTS = 8  # seconds, for the two plain commands


def write_ripples(path, shapes=500, waves=(10, 16, 22, 28), depth=0.03):
    """Ellipsoids whose class is how closely the ripples on their surface follow each other."""
    random = np.random.default_rng(0)
    labels, points = np.arange(shapes) % len(waves), random.normal(size=(shapes, 2048, 3))
    points /= np.linalg.norm(points, axis=2, keepdims=True)
    phase = np.array(waves)[labels, None] * points[..., 2] + random.uniform(0, 2 * np.pi, (shapes, 1))
    points *= (1 + depth * np.sin(phase))[..., None] * random.uniform(0.6, 1, (shapes, 1, 3))
    np.savez(path, points=points.astype(np.float32), labels=labels)


def busy_share(sweep, ended):
    """Return the share of the cores' time that runs had, from the first run's start to the command's end."""
    pieces = []
    for run in started_runs(sweep, sweep.trials()):
        starts = sweep.starts(run)
        for start, following in zip(starts, [*(each["time"] for each in starts[1:]), ended], strict=True):
            scored = [score.time for score in run.scores if start["time"] < score.time <= following]
            threads = sum(seat["threads"] for seat in start["workers"])
            pieces.append((start["time"], threads * (max(scored, default=start["time"]) - start["time"])))
    return sum(seconds for _, seconds in pieces) / (len(os.sched_getaffinity(0)) * (ended - min(pieces)[0]))


def command(module, words):
    shutil.rmtree(Path(os.environ["XDG_CACHE_HOME"], "graphter/embeddings"), ignore_errors=True)
    done = subprocess.run([sys.executable, "-m", module, *words.split(), "--json"], stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout)


def measure(data, scratch, row, seed):
    source, seconds, recipe = ROWS[row]
    given, name = f"{source.format(data=data, scratch=scratch)} {_PLAIN} seed={seed}", f"{row}-{seed}"
    began = time.time()
    result = command("sweeps", f"run auto {given} name={name} search.time_budget={seconds} --storage {scratch}")
    wall, sweep = time.time() - began, Sweep.open(scratch / name)
    metric, busy = result["metric"].replace("val/", "test/"), busy_share(sweep, time.time())

    plain, training = scratch / f"{name}-default", seconds - _IMPORTS - result["time"]["stages"]["head"]
    if not sweep.spec.space and "Took" not in result["notes"]["Screening"]:  # the same run, so it is only trained on
        shutil.copytree(sweep.path / "trials/0000", plain, ignore=shutil.ignore_patterns("final-*"))
    recipe += " data.resample=farthest pretrain.objective.contrastive=0.3"
    trained = command("graphter", f"pretrain {given} {recipe} pretrain.time_budget={training} --out {plain}")
    probe = f"probe.points=512 probe.c=auto probe.folds={sweep.data['survivor_folds']}"
    default = command("graphter", f"probe {plain} {probe} --test --out {plain}-probe")
    models = {"auto": result["best"], "untrained": result["baseline"], "default": default}
    return {
        "run": name,
        **{key: {each: model["metrics"][each] for each in (result["metric"], metric)} for key, model in models.items()},
        "epochs": [result["best"]["epochs"], trained["epochs"]],
        "wall": wall,
        "busy": busy,
        "notes": result["notes"],
    }


if __name__ == "__main__":
    data, scratch = (Path(each).absolute() for each in sys.argv[1:3])
    scratch.mkdir(parents=True, exist_ok=True)
    os.environ["XDG_CACHE_HOME"] = str(scratch / "cache")
    if not (scratch / "ripples.npz").exists():
        write_ripples(scratch / "ripples.npz")
    print(json.dumps(measure(data, scratch, sys.argv[3], int(sys.argv[4]))))
