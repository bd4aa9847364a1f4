"""Which setting to try next: Optuna's choice, given the trials so far."""

from collections.abc import Iterator
from random import Random

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from graphter.runtime.randomness import derive_seed
from sweeps.config import space
from sweeps.config.sections import MAX_TRIALS
from sweeps.config.space import Dimension, Params
from sweeps.config.spec import Spec
from sweeps.records import Trial

_RANDOM_TRIALS = 8  # before TPE has enough to model
_TPE_ATTEMPTS, _RANDOM_ATTEMPTS = 4, 200
_STATES = {
    "complete": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "failed": TrialState.FAIL,
    "running": TrialState.RUNNING,
}


def propose(spec: Spec, trials: list[Trial]) -> Params | None:
    """A setting that no trial has had, or None when the search is over. The same trials give the same answer."""
    if own_trials(trials) >= spec.trial_limit:
        return None
    tried = {spec.experiment(trial.params) for trial in trials}
    return next((params for params in _candidates(spec, trials) if spec.experiment(params) not in tried), None)


def own_trials(trials: list[Trial]) -> int:
    """How many count against `search.trials`."""
    return sum(trial.imported_from is None for trial in trials)


def distributions_of(spec: Spec) -> dict[str, BaseDistribution]:
    return {key: _distribution(dimension) for key, dimension in spec.space.items()}


def _candidates(spec: Spec, trials: list[Trial]) -> Iterator[Params]:
    yield from spec.queued
    if spec.search is None or spec.search.sampler == "grid":
        yield from space.grid(spec.space)
        return
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    seed = derive_seed(spec.fixed["seed"], "search", len(trials))  # a restart must not repeat the first draws
    distributions = distributions_of(spec)

    def draws(study: optuna.Study, attempts: int) -> Iterator[Params]:
        for _ in range(attempts):
            yield {key: space.tidy(value, spec.space[key]) for key, value in study.ask(distributions).params.items()}

    if spec.search.sampler == "tpe":
        # The constant liar keeps trials that run together from crowding on one spot.
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=_RANDOM_TRIALS, constant_liar=True)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        study.add_trials(_replayed(trial, distributions, spec.metric) for trial in trials)
        yield from draws(study, _TPE_ATTEMPTS)
    yield from draws(optuna.create_study(sampler=optuna.samplers.RandomSampler(seed)), _RANDOM_ATTEMPTS)
    if space.size(spec.space) <= MAX_TRIALS:
        remaining = list(space.grid(spec.space))
        Random(seed).shuffle(remaining)
        yield from remaining


def _replayed(trial: Trial, distributions: dict[str, BaseDistribution], metric: str) -> FrozenTrial:
    """A pruned trial gets no final value: TPE then ranks it below every complete one."""
    return optuna.trial.create_trial(
        state=_STATES[trial.state],
        params=trial.params,
        distributions=distributions,
        value=trial.metrics[metric] if trial.state == "complete" else None,
        intermediate_values={score.epoch: score.metrics[metric] for score in trial.scores},
    )


def _distribution(dimension: Dimension) -> BaseDistribution:
    if isinstance(dimension, list):
        return CategoricalDistribution(dimension)
    if isinstance(dimension.low, int):
        return IntDistribution(dimension.low, int(dimension.high), log=dimension.log, step=int(dimension.step or 1))
    return FloatDistribution(dimension.low, dimension.high, log=dimension.log, step=dimension.step)
