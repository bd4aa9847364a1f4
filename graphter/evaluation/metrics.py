"""The measures of a classifier."""

from torch import Tensor


def classification_metrics(predicted: Tensor, labels: Tensor, split: str) -> dict[str, float]:
    """The share of shapes that are right, and the mean of that share over the classes that occur."""
    right = (predicted.cpu() == labels).double()
    sizes = labels.bincount()
    by_class = labels.bincount(right)[sizes > 0] / sizes[sizes > 0]
    return {f"{split}/accuracy": right.mean().item(), f"{split}/class_accuracy": by_class.mean().item()}
