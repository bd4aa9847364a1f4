"""`graphter-sweep plan`: a sweep's trials, time and memory, from a few real steps and without Ray."""

import heapq
import multiprocessing
import statistics
import time
from collections.abc import Iterable
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache

import torch
from rich.console import Console

from graphter.bench import costs
from graphter.bench.costs import ProbeCost
from graphter.data.dataset import Dataset
from graphter.errors import InputError, RunError
from graphter.plugins.loading import Plugin
from graphter.runtime import workers
from graphter.runtime.reporter import Reporter
from sweeps.config import space
from sweeps.config.space import Params
from sweeps.config.spec import Spec
from sweeps.execution.placement import Placement, place, usable_cpus
from sweeps.records import Trial
from sweeps.search.pruners import MIN_SCORES, probe_epochs
from sweeps.search.samplers import propose
from sweeps.trial import preflight

_DRAWS, _TIMED_NETWORKS = 64, 4
_SIZES = ("data.points", "model.width", "model.k", "pretrain.batch_size")  # from the largest effect on cost down
# Starting Ray, registering the winner and the report, in units of the time that a process takes to import torch.
_STARTS, _STARTS_OF_RAY_TRAIN = 9, 7


@dataclass(frozen=True)
class _Costs:
    epoch: float
    probe: ProbeCost
    final_probes: list[ProbeCost]  # the finalists', then each of `finalists.compare`


@dataclass(frozen=True, kw_only=True)
class Plan:
    """What a sweep would run, and the time and memory that it would take."""

    name: str
    trials: int
    finalist_runs: int
    concurrent_trials: int
    workers: int
    placement: str
    fits_here: bool
    epochs: int
    rungs: list[int]
    pruner: str
    epoch_seconds: float
    probe_seconds: float
    seconds: dict[str, float]  # of the whole sweep, `unpruned` and `pruned`
    worker_bytes: dict[str, int]  # `main`, and perhaps `gpu`


def plan(spec: Spec, reporter: Reporter) -> Plan:
    """Estimate a sweep on machines like this one: on one, unless `resources` asks for more than it holds."""
    folds, data, limit = preflight.inspect(spec, reporter).folds, Dataset(spec.config().data), spec.trial_limit
    machine = {"CPU": float(usable_cpus()), "GPU": float(torch.cuda.device_count())}
    finalists = min(spec.finalists.top, limit) * spec.finalists.seeds if spec.finalists else 0
    placement = place(spec, [machine], max(limit, spec.widest_finals))
    if placement.gpus and not machine["GPU"]:
        raise InputError("The spec asks for GPUs, and `plan` times this machine, which has none. Run it on a GPU node.")
    # Neighbours slow each other down, so as many are timed at once as would share this machine's CPUs.
    at_once = placement.concurrent_trials * placement.workers
    together = 1 if placement.gpus else max(1, min(at_once, int(machine["CPU"] / placement.cpus), 4))
    each, memory, start = _measure_together(spec, folds, placement, together)

    under_train = placement.workers > 1 or not spec.space
    around = start * (_STARTS + _STARTS_OF_RAY_TRAIN * under_train)
    shapes = 0 if spec.encoder else len(data.pretraining_clouds)
    epochs, seconds = {}, {}
    for pruner in ("none", "asha"):
        variant = spec.model_copy(update={"search": spec.search and spec.search.model_copy(update={"pruner": pruner})})
        epochs[pruner] = probe_epochs(variant, shapes)
        trials = [spec.repeats * one for one in _trial_seconds(each, limit, epochs[pruner], variant.prunes)]
        stops = 1 if variant.prunes else len(epochs[pruner])
        afterwards = _seconds_afterwards(spec, each, data.sizes, stops, placement.concurrent_trials)
        budget = spec.search.time_budget if spec.search else None
        seconds[pruner] = around + _makespan(trials, placement.concurrent_trials, budget) + afterwards
    return Plan(
        name=spec.name,
        trials=limit,
        finalist_runs=finalists,
        concurrent_trials=placement.concurrent_trials,
        workers=placement.workers,
        placement=str(placement),
        fits_here=placement.fits and at_once * placement.cpus <= machine["CPU"],
        epochs=epochs["none"][-1],
        rungs=epochs["asha"][:-1] if spec.space else [],
        pruner=spec.search.pruner if spec.search else "none",
        epoch_seconds=each.epoch,
        probe_seconds=each.probe.seconds,
        seconds={"unpruned": seconds["none"], "pruned": seconds["asha"]},
        worker_bytes=memory,
    )


def print_plan(found: Plan, output: Console) -> None:
    finals = f", then {found.finalist_runs} runs of finalists" if found.finalist_runs else ""
    output.print(f"Trials:   {found.trials}{finals}; {found.concurrent_trials} at a time, each on {found.placement}")
    training = f"{found.epochs} epochs of {_duration(found.epoch_seconds)}, and " if found.epochs else ""
    output.print(f"A trial:  {training}a probe of {_duration(found.probe_seconds)}")
    unpruned, pruned = (_duration(found.seconds[kind]) for kind in ("unpruned", "pruned"))
    if found.rungs:
        switch = "" if found.pruner == "asha" else " (search.pruner=asha)"
        rungs = ", ".join(map(str, found.rungs))
        output.print(f"Time:     {unpruned} without pruning, {pruned} with pruning after epoch {rungs}{switch}")
    else:
        output.print(f"Time:     {unpruned}; nothing can be pruned")
    at_once = found.concurrent_trials * found.workers
    for kind, size in found.worker_bytes.items():
        label, besides = ("Memory:", ", besides Ray's") if kind == "main" else ("GPU:", "")
        output.print(f"{label:<10}{size / 1e9:.1f} GB for each worker, {at_once * size / 1e9:.1f} GB in all{besides}")
    if not found.fits_here:
        output.print("That is more than this machine holds. The time is for a cluster of machines like it.")
    if found.workers > 1:
        output.print("The time that a trial's workers spend talking to each other is not included.")


def _measure_together(
    spec: Spec, folds: int, placement: Placement, processes: int
) -> tuple[_Costs, dict[str, int], float]:
    networks, plugins, asked = _typical_networks(spec), spec.plugins(), time.time()
    with ProcessPoolExecutor(processes, multiprocessing.get_context("spawn")) as pool:
        try:
            runs = [pool.submit(_measure, spec, plugins, folds, networks, placement) for _ in range(processes)]
            each, memory, started = runs[0].result()
        except BrokenExecutor:
            raise RunError(
                "A trial's step died, most likely out of memory. Lower pretrain.batch_size or data.points."
            ) from None
    return each, memory, started - asked


def _typical_networks(spec: Spec) -> list[Params]:
    """Pick settings whose costs are spread over the search's, and last the costliest."""
    search = spec.search
    if search and search.sampler != "grid":
        spec = spec.model_copy(update={"search": search.model_copy(update={"sampler": "random"})})
    trials: list[Trial] = []
    while len(trials) < _DRAWS and (params := propose(spec, trials)) is not None:
        trials.append(Trial(number=len(trials), params=params))
    drawn = [space.affecting_cost(trial.params) for trial in trials]
    drawn.sort(key=lambda network: [network.get(key, 0) for key in _SIZES])
    return [*(drawn[(2 * at + 1) * len(drawn) // (2 * _TIMED_NETWORKS)] for at in range(_TIMED_NETWORKS)), drawn[-1]]


def _measure(
    spec: Spec, plugins: list[Plugin], folds: int, networks: list[Params], placement: Placement
) -> tuple[_Costs, dict[str, int], float]:
    started, data_with = time.time(), cache(Dataset(spec.config().data).with_points)
    for plugin in plugins:
        plugin.load()
    torch.set_num_threads(max(1, int(placement.cpus)))
    device = {} if placement.gpus else {"device": "cpu"}
    known: dict[str, _Costs] = {}
    for network in networks:
        if str(network) not in known:
            config = spec.config(network).model_copy(update=device)
            data = data_with(config.data.points)
            compared = spec.finalists.compare if spec.finalists else []
            finals = [spec.config(network, 0, probe).model_copy(update=device) for probe in [{}, *compared]]
            epoch = 0 if spec.encoder else costs.epoch_seconds(config, data, placement.workers)
            probe = costs.probe_cost(config, data, placement.workers, folds)
            final_probes = [
                probe
                if final.probe == config.probe
                else costs.probe_cost(final, data, placement.workers, final.probe.folds or folds)
                for final in finals
            ]
            known[str(network)] = _Costs(epoch, probe, final_probes)
    *typical, largest = (known[str(network)] for network in networks)

    def mean(probes: Iterable[ProbeCost]) -> ProbeCost:
        seconds, per_shape, _ = map(statistics.fmean, zip(*probes, strict=True))
        return ProbeCost(seconds, per_shape, 0)

    memory = costs.peak_bytes(workers.pick_device(config.device))
    memory["gpu" if "gpu" in memory else "main"] += max(
        one.kept_bytes for one in (largest.probe, *largest.final_probes)
    )
    epoch = statistics.fmean(one.epoch for one in typical)
    final_probes = list(map(mean, zip(*(one.final_probes for one in typical), strict=True)))
    return _Costs(epoch, mean(one.probe for one in typical), final_probes), memory, started


def _trial_seconds(each: _Costs, trials: int, epochs: list[int], prunes: bool) -> list[float]:
    """Return the seconds of each trial. Once a rung that `prunes` has enough scores, every other trial ends there."""
    arrivals, seconds = [0] * len(epochs), []
    for _ in range(trials):
        for rung, epoch in enumerate(epochs):
            arrivals[rung] += 1
            is_pruned = prunes and arrivals[rung] >= MIN_SCORES and (arrivals[rung] - MIN_SCORES) % 2 == 0
            if epoch == epochs[-1] or is_pruned:
                seconds.append(epoch * each.epoch + (rung + 1) * each.probe.seconds)
                break
    return seconds


def _seconds_afterwards(spec: Spec, each: _Costs, sizes: dict[str, int], stops: int, at_once: int) -> float:
    """Return the seconds of the baseline and the finals, which probe at `stops` epochs and score each shape."""
    baseline = [spec.repeats * each.probe.seconds]
    if not spec.finalists:
        return baseline[0]
    final, *compared = each.final_probes
    on_val, on_test = (final.per_shape * sizes.get(split, 0) for split in ("val", "test"))
    training = 0 if spec.encoder else spec.config().pretrain.epochs * each.epoch
    seeds = spec.finalists.seeds
    finalists = [training + stops * final.seconds + on_val] * seeds * min(spec.finalists.top, spec.trial_limit)
    tests = [on_test] * seeds + [final.seconds + on_val + on_test] * seeds
    tests += [probe.seconds + probe.per_shape * sizes.get("test", 0) for probe in compared for _ in range(2 * seeds)]
    return _makespan(finalists + baseline, at_once) + _makespan(tests, at_once)


def _makespan(runs: list[float], at_once: int, budget: float | None = None) -> float:
    """Return when the last run ends, if each starts once a place is free and the `budget` is not yet spent."""
    free = [0.0] * at_once
    for seconds in runs:
        if budget is None or free[0] < budget:
            heapq.heapreplace(free, free[0] + seconds)
    return max(free)


def _duration(seconds: float) -> str:
    for unit, size, up_to in (("s", 1, 120), ("min", 60, 120), ("h", 3600, 72)):
        if seconds / size < up_to:
            return f"{seconds / size:.{0 if seconds / size >= 10 else 1}f} {unit}"
    return f"{seconds / 86_400:,.1f} days"
