"""A search's trials as an Optuna study, which is built anew from the records whenever one is needed."""

from collections.abc import Iterable
from datetime import datetime

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial, TrialState

from sweeps.config.space import Dimension, Params
from sweeps.config.spec import Spec
from sweeps.records import Trial

_STATES = {
    "complete": TrialState.COMPLETE,
    "paused": TrialState.PRUNED,  # for now. The study is built anew once it has gone on
    "pruned": TrialState.PRUNED,
    "failed": TrialState.FAIL,
    "running": TrialState.RUNNING,
}


class _Shared(FrozenTrial):
    """A trial that many studies hold. Samplers only read it, so Optuna need not copy its contents into each."""

    def __init__(self, trial: FrozenTrial) -> None:
        vars(self).update(vars(trial))

    def __deepcopy__(self, _memo: object) -> "_Shared":
        return _Shared(self)


_converted: dict[int, tuple[Spec, Trial, _Shared]] = {}  # by number: each record as it was last seen


def study_of(spec: Spec, trials: Iterable[Trial]) -> optuna.Study:
    """Return a study that holds the trials. A pruned one gets no final value, so TPE ranks it below complete ones."""
    return _study((_frozen(spec, trial) for trial in trials), spec.name)


def study_to_ask(spec: Spec, trials: Iterable[Trial], sampler: BaseSampler) -> optuna.Study:
    """Return such a study for a sampler. Only the records that have changed since the last call are converted."""

    def shared(trial: Trial) -> FrozenTrial:
        known = _converted.get(trial.number)
        if known is None or known[0] is not spec or known[1] is not trial:
            known = _converted[trial.number] = spec, trial, _Shared(_frozen(spec, trial))
        return known[2]

    return _study(map(shared, trials), spec.name, sampler)


def distributions_of(spec: Spec, keys: Iterable[str]) -> dict[str, BaseDistribution]:
    return {key: _distribution(spec.space[key]) for key in keys}


def at_common_epoch(trials: list[Trial], metric: str) -> tuple[int, list[tuple[Params, float]]]:
    """Return the latest epoch that most trials were scored at, and those scores. Later ones are only survivors'."""
    by_epoch: dict[int, list[tuple[Params, float]]] = {}
    for trial in trials:
        for score in filter(lambda score: score.at_rung, trial.scores):
            by_epoch.setdefault(score.epoch, []).append((trial.params, score.metrics[metric]))
    epoch = max(by_epoch, key=lambda epoch: (len(by_epoch[epoch]), epoch), default=0)
    return epoch, by_epoch.get(epoch, [])


def _study(trials: Iterable[FrozenTrial], name: str, sampler: BaseSampler | None = None) -> optuna.Study:
    verbosity, storage = optuna.logging.get_verbosity(), optuna.storages.InMemoryStorage()
    optuna.logging.set_verbosity(optuna.logging.WARNING)  # it would announce each study
    try:
        study = optuna.create_study(storage=storage, study_name=name, direction="maximize", sampler=sampler)
    finally:
        optuna.logging.set_verbosity(verbosity)
    own = storage.get_study_id_from_name(name)
    for trial in trials:  # `add_trials` would check each again
        storage.create_new_trial(own, trial)
    return study


def _frozen(spec: Spec, trial: Trial) -> FrozenTrial:
    frozen = optuna.trial.create_trial(
        state=_STATES[trial.state],
        params=trial.params,
        distributions=distributions_of(spec, trial.params),
        value=trial.metrics.get(spec.metric, 0) if trial.state == "complete" else None,
        intermediate_values={score.epoch: score.metrics[spec.metric] for score in trial.scores if score.at_rung},
        user_attrs={"trial": trial.number},  # Optuna's own numbers close the gaps that deleted trials leave
    )
    if trial.ended:
        frozen.datetime_start, frozen.datetime_complete = map(datetime.fromtimestamp, (trial.started, trial.ended))
    return frozen


def _distribution(dimension: Dimension) -> BaseDistribution:
    if isinstance(dimension, list):
        return CategoricalDistribution(dimension)
    if isinstance(dimension.low, int):
        return IntDistribution(dimension.low, int(dimension.high), log=dimension.log, step=int(dimension.step or 1))
    return FloatDistribution(dimension.low, dimension.high, log=dimension.log, step=dimension.step)
