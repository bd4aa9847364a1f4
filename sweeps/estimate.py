"""`graphter-sweep plan`: a sweep's trials, time and memory, from a few real steps and without Ray."""

import multiprocessing
import time
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from dataclasses import dataclass

import torch
from rich.console import Console

from graphter.bench.costs import peak_bytes
from graphter.config.durations import duration
from graphter.config.tree import as_probed
from graphter.data.dataset import Dataset
from graphter.errors import RunError
from graphter.io.results import optional
from graphter.plugins.loading import Plugin
from graphter.runs.pretraining import pretext_clouds
from graphter.runtime import workers
from graphter.runtime.reporter import Reporter
from sweeps import auto
from sweeps.analysis.results import TimeSpent
from sweeps.auto import screening
from sweeps.config.loading import GRACE_STEPS
from sweeps.config.space import Params
from sweeps.config.spec import Spec
from sweeps.execution.measuring import Machines
from sweeps.execution.placement import place
from sweeps.records.clock import Clock
from sweeps.records.timetable import Costs
from sweeps.report.terminal import print_time
from sweeps.search import budget, halving
from sweeps.search.pruners import MIN_SCORES, probe_epochs
from sweeps.trial import preflight, timing
from sweeps.trial.preflight import Inspection

_TIMED_NETWORKS = 4
# Starting Ray, registering the winner and the report, in units of the time that a process takes to import torch.
_STARTS, _STARTS_OF_RAY_TRAIN = 9, 7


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
    notes: dict[str, str]  # sentences on what `auto` would choose, and on what a deadline would cut, by label
    time: TimeSpent | None = optional()  # how a deadline would be spent
    survivor_epochs: float | None = optional()  # that there would be time for, after the search


def plan(spec: Spec, reporter: Reporter, clock: Clock) -> Plan:
    """Estimate a sweep on machines like this one: on one, unless `resources` asks for more than it holds."""
    machines, screens = Machines.here(spec), bool(spec.unsettled)
    if spec.unsettled:
        spec = auto.settle(spec, machines.hardware(spec), clock.now(), reporter, screens=False).spec
    found, (machine,), hardware = preflight.inspect(spec, reporter), machines.nodes, machines.hardware(spec)
    spec, ready = spec.model_copy(update={"labelled": found.data.get("labelled", True)}), clock.now()
    placement = place(spec, [machine], max(spec.trial_limit, spec.widest_finals))
    # Neighbours slow each other down, so as many are timed at once as would share this machine's CPUs.
    at_once = placement.concurrent_trials * placement.workers
    together = 1 if placement.gpus else max(1, min(at_once, int(machine["CPU"] / placement.cpus), 4))
    each, memory, start = _measure_together(spec, found, hardware, together)

    around = start * (_STARTS + _STARTS_OF_RAY_TRAIN * spec.is_under_train(placement.workers))
    shapes = 0 if spec.encoder else Dataset(spec.config().data).pretraining_shapes
    variants = {
        "unpruned": _with_pruner(spec, "none"),
        "pruned": spec if spec.prunes else _with_pruner(spec, "halving"),
    }
    epochs = {kind: probe_epochs(variant, shapes) for kind, variant in variants.items()}
    forecasts = {kind: _forecast(variants[kind], each, epochs[kind], hardware.at_once) for kind in variants}
    seconds = {kind: around + sum(stages.values()) for kind, (_, stages) in forecasts.items()}
    trials, notes, spent, survivor_epochs = spec.trial_limit, dict(spec.reasons), None, None
    if spec.deadline:
        budget.require_enough(spec, each, ready)
        screened = screening.SHARE * budget.usable_seconds(spec, ready) * screens * spec.labelled
        spent_by = {
            kind: _under_the_deadline(variant, each, epochs[kind], hardware.at_once, ready, screened)
            for kind, variant in variants.items()
        }
        seconds = {kind: own.seconds for kind, (_, own) in spent_by.items()}
        trials, spent = spent_by["pruned" if spec.prunes else "unpruned"]
        if spec.stretches:
            survivor_epochs = round(spent.stages["stretch"] / each.survivor_epoch, 1)
        if spent.stages.get("finals", 0) < forecasts["pruned" if spec.prunes else "unpruned"][1].get("finals", 0):
            notes["Finals"] = "they do not all fit in search.time_budget, and would be cut"
    return Plan(
        name=spec.name,
        trials=trials,
        finalist_runs=min(spec.finalists.top, trials) * spec.finalists.seeds if spec.finalists else 0,
        concurrent_trials=placement.concurrent_trials,
        workers=placement.workers,
        placement=str(placement),
        fits_here=placement.fits and at_once * placement.cpus <= machine["CPU"],
        epochs=epochs["unpruned"][-1],
        rungs=epochs["pruned"][:-1] if spec.space else [],
        pruner=spec.search.pruner if spec.search else "none",
        epoch_seconds=each.epoch or each.survivor_epoch,
        probe_seconds=each.probe or each.survivor_probe,
        seconds=seconds,
        worker_bytes=memory,
        notes=notes,
        time=spent,
        survivor_epochs=survivor_epochs,
    )


def print_plan(found: Plan, output: Console) -> None:
    for label, sentence in found.notes.items():
        output.print(f"{label + ':':<10}{sentence}")
    finals = f", then {found.finalist_runs} runs of finalists" if found.finalist_runs else ""
    about = "about " if found.time and found.trials > 1 else ""
    output.print(
        f"Trials:   {about}{found.trials}{finals}; {found.concurrent_trials} at a time, each on {found.placement}"
    )
    training = f"{found.epochs} epochs of {duration(found.epoch_seconds)}, and " if found.epochs else ""
    if found.trials > 1 or found.survivor_epochs is None:
        output.print(f"A trial:  {training}a probe of {duration(found.probe_seconds)}")
    if found.survivor_epochs is not None:
        output.print(f"Survivor: trained on for about {found.survivor_epochs:g} epochs")
    unpruned, pruned = (duration(found.seconds[kind]) for kind in ("unpruned", "pruned"))
    if found.time:
        print_time(found.time, output)
    elif found.rungs:
        switch = " (search.pruner=halving)" if found.pruner == "none" else ""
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


def _with_pruner(spec: Spec, pruner: str) -> Spec:
    changes = {"pruner": pruner, "grace_steps": GRACE_STEPS[pruner]}
    return spec.model_copy(update={"search": spec.search and spec.search.model_copy(update=changes)})


def _measure_together(
    spec: Spec, found: Inspection, hardware: timing.Hardware, processes: int
) -> tuple[Costs, dict[str, int], float]:
    """Time the runs in as many processes as would run side by side, and then the survivor's alone."""
    networks, plugins, asked = timing.typical_networks(spec, _TIMED_NETWORKS), spec.plugins(), time.time()
    with ProcessPoolExecutor(processes, multiprocessing.get_context("spawn")) as pool:
        try:
            shared = spec.model_copy(update={"survivor": None}) if spec.has_trials else spec
            runs = [pool.submit(_measure, shared, plugins, found, networks, hardware) for _ in range(processes)]
            each, memory, started = [run.result() for run in runs][0]  # noqa: RUF015 (all must have ended)
            if shared.survivor != spec.survivor:
                alone, largest, _ = pool.submit(_measure, spec, plugins, found, networks[1:2], hardware).result()
                each = each.model_copy(update=alone.model_dump(include={"survivor_epoch", "survivor_probe"}))
                memory = {kind: max(size, largest[kind]) for kind, size in memory.items()}
        except BrokenExecutor:
            raise RunError(
                "A trial's step died, most likely out of memory. Lower pretrain.batch_size or data.points."
            ) from None
    return each, memory, started - asked


def _measure(
    spec: Spec, plugins: list[Plugin], found: Inspection, networks: list[Params], hardware: timing.Hardware
) -> tuple[Costs, dict[str, int], float]:
    """Return the mean costs of all `networks` but the last, the memory of them all, and when this process was ready."""
    started, largest = time.time(), hardware.config(spec.config(networks[-1]))
    for plugin in plugins:
        plugin.load()
    torch.set_num_threads(hardware.threads)
    data, folds = Dataset(largest.data), (found.folds, found.data["survivor_folds"])
    held = [data.with_points(as_probed(largest).data.points).load("train"), pretext_clouds(largest, data)]
    known = {str(network): network for network in networks}
    timed = {name: timing.time_runs(spec, network, data, hardware, *folds) for name, network in known.items()}
    memory = peak_bytes(workers.pick_device(largest.device))
    memory["gpu" if "gpu" in memory else "main"] += timed[str(networks[-1])][1]
    del held  # a worker keeps those clouds, so they count among its memory
    return timing.mean_costs([timed[str(network)][0] for network in networks[:-1] or networks]), memory, started


def _forecast(
    spec: Spec, each: Costs, epochs: list[int], at_once: int, last_start: float | None = None
) -> tuple[int, dict[str, float]]:
    """Return the number of trials and the seconds of each stage, if no trial starts after `last_start`."""
    trials = [spec.repeats * seconds for seconds in _trial_seconds(spec, each, epochs)] * spec.has_trials
    if last_start is None and not spec.deadline:
        last_start = spec.budget
    stages = {"search": budget.makespan(trials, at_once, last_start)}
    total = 0.0
    count = sum((total := total + seconds) - seconds < (last_start or total) * at_once for seconds in trials)
    if spec.finalists:
        top, stops = min(spec.finalists.top, spec.trial_limit), 1 if spec.prunes else len(epochs)
        stages["finals"] = budget.finals_seconds(spec, each, top, at_once, stops)
    if not spec.survivor:
        return max(1, count), stages | {"baseline": spec.repeats * each.probe}
    further = spec.survivor_epochs - epochs[-1] * spec.has_trials
    stages |= {"baseline": each.survivor_probe * spec.labelled, "stretch": further * each.survivor_epoch}
    return max(1, count), stages | {"head": each.survivor_probe}


def _under_the_deadline(
    spec: Spec, each: Costs, epochs: list[int], at_once: int, ready: float, screened: float
) -> tuple[int, TimeSpent]:
    """Cut the stages' seconds down to the timetable that a run would keep to."""
    table = budget.lay_out(spec, each, ready + screened, at_once)
    trials, stages = _forecast(spec, each, epochs, at_once, max(table.new_trials - table.began, 1e-9))
    runs_out = trials < spec.trial_limit or stages["search"] > table.search - table.began
    stages["search"] = max(0, table.search - table.began) if runs_out else stages["search"]
    if "finals" in stages:
        stages["finals"] = max(0, min(stages["finals"], table.finals - table.began - stages["search"]))
    if "stretch" in stages:
        others = sum(stages.values()) - stages["stretch"]
        stages["stretch"] = max(0, min(stages["stretch"], table.end - table.began - others))
    stages = {"start": table.began - screened, "screening": screened, **stages, "closing": budget.closing_seconds(spec)}
    return trials, TimeSpent(spec.deadline, sum(stages.values()), stages)


def _trial_seconds(spec: Spec, each: Costs, epochs: list[int]) -> list[float]:
    """Return the seconds of each trial. Once a rung has enough scores, only a share of those that reach it go on."""
    arrivals, seconds = [0] * len(epochs), []
    for _ in range(spec.trial_limit):
        for rung, epoch in enumerate(epochs):
            arrivals[rung] += 1
            if spec.pauses:
                ends = arrivals[rung] % halving.REDUCTION != 1
            else:
                ends = spec.prunes and arrivals[rung] >= MIN_SCORES and (arrivals[rung] - MIN_SCORES) % 2 == 0
            if epoch == epochs[-1] or ends:
                seconds.append(epoch * each.epoch + (rung + 1) * each.probe)
                break
    return seconds
