"""One trial, as each of its workers runs it: pretrain to a rung, probe, and go on unless pruned."""

import statistics
import time
from functools import lru_cache, partial
from pathlib import Path

import torch
from scipy.special import stdtrit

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

Metrics = dict[str, float]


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
        epoch = 0 if trial.number is None else sweep.probe_epochs[len(trial.scores)]
        repeats = [
            _measure(sweep, trial, config.model_copy(update={"seed": config.seed + repeat}), data, folder, epoch)
            for repeat, folder in enumerate(sweep.repeat_folders(trial))
        ]
        trial = workers.from_leader(partial(_record, sweep, trial, mean_score(epoch, repeats)))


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
def _dataset(config: DataConfig) -> Dataset:
    """A reused actor reads the data once."""
    return Dataset(config)


def _measure(sweep: Sweep, trial: Trial, config: Config, data: Dataset, folder: Path, epoch: int) -> Metrics:
    """One seed's metrics after `epoch` epochs of pretraining."""

    def probe(path: Path | None, out: Path) -> ProbeResult:
        encoder = workers.from_leader(lambda: load_encoder(path, config.model.k)) if path else None
        test = sweep.spec.paper is not None and sweep.is_last(trial, epoch)
        return run_probe(encoder, config, data, out, Reporter(), test)

    if trial.number is None:
        return probe(None, folder).metrics
    if sweep.spec.encoder:
        probed = probe(Path(sweep.spec.encoder), folder)
        # The copy that was scored becomes the trial's encoder.
        workers.from_leader(lambda: save_encoder(load_encoder(probed.model), folder / ENCODER_FILE))
        return probed.metrics
    pretrained = run_pretraining(config, data, folder, Reporter(), until=epoch)
    probed = probe(pretrained.encoder, folder / f"probe-{epoch}")
    return {**probed.metrics, "loss": pretrained.loss, "guess_loss": pretrained.guess_loss}


def _record(sweep: Sweep, trial: Trial, score: Score) -> Trial:
    """The score and the decision go in one write, so that a resumed trial never skips a decision."""
    trial = trial.model_copy(update={"scores": (*trial.scores, score)})
    if sweep.is_last(trial, score.epoch):
        trial = trial.finished("complete")
    elif should_prune(trial, sweep.trials(), sweep.spec.metric):
        trial = trial.finished("pruned")
    return sweep.write(trial)
