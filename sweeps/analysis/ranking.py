"""The order of a search's trials, and the baseline that belongs to the best."""

from sweeps.config import space
from sweeps.config.spec import Spec
from sweeps.records import Baseline, Records, Run, Survivor, SurvivorBaseline, Trial

RUNNERS_UP = 20  # so many of the best complete trials get a model in MLflow
_STATES = ("complete", "running", "paused", "pruned", "failed")


def ranked(trials: list[Trial], metric: str) -> list[Trial]:
    """Sort trials from best to worst: the survivor, the complete ones by score, then others by how far they got."""

    def standing(trial: Trial) -> tuple[bool, int, int, float]:
        leads = isinstance(trial, Survivor) and trial.state != "failed"
        progress = 0 if trial.state == "complete" else trial.reached
        return not leads, _STATES.index(trial.state), -progress, -trial.metrics.get(metric, 0)

    return sorted(trials, key=standing)


def furthest_first(trials: list[Trial], metric: str) -> list[Trial]:
    """Sort trials by the last rung that they reached, and then by their score there."""

    def standing(trial: Trial) -> tuple[int, float]:
        score = trial.score_at(trial.reached)
        return -trial.reached, -score.metrics[metric] if score else 0

    return sorted(trials, key=standing)


def best_trial(trials: list[Trial], metric: str) -> Trial | None:
    """Return the best of the complete trials, if there is one."""
    return next((trial for trial in ranked(trials, metric) if trial.state == "complete"), None)


def survivor_in(trials: list[Trial]) -> Survivor | None:
    return next((trial for trial in trials if isinstance(trial, Survivor)), None)


def default_trial(spec: Spec, trials: list[Trial]) -> Trial | None:
    """Return the trial of `survivor.default`, if the spec has one and it has been started."""
    return next((trial for trial in trials if trial.params == spec.default), None)


def planned_baseline(run: Run) -> Run:
    """Return the probe of an untrained encoder that has the network, data and probe of `run`."""
    params = space.without_pretraining(run.params)
    return SurvivorBaseline(params=params, probe=run.probe) if isinstance(run, Survivor) else Baseline(params=params)


def baseline_of(records: Records, run: Run | None) -> Run | None:
    """Return the record of that probe, once it has been started."""
    return records.stored(planned_baseline(run)) if run else None
