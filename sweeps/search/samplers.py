"""Samplers, which choose the setting to try next from the trials so far."""

import warnings
from collections.abc import Iterator
from random import Random

import optuna
from optuna.samplers import GPSampler, RandomSampler, TPESampler

from graphter.runtime.randomness import derive_seed
from sweeps.analysis.study import distributions_of, study_to_ask
from sweeps.config import space
from sweeps.config.sections import MAX_TRIALS
from sweeps.config.space import Params
from sweeps.config.spec import Spec
from sweeps.records import Trial

_RANDOM_TRIALS = 8  # before a model has enough to go by
_MODEL_ATTEMPTS, _RANDOM_ATTEMPTS = 4, 200


def propose(spec: Spec, trials: list[Trial]) -> Params | None:
    """Return a setting that no trial has had, or None when the search is over. The same trials give the same answer."""
    if own_trials(trials) >= spec.trial_limit:
        return None
    tried = {spec.experiment(trial.params) for trial in trials}
    untried = (params for params in _proposals(spec, trials) if spec.experiment(params) not in tried)
    return next(filter(spec.is_possible, untried), None)


def own_trials(trials: list[Trial]) -> int:
    """Count the trials that count against `search.trials`, which those of a warm start do not."""
    return sum(trial.imported_from is None for trial in trials)


def _proposals(spec: Spec, trials: list[Trial]) -> Iterator[Params]:
    yield from spec.queued
    if spec.search is None or spec.search.sampler == "grid":
        yield from spec.grid()
        return
    seed = derive_seed(spec.fixed["seed"], "search", len(trials))  # a restart must not repeat the first draws
    if spec.search.sampler == "tpe":
        # The constant liar keeps trials that run together from crowding on one spot.
        sampler = TPESampler(seed=seed, n_startup_trials=_RANDOM_TRIALS, constant_liar=True)
        yield from _draws(spec, study_to_ask(spec, trials, sampler), _MODEL_ATTEMPTS)
    elif spec.search.sampler == "gp":
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            process = GPSampler(seed=seed, n_startup_trials=_RANDOM_TRIALS, warn_independent_sampling=False)
        yield from _draws(spec, study_to_ask(spec, _pruned_as_worst(trials, spec.metric), process), _MODEL_ATTEMPTS)
    yield from _draws(spec, study_to_ask(spec, [], RandomSampler(seed)), _RANDOM_ATTEMPTS)
    if space.size(spec.space) <= MAX_TRIALS:
        remaining = list(spec.grid())
        Random(seed).shuffle(remaining)
        yield from remaining


def _draws(spec: Spec, study: optuna.Study, attempts: int) -> Iterator[Params]:
    distributions = distributions_of(spec, spec.space)
    for _ in range(attempts):
        drawn = {key: space.tidy(value, spec.space[key]) for key, value in study.ask(distributions).params.items()}
        yield space.applicable(drawn, spec.conditions)


def _pruned_as_worst(trials: list[Trial], metric: str) -> list[Trial]:
    """Give paused and pruned trials the lowest final score, or a Gaussian process would try there again."""
    complete = [trial for trial in trials if trial.state == "complete"]
    if not complete:
        return trials
    worst = {"state": "complete", "scores": min(complete, key=lambda trial: trial.metrics[metric]).scores}
    return [trial.model_copy(update=worst) if trial.state in ("paused", "pruned") else trial for trial in trials]
