"""Pretraining: learn an encoder by predicting how each point of a cloud was moved."""

from dataclasses import dataclass
from os import PathLike

import torch
from torch import Tensor

from graphter import transforms, workers
from graphter.allocator import reusing_memory
from graphter.config import Config, ConfigLike, load_config
from graphter.data.dataset import Dataset
from graphter.evaluation.cache import spare_bytes
from graphter.evaluation.features import recalibrated
from graphter.models.encoder import Pretraining
from graphter.models.files import ENCODER_FILE, dtype_of, load_encoder, save_encoder
from graphter.models.pretext import PretextNetwork, cloud_losses
from graphter.randomness import BatchNoise
from graphter.reporter import Reporter
from graphter.storage import Location
from graphter.training import run_folder
from graphter.training.gpu_memory import memory_advice
from graphter.training.loop import Training
from graphter.training.schedule import Schedule
from graphter.training.step import Losses

_PROBE_ONLY = ("probe.kind", "probe.c", "probe.epochs", "probe.batch_size", "probe.lr", "probe.label_fraction")


@dataclass(frozen=True)
class PretrainResult:
    encoder: Location
    epochs: int
    loss: float  # the mean over the last epoch
    guess_loss: float  # what the best constant answer would score


def pretrain(config: ConfigLike, out: str | PathLike[str], reporter: Reporter | None = None) -> PretrainResult:
    """Pretrain into the folder `out`, or resume the run that is there."""
    config, folder = load_config(config), run_folder.local(out)
    workers.pick_device(config.device)
    data = Dataset(config.data)
    data.load("train")
    with run_folder.locked(folder):
        return run_pretraining(config, data, folder, reporter or Reporter())


@memory_advice("pretrain.batch_size")
@reusing_memory()
def run_pretraining(
    config: Config, data: Dataset, folder: Location, reporter: Reporter, until: int | None = None
) -> PretrainResult:
    """Train to the end of epoch `until` of the whole schedule, and save the encoder as it then is."""
    device = workers.pick_device(config.device)
    clouds = data.load("train").points
    workers.from_leader(lambda: run_folder.claim(folder, "pretrain", config, {"data": data.fingerprint}, _PROBE_ONLY))
    network = new_network(config, device)
    guess_loss = transforms.guess_loss(config.transform)

    on_device = device.type == "cuda" and clouds.nbytes <= spare_bytes(device)
    losses = pretext_losses(network, clouds.to(device) if on_device else clouds)
    schedule = pretext_schedule(config, len(clouds))
    measured = {"guess_loss": guess_loss}
    history = Training(network, losses, lambda: measured, schedule, folder, reporter, on_device).run(until)

    path, encoder = folder / ENCODER_FILE, network.encoder
    encoder.pretraining = Pretraining(len(history), data.fingerprint, config.data.val_fraction)
    if not workers.from_leader(lambda: path.exists() and load_encoder(path).pretraining == encoder.pretraining):
        finished = recalibrated(encoder, clouds, reporter) if config.probe.recalibrate else encoder
        workers.from_leader(lambda: save_encoder(finished, path))
    return PretrainResult(path, len(history), history[-1]["loss"], guess_loss)


def new_network(config: Config, device: torch.device) -> PretextNetwork:
    return PretextNetwork(config, transforms.KINDS[config.transform.kind].parameters).to(device, dtype_of(config))


def pretext_schedule(config: Config, shapes: int) -> Schedule:
    return Schedule(stage="pretrain", seed=config.seed, shapes=shapes, **config.pretrain.model_dump())


def pretext_losses(network: PretextNetwork, clouds: Tensor) -> Losses:
    config, weights = network.encoder.config, next(network.parameters())

    def losses(indices: Tensor, noise: BatchNoise) -> Tensor:
        original = clouds[indices].to(weights)
        moved = transforms.transform(original, config.transform, config.model.k, noise)
        return cloud_losses(network(original, moved.points), moved.which, moved.parameters)

    return losses
