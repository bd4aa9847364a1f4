"""One trial, as each of its workers runs it: pretrain to a rung, probe, and go on unless pruned."""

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
from sweeps.records import Score, Sweep, Trial, mean_score
from sweeps.search.pruners import should_prune
from sweeps.trial.procedures import Judge

_CUDA_CONTEXT_BYTES = 1 << 30  # what a process takes beside its tensors


def run_trial(sweep: Sweep, key: str, cpus: float, gpus: float, seat: Mapping[str, Any] | None = None) -> None:
    """Take the trial from wherever it stands to its end. Only the leader writes its record.

    `cpus` and `gpus` are this worker's share, and `seat` says where it runs.
    """
    torch.set_num_threads(max(1, int(cpus)))
    trial = workers.from_leader(lambda: sweep.read(key))
    config = sweep.spec.config(trial.params, trial.seed, trial.probe)
    if not gpus:  # it may see GPUs that Ray gave to others
        config = config.model_copy(update={"device": "cpu"})
    device = workers.pick_device(config.device)
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else f"cpu ({platform.machine()})"
    seats = workers.from_each({**(seat or {}), "pid": os.getpid(), "threads": torch.get_num_threads(), "device": name})
    workers.from_leader(lambda: sweep.record_start(trial, seats))

    with _share_of_gpu(device, gpus):
        while trial.state == "running":
            epoch = sweep.scored_epochs(trial)[len(trial.scores)]
            repeats = [
                Judge(sweep, trial, config.model_copy(update={"seed": seed}), folder).measure(epoch)
                for seed, folder in enumerate(sweep.repeat_folders(trial), config.seed)
            ]
            trial = workers.from_leader(partial(_record, sweep, trial, mean_score(epoch, repeats)))


@contextmanager
def _share_of_gpu(device: torch.device, share: float) -> Iterator[None]:
    """Ray only counts shares. Holding a trial to its own keeps it from making its neighbours fail."""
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


def _record(sweep: Sweep, trial: Trial, newest: Score) -> Trial:
    """The score and the decision go in one write, so that a resumed trial never skips a decision."""
    if (stored := sweep.read(trial.key)) != trial:  # this worker was cut off, and its successor got here first
        return stored
    trial = trial.model_copy(update={"scores": (*trial.scores, newest)})
    if sweep.is_last(trial, newest.epoch):
        trial = trial.finished("complete")
    elif sweep.spec.prunes and should_prune(trial, sweep.trials(), sweep.spec.metric):
        trial = trial.finished("pruned")
        for folder in sweep.repeat_folders(trial):
            drop_previous_state(folder)
    return sweep.write(trial)
