"""Finding the number of workers on which the survivor trains fastest, by timing real steps through Ray Train."""

from collections.abc import Sequence
from functools import partial

from ray.util.queue import Queue

from graphter.bench import costs
from graphter.bench.timing import threads
from graphter.config.tree import Config
from graphter.plugins.loading import Plugin
from graphter.runtime import workers
from sweeps.config.spec import Spec
from sweeps.execution import ray_train
from sweeps.execution.placement import Node, Placement, place
from sweeps.records import Sweep
from sweeps.search.budget import STARTING_SECONDS, STARTING_TRAIN_SECONDS
from sweeps.trial.data import data_of

_TIMING_SHARE = 0.03  # of the survivor's time
_TRY_SECONDS = STARTING_SECONDS + STARTING_TRAIN_SECONDS
_CLEARLY_FASTER = 0.9  # a probe gains less from workers than a step, and each of them may be lost


def on_workers(spec: Spec, nodes: Sequence[Node], count: int) -> Placement:
    """Return the placement of a run that is alone, on `count` workers."""
    return place(spec.model_copy(update={"resources": spec.resources.model_copy(update={"workers": count})}), nodes, 1)


def worth_timing(spec: Spec, nodes: Sequence[Node], seconds: float) -> list[Placement]:
    """List the placements on several workers to try, for a survivor that has so many `seconds`."""
    if "workers" in spec.resources.model_fields_set or 0 < (spec.resources.gpus_per_worker or 0) < 1:
        return []
    batch = min(map(int, spec.values_of("pretrain.batch_size")))
    room = place(spec, nodes, batch // 2).concurrent_trials
    counts = sorted({min(2 << power, room) for power in range(room.bit_length())} - {1})
    return [on_workers(spec, nodes, count) for count in counts[: int(_TIMING_SHARE * seconds / _TRY_SECONDS)]]


def fastest_workers(sweep: Sweep, config: Config, candidates: list[Placement], alone: float) -> int:
    """Try more workers for as long as an epoch gets faster than the `alone` seconds that it takes on one."""
    best, seconds, answers = 1, alone, Queue(actor_options={"num_cpus": 0})
    for placement in candidates:
        try:
            ray_train.fit(partial(_time_epoch, sweep, config, placement, sweep.spec.plugins(), answers), placement)
        except ray_train.WorkerLostError:
            break
        if (timed := answers.get()) > _CLEARLY_FASTER * seconds:
            break
        best, seconds = placement.workers, timed
    answers.shutdown()
    return best


def _time_epoch(sweep: Sweep, config: Config, placement: Placement, plugins: list[Plugin], answers: Queue) -> None:
    for plugin in plugins:
        plugin.load()
    config = config if placement.gpus else config.model_copy(update={"device": "cpu"})
    with threads(max(1, int(placement.cpus))):
        seconds = costs.epoch_seconds(config, data_of(sweep, config), 1)
    workers.from_leader(lambda: answers.put(seconds))
