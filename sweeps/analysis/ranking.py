"""The order of a search's trials, and the baseline that belongs to the best."""

from sweeps.config import space
from sweeps.records import Baseline, Records, Run, Trial


def ranked(trials: list[Trial], metric: str) -> list[Trial]:
    """Sort trials from best to worst. A score counts only against those of trials that got as far."""

    def standing(trial: Trial) -> tuple[int, int, float]:
        group = ("complete", "running", "pruned", "failed").index(trial.state)
        return group, -trial.scores[-1].epoch if trial.scores else 1, -trial.metrics.get(metric, 0)

    return sorted(trials, key=standing)


def best_trial(trials: list[Trial], metric: str) -> Trial | None:
    """Return the best of the complete trials, if there is one."""
    return next((trial for trial in ranked(trials, metric) if trial.state == "complete"), None)


def planned_baseline(run: Run) -> Baseline:
    """Return the probe of an untrained encoder that has the network, data and probe of `run`."""
    return Baseline(params=space.without_pretraining(run.params))


def baseline_of(records: Records, run: Run | None) -> Baseline | None:
    """Return the record of that probe, once it has been started."""
    return records.stored(planned_baseline(run)) if run else None
