"""One trial, as each of its workers runs it: pretrain to a rung, probe, and go on unless pruned."""

import time
from functools import lru_cache, partial
from pathlib import Path

import torch

from graphter import workers
from graphter.config import Config, DataConfig
from graphter.data.dataset import Dataset
from graphter.errors import RunError
from graphter.models.files import ENCODER_FILE, load_encoder, save_encoder
from graphter.reporter import Reporter
from graphter.training.pretraining import run_pretraining
from graphter.training.probing import ProbeResult, run_probe
from sweeps.pruning import should_prune
from sweeps.records import Score, Sweep, Trial


def run_trial(sweep: Sweep, key: str, cpus: float, has_gpu: bool) -> None:
    """Take the trial from wherever it stands to its end. Only the leader writes its record."""
    torch.set_num_threads(max(1, int(cpus)))
    trial = workers.from_leader(lambda: sweep.read(key))
    config = sweep.spec.config(trial.params)
    if not has_gpu:  # it may see GPUs that Ray gave to others
        config = config.model_copy(update={"device": "cpu"})
    data = _dataset(config.data)
    if data.fingerprint != sweep.inputs["data"]:
        raise RunError(f"{config.data.source} is not the data that this sweep began with. Restore it.")

    while trial.state == "running":
        is_baseline = trial.number is None
        epoch = 0 if is_baseline else sweep.probe_epochs[len(trial.scores)]
        folder = sweep.folder(trial)
        if is_baseline:
            metrics = run_probe(None, config, data, folder, Reporter()).metrics
        elif sweep.spec.encoder:
            metrics = _probe_given(Path(sweep.spec.encoder), config, data, folder)
        else:
            pretrained = run_pretraining(config, data, folder, Reporter(), until=epoch)
            probed = _probe(pretrained.encoder, config, data, folder / f"probe-{epoch}")
            metrics = {**probed.metrics, "loss": pretrained.loss, "zero_loss": pretrained.zero_loss}
        score = Score(epoch=epoch, metrics=metrics, time=time.time())
        trial = workers.from_leader(partial(_record, sweep, trial, score))


@lru_cache(maxsize=1)
def _dataset(config: DataConfig) -> Dataset:
    """A reused actor reads the data once."""
    return Dataset(config)


def _probe(encoder: Path, config: Config, data: Dataset, folder: Path) -> ProbeResult:
    return run_probe(
        workers.from_leader(lambda: load_encoder(encoder, config.model.k)), config, data, folder, Reporter()
    )


def _probe_given(encoder: Path, config: Config, data: Dataset, folder: Path) -> dict[str, float]:
    """Probe the spec's own encoder, and keep the copy that was scored as the trial's."""
    probed = _probe(encoder, config, data, folder)
    workers.from_leader(lambda: save_encoder(load_encoder(probed.model), folder / ENCODER_FILE))
    return probed.metrics


def _record(sweep: Sweep, trial: Trial, score: Score) -> Trial:
    """The score and the decision go in one write, so that a resumed trial never skips a decision."""
    trial = trial.model_copy(update={"scores": (*trial.scores, score)})
    if trial.number is None or score.epoch == sweep.probe_epochs[-1]:
        trial = trial.finished("complete")
    elif should_prune(trial, sweep.trials(), sweep.spec.metric):
        trial = trial.finished("pruned")
    return sweep.write(trial)
