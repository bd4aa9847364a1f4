"""What a finished sweep spent beside training and probing: python -m tests.support.overhead FOLDER WALL_SECONDS"""

import statistics
import sys
from collections import defaultdict
from itertools import pairwise
from pathlib import Path

from graphter.io.history import read_history
from sweeps.analysis.ranking import baseline_of, best_trial
from sweeps.records import Sweep


def useful_seconds(sweep, trial):
    """Its training steps, and from each probed epoch's end to its score."""
    rows = read_history(sweep.folder(trial))
    return sum(row["seconds"] for row in rows) + sum(s.time - rows[s.epoch - 1]["time"] for s in trial.scores)


if __name__ == "__main__":
    sweep, by_process = Sweep.open(Path(sys.argv[1])), defaultdict(list)
    for trial in sweep.trials():
        by_process[sweep.starts(trial)[-1]["workers"][0]["pid"]].append(trial)
    extra = [b.ended - a.ended - useful_seconds(sweep, b) for own in by_process.values() for a, b in pairwise(own)]
    baseline = baseline_of(sweep, best_trial(sweep.trials(), sweep.spec.metric))
    useful = sum(useful_seconds(sweep, trial) for trial in sweep.trials())
    useful += baseline.ended - sweep.starts(baseline)[-1]["time"]
    first = min(sweep.starts(trial)[0]["time"] for trial in sweep.trials())
    print(f"from the sweep's creation to its first trial: {first - sweep.created:.1f} s")
    print(f"a later trial's other time: median {statistics.median(extra):.2f} s, at most {max(extra):.2f} s")
    print(
        f"training and probing: {useful / len(by_process) / float(sys.argv[2]):.1%} of {len(by_process)} places' time"
    )
