"""One trial, as each of its workers runs it: pretrain to a rung, probe, and go on unless pruned."""

import gc
import os
import platform
import socket
import statistics
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any

import torch
from scipy.special import stdtrit

from graphter import workers
from graphter.config import Config, DataConfig
from graphter.data.dataset import Dataset
from graphter.errors import GpuMemoryError, InputError, UnreachableError
from graphter.evaluation.rankme import rankme
from graphter.evaluation.scoring import Answers, answers
from graphter.models.encoder import Encoder
from graphter.models.files import ENCODER_FILE, MODEL_FILE, load_encoder, load_model, save_encoder
from graphter.models.predictor import Predictor
from graphter.reporter import Reporter
from graphter.storage import Location
from graphter.training.checkpoints import drop_previous_state
from graphter.training.linear_probe import validation_answers
from graphter.training.pretraining import run_pretraining
from graphter.training.probing import encoder_for, run_probe
from sweeps.pruning import should_prune
from sweeps.records import PICTURE_FILE, Score, Sweep, Trial
from sweeps.spec import RANKME

Metrics = dict[str, float]
_CUDA_CONTEXT_BYTES = 1 << 30  # what a process takes beside its tensors


def run_trial(sweep: Sweep, key: str, cpus: float, gpus: float, seat: Mapping[str, Any] | None = None) -> None:
    """Take the trial from wherever it stands to its end. Only the leader writes its record.

    `cpus` and `gpus` are this worker's share, and `seat` says where it runs.
    """
    torch.set_num_threads(max(1, int(cpus)))
    trial = workers.from_leader(lambda: sweep.read(key))
    config = sweep.spec.config(trial.params, trial.seed)
    if not gpus:  # it may see GPUs that Ray gave to others
        config = config.model_copy(update={"device": "cpu"})
    device = workers.pick_device(config.device)
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else f"cpu ({platform.machine()})"
    seats = workers.from_each({**(seat or {}), "pid": os.getpid(), "threads": torch.get_num_threads(), "device": name})
    workers.from_leader(lambda: sweep.record_start(trial, seats))
    shared = config.data.model_copy(update={"augment": "none"})  # it may be searched, and changes no stored cloud
    data = _dataset(shared, sweep.inputs["data"], sweep.inputs.get("unlabelled data"))

    with _share_of_gpu(device, gpus):
        while trial.state == "running":
            epoch = 0 if trial.number is None else sweep.probe_epochs[-1 if trial.role else len(trial.scores)]
            repeats = [
                _measure(sweep, trial, config.model_copy(update={"seed": config.seed + repeat}), data, folder, epoch)
                for repeat, folder in enumerate(sweep.repeat_folders(trial))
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


def mean_score(epoch: int, repeats: list[Metrics]) -> Score:
    """The mean over seeds, with the half-width of Student's 95% interval when there are several."""
    if len(repeats) == 1:
        return Score(epoch=epoch, metrics=repeats[0], time=time.time())
    values = {name: [metrics[name] for metrics in repeats] for name in repeats[0]}
    factor = float(stdtrit(len(repeats) - 1, 0.975)) / len(repeats) ** 0.5
    return Score(
        epoch=epoch,
        metrics={name: statistics.fmean(each) for name, each in values.items()},
        intervals={name: factor * statistics.stdev(each) for name, each in values.items()},
        repeats=repeats,
        time=time.time(),
    )


@lru_cache(maxsize=1)
def _dataset(config: DataConfig, fingerprint: str, unlabelled: str | None) -> Dataset:
    """A reused actor reads the data once. The driver has read it too, so a fault here is this node's."""
    try:
        data = Dataset(config)
        if data.fingerprint != fingerprint:
            raise InputError(f"{config.source} is not the data that this sweep began with. Restore it.")
        if unlabelled and unlabelled not in data.pretraining_inputs.values():
            raise InputError(f"{config.unlabelled} is not the data that this sweep began with. Restore it.")
    except InputError as error:
        raise UnreachableError(f"On {socket.gethostname()}: {error}") from None
    return data


def _measure(sweep: Sweep, trial: Trial, config: Config, data: Dataset, folder: Location, epoch: int) -> Metrics:
    """One seed's metrics after `epoch` epochs of pretraining."""
    if trial.role == "test":
        finalist = sweep.probe_folder(trial.model_copy(update={"role": "finalist"}), epoch)
        tested = answers(_on_device(finalist / MODEL_FILE, config), data.load("test"), "test", Reporter())
        _keep_shape_scores(sweep, trial, {"test": tested})
        return tested.metrics("test")
    if trial.number is None:
        return _judge(sweep, trial, None, config, data, folder, epoch)[0]
    if sweep.spec.encoder:
        metrics, scored = _judge(sweep, trial, sweep.spec.encoder, config, data, folder, epoch)
        workers.from_leader(lambda: save_encoder(scored, folder / ENCODER_FILE))
        return metrics
    pretrained = run_pretraining(config, data, folder, Reporter(), until=epoch)
    metrics, _ = _judge(sweep, trial, pretrained.encoder, config, data, folder / f"probe-{epoch}", epoch)
    return {**metrics, "loss": pretrained.loss, "guess_loss": pretrained.guess_loss}


def _judge(
    sweep: Sweep, trial: Trial, path: Location | str | None, config: Config, data: Dataset, out: Location, epoch: int
) -> tuple[Metrics, Encoder]:
    """The metrics of the encoder at `path` or of an untrained one, and the copy of it that was scored."""
    encoder = workers.from_leader(lambda: load_encoder(path, config.model.k)) if path else None
    calibrated = encoder is not None and not sweep.spec.encoder
    if not sweep.spec.probes:
        scored = encoder_for(encoder, config, data, Reporter(), calibrated)
        return {RANKME: rankme(scored, data.pretraining_clouds, Reporter())}, scored
    for_paper = sweep.spec.paper is not None and trial.role is None and sweep.is_last(trial, epoch)
    folds = config.probe.folds or sweep.folds
    probed = run_probe(encoder, config, data, out, Reporter(), folds=folds, test=for_paper, calibrated=calibrated)
    model, metrics = _on_device(probed.model, config), probed.metrics
    if trial.role:
        found = {"val": validation_answers(model, data, out, Reporter())}
        if trial.role == "untrained":
            found["test"] = answers(model, data.load("test"), "test", Reporter())
            metrics = metrics | found["test"].metrics("test")
        else:
            from graphter import pictures, plots  # matplotlib and scikit-learn would slow down every trial's start

            workers.from_leader(
                lambda: plots.save(pictures.mistakes(found["val"], data.up), sweep.folder(trial) / PICTURE_FILE)
            )
        _keep_shape_scores(sweep, trial, found)
    return metrics, model.encoder


def _on_device(path: Location, config: Config) -> Predictor:
    return workers.from_leader(lambda: load_model(path)).to(workers.pick_device(config.device))


def _keep_shape_scores(sweep: Sweep, trial: Trial, found: dict[str, Answers]) -> None:
    scores = {split: each.shape_scores(sweep.spec.measure) for split, each in found.items()}
    workers.from_leader(lambda: sweep.write_shape_scores(trial, scores))


def _record(sweep: Sweep, trial: Trial, newest: Score) -> Trial:
    """The score and the decision go in one write, so that a resumed trial never skips a decision."""
    if (stored := sweep.read(trial.key)) != trial:  # this worker was cut off, and its successor got here first
        return stored
    trial = trial.model_copy(update={"scores": (*trial.scores, newest)})
    if sweep.is_last(trial, newest.epoch):
        trial = trial.finished("complete")
    elif should_prune(trial, sweep.trials(), sweep.spec.metric):
        trial = trial.finished("pruned")
        for folder in sweep.repeat_folders(trial):
            drop_previous_state(folder)
    return sweep.write(trial)
