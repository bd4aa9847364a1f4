"""What a sweep's runs will cost on this worker, from a few real steps and probes."""

import statistics
from functools import cache
from typing import NamedTuple

from graphter.bench import costs
from graphter.bench.timing import threads
from graphter.config.settings import Tree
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
    config, found, kept = hardware.config(spec.config(network)), Tree(epoch=0, probe=0), [0]
    val_shapes, test_shapes = (data.sizes.get(split, 0) for split in ("val", "test"))

    @cache
    def probe(config: Config, folds: int, _threads: int) -> costs.ProbeCost:
        timed = costs.probe_cost(hardware.config(config), data, hardware.workers, config.probe.folds or folds)
        kept.append(timed.kept_bytes)
        return timed

    def with_test(timed: costs.ProbeCost) -> float:
        return timed.seconds + timed.per_shape * test_shapes

    with threads(count := hardware.threads):
        if spec.has_trials:
            found["epoch"] = 0 if spec.encoder else costs.epoch_seconds(config, data, hardware.workers)
            found["probe"] = probe(spec.config(network), folds, count).seconds
        if spec.finalists:
            seed = spec.fixed["seed"]
            final, *compared = (
                probe(spec.config(network, seed, own), folds, count) for own in [{}, *spec.finalists.compare]
            )
            found |= {"finalist_probe": final.seconds, "comparisons": list(map(with_test, compared))}
            found |= {"on_val": final.per_shape * val_shapes, "on_test": final.per_shape * test_shapes}
    if spec.survivor:
        count, epoch = (hardware.most_threads, 0.0) if spec.encoder else fastest_threads(config, data, hardware)
        last = spec.config(network, probe=spec.survivor.probe)
        with threads(count):
            seconds = (
                with_test(probe(last, survivor_folds, count))
                if data.classes
                else costs.saving_seconds(hardware.config(last), data)
            )
        found |= {"threads": count, "survivor_epoch": epoch, "survivor_probe": seconds}
    return Costs.model_validate(found), max(kept)


def fastest_threads(config: Config, data: Dataset, hardware: Hardware) -> tuple[int, float]:
    """Halve the threads for as long as a step gets faster. Returns their number, and the seconds of an epoch."""

    def seconds_on(count: int) -> float:
        with threads(count):
            return costs.epoch_seconds(config, data, hardware.workers)

    count, seconds = hardware.most_threads, seconds_on(hardware.most_threads)
    while count > 2 and not hardware.on_gpu and (fewer := seconds_on(count // 2)) < _CLEARLY_FASTER * seconds:
        count, seconds = count // 2, fewer
    return count, seconds


def mean_costs(timed: list[Costs]) -> Costs:
    names = [name for name, field in Costs.model_fields.items() if field.annotation is float]
    means = {name: statistics.fmean(getattr(each, name) for each in timed) for name in names}
    comparisons = tuple(map(statistics.fmean, zip(*(each.comparisons for each in timed), strict=True)))
    return timed[0].model_copy(update={**means, "comparisons": comparisons})
