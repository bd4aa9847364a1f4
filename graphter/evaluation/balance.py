"""Giving a rare class as much say as a common one."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from graphter.config.tree import Config

if TYPE_CHECKING:  # a served model imports this file, and has none of the readers
    from graphter.data.dataset import Dataset


def weighs_classes(config: Config, data: "Dataset") -> bool:
    """Tell whether a probe with these settings gives every class the same weight."""
    wanted = config.probe.balance
    return config.task == "classification" and (data.is_imbalanced if wanted == "auto" else bool(wanted))


def shape_weights(labels: Tensor, balanced: bool) -> Tensor:
    """Return a weight for each shape, with a mean of 1. If `balanced`, those of each class have the same sum."""
    weights = 1 / labels.bincount()[labels].double() if balanced else torch.ones_like(labels, dtype=torch.float64)
    return weights / weights.mean()
