"""Fitting a head at once, as the linear probe is: scored on validation, or cross-validated where labels are few."""

import time
from typing import Any

import numpy as np
import torch
from torch import Tensor

from graphter.clouds.geometry import NO_PART
from graphter.config.tree import Config
from graphter.data.dataset import LABELLED, Dataset, Split
from graphter.data.splits import assign_folds, inner_folds
from graphter.errors import InputError
from graphter.evaluation.balance import shape_weights
from graphter.evaluation.calibration import balancing_offsets
from graphter.evaluation.embeddings import embedded
from graphter.evaluation.features import in_batches
from graphter.evaluation.scoring import Answers, Outputs, answers, outputs
from graphter.io.confusion import write_confusion
from graphter.io.history import Row, write_history
from graphter.io.storage import Format, Location
from graphter.io.tensor_files import read_tensors, write_tensors
from graphter.models.encoder import Encoder
from graphter.models.predictor import Predictor, with_columns
from graphter.models.user_modules import load_weights
from graphter.probes.calibrating import calibrate
from graphter.probes.linear import LinearHead
from graphter.runtime import workers
from graphter.runtime.randomness import generator, seeded
from graphter.runtime.reporter import Reporter
from graphter.transforms.augmentation import Augmentation

FEW_SHAPES, DEFAULT_FOLDS = 200, 5  # with fewer for validation, one standard error is above three points
POINT_SAMPLE = 1 << 16  # the probe of parts is fitted on about this many points, whatever the data's size
_POSED_SHAPES, _MAX_POSES = 8192, 8
_SHAPES_TO_MEASURE = 256
_ANSWERS, _ANSWERS_FILE = Format("graphter.answers", 1), "answers.pt"


def folds_for(config: Config, data: Dataset, trained: Encoder | None) -> int:
    """Choose the number of folds to cross-validate in. With 1, the probe is scored on the validation split."""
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
    """Choose in how many poses the probe sees each shape."""
    return 1 if config.data.augment == "none" else max(1, min(_MAX_POSES, _POSED_SHAPES // shapes))


def fit_at_once(model: Predictor, data: Dataset, folds: int, folder: Location, reporter: Reporter) -> None:
    """Fit the model's head, calibrate it, and write its validation scores.

    With several `folds`, every labelled shape outside test is scored by a head that was fitted without it, and the
    model's own head is fitted on them all.
    """
    config, split = model.config, "train" if folds == 1 else LABELLED
    usable, shapes = data.labelled(config.probe.label_fraction, config.seed, split), data.load(split)
    rows, targets = _examples(model, shapes.subset(usable), Augmentation.of(config, data.up), reporter)
    firsts = torch.from_numpy(data.originals(split) if folds > 1 or model.balanced else np.arange(len(shapes.labels)))

    def fit(own: Tensor | slice) -> None:
        # One worker fits: line searches on different machines could fall out of step.
        state, model.offsets = workers.from_leader(lambda: _fitted(model, rows[own], targets[own], firsts[usable][own]))
        load_weights(model.head, state)

    def embeddings_of(own: Tensor) -> Tensor:
        return rows[own, 0, : model.encoder.described]

    def outputs_for(fold: Tensor) -> Outputs:
        if model.parts is not None or config.data.augment != "none" or len(usable) < len(shapes.labels):
            return outputs(model, shapes.subset(fold.nonzero()[:, 0]), "val", reporter)
        logits = _logits(model, rows[fold, 0])
        return Outputs(Answers(model, shapes, model.chosen(logits)), embeddings_of(fold).cpu(), logits)

    if folds == 1:
        fit(slice(None))
        found = outputs(model, data.load("val"), "val", reporter)
    else:
        fold_of = torch.from_numpy(assign_folds(shapes.labels.numpy(), folds, firsts.numpy(), usable.numpy()))
        pieces = []
        for fold in fold_of.unique():
            if (fold_of[usable] == fold).all():
                raise InputError(f"The labelled shapes of {config.data.source} are copies of one. Give different ones.")
            fit(fold_of[usable] != fold)
            pieces.append(outputs_for(fold_of == fold))
        found = _joined(pieces, shapes, fold_of.argsort(stable=True).argsort())
        fit(slice(None))
        workers.from_leader(
            lambda: write_tensors(folder / _ANSWERS_FILE, _ANSWERS.stamp({"chosen": found.answers.chosen}))
        )
    calibrate(model, data, split, found, reporter, embeddings_of if model.parts is None else None)
    keep_confusion(folder, found.answers)
    workers.from_leader(lambda: write_history(folder, [history_row(found.answers, 1, folds)]))


def keep_confusion(folder: Location, found: Answers) -> None:
    if found.shapes.values is None:
        workers.from_leader(lambda: write_confusion(folder, found.confusion()))


def history_row(found: Answers, epoch: int, folds: int) -> Row:
    row = {"epoch": epoch, **found.metrics("val"), **({"folds": folds} if folds > 1 else {})}
    head = found.model.head
    if found.model.config.probe.c == "auto" and isinstance(head, LinearHead) and head.c:
        row["c"] = head.c
    return row | {"time": time.time()}


def _fitted(model: Predictor, rows: Tensor, targets: Tensor, firsts: Tensor) -> tuple[dict[str, Tensor], Tensor | None]:
    """Fit a head to these shapes, of which those with equal `firsts` are copies. Return its state and its offsets."""

    def fit(own: Tensor | slice) -> None:
        inputs, labels = rows[own].flatten(0, -2), targets[own].flatten()
        if model.parts is not None and not (is_labelled := labels != NO_PART).all():
            if not is_labelled.any():
                raise InputError("None of the points that the probe drew has a part label. Label more points.")
            inputs, labels = inputs[is_labelled], labels[is_labelled]
        weights = shape_weights(labels, model.balanced).to(rows) / rows.shape[1]  # more poses are not more evidence
        head: Any = model.new_head()
        with seeded(model.config.seed, "fit"):
            head.fit(inputs, labels, weights)
        model.head, model.offsets = head.eval(), None

    offsets = None
    if model.balanced:
        labels = targets[:, 0].cpu()
        fold_of = torch.from_numpy(inner_folds(labels.numpy(), DEFAULT_FOLDS, firsts.numpy()))
        if len(folds := fold_of.unique()) > 1:
            logits = torch.empty(len(labels), model.outputs, dtype=rows.dtype)
            for fold in folds:
                fit(fold_of != fold)
                logits[fold_of == fold] = _logits(model, rows[fold_of == fold, 0])
            offsets = balancing_offsets(logits, labels)
    fit(slice(None))
    return {key: value.cpu() for key, value in model.head.state_dict().items()}, offsets


@torch.no_grad()
def _logits(model: Predictor, embeddings: Tensor) -> Tensor:
    return model.logits_of_vectors(embeddings).cpu()


def _joined(folds: list[Outputs], shapes: Split, order: Tensor) -> Outputs:
    chosen = torch.cat([each.answers.chosen for each in folds])
    embeddings = torch.cat([each.embeddings for each in folds])
    logits = [each.logits for each in folds if each.logits is not None]
    return Outputs(
        Answers(folds[0].answers.model, shapes, chosen[order]),
        embeddings[order],
        torch.cat(logits)[order] if logits else None,
    )


def validation_answers(model: Predictor, data: Dataset, folder: Location, reporter: Reporter) -> Answers:
    """Return the answers behind the `val/…` metrics of the finished probe in `folder`, of any kind."""
    path = folder / _ANSWERS_FILE
    stored = workers.from_leader(lambda: read_tensors(path, "Probe again.") if path.is_file() else None)
    if stored is None:
        return answers(model, data.load("val"), "val", reporter)
    return Answers(model, data.load(LABELLED), _ANSWERS.check(stored, path)["chosen"])


def _examples(model: Predictor, shapes: Split, augmentation: Augmentation, reporter: Reporter) -> tuple[Tensor, Tensor]:
    """Return the head's inputs (shapes, poses, inputs), for parts (shapes, poses, points, inputs), and labels."""
    count, points = shapes.points.shape[:2]
    poses = poses_for(model.config, count)
    sample = torch.randperm(points, generator=generator("cpu", "point sample"))[
        : max(1, POINT_SAMPLE // (count * poses))
    ]

    def in_pose(pose: int) -> Tensor:
        def posed(clouds: Tensor, indices: Tensor) -> Tensor:
            return augmentation.each(clouds, indices, model.config.seed, "pose", pose)

        def sizes(indices: Tensor) -> Tensor | None:
            clouds = posed(shapes.points[indices], indices) if model.uses_size else None
            return None if clouds is None else model.sizes_of(clouds, shapes.radii[indices])

        def of_points(indices: Tensor) -> Tensor:
            features = model.encoder(posed(shapes.points[indices], indices).to(model.device))
            return model.head_inputs(features[:, sample], shapes.labels[indices], sizes(indices))

        if model.parts is not None:
            return in_batches(of_points, shapes.points, model.device, reporter, "embedding train")
        vectors = embedded(model.encoder, shapes.points, reporter, "embedding train", posed)
        measured = [own for own in map(sizes, torch.arange(count).split(_SHAPES_TO_MEASURE)) if own is not None]
        return with_columns(vectors, torch.cat(measured) if measured else None)

    rows = torch.stack([in_pose(pose) for pose in range(poses)], 1)
    if model.value_scale:
        targets = model.value_scale.standardised(shapes.targets).to(rows)
    elif model.parts is None or shapes.parts is None:
        targets = shapes.labels
    else:
        targets = shapes.parts[:, sample].long()
        targets += (targets != NO_PART) * shapes.labels[:, None] * model.outputs * model.separates_parts
    return rows, targets[:, None].expand(rows.shape[:-1]).to(model.device)
