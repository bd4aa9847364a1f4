"""All that needs a GPU, in one command: python -m tests.gpu.check [--data MODELNET40] [--minutes 9]

It needs no Ray, MLflow, Optuna or trimesh. Each part's figures go to a JSON file as they come, and the same command
goes on with what is missing there.
"""

import argparse
import gc
import json
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

import torch
import yaml

import graphter
from graphter.config import settings
from graphter.data.dataset import Dataset
from graphter.errors import Interrupted
from graphter.io.history import read_history
from graphter.runs.pretraining import run_pretraining

ROOT = Path(__file__).parents[2]
TESTS = ["gpu/test_gpu.py", *(f"unit/graphter/test_{name}.py" for name in ("ops", "norm_groups", "golden"))]


class Until(graphter.Reporter):
    def __init__(self, end):
        self.end = end

    def should_stop(self):
        return time.monotonic() > self.end


def kernels(asked):
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-k",
        "not numba and not compile",
        *(f"tests/{each}" for each in TESTS),
    ]
    ended = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    return {"passed": ended.returncode == 0, "output": ended.stdout.splitlines()[-40 if ended.returncode else -1 :]}


def step(asked, task, precision):
    size = {"pretrain.batch_size": 32, "task": task, "precision": precision}
    size["data.points"] = 2048 if task == "segmentation" else 1024
    found = graphter.benchmark(size | asked.changes, repeats=20, compiled=not asked.no_compile)
    seconds = {name: form["seconds"] for name, form in found["forms"].items()}
    ours = seconds.pop("factorised")
    return found["step"] | {"ms": 1000 * ours} | {f"speedup over {name}": each / ours for name, each in seconds.items()}


def memory(asked):
    """Four trials of five rungs in this process, without the collector, which would hide a cycle."""
    held = []
    gc.disable()
    try:
        for seed in range(4):
            config = graphter.load_config({"data.limit": 128, "pretrain.epochs": 5, "seed": seed}, asked.changes)
            data = Dataset(config.data)
            with tempfile.TemporaryDirectory() as folder:
                for rung in range(1, 6):
                    run_pretraining(config, data, Path(folder), graphter.Reporter(), until=rung)
                    torch.cuda.empty_cache()
                    held.append(torch.cuda.memory_reserved() >> 20)
    finally:
        gc.enable()
    return {"MiB after each rung": held, "flat": held[-1] <= 1.05 * held[4]}


def recipe(asked):
    """The paper's, with bf16. Its runs are kept in a folder, and resume."""
    paper = settings.flat(yaml.safe_load((ROOT / "sweeps/config/presets/paper-classification.yaml").read_text()))
    paper = {key: value for key, value in paper.items() if key not in ("name", "paper")}
    paper |= {"precision": "bf16", "data.source": asked.data} | asked.changes
    reporter = Until(asked.end)
    encoder = graphter.pretrain(paper, asked.folder / "pretrain", reporter).encoder
    found = {"pretraining seconds": sum(row["seconds"] for row in read_history(encoder.parent))}
    for kind in ("linear", "head"):
        probed = graphter.probe(encoder, {"probe.kind": kind}, asked.folder / kind, reporter, test=True)
        found[f"test accuracy, {kind}"] = probed.metrics["test/accuracy"]
    return found


PARTS = {"kernels": (kernels,), "memory": (memory,)}
PARTS |= {
    f"step/{'/'.join(each)}": (step, *each) for each in product(("classification", "segmentation"), ("float32", "bf16"))
}
PARTS["recipe"] = (recipe,)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("runs/gpu-check"), help="for figures.json and the runs")
    parser.add_argument("--data", default="modelnet40")
    parser.add_argument(
        "--minutes", type=float, default=float("inf"), help="start no part later, and save the recipe then"
    )
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile, which takes minutes")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="other settings, to try this out")
    asked = parser.parse_args()
    asked.changes = {"device": "cuda"} | settings.flat(settings.read_overrides(asked.set))
    asked.end, file = time.monotonic() + 60 * asked.minutes, asked.folder / "figures.json"
    on_gpu = asked.changes["device"] != "cpu"
    figures = json.loads(file.read_text()) if file.exists() else {}
    figures |= {
        "device": torch.cuda.get_device_name() if on_gpu else "cpu",
        "torch": torch.__version__,
        "settings": asked.set,
    }
    asked.folder.mkdir(parents=True, exist_ok=True)
    for name in asked.only:
        if (name not in figures or figures[name].get("passed") is False) and time.monotonic() < asked.end:
            try:
                figures[name] = PARTS[name][0](asked, *PARTS[name][1:])
            except Interrupted as stop:
                print(stop)
            except graphter.RunError as error:  # such as the dense form, on a smaller GPU
                figures[name] = {"passed": False, "error": str(error)}
            file.write_text(json.dumps(figures, indent=2))
            print(name, figures.get(name, "is unfinished"), flush=True)
    sys.exit(any(name not in figures or False in map(figures[name].get, ("passed", "flat")) for name in asked.only))


if __name__ == "__main__":
    main()
