"""What a sweep's runs will cost on this worker, from a few real steps and probes."""

import statistics
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch

from graphter.bench import costs
from graphter.config.tree import Config
from graphter.data.dataset import Dataset
from sweeps.config import space
from sweeps.config.space import Params
from sweeps.config.spec import Spec
from sweeps.records import Trial
from sweeps.records.timetable import Costs
from sweeps.search.samplers import propose

_DRAWS = 64
_SIZES = ("data.points", "model.width", "model.k", "pretrain.batch_size")  # from the largest effect on cost down
_CLEARLY_FASTER = 0.95


class Hardware(NamedTuple):
    """What runs are given. The survivor has the place of one run, with all of its node's CPUs that help."""

    at_once: int
    workers: int  # for each run
    threads: int  # of each of those
    most_threads: int  # that the survivor may have
    on_gpu: bool

    def config(self, config: Config) -> Config:
        return config if self.on_gpu else config.model_copy(update={"device": "cpu"})


@contextmanager
def threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def typical_networks(spec: Spec, count: int) -> list[Params]:
    """Pick `count` settings whose costs are spread over the search's, and last the costliest."""
    if (search := spec.search) and search.sampler != "grid":
        spec = spec.model_copy(update={"search": search.model_copy(update={"sampler": "random"})})
    trials: list[Trial] = []
    while len(trials) < min(_DRAWS, 16 * count) and (params := propose(spec, trials)) is not None:
        trials.append(Trial(number=len(trials), params=params))
    drawn = [space.affecting_cost(trial.params) for trial in trials]
    drawn.sort(key=lambda network: [network.get(key, 0) for key in _SIZES])
    return [*(drawn[(2 * at + 1) * len(drawn) // (2 * count)] for at in range(count)), drawn[-1]]


def time_runs(
    spec: Spec, network: Params, data: Dataset, hardware: Hardware, folds: int, survivor_folds: int
) -> tuple[Costs, int]:
    """Time the runs of one setting. Also returns the most bytes of features that one of its probes keeps."""
    kept = [0]

    def probe(config: Config, folds: int) -> tuple[float, float, float]:
        """Return its seconds, and those of scoring its model on validation and on test."""
        found = costs.probe_cost(hardware.config(config), data, hardware.workers, config.probe.folds or folds)
        kept.append(found.kept_bytes)
        return found.seconds, *(found.per_shape * data.sizes.get(split, 0) for split in ("val", "test"))  # type: ignore[return-value]

    config, found = hardware.config(spec.config(network)), dict[str, object](epoch=0, probe=0)
    with threads(hardware.threads):
        if spec.space or spec.finalists or not spec.survivor:
            found["epoch"] = 0 if spec.encoder else costs.epoch_seconds(config, data, hardware.workers)
            found["probe"], *scoring = probe(config, folds)
        if spec.finalists:
            final = spec.config(network, 0)
            same = final.probe == config.probe
            timed = (found["probe"], *scoring) if same else probe(final, folds)
            found |= zip(("finalist_probe", "on_val", "on_test"), timed, strict=True)
            compared = (probe(spec.config(network, 0, changes), folds) for changes in spec.finalists.compare)
            found["comparisons"] = [seconds + on_test for seconds, _, on_test in compared]
    if spec.survivor:
        count, epoch = (hardware.most_threads, 0.0) if spec.encoder else fastest_threads(config, data, hardware)
        with threads(count):
            seconds, _, on_test = (
                probe(spec.config(network, probe=spec.survivor.probe), survivor_folds) if data.classes else (1, 0, 0)
            )
        found |= {"threads": count, "survivor_epoch": epoch, "survivor_probe": seconds + on_test}
    return Costs.model_validate(found), max(kept)


def fastest_threads(config: Config, data: Dataset, hardware: Hardware) -> tuple[int, float]:
    """Halve the threads for as long as a step gets faster. Returns their number, and the seconds of an epoch."""
    best = None
    count = hardware.most_threads
    while count:
        with threads(count):
            seconds = costs.epoch_seconds(config, data, hardware.workers)
        if best and seconds > _CLEARLY_FASTER * best[1]:
            break
        best, count = (count, seconds), 0 if hardware.on_gpu or count <= 2 else count // 2
    assert best is not None
    return best


def mean_costs(timed: list[Costs]) -> Costs:
    means = {name: statistics.fmean(getattr(each, name) for each in timed) for name in _SECONDS}
    comparisons = [statistics.fmean(seconds) for seconds in zip(*(each.comparisons for each in timed), strict=True)]
    return Costs(**means, comparisons=tuple(comparisons), threads=timed[0].threads)


_SECONDS = [name for name, field in Costs.model_fields.items() if field.annotation is float]
