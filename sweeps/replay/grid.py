"""A finished grid as a table to look results up in: each setting's curve, its cost, its test scores and its RankMe."""

import statistics
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphter.config.tree import as_probed
from graphter.errors import InputError
from graphter.evaluation.rankme import rankme
from graphter.evaluation.scoring import answers
from graphter.io.history import read_history
from graphter.io.storage import Format
from graphter.models.files import MODEL_FILE, load_model
from graphter.runtime import workers
from graphter.runtime.reporter import Reporter
from sweeps.config import space
from sweeps.config.sections import MAX_TRIALS
from sweeps.records import Sweep, Trial
from sweeps.trial.data import data_of

MIN_SETTINGS = 8
_AUDIT, _AUDIT_FILE = Format("graphter.audit", 1), "audit.json"


@dataclass(frozen=True)
class Recorded:
    """One trial of the grid, with what it cost and how it does on test."""

    trial: Trial
    epoch_seconds: float
    probe_seconds: float
    test: NDArray[np.float64]  # each shape's score
    rankme: float

    def seconds(self, epochs: int, probes: int) -> float:
        return epochs * self.epoch_seconds + probes * self.probe_seconds


def finished_grid(sweep: Sweep) -> list[Trial]:
    """Return the trials. Raises InputError unless every setting has been run to its end."""
    spec = sweep.spec
    if not spec.probes or spec.repeats > 1 or len(sweep.probe_epochs) < 2 or space.size(spec.space) > MAX_TRIALS:
        raise InputError(
            f"Sweep {spec.name} cannot be replayed. That takes a probe, one seed and whole curves: run one with "
            "search.sampler=grid search.pruner=none search.rungs=[0.125,0.25,0.5]."
        )
    complete = [
        trial for trial in sweep.trials() if trial.state == "complete" and trial.scores[-1].at_rung and not trial.cut
    ]
    wanted = spec.distinct_settings()
    if len(complete) < max(wanted, MIN_SETTINGS):
        raise InputError(
            f"Sweep {spec.name} has {len(complete)} complete trials of {wanted} settings. "
            f"A replay needs at least {MIN_SETTINGS} settings, all complete: finish them with search.pruner=none."
        )
    return complete


def recorded(sweep: Sweep, trials: list[Trial], reporter: Reporter) -> list[Recorded]:
    """Score the trials on test. Their times are medians over those that cost the same, so a busy hour is ignored."""
    alike = defaultdict(list)
    for trial in trials:
        alike[_network(trial)].append(trial)
    seconds, found = {network: _typical_seconds(sweep, own) for network, own in alike.items()}, []
    for trial in trials:
        audit = _audit(sweep, trial)
        found.append(Recorded(trial, *seconds[_network(trial)], np.array(audit["test"]), audit["rankme"]))
        reporter.progress("scoring each trial on test", len(found), len(trials))
    return found


def _network(trial: Trial) -> str:
    return space.setting(space.affecting_cost(trial.params))


def _typical_seconds(sweep: Sweep, trials: list[Trial]) -> tuple[float, float]:
    """Return the median seconds of an epoch, and of a probe."""
    epochs, probes = [], []
    for trial in trials:
        history = read_history(sweep.folder(trial))
        epochs += [row["seconds"] for row in history]
        probes += [score.time - history[score.epoch - 1]["time"] for score in trial.scores]
    return statistics.median(epochs), statistics.median(probes)


def _audit(sweep: Sweep, trial: Trial) -> dict[str, Any]:
    """Score a trial on test, and keep that apart from its record, where it could tempt someone to choose by it."""
    path = sweep.folder(trial) / _AUDIT_FILE
    if path.is_file():
        return _AUDIT.read_json(path)
    data = data_of(sweep, as_probed(sweep.spec.config(trial.params)))
    model = load_model(sweep.probe_folder(trial, sweep.probe_epochs[-1]) / MODEL_FILE).to(workers.pick_device("auto"))
    audit = {
        "test": answers(model, data.load("test"), "test", Reporter()).shape_scores(sweep.spec.measure),
        "rankme": rankme(model.encoder, data.pretraining_clouds, Reporter()),
    }
    with suppress(OSError):  # the sweep may be read-only here
        _AUDIT.write_json(path, audit)
    return audit
