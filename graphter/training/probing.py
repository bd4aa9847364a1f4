"""Probing: fit a classifier on a frozen encoder, to measure the encoder and to use it."""

import hashlib
import time
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from graphter import settings, workers
from graphter.config import OPTIMIZER_DEFAULTS, Config, ConfigLike, given_settings, load_config
from graphter.data.dataset import Dataset, Split
from graphter.errors import InputError
from graphter.evaluation.features import in_batches, recalibrated
from graphter.evaluation.linear import fit_linear
from graphter.evaluation.metrics import classification_metrics
from graphter.history import Row, read_history, write_history
from graphter.models.encoder import Encoder
from graphter.models.files import MODEL_FILE, dtype_of, load_encoder, load_model, save_model
from graphter.models.heads import Classifier
from graphter.randomness import BatchNoise
from graphter.reporter import Reporter
from graphter.training import run_folder
from graphter.training.loop import Training
from graphter.training.schedule import Schedule

RANDOM = "random"
_FREE_AFTER_PRETRAINING = ("data", "probe", "model.k", "seed", "device", "precision")


@dataclass(frozen=True)
class ProbeResult:
    model: Path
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
    config, folder = probe_config(trained, config), Path(out).absolute()
    workers.pick_device(config.device)
    data = Dataset(config.data)
    check_probe_data(trained, data)
    for split in ("train", "val", "test") if test else ("train", "val"):
        data.load(split)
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


def check_probe_data(trained: Encoder | None, data: Dataset) -> None:
    data.require("train")
    data.require("val")
    if len(data.labels("train").unique()) < 2:
        raise InputError(f"The training shapes of {data.config.source} are all of one class. A probe needs two.")
    made = trained.pretraining if trained else None
    same_shapes = made and data.holds_out_validation and made.data == data.fingerprint
    if made and same_shapes and data.config.val_fraction > made.val_fraction:
        raise InputError(
            f"data.val_fraction={data.config.val_fraction} would validate on shapes that the encoder was "
            f"pretrained on. Use {made.val_fraction} or less."
        )


def run_probe(
    trained: Encoder | None, config: Config, data: Dataset, folder: Path, reporter: Reporter, test: bool = False
) -> ProbeResult:
    """Fit the probe unless `folder` holds it already. Without `trained`, the encoder is an untrained one."""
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
        if config.probe.recalibrate:
            encoder = recalibrated(encoder, data.load("train").points, reporter)
        model = fitted = Classifier(encoder, data.classes).eval()
        (_fit_linear if config.probe.kind == "linear" else _fit_head)(fitted, data, folder, reporter)
        workers.from_leader(lambda: save_model(fitted, path))
    last_row = workers.from_leader(lambda: read_history(folder)[-1])
    metrics = {name: value for name, value in last_row.items() if name.startswith("val/")}
    if test:
        metrics |= _score(model.to(device), data.load("test"), "test", reporter)
    return ProbeResult(path, metrics)


def fingerprint(encoder: Encoder) -> str:
    digest = hashlib.sha256()
    for weights in encoder.state_dict().values():
        digest.update(weights.cpu().numpy().tobytes())
    return digest.hexdigest()[:16]


def _fit_linear(model: Classifier, data: Dataset, folder: Path, reporter: Reporter) -> None:
    train, device = data.load("train"), _device_of(model)
    features = in_batches(model.encoder.embed, train.points, device, reporter, "embedding train")
    classes, c = len(model.classes), model.config.probe.c
    # One worker fits: line searches on different machines could fall out of step.
    model.head.load_state_dict(workers.from_leader(lambda: fit_linear(features, train.labels.to(device), classes, c)))
    row = {"epoch": 1, **_score(model, data.load("val"), "val", reporter), "time": time.time()}
    workers.from_leader(lambda: write_history(folder, [row]))


def _fit_head(model: Classifier, data: Dataset, folder: Path, reporter: Reporter) -> None:
    config, train, device = model.config, data.load("train"), _device_of(model)

    def losses(indices: Tensor, noise: BatchNoise) -> Tensor:
        logits = model.head(model.encoder(train.points[indices].to(device)), noise)
        return functional.cross_entropy(logits, train.labels[indices].to(device), reduction="none")

    schedule = Schedule(
        stage="probe",
        seed=config.seed,
        shapes=len(train.labels),
        epochs=config.probe.epochs,
        batch_size=config.probe.batch_size,
        optimizer="sgd",
        lr=config.probe.lr,
        weight_decay=OPTIMIZER_DEFAULTS["sgd"]["weight_decay"],
        allow_single=False,
    )
    val = data.load("val")
    Training(model.head, losses, lambda: _score(model, val, "val", reporter), schedule, folder, reporter).run()


def _score(model: Classifier, shapes: Split, split: str, reporter: Reporter) -> Row:
    logits = in_batches(model, shapes.points, _device_of(model), reporter, f"scoring {split}")
    return classification_metrics(logits.argmax(1), shapes.labels, split)


def _device_of(model: Classifier) -> torch.device:
    return next(model.parameters()).device
