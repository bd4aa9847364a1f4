"""Correcting a classifier's logits by how they fare on shapes that it was not fitted on."""

import math

import numpy as np
import torch
from torch import Tensor

from graphter.evaluation.balance import shape_weights
from graphter.models.predictor import ABSENT_BIAS

_TEMPERATURES = (0.05, 100.0)
_TRUSTED_SHARE = 0.75  # of a correction that rests on a few rare shapes
_RIDGE = 1e-3


def temperature_for(logits: Tensor, labels: Tensor, balanced: bool) -> float:
    """Return the divisor of held-out `logits` (shapes, classes) under which they best foretell the `labels`."""
    logits, labels = _learnable(logits, labels)
    return calibrated(logits, labels, shape_weights(labels, balanced))[0] if len(labels) else 1.0


def calibrated(logits: Tensor, labels: Tensor, weights: Tensor, tolerance: float = 1e-5) -> tuple[float, float]:
    """Return the best temperature for held-out `logits`, and their weighted cross-entropy under it.

    As in Platt's scaling, n right answers count as evidence for (n + 1)/(n + 2), not for certainty.
    """
    from scipy.optimize import minimize_scalar

    others = (logits > ABSENT_BIAS / 2).scatter(1, labels[:, None], False).to(logits)
    doubt = others / others.sum(1, keepdim=True).clamp(min=1) / (len(labels) + 2)
    targets = doubt.scatter(1, labels[:, None], 1 - doubt.sum(1, keepdim=True)) * weights[:, None]

    def loss(logarithm: float) -> float:
        return -(targets * (logits / math.exp(logarithm)).log_softmax(1)).sum().item()

    best = minimize_scalar(loss, bounds=np.log(_TEMPERATURES), method="bounded", options={"xatol": tolerance})
    return math.exp(best.x), best.fun


def balancing_offsets(logits: Tensor, labels: Tensor) -> Tensor:
    """Find what to add to each class's logit, so that held-out shapes of rare and common classes fare alike.

    Weights alone do too little: with more features than shapes, a head fits the few rare ones closely, and new ones
    fall outside.
    """
    from scipy.optimize import minimize

    offsets, (logits, labels) = torch.zeros(logits.shape[1], dtype=torch.float64), _learnable(logits, labels)
    if len(present := labels.unique()) < 2:
        return offsets
    logits, labels = logits[:, present], torch.searchsorted(present, labels)
    targets = torch.nn.functional.one_hot(labels) * shape_weights(labels, True)[:, None] / len(labels)

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        log_probabilities = (logits + torch.from_numpy(values)).log_softmax(1)
        gradient = (log_probabilities.exp() * targets.sum(1, keepdim=True) - targets).sum(0).numpy()
        return -(targets * log_probabilities).sum().item() + _RIDGE * values @ values / 2, gradient + _RIDGE * values

    offsets[present] = torch.from_numpy(minimize(loss, np.zeros(len(present)), jac=True, method="L-BFGS-B").x)
    return _TRUSTED_SHARE * offsets


def _learnable(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Without the shapes whose class their head had never seen."""
    logits, labels = logits.double().cpu(), labels.cpu()
    known = logits.gather(1, labels[:, None])[:, 0] > ABSENT_BIAS / 2
    return logits[known], labels[known]
