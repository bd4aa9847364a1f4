"""The linear probe on a data set: scored on validation, or by cross-validation where labels are few."""

import time

import torch
from torch import Tensor

from graphter import workers
from graphter.augmentation import Augmentation
from graphter.config import Config
from graphter.data.dataset import LABELLED, Dataset, Split
from graphter.data.splits import assign_folds
from graphter.errors import InputError
from graphter.evaluation.features import in_batches
from graphter.evaluation.linear import fit_linear
from graphter.evaluation.scoring import Answers, answers
from graphter.history import write_history
from graphter.models.encoder import Encoder
from graphter.models.heads import LinearHead
from graphter.models.predictor import Predictor
from graphter.randomness import generator
from graphter.reporter import Reporter
from graphter.storage import Format, Location
from graphter.tensor_files import read_tensors, write_tensors

FEW_SHAPES, DEFAULT_FOLDS = 200, 5  # with fewer for validation, one standard error is above three points
POINT_SAMPLE = 1 << 16  # the probe of parts is fitted on about this many points, whatever the data's size
_POSED_SHAPES, _MAX_POSES = 8192, 8
_ANSWERS, _ANSWERS_FILE = Format("graphter.answers", 1), "answers.pt"


def folds_for(config: Config, data: Dataset, trained: Encoder | None) -> int:
    """1 means that the probe is scored on the validation split."""
    saw_labels = trained is not None and trained.pretraining is not None and trained.pretraining.saw_labels
    if config.probe.folds is None:
        return DEFAULT_FOLDS if data.validation_shapes < FEW_SHAPES and not saw_labels else 1
    if config.probe.folds > 1 and saw_labels:
        raise InputError(
            f"probe.folds={config.probe.folds} would score a finetuned encoder on shapes whose labels it has learnt. "
            "Use probe.folds=1."
        )
    return config.probe.folds


def poses_for(config: Config, shapes: int) -> int:
    """In how many poses the probe sees each shape."""
    return 1 if config.data.augment == "none" else max(1, min(_MAX_POSES, _POSED_SHAPES // shapes))


def fit_linear_head(model: Predictor, data: Dataset, folds: int, folder: Location, reporter: Reporter) -> None:
    """With several `folds`, every labelled shape outside test is scored by a head that was fitted without it, and
    the model's own head is fitted on them all."""
    config, split = model.config, "train" if folds == 1 else LABELLED
    usable = data.labelled(config.probe.label_fraction, config.seed, split)
    rows, targets = _examples(
        model, data.load(split).subset(usable), Augmentation(config.data.augment, data.up), reporter
    )

    def fit(shapes: Tensor | slice) -> None:
        own, c = rows[shapes].flatten(0, -2), config.probe.c / rows.shape[1]  # more poses are not more evidence
        # One worker fits: line searches on different machines could fall out of step.
        model.head.load_state_dict(
            workers.from_leader(lambda: fit_linear(own, targets[shapes].flatten(), model.outputs, c))
        )

    if folds == 1:
        fit(slice(None))
        found = answers(model, data.load("val"), "val", reporter)
    else:
        shapes, pieces = data.load(split), []
        fold_of = torch.from_numpy(assign_folds(shapes.labels.numpy(), folds, data.originals(split), usable.numpy()))
        for fold in fold_of.unique():
            if (fold_of[usable] == fold).all():
                raise InputError(f"The labelled shapes of {config.data.source} are copies of one. Give different ones.")
            fit(fold_of[usable] != fold)
            pieces.append(answers(model, shapes.subset((fold_of == fold).nonzero()[:, 0]), "val", reporter).chosen)
        found = Answers(model, shapes, torch.cat(pieces)[fold_of.argsort(stable=True).argsort()])
        fit(slice(None))
        workers.from_leader(lambda: write_tensors(folder / _ANSWERS_FILE, _ANSWERS.stamp({"chosen": found.chosen})))
    row = {"epoch": 1, **found.metrics("val"), **({"folds": folds} if folds > 1 else {}), "time": time.time()}
    workers.from_leader(lambda: write_history(folder, [row]))


def validation_answers(model: Predictor, data: Dataset, folder: Location, reporter: Reporter) -> Answers:
    """Those behind the `val/…` metrics of the finished probe in `folder`, of any kind."""
    path = folder / _ANSWERS_FILE
    stored = workers.from_leader(lambda: read_tensors(path, "Probe again.") if path.is_file() else None)
    if stored is None:
        return answers(model, data.load("val"), "val", reporter)
    return Answers(model, data.load(LABELLED), _ANSWERS.check(stored, path)["chosen"])


def _examples(model: Predictor, shapes: Split, augmentation: Augmentation, reporter: Reporter) -> tuple[Tensor, Tensor]:
    """The head's inputs (shapes, poses, inputs), or for parts (shapes, poses, points, inputs), and their labels."""
    count, points = shapes.points.shape[:2]
    poses = poses_for(model.config, count)
    sample = torch.randperm(points, generator=generator("cpu", "point sample"))[
        : max(1, POINT_SAMPLE // (count * poses))
    ]

    def inputs(indices: Tensor) -> Tensor:
        clouds, in_poses = shapes.points[indices], []
        for pose in range(poses):
            features = model.encoder(
                augmentation.each(clouds, indices, model.config.seed, "pose", pose).to(model.device)
            )
            category = model.one_hot(shapes.labels[indices], features)
            in_poses.append(LinearHead.inputs(features if model.parts is None else features[:, sample], category))
        return torch.stack(in_poses, 1)

    rows = in_batches(inputs, shapes.points, model.device, reporter, "embedding train")
    targets = shapes.labels if model.parts is None or shapes.parts is None else shapes.parts[:, sample]
    return rows, targets[:, None].expand(rows.shape[:-1]).to(model.device, torch.int64)
