"""The first step of `auto`: the largest network, clouds and batch that the budget can train for long enough."""

import math
from collections.abc import Callable
from typing import NamedTuple

from graphter.bench import costs
from graphter.bench.timing import threads
from graphter.config.tree import as_probed
from graphter.data.dataset import Dataset
from graphter.data.opening import path_of, stored_set
from graphter.runtime.reporter import Reporter
from sweeps.auto.draft import Draft
from sweeps.trial.preflight import FEWEST_FOLDS
from sweeps.trial.timing import Hardware, fastest_threads


class Size(NamedTuple):
    """One step of a ladder. Each costs about twice the one before."""

    width: float
    points: int
    k: int


# Width gains more than points, and so do epochs. Each ladder comes with the step that is tried first.
_LARGER = [Size(1, 128, 10), Size(1, 256, 14), Size(1, 512, 20), Size(1, 1024, 20)]
LADDERS = {
    "classification": ([Size(0.25, 64, 6), Size(0.5, 64, 6), Size(1, 64, 6), *_LARGER], 2),
    "segmentation": ([Size(0.25, 128, 10), Size(0.5, 128, 10), *_LARGER], 1),
}
_STEP_UP = 2.2
_TRAINING_SHARE = 0.7  # of the time, for the survivor's steps
_FEWEST_STEPS = 400  # with fewer, a smaller network does better
_AMPLE_STEPS, _AMPLE_EPOCHS = 2000, 60  # a larger network or batch must leave that many
_LARGE_BATCH = 48
PROBE_POINTS = 512  # twice as many farthest points embed no better
_PROBE_SHARE = 0.15  # of the time, for the survivor's probe, and as much for the baseline


def opened(draft: Draft, reporter: Reporter) -> tuple[Draft, Dataset]:
    """Open the data with the points of the usual step, or with all that it has if those are fewer."""
    ladder, usual = LADDERS[draft.asked.config().network_task]
    config = _at(draft, ladder[usual], None).config().data
    stored = stored_set(path_of(config.source, "data.source", reporter), config.treatment)
    sized = _at(draft, ladder[usual], stored.points if stored else None)
    return sized, Dataset(sized.config().data, reporter)


def choose(draft: Draft, data: Dataset, hardware: Hardware, usable_seconds: Callable[[], float]) -> Draft:
    """Walk the ladder from its usual step, and time each step that it stands on."""
    (ladder, usual), shapes = LADDERS[draft.asked.config().network_task], data.pretraining_shapes

    def affordable(at: int) -> tuple[Draft, float, float]:
        """Return the draft of that step, and the epochs and the steps that it could be trained for."""
        sized = _at(draft, ladder[at], data.most_points)
        config = hardware.config(sized.config())
        epochs = _TRAINING_SHARE * usable_seconds() / fastest_threads(config, data, hardware)[1]
        return sized, epochs, epochs * math.ceil(shapes / config.pretrain.batch_size)

    at, (sized, epochs, steps) = usual, affordable(usual)
    while at + 1 < len(ladder) and epochs > _STEP_UP * _AMPLE_EPOCHS and steps > _STEP_UP * _AMPLE_STEPS:
        sized, epochs, steps = affordable(at := at + 1)
    while True:
        sized, fits = with_probe(sized, data, hardware, usable_seconds())
        if at == 0 or (fits and steps >= _FEWEST_STEPS):
            break
        sized, epochs, steps = affordable(at := at - 1)
    has_steps_to_spare = epochs * shapes / _LARGE_BATCH >= _AMPLE_STEPS and shapes >= 20 * _LARGE_BATCH
    return sized.choosing({"pretrain.batch_size": _LARGE_BATCH}) if has_steps_to_spare else sized


def described(draft: Draft, data: Dataset) -> str:
    config = draft.config()
    trained = f"width {config.model.width:g} on {config.data.points} points, {config.pretrain.batch_size} clouds a step"
    return f"{trained}; {'probed' if data.classes else 'saved for use'} on {as_probed(draft.last_config()).data.points}"


def _at(draft: Draft, size: Size, most_points: int | None) -> Draft:
    """Take a step's sizes, as far as they go with the data and with the user's own."""
    points = max([min(size.points, most_points or size.points), *draft.users_values("model.k")])
    smallest = min(draft.users_values("data.points") or [points])
    usual_k = min((each.k for each in _LARGER if each.points >= smallest), default=_LARGER[-1].k)
    k = min(size.k if smallest == size.points else usual_k, max(1, smallest // 4))
    magnitude = 3 if smallest <= 64 else 1  # on so few points, the paper's moves are lost in the gaps
    return draft.choosing(
        {"model.width": size.width, "data.points": points, "model.k": k, "transform.magnitude": magnitude}
    )


def with_probe(draft: Draft, data: Dataset, hardware: Hardware, seconds: float) -> tuple[Draft, bool]:
    """Give the survivor's probe as many points as there is time for. Also tell whether there is time for any."""
    fewest = draft.config().data.points
    points = max(fewest, min(PROBE_POINTS, data.most_points))
    draft = draft.choosing({"survivor.probe.points": points})
    if not data.classes:
        return draft, True
    config = hardware.config(draft.last_config())
    with threads(hardware.most_threads):
        timed = costs.probe_cost(config, data, hardware.workers, config.probe.folds or FEWEST_FOLDS)
    per_point = (timed.seconds - timed.fitting) / as_probed(config).data.points
    while points > fewest and timed.fitting + per_point * points > _PROBE_SHARE * seconds:
        points = max(fewest, points // 2)
    return draft.choosing(
        {"survivor.probe.points": points}
    ), timed.fitting + per_point * points <= _PROBE_SHARE * seconds
