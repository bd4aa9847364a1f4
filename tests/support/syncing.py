"""The time of a large sweep's first and second sync: python -m tests.support.syncing SCRATCH [TRIALS]

One trial is trained, and the others are copies of it with other settings and scores.
"""

import random
import shutil
import subprocess
import sys
import time
from pathlib import Path

from tests.support.sweeps import FIVE_DIMENSIONS, make_spec, run_here


def copied(folder, count, changes=()):
    spec = make_spec(folder, FIVE_DIMENSIONS, changes, trials=1, grace_steps=0, pruner="none")
    sweep = run_here(spec, folder / spec.name)
    (first,), draw = sweep.trials(), random.Random(0)
    for number in range(1, count):
        scores = [
            each.model_copy(update={"metrics": each.metrics | {"val/accuracy": draw.random()}}) for each in first.scores
        ]
        params = first.params | {"transform.rate": round(draw.uniform(0.1, 1), 3)}
        trial = first.model_copy(update={"number": number, "params": params, "scores": tuple(scores)})
        shutil.copytree(sweep.folder(first), sweep.folder(trial))
        sweep.write(trial)
    (folder / "mlflow.artifacts").mkdir()  # so that the store is made here
    return sweep


if __name__ == "__main__":
    scratch = Path(sys.argv[1]).absolute()
    scratch.mkdir()
    copied(scratch, int(sys.argv[2]) if sys.argv[2:] else 2000, ["pretrain.epochs=8"])
    for which in ("first", "second"):
        began = time.monotonic()
        subprocess.run([sys.executable, "-m", "sweeps", "sync", "--storage", scratch], check=True)
        print(f"{which} sync: {time.monotonic() - began:.1f} s")
