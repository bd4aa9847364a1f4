"""The third step of `auto`: the settings to race and their rungs, if the budget can tell settings apart."""

import math

from graphter.bench import costs
from graphter.bench.timing import threads
from graphter.config.settings import Tree
from graphter.config.tree import as_probed
from graphter.data.dataset import LABELLED, Dataset
from graphter.errors import InputError
from sweeps.auto.draft import Draft
from sweeps.config import space
from sweeps.config.space import Params
from sweeps.search.budget import SEARCH_SHARE
from sweeps.search.pruners import DEFAULT_RUNGS
from sweeps.trial.timing import Hardware

_FEWEST_STEPS = 48  # before a trial's first score
_FEWEST_SETTINGS, _AMPLE_SETTINGS = 6, 24  # with time for more, each is trained for longer
_FEWEST_SHAPES = 30
_COST_OF_PROMOTIONS = 2  # a race takes about so many times as long as its first rung
_SPACE: Tree = {
    "pretrain.objective.contrastive": [0, 0.3, 1, 3],
    "transform.kind": ["translation", "rotation", "shear"],
    "transform.isotropic": [True, False],
    "transform.rate": [0.25, 0.5, 1],
    "transform.sampling": ["global", "local"],
}
# Optuna needs more trials to learn from than a short race has. So the first differ from the default in one way each.
_FIRST_CHANGES: list[Params] = [
    {"pretrain.objective.contrastive": 0},
    {"transform.kind": "translation", "transform.isotropic": False},
    {"pretrain.objective.contrastive": 3},
    {"transform.kind": "rotation"},
    {"transform.sampling": "local", "transform.rate": 0.5},
]


def plan(draft: Draft, data: Dataset, hardware: Hardware, usable_seconds: float, folds: int) -> Draft:
    """Add a search to the draft, or the reason why there is none. Keys that the user searches always get one."""
    is_asked_for = bool(draft.asked.space)
    if not data.classes:
        if is_asked_for:
            raise InputError(f"{data.config.source} has no labels to rank trials by. Label some, or search nothing.")
        return draft.because(
            "Race", "none, since the data has no labels. A few labelled shapes of each class would let auto search"
        )
    if (shapes := len(data.labels(LABELLED))) < _FEWEST_SHAPES and not is_asked_for:
        return draft.because("Race", f"skipped, since {shapes} labelled shapes cannot tell settings apart")

    config, seconds = hardware.config(draft.config()), SEARCH_SHARE * usable_seconds * hardware.at_once
    seconds /= _COST_OF_PROMOTIONS * draft.spec().repeats
    rung = math.ceil(_FEWEST_STEPS / math.ceil(data.pretraining_shapes / config.pretrain.batch_size))
    with threads(hardware.threads):
        epoch, probe, raced = costs.epoch_seconds(config, data, hardware.workers), 0.0, draft
        if seconds / (rung * epoch) >= _FEWEST_SETTINGS or is_asked_for:
            ample = max(_AMPLE_SETTINGS, 4 * hardware.at_once)
            raced, probe = _with_probe(draft, data, hardware, folds, max(rung * epoch, seconds / ample) / 3)
            rung = max(rung, int((seconds / ample - probe) / epoch))
    settings = int(seconds / (rung * epoch + probe))
    if settings < _FEWEST_SETTINGS and not is_asked_for:
        return draft.because(
            "Race",
            f"skipped, since a third of the budget would try only {settings} setting{'s' * (settings != 1)}, "
            "too few to tell any apart. The default is trained for all of it",
        )
    raced = _with_rungs(raced, rung)
    return _with_first_trials(raced.choosing(_space(draft)) if settings >= _FEWEST_SETTINGS else raced)


def _with_probe(draft: Draft, data: Dataset, hardware: Hardware, folds: int, seconds: float) -> tuple[Draft, float]:
    """Give the race's probe as many of the survivor's points as fit in `seconds`, and return its time too."""
    config, most = hardware.config(draft.config()), as_probed(draft.last_config()).data.points
    timed, points = costs.probe_cost(config, data, hardware.workers, folds), as_probed(config).data.points
    per_point = (timed.seconds - timed.fitting) / points
    while draft.is_free("probe.points") and 2 * points <= most and timed.fitting + 2 * per_point * points <= seconds:
        points *= 2
    sized = draft if points == config.data.points else draft.choosing({"probe.points": points})
    return sized, timed.fitting + per_point * points


def _with_rungs(draft: Draft, first: int) -> Draft:
    epochs = min(draft.users_values("pretrain.epochs") or [round(first / DEFAULT_RUNGS[0])])
    rungs = [share for step in range(len(DEFAULT_RUNGS)) if (share := (first << step) / epochs) < 1]
    return draft.choosing({"pretrain.epochs": epochs, "search.rungs": rungs, "search.grace_steps": 0})


def _space(draft: Draft) -> Tree:
    k, points = draft.config().model.k, min(map(int, draft.spec().values_of("data.points")))
    searched = _SPACE | {"model.k": sorted({max(1, k // 2), k, min(points, 2 * k)})}
    return {f"search.space.{key}": values for key, values in searched.items()}


def _with_first_trials(draft: Draft) -> Draft:
    """Queue the default, then the ends of what the user searches, then `_FIRST_CHANGES`."""
    spec, default = draft.spec(), draft.default()
    users = [{key: value} for key, dimension in draft.asked.space.items() for value in space.ends(dimension)[:4]]
    ours = [change for change in _FIRST_CHANGES if all(key in spec.space and draft.is_free(key) for key in change)]
    first = [space.applicable(default | change, spec.conditions) for change in [*users, *ours]]
    return draft.choosing({"survivor.default": default, "search.start_from": first})
