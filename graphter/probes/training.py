"""Training the paper's head, with its SGD. Under `finetune`, the encoder is trained along with it."""

import torch
from torch import Tensor
from torch.nn import functional

from graphter.clouds.geometry import NO_PART
from graphter.config.sections import OPTIMIZER_DEFAULTS
from graphter.config.tree import Config
from graphter.data.dataset import Dataset, Split
from graphter.evaluation.balance import shape_weights
from graphter.evaluation.cache import feature_source
from graphter.evaluation.scoring import Features, outputs, score, sizes_in
from graphter.io.history import Row
from graphter.io.storage import Location
from graphter.models.layers import pool
from graphter.models.predictor import Predictor
from graphter.probes.calibrating import calibrate
from graphter.probes.fitting import keep_confusion
from graphter.runtime import workers
from graphter.runtime.randomness import BatchNoise
from graphter.runtime.reporter import Reporter
from graphter.training.loop import Training
from graphter.training.schedule import Schedule
from graphter.training.step import Losses
from graphter.transforms.augmentation import Augmentation


def train_head(model: Predictor, data: Dataset, folder: Location, reporter: Reporter) -> None:
    config, val = model.config, data.load("val")
    train = data.load("train").subset(data.labelled(config.probe.label_fraction, config.seed))
    keep = not model.finetunes and config.probe.epochs > workers.count()  # every worker fills a whole cache
    augmentation = Augmentation.of(config, data.up)
    kept = feature_source(model.encoder, train.points, keep, reporter) if augmentation.kind == "none" else None
    val_features = feature_source(model.encoder, val.points, keep, reporter)

    def measure() -> Row:
        return score(model, val, "val", reporter, val_features)

    losses, schedule = head_losses(model, train, kept, augmentation), head_schedule(config, len(train.labels))
    Training(model if model.finetunes else model.head, losses, measure, schedule, folder, reporter).run()
    held_out = outputs(model.eval(), val, "val", reporter, val_features)
    calibrate(model, data, "train", held_out, reporter, (lambda own: pool(kept(own))) if kept else None)
    keep_confusion(folder, held_out.answers)


def head_losses(model: Predictor, train: Split, features: Features | None, augmentation: Augmentation) -> Losses:
    """Without `features`, the encoder sees each shape in a new pose."""
    targets = train.labels if model.parts is None or train.parts is None else train.parts
    targets = model.value_scale.standardised(train.targets) if model.value_scale else targets
    weights = shape_weights(train.labels, model.balanced).to(next(model.parameters()))

    def losses(indices: Tensor, noise: BatchNoise) -> Tensor:
        if features:
            encoded, sizes = features(indices), sizes_in(model, train, indices)
        else:
            posed = augmentation(train.points[indices].to(model.device), noise)
            encoded, sizes = model.encoder(posed), model.sizes_of(posed, train.radii[indices])
        logits = model.logits(encoded, train.labels[indices], noise, sizes)
        if model.value_scale:  # the squared error's gradient has no bound, and diverges at the paper's rate
            return functional.huber_loss(logits[:, 0], targets[indices].to(logits), reduction="none") / 4
        wanted = targets[indices].to(model.device, torch.int64)
        each = functional.cross_entropy(logits.flatten(0, -2), wanted.flatten(), ignore_index=NO_PART, reduction="none")
        if model.parts is None:
            return each * weights[indices]
        return each.view(wanted.shape).sum(1) / (wanted != NO_PART).sum(1).clamp(min=1)

    return losses


def head_schedule(config: Config, shapes: int) -> Schedule:
    return Schedule(
        stage="probe",
        seed=config.seed,
        shapes=shapes,
        epochs=config.probe.epochs,
        batch_size=config.probe.batch_size,
        optimizer="sgd",
        lr=config.probe.lr,
        weight_decay=OPTIMIZER_DEFAULTS["sgd"]["weight_decay"],
        allow_single=False,
    )
