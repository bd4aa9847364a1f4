"""Two CPU workers against one, a thread each: python -m tests.support.scaling DATA SCRATCH [ROW]...

Pretraining's figure is its fastest epoch. A probe's is the time of the whole probe, once its data is loaded.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import graphter
from graphter.data.dataset import Dataset
from graphter.io.history import read_history
from graphter.runs.probing import probe_config, run_probe
from graphter.runtime import workers
from tests.support.helpers import arguments, free_port

SMALL = {"data.points": 128, "model.width": 0.25, "data.limit": 1024, "pretrain.epochs": 5}
SIZES = {
    "small": SMALL | {"model.decoder": "paper"},
    "light": SMALL,
    "paper": {"model.decoder": "paper", "data.limit": 32, "pretrain.epochs": 3},
}
PROBES = {
    "linear": {"data.points": 512, "model.k": 40, "data.limit": 2000, "probe.folds": 1},
    "head": {"data.points": 512, "data.limit": 256, "probe.kind": "head", "probe.epochs": 3},
}


def run(launcher, count, *words):
    start = [
        "torch.distributed.run",
        "--nproc-per-node",
        count,
        "--master-addr",
        "127.0.0.1",
        "--master-port",
        free_port(),
        "-m",
    ]
    command = [sys.executable, "-m", *(start if launcher == "torchrun" else []), *words]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    return subprocess.run(list(map(str, command)), env=environment, check=True, capture_output=True, text=True).stdout


def seconds(row, count, source, out):
    launcher, size = row.split("-")
    shutil.rmtree(out, ignore_errors=True)
    if size in PROBES:
        return float(run(launcher, count, __spec__.name, "--probe", json.dumps(PROBES[size] | source), out))
    words = arguments(SIZES[size] | source)
    if launcher == "torchrun":
        run(launcher, count, "graphter", "pretrain", *words, "--out", out)
    else:
        out.mkdir()
        (out / "one.yaml").write_text(f"resources: {{workers: {count}, cpus_per_worker: 1}}\nprobe: {{folds: 1}}")
        run(launcher, count, "sweeps", "run", out / "one.yaml", *words, "--storage", out)
    return min(each["seconds"] for each in read_history(out if launcher == "torchrun" else out / "one/trials/0000"))


def time_a_probe(settings, out):
    os.environ["XDG_CACHE_HOME"] = f"{out}/cache"  # without embeddings from before
    with workers.torchrun_group("cpu"):
        data = Dataset((config := probe_config(None, settings)).data)
        data.load("train"), data.load("val")
        began = workers.from_each(time.monotonic())
        run_probe(None, config, data, out / "probe", graphter.Reporter(), folds=1)
        workers.from_leader(lambda: print(time.monotonic() - max(began)))


if __name__ == "__main__" and sys.argv[1] == "--probe":
    time_a_probe(json.loads(sys.argv[2]), Path(sys.argv[3]))
elif __name__ == "__main__":
    data, scratch = (Path(each).absolute() for each in sys.argv[1:3])
    every = [
        *(f"{how}-{size}" for how in ("torchrun", "ray") for size in SIZES),
        *(f"torchrun-{kind}" for kind in PROBES),
    ]
    for row in sys.argv[3:] or every:
        one, two = (
            seconds(row, count, {"data.source": str(data / "data/modelnet40")}, scratch / row) for count in (1, 2)
        )
        print(f"{row}: {one:.3f} s on one worker, {two:.3f} s on two: {one / two:.2f}×", flush=True)
