"""Pretraining: learn an encoder by predicting how each point of a cloud was moved."""

from dataclasses import dataclass, fields, replace
from os import PathLike
from typing import cast

import torch
from torch import Tensor

from graphter.clouds.preprocessing import Up
from graphter.config import settings
from graphter.config.features import as_text
from graphter.config.members import OF_PRETRAINING, plugin_digests, plugins_in
from graphter.config.run_record import stored_settings
from graphter.config.sections import ProbeConfig
from graphter.config.settings import Tree
from graphter.config.tree import (
    LENGTH,
    Config,
    ConfigLike,
    given_settings,
    load_config,
    load_plugins_of,
    resolved_config,
)
from graphter.data.dataset import Dataset
from graphter.data.folders.listing import note_passed_over
from graphter.data.streaming import Clouds
from graphter.errors import InputError
from graphter.evaluation.features import recalibrated
from graphter.io.results import optional
from graphter.io.storage import Location
from graphter.models.encoder import Encoder
from graphter.models.files import ENCODER_FILE, dtype_of, fingerprint, load_encoder, save_encoder
from graphter.objectives.network import PretextNetwork, takes_views
from graphter.runs import run_folder
from graphter.runs.held_out import after_training, check_held_out, treatment_after
from graphter.runs.tracking import Track, Tracked, tracked
from graphter.runtime import norm_groups, workers
from graphter.runtime.memory import reusing_memory, spare_bytes
from graphter.runtime.randomness import BatchNoise
from graphter.runtime.reporter import Reporter
from graphter.training.averaging import RunningAverage
from graphter.training.gpu_memory import memory_advice
from graphter.training.loop import Training
from graphter.training.schedule import Schedule
from graphter.training.step import Losses
from graphter.transforms.augmentation import Augmentation

_PROBE_ONLY = ("data.size", "data.turns", *(f"probe.{key}" for key in ProbeConfig.model_fields if key != "recalibrate"))


@dataclass(frozen=True)
class PretrainResult:
    """What `graphter.pretrain` returns."""

    encoder: Location
    epochs: int  # whole ones
    loss: float  # the mean over the last of those, or else over the steps
    guess_loss: float | None  # what the best constant answer would score, if the objectives know it
    steps: int = 0  # after the whole epochs, where `pretrain.time_budget` ended the run
    tracking: Tracked | None = optional()


def pretrain(
    config: ConfigLike, out: str | PathLike[str], reporter: Reporter | None = None, *, track: Track = False
) -> PretrainResult:
    """Pretrain into the folder `out`, or resume the run that is there.

    `track` copies the run into the MLflow of a storage of sweeps as it trains. True stands for ./runs.
    """
    given, folder = load_plugins_of(given_settings(config)), run_folder.local(out)
    stored = workers.from_leader(lambda: stored_settings(folder, "pretrain", given))
    config = load_config(stored or defaults_of_init(given), given)
    workers.pick_device(config.device)
    data = Dataset(config.data, reporter)
    inputs_of_pretraining(config, data)  # bad input must not leave a folder behind
    if workers.is_leader():
        note_passed_over(data.passed_over(with_unlabelled=True))
    with run_folder.locked(folder):
        return tracked(lambda: run_pretraining(config, data, folder, reporter or Reporter()), folder, track)


def defaults_of_init(config: ConfigLike) -> Tree:
    """Return the defaults that `pretrain.init` brings: its network, and its data unless another source is given."""
    given = settings.flat(given_settings(config))
    if not (path := given.get("pretrain.init")):
        return {}
    initial = load_encoder(path, given.get("model.k"))
    made = initial.config
    network: Tree = {"task": made.task, "model": made.model.model_dump(exclude={"decoder"})}
    network["options"] = {name: own for name, own in made.options.items() if name == made.model.encoder}
    if "data.source" not in given and not (initial.pretraining or initial.preprocessing):
        raise InputError(f"pretrain.init: {path} does not record its data. Set data.source.")
    source = resolved_config({"data.source": given.get("data.source", made.data.source)}).data.source
    if source == made.data.source:
        return network | {"data": made.data.model_dump()}
    network["data"] = made.data.model_dump(include={"features", "align"})
    treatment = treatment_after(initial, resolved_config(network, given).data)
    return settings.merged(network, {"data": {"treatment": treatment}})


def initial_encoder(config: Config) -> Encoder | None:
    if config.pretrain.init is None:
        return None
    encoder = load_encoder(config.pretrain.init, config.model.k)
    made, own = encoder.config, config.model.encoder
    if (made.network_task, made.model.encoder, made.model.width) != (config.network_task, own, config.model.width):
        raise InputError(
            f"pretrain.init has another network: task={made.task}, model.encoder={made.model.encoder} and "
            f"model.width={made.model.width:g}. Use those, or leave them out."
        )
    if made.data.features != config.data.features:
        raise InputError(
            f"pretrain.init has data.features={as_text(made.data.features)}. Use those, or leave them out."
        )
    if made.options.get(own) != config.options.get(own):
        raise InputError(f"pretrain.init has other options.{own}. Leave them out.")
    return encoder


def inputs_of_pretraining(config: Config, data: Dataset) -> tuple[dict[str, str], Encoder | None]:
    """Read and check them all. Returns their fingerprints, and the encoder to start from."""
    initial = workers.from_leader(lambda: initial_encoder(config))
    check_held_out(initial, data)
    data.load("train")
    inputs = data.pretraining_inputs | plugin_digests(config, OF_PRETRAINING)
    return inputs | ({"initial encoder": fingerprint(initial)} if initial else {}), initial


@memory_advice("pretrain.batch_size")
@reusing_memory()
def run_pretraining(
    config: Config, data: Dataset, folder: Location, reporter: Reporter, until: int | None = None
) -> PretrainResult:
    """Train to the end of epoch `until` of the whole schedule, and save the encoder as it then is."""
    device, (inputs, initial) = workers.pick_device(config.device), inputs_of_pretraining(config, data)
    flat = config.pretrain.schedule == "flat"
    workers.from_leader(lambda: run_folder.claim(folder, "pretrain", config, inputs, _PROBE_ONLY + LENGTH * flat))
    network, clouds = new_network(config, device), pretext_clouds(config, data)
    if initial:
        network.encoder.load_state_dict(initial.state_dict())
    guess_loss, average = network.guess_loss, RunningAverage(network.encoder) if flat else None

    on_device = isinstance(clouds, Tensor) and device.type == "cuda" and clouds.nbytes <= spare_bytes(device)
    losses = pretext_losses(network, clouds[:].to(device) if on_device else clouds, data.up)
    replays = on_device and not plugins_in(config, OF_PRETRAINING)  # their code may wait for the GPU
    schedule, measured = pretext_schedule(config, len(clouds)), {} if guess_loss is None else {"guess_loss": guess_loss}
    training = Training(network, losses, lambda: measured, schedule, folder, reporter, replays, average)
    if training.reached > (schedule.epochs, 0):
        raise InputError(
            f"{folder} has already been trained for more than pretrain.epochs={schedule.epochs}. "
            "Give a larger number to train on, or choose another --out."
        )
    workers.from_leader(lambda: run_folder.record_length(folder, config))
    training.run(until)

    path, encoder = folder / ENCODER_FILE, cast(Encoder, average.module) if average else network.encoder
    epochs, steps = training.reached
    record = after_training(initial.pretraining if initial else None, data, epochs, with_labels=False)
    encoder.pretraining, encoder.preprocessing = record._replace(steps=steps), data.preprocessing
    if not workers.from_leader(lambda: path.exists() and load_encoder(path).pretraining == encoder.pretraining):
        finished = recalibrated(encoder, data.load("train").points, reporter) if config.probe.recalibrate else encoder
        workers.from_leader(lambda: save_encoder(finished, path))
    return PretrainResult(path, epochs, training.loss, guess_loss, steps)


def new_network(config: Config, device: torch.device) -> PretextNetwork:
    return PretextNetwork(config).to(device, dtype_of(config))


def pretext_schedule(config: Config, shapes: int) -> Schedule:
    own = config.pretrain.model_dump(include={each.name for each in fields(Schedule)})
    return Schedule(stage="pretrain", seed=config.seed, shapes=shapes, flat=config.pretrain.schedule == "flat", **own)


def pretext_clouds(config: Config, data: Dataset) -> Clouds:
    """Return the clouds to pretrain on. They are denser than `data.points` if views are to be sampled from them."""
    resamples = config.pretrain.views.resample and takes_views(config)
    return (data.denser if resamples else data).pretraining_clouds


def pretext_losses(network: PretextNetwork, clouds: Clouds, up: Up = "z") -> Losses:
    config, weights = network.encoder.config, next(network.parameters())
    augmentation = Augmentation.of(config, up)

    def losses(indices: Tensor, noise: BatchNoise) -> Tensor:
        partners = norm_groups.partners(weights.device) if network.crosses_views else None
        if partners is None or noise.batch is None:
            return network(augmentation(clouds[indices].to(weights), noise), noise, up)
        rows = torch.cat([torch.arange(noise.size, device=weights.device)[noise.share], partners])
        both = augmentation(clouds[noise.batch[rows.to(indices.device)]].to(weights), replace(noise, rows=rows))
        return network(both[: len(indices)], replace(noise, partners=partners), up, both[len(indices) :])

    return losses
