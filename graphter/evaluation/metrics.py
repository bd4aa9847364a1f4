"""The measures of a classifier and of a segmenter, all in [0, 1], and those of a regression."""

from collections.abc import Sequence

import torch
from torch import Tensor

from graphter.clouds.geometry import NO_PART
from graphter.errors import InputError


def classification_metrics(predicted: Tensor, labels: Tensor) -> dict[str, float]:
    """Return the share of shapes that are right, and the mean of that share over the classes that occur."""
    right = (predicted == labels).double()
    by_class = [right[labels == label].mean() for label in labels.unique()]
    return {"accuracy": right.mean().item(), "class_accuracy": torch.stack(by_class).mean().item()}


def regression_metrics(predicted: Tensor, values: Tensor) -> dict[str, float]:
    """Return R², the share of the values' variance that is explained, and the mean absolute error."""
    return {"r2": regression_shares(predicted, values).mean().item(), "mae": (predicted - values).abs().mean().item()}


def regression_shares(predicted: Tensor, values: Tensor) -> Tensor:
    """Return a score for each shape whose mean is R². Equal values have nothing to explain, and score 0."""
    variance = values.var(correction=0)
    return 1 - (predicted - values).square() / variance if values.max() > values.min() else torch.zeros_like(values)


def segmentation_metrics(
    predicted: Tensor,
    unrestricted: Tensor,
    truth: Tensor,
    categories: Tensor,
    names: Sequence[str],
    parts: Sequence[Sequence[int]],
) -> dict[str, float]:
    """Score each point's part (shapes, N): `predicted` among its category's `parts`, and `unrestricted` among all.

    `miou` is PointNet's: the mean over shapes of the mean IoU of the category's parts, where a part absent from
    both truth and prediction scores 1. `class_miou` averages the categories instead. `miou_flat` is that of the
    authors' code: one mean over every pair of a shape and a part that it has, from `unrestricted`.
    Points without a label do not count, and nor do shapes without any.
    """
    if not (counts := (truth != NO_PART).any(1)).any():
        raise InputError("No sampled point of these shapes has a part label. Label more points, or raise data.points.")
    predicted, unrestricted, truth, categories = (each[counts] for each in (predicted, unrestricted, truth, categories))
    by_shape, by_pair = {}, {}
    for label in categories.unique().tolist():
        rows = categories == label
        by_shape[label], ious, present = _category_ious(predicted[rows], unrestricted[rows], truth[rows], parts[label])
        by_pair[label] = ious[present]
    values = {
        "miou": torch.cat(list(by_shape.values())),
        "class_miou": torch.stack([ious.mean() for ious in by_shape.values()]),
        "miou_flat": torch.cat(list(by_pair.values())),
        **{f"miou/{names[label]}": ious for label, ious in by_shape.items()},
        **{f"miou_flat/{names[label]}": ious for label, ious in by_pair.items()},
    }
    return {name: ious.mean().item() for name, ious in values.items()}


def part_scores(predicted: Tensor, truth: Tensor, categories: Tensor, parts: Sequence[Sequence[int]]) -> Tensor:
    """Return each shape's mIoU, or NaN if none of its points has a label."""
    scores = torch.empty(len(truth), dtype=torch.float64)
    for label in categories.unique().tolist():
        rows = categories == label
        scores[rows] = _category_ious(predicted[rows], predicted[rows], truth[rows], parts[label])[0]
    return scores.where((truth != NO_PART).any(1), torch.nan)


def _ious(predicted: Tensor, truth: Tensor, parts: Sequence[int]) -> Tensor:
    """Return the IoU of each shape and part (shapes, parts), or NaN where a part is absent from both."""
    masks = (((predicted == part) & (truth != NO_PART), truth == part) for part in parts)
    return torch.stack([(ours & true).sum(1).double() / (ours | true).sum(1) for ours, true in masks], 1)


def _shares(values: Tensor, weights: Tensor) -> Tensor:
    """Return each shape's share of a weighted mean: their plain mean is that mean, and their spread gives its error."""
    mean = (values * weights).sum() / weights.sum()
    return mean + (values - mean) * weights / weights.mean()


def classification_shares(predicted: Tensor, labels: Tensor, measure: str) -> Tensor:
    return _shares((predicted == labels).double(), _weights(labels, measure))


def segmentation_shares(
    predicted: Tensor,
    unrestricted: Tensor,
    truth: Tensor,
    categories: Tensor,
    parts: Sequence[Sequence[int]],
    measure: str,
) -> Tensor:
    values, weights = torch.zeros(2, len(truth), dtype=torch.float64)
    counts = (truth != NO_PART).any(1)
    weights[counts] = _weights(categories[counts], measure)
    for label in categories[counts].unique().tolist():
        rows = counts & (categories == label)
        by_shape, by_pair, present = _category_ious(predicted[rows], unrestricted[rows], truth[rows], parts[label])
        values[rows] = by_shape
        if measure == "miou_flat":
            weights[rows] = present.sum(1).double()
            values[rows] = by_pair.where(present, 0).sum(1) / weights[rows]
    return _shares(values, weights)


def _weights(labels: Tensor, measure: str) -> Tensor:
    sizes = labels.bincount()[labels].double()
    return 1 / sizes if measure.startswith("class_") else torch.ones_like(sizes)


def _category_ious(
    predicted: Tensor, unrestricted: Tensor, truth: Tensor, parts: Sequence[int]
) -> tuple[Tensor, Tensor, Tensor]:
    """Return each shape's mIoU, its IoUs from `unrestricted`, and which parts it has, for shapes of one category."""
    own = sorted({*parts, *truth.unique().tolist()} - {NO_PART})
    present = torch.stack([(truth == part).any(1) for part in own], 1)
    return _ious(predicted, truth, own).nan_to_num(1).mean(1), _ious(unrestricted, truth, own), present
