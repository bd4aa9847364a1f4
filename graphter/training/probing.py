"""Probing: fit a head to an encoder, to measure the encoder and to use it."""

import hashlib
from dataclasses import dataclass
from os import PathLike

from torch import nn

from graphter import settings, workers
from graphter.allocator import reusing_memory
from graphter.config import Config, ConfigLike, given_settings, load_config
from graphter.data.dataset import Dataset
from graphter.errors import InputError
from graphter.evaluation.features import recalibrated
from graphter.evaluation.scoring import score
from graphter.history import read_history
from graphter.models.encoder import Encoder, Pretraining
from graphter.models.files import MODEL_FILE, dtype_of, load_encoder, load_model, save_model
from graphter.models.predictor import Predictor
from graphter.reporter import Reporter
from graphter.storage import Location
from graphter.training import run_folder
from graphter.training.gpu_memory import memory_advice
from graphter.training.head_fitting import fit_linear_head, train_head

RANDOM = "random"
_FREE_AFTER_PRETRAINING = ("data", "probe", "model.k", "seed", "device", "precision")


@dataclass(frozen=True)
class ProbeResult:
    model: Location
    metrics: dict[str, float]


def probe(
    encoder: str | PathLike[str],
    config: ConfigLike,
    out: str | PathLike[str],
    reporter: Reporter | None = None,
    *,
    test: bool = False,
) -> ProbeResult:
    """Probe a run folder, an encoder file or "random" into the folder `out`, or resume the probe that is there.

    `config` changes the settings that the encoder was saved with. The test split is read only with `test`.
    """
    trained = None if encoder == RANDOM else open_encoder(encoder, config)
    config, folder = probe_config(trained, config), run_folder.local(out)
    workers.pick_device(config.device)
    data = load_probe_data(trained, config, test)
    with run_folder.locked(folder):
        return run_probe(trained, config, data, folder, reporter or Reporter(), test)


def open_encoder(path: str | PathLike[str], changes: ConfigLike) -> Encoder:
    """`model.k` goes to the loader, because the authors' files need it."""
    return load_encoder(path, settings.flat(given_settings(changes)).get("model.k"))


def probe_config(trained: Encoder | None, changes: ConfigLike) -> Config:
    """The encoder's saved settings with `changes`, which must not rewrite how it was made."""
    if trained is None:
        return load_config(changes)
    saved = trained.config.model_dump()
    config = load_config(saved, {"device": "auto"}, changes)  # this may be another machine
    if rewritten := settings.differences(saved, config.model_dump(), _FREE_AFTER_PRETRAINING):
        raise InputError(f"A probe cannot change how its encoder was made: {rewritten}. Leave that setting out.")
    return config


def load_probe_data(trained: Encoder | None, config: Config, test: bool) -> Dataset:
    """Check and read all that the probe will need, so that bad data is found before any work is done."""
    data = Dataset(config.data)
    check_data(trained, config, data)
    for split in ("train", "val", "test") if test else ("train", "val"):
        data.load(split)
    return data


def check_data(trained: Encoder | None, config: Config, data: Dataset) -> None:
    data.require("train")
    data.require("val")
    source, labels = data.config.source, data.labels("train")
    if config.task == "classification" and len(labels.unique()) < 2:
        raise InputError(
            f"The training shapes of {source} are all of one class. Give two, or use task=segmentation for parts."
        )
    if config.task == "segmentation" and data.parts is None:
        raise InputError(f"task=segmentation needs part labels (`pid`), and {source} has none. Use other data.")
    if len(data.labelled(config.probe.label_fraction, config.seed)) < 2:
        raise InputError(f"A probe needs two labelled shapes of {source}. Raise probe.label_fraction.")
    made = trained.pretraining if trained else None
    same_shapes = made and data.holds_out_validation and made.data == data.fingerprint
    if made and same_shapes and data.config.val_fraction > made.val_fraction:
        raise InputError(
            f"data.val_fraction={data.config.val_fraction} would validate on shapes that the encoder was "
            f"pretrained on. Use {made.val_fraction} or less."
        )


@memory_advice("probe.batch_size")
@reusing_memory()
def run_probe(
    trained: Encoder | None,
    config: Config,
    data: Dataset,
    folder: Location,
    reporter: Reporter,
    test: bool = False,
    calibrated: bool = False,
) -> ProbeResult:
    """Fit the probe unless `folder` holds it already. Without `trained`, the encoder is an untrained one.

    `calibrated` says that `trained` comes straight from a pretraining with these settings, which recalibrated it.
    """
    device, path = workers.pick_device(config.device), folder / MODEL_FILE
    encoder = Encoder(config).to(dtype_of(config))
    if trained is not None:
        encoder.load_state_dict(trained.state_dict())
        encoder.pretraining = trained.pretraining
    inputs = {"data": data.fingerprint, "encoder": RANDOM if trained is None else fingerprint(trained)}
    workers.from_leader(lambda: run_folder.claim(folder, "probe", config, inputs, ("transform", "pretrain")))

    model = workers.from_leader(lambda: load_model(path) if path.exists() else None)
    if model is None:
        encoder.to(device)
        if config.probe.recalibrate and not calibrated:
            encoder = recalibrated(encoder, data.load("train").points, reporter)
        fitted = _fit(encoder, data, folder, reporter)
        workers.from_leader(lambda: save_model(fitted, path))
        model = fitted
    last_row = workers.from_leader(lambda: read_history(folder)[-1])
    metrics = {name: value for name, value in last_row.items() if name.startswith("val/")}
    if test:
        metrics |= score(model.to(device), data.load("test"), "test", reporter)
    return ProbeResult(path, metrics)


def _fit(encoder: Encoder, data: Dataset, folder: Location, reporter: Reporter) -> Predictor:
    config = encoder.config
    model = Predictor(encoder, data.classes, data.parts if config.task == "segmentation" else None).eval()
    train = data.load("train").subset(data.labelled(config.probe.label_fraction, config.seed))
    (fit_linear_head if config.probe.kind == "linear" else train_head)(model, train, data.load("val"), folder, reporter)
    if model.finetunes:
        epochs = encoder.pretraining.epochs if encoder.pretraining else 0
        encoder.pretraining = Pretraining(epochs, data.fingerprint, config.data.val_fraction)
    return model


def fingerprint(network: nn.Module) -> str:
    digest = hashlib.sha256()
    for weights in network.state_dict().values():
        digest.update(weights.cpu().numpy().tobytes())
    return digest.hexdigest()[:16]
