"""One run, as each of its workers does it: measure up to a rung, record the score, and go on if allowed."""

import gc
import os
import platform
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch

from graphter.errors import GpuMemoryError
from graphter.runtime import workers
from graphter.training.checkpoints import drop_previous_state
from sweeps.records import Run, Score, Sweep, mean_score
from sweeps.search.scheduler import next_state
from sweeps.trial.procedures import measure
from sweeps.trial.scoring import Scorer

_CUDA_CONTEXT_BYTES = 1 << 30  # what a process takes beside its tensors


def run_trial(sweep: Sweep, key: str, cpus: float, gpus: float, seat: Mapping[str, Any] | None = None) -> None:
    """Take the run of that key from wherever it stands to its end. Only the leader writes its record.

    `cpus` and `gpus` are this worker's share, and `seat` says where it runs.
    """
    torch.set_num_threads(max(1, int(cpus)))
    run = workers.from_leader(lambda: sweep.read(key))
    config = sweep.spec.config(run.params, run.seed, run.probe)
    if not gpus:  # it may see GPUs that Ray gave to others
        config = config.model_copy(update={"device": "cpu"})
    device = workers.pick_device(config.device)
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else f"cpu ({platform.machine()})"
    seats = workers.from_each({**(seat or {}), "pid": os.getpid(), "threads": torch.get_num_threads(), "device": name})
    workers.from_leader(lambda: sweep.record_start(run, seats))

    with _share_of_gpu(device, gpus):
        while run.state == "running" and (epoch := sweep.next_epoch(run)) is not None:
            repeats = [
                measure(run, Scorer(sweep, config.model_copy(update={"seed": seed}), folder), epoch)
                for seed, folder in enumerate(sweep.repeat_folders(run), config.seed)
            ]
            run = workers.from_leader(partial(_record, sweep, run, mean_score(epoch, repeats)))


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


def _record(sweep: Sweep, run: Run, newest: Score) -> Run:
    """Store a score and the scheduler's decision in one write, so that a resumed run never skips a decision."""
    if (stored := sweep.read(run.key)) != run:  # this worker was cut off, and its successor got here first
        return stored
    run = run.model_copy(update={"scores": (*run.scores, newest)})
    state = next_state(sweep.spec, run, sweep.scored_epochs(run)[-1], sweep.trials)
    for folder in sweep.repeat_folders(run) if state == "pruned" else []:
        drop_previous_state(folder)
    return sweep.write(run if state == "running" else run.finished(state))
