"""The measures of a classifier and of a segmenter, all in [0, 1]."""

from collections.abc import Sequence

import torch
from torch import Tensor


def classification_metrics(predicted: Tensor, labels: Tensor) -> dict[str, float]:
    """Return the share of shapes that are right, and the mean of that share over the classes that occur."""
    right = (predicted == labels).double()
    by_class = [right[labels == label].mean() for label in labels.unique()]
    return {"accuracy": right.mean().item(), "class_accuracy": torch.stack(by_class).mean().item()}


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
    """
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


def _ious(predicted: Tensor, truth: Tensor, parts: Sequence[int]) -> Tensor:
    """Return the IoU of each shape and part (shapes, parts), or NaN where a part is absent from both."""
    masks = ((predicted == part, truth == part) for part in parts)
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
    values, weights = torch.empty(len(truth), dtype=torch.float64), _weights(categories, measure)
    for label in categories.unique().tolist():
        rows = categories == label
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
    own = sorted({*parts, *truth.unique().tolist()})
    present = torch.stack([(truth == part).any(1) for part in own], 1)
    return _ious(predicted, truth, own).nan_to_num(1).mean(1), _ious(unrestricted, truth, own), present
