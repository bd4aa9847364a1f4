"""One run, as each of its workers does it: measure up to a rung, record the score, and go on if allowed."""

import gc
import os
import platform
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch

from graphter.bench.network import network_cost
from graphter.config.tree import ENDLESS, Config, resolved_config
from graphter.errors import GpuMemoryError, UnreachableError
from graphter.io.run_files import drop_checkpoints, drop_previous_state
from graphter.runtime import workers
from sweeps.records import Run, Score, Survivor, Sweep, mean_score
from sweeps.search.scheduler import next_state
from sweeps.trial.order import Order, Timekeeper
from sweeps.trial.procedures import measure
from sweeps.trial.scoring import Metrics, Scorer

_CUDA_CONTEXT_BYTES = 1 << 30  # what a process takes beside its tensors


def run_trial(sweep: Sweep, order: Order, cpus: float, gpus: float, seat: Mapping[str, Any] | None = None) -> None:
    """Take a run from wherever it stands to its end, or to a pause. Only the leader writes its record.

    `cpus` and `gpus` are this worker's share, and `seat` says where it runs.
    """
    torch.set_num_threads(order.threads or max(1, int(cpus)))
    sweep.forget(order.key)  # this worker may know it as paused
    run = workers.from_leader(lambda: sweep.read(order.key))
    config = sweep.spec.config(run.params, run.seed, run.probe)
    if isinstance(run, Survivor) and sweep.spec.can_train_on:
        config = resolved_config(config.model_dump(), {"pretrain.epochs": ENDLESS})
    if not gpus:  # it may see GPUs that Ray gave to others
        config = config.model_copy(update={"device": "cpu"})
    elif faults := [
        each for each in workers.from_each(_gpu_fault(config)) if each
    ]:  # it may have joined after the check
        raise UnreachableError(faults[0])
    device = workers.pick_device(config.device)
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else f"cpu ({platform.machine()})"
    seats = workers.from_each({**(seat or {}), "pid": os.getpid(), "threads": torch.get_num_threads(), "device": name})
    workers.from_leader(lambda: sweep.record_start(run, seats))

    keeper = Timekeeper(order)
    with _share_of_gpu(device, gpus):
        while run.state == "running" and (epoch := sweep.next_epoch(run)) is not None:
            score = _next_score(sweep, run, config, epoch, keeper)
            run = workers.from_leader(partial(_record, sweep, run, score, epoch, keeper))


def _gpu_fault(config: Config) -> str | None:
    fault = workers.cuda_fault(config.device)
    return fault and f"On {platform.node()}: {fault}"


def _next_score(sweep: Sweep, run: Run, config: Config, epoch: int, keeper: Timekeeper) -> Score | None:
    """Measure each seed after `epoch` epochs. If time runs out, the score is of those that got as far as the first."""
    folders, repeats, facts = sweep.repeat_folders(run), list[Metrics](), {}
    for seed, folder in enumerate(folders, config.seed):
        scorer = Scorer(sweep, run, config.model_copy(update={"seed": seed}), folder, keeper)
        metrics = measure(run, scorer, epoch)
        reached, steps = (scorer.trained.epochs, scorer.trained.steps) if scorer.trained else (epoch, 0)
        if metrics and (not repeats or reached >= epoch):
            repeats.append(metrics)
            facts = {"epoch": reached, "steps": steps, "probe_seconds": time.monotonic() - scorer.scoring_began}
        if reached < epoch:
            break
    facts |= workers.from_leader(lambda: network_cost(config))._asdict() if repeats and run.pretrains else {}
    at_rung = reached >= epoch and not isinstance(run, Survivor)
    return mean_score(epoch, repeats).model_copy(update=facts | {"at_rung": at_rung}) if repeats else None


@contextmanager
def _share_of_gpu(device: torch.device, share: float) -> Iterator[None]:
    """Hold a run to its share of the GPU, so that it cannot make its neighbours fail. Ray only counts shares."""
    if device.type == "cuda":
        gc.collect()  # a failed trial's tensors may live on in its traceback
        torch.cuda.empty_cache()
        total = torch.cuda.get_device_properties(device).total_memory
        overhead = _CUDA_CONTEXT_BYTES / total if share < 1 else 0
        torch.cuda.set_per_process_memory_fraction(max(share / 2, share - overhead), device)
    try:
        yield
    except GpuMemoryError as error:
        more = "resources.gpus_per_worker" if share < 1 else "resources.workers"
        raise GpuMemoryError(f"{error} Or raise {more}, and add --retry-failed.") from error


def _record(sweep: Sweep, run: Run, newest: Score | None, epoch: int, keeper: Timekeeper) -> Run:
    """Store a score and the scheduler's decision in one write, so that a resumed run never skips a decision."""
    if (stored := sweep.read(run.key)) != run:  # this worker was cut off, and its successor got here first
        return stored
    run = run.model_copy(update={"scores": (*run.scores, newest) if newest else run.scores})
    if run.reached < epoch:
        run = run.finished("complete" if newest else "paused", cut=keeper.cut)
    elif (state := next_state(sweep.spec, run, sweep.scored_epochs(run)[-1], sweep.trials)) != "running":
        run = run.finished(state)
    sweep.write(run)
    for folder in sweep.repeat_folders(run) if run.state != "running" else []:
        (drop_checkpoints if run.state == "pruned" else drop_previous_state)(folder)
    return run
