"""Fitting a model's head to the labelled training shapes. Each way leaves its validation scores in metrics.jsonl."""

import time
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from graphter import workers
from graphter.config import OPTIMIZER_DEFAULTS, Config
from graphter.data.dataset import Split
from graphter.evaluation.cache import feature_source
from graphter.evaluation.features import in_batches
from graphter.evaluation.linear import fit_linear
from graphter.evaluation.scoring import score
from graphter.history import Row, write_history
from graphter.models.heads import LinearHead
from graphter.models.predictor import Predictor
from graphter.randomness import BatchNoise, generator
from graphter.reporter import Reporter
from graphter.storage import Location
from graphter.training.loop import Training
from graphter.training.schedule import Schedule
from graphter.training.step import Losses

POINT_SAMPLE = 1 << 16  # the linear probe of parts is fitted on about this many points, whatever the data's size


def fit_linear_head(model: Predictor, train: Split, val: Split, folder: Location, reporter: Reporter) -> None:
    shapes, points = train.points.shape[:2]
    sample = torch.randperm(points, generator=generator("cpu", "point sample"))[: max(1, POINT_SAMPLE // shapes)]

    def inputs(indices: Tensor) -> Tensor:
        features = model.encoder(train.points[indices].to(model.device))
        category = model.one_hot(train.labels[indices], features)
        return LinearHead.inputs(features if model.parts is None else features[:, sample], category)

    rows = in_batches(inputs, train.points, model.device, reporter, "embedding train").flatten(0, -2)
    targets = _targets(model, train)
    labels = (targets if model.parts is None else targets[:, sample].flatten()).to(model.device, torch.int64)
    # One worker fits: line searches on different machines could fall out of step.
    fitted = workers.from_leader(lambda: fit_linear(rows, labels, model.outputs, model.config.probe.c))
    model.head.load_state_dict(fitted)
    row = {"epoch": 1, **score(model, val, "val", reporter), "time": time.time()}
    workers.from_leader(lambda: write_history(folder, [row]))


def train_head(model: Predictor, train: Split, val: Split, folder: Location, reporter: Reporter) -> None:
    """With the paper's SGD. Under `finetune`, the encoder is trained along with the head."""
    keep = not model.finetunes and model.config.probe.epochs > workers.count()  # every worker fills a whole cache
    train_features, val_features = (feature_source(model.encoder, part.points, keep, reporter) for part in (train, val))

    def measure() -> Row:
        return score(model, val, "val", reporter, val_features)

    losses, schedule = head_losses(model, train, train_features), head_schedule(model.config, len(train.labels))
    Training(model if model.finetunes else model.head, losses, measure, schedule, folder, reporter).run()


def head_losses(model: Predictor, train: Split, features: Callable[[Tensor], Tensor]) -> Losses:
    targets = _targets(model, train)

    def losses(indices: Tensor, noise: BatchNoise) -> Tensor:
        logits = model.logits(features(indices), train.labels[indices], noise)
        wanted = targets[indices].to(model.device, torch.int64)
        each = functional.cross_entropy(logits.flatten(0, -2), wanted.flatten(), reduction="none")
        return each if model.parts is None else each.view(wanted.shape).mean(1)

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


def _targets(model: Predictor, shapes: Split) -> Tensor:
    return shapes.labels if model.parts is None or shapes.parts is None else shapes.parts
