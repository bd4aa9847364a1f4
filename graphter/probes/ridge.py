"""Fitting the linear probe of a regression, and choosing its penalty."""

import torch
from torch import Tensor

from graphter.probes.logistic import principal_components, standardisation

CHOICES = tuple(10 ** (power / 2) for power in range(-8, 5))
_FOLDS, _BLOCKS = 5, 50  # rows are held out in blocks, so that a shape's poses stay together


@torch.no_grad()
def fit_ridge(
    features: Tensor, values: Tensor, c: float | None, weights: Tensor, size_inputs: int = 0
) -> tuple[dict[str, Tensor], float]:
    """Return the `LinearHead` state that minimises `c·Σ error² + ‖W‖²`, and `c`. `fit_linear` has the arguments."""
    mean, deviation = standardisation(features, size_inputs)
    rows, values, weights = ((features - mean) / deviation).double(), values.double(), weights.double()
    if c is None:
        blocks = min(len(rows), _BLOCKS, max(1, round(weights.sum().item())))
        folds, errors = torch.arange(len(rows), device=rows.device) * blocks // len(rows) % _FOLDS, 0 * rows[0, 0]
        for held in (folds == fold for fold in range(min(_FOLDS, blocks) * (blocks > 1))):
            slopes, intercepts = _solutions(rows[~held], values[~held], weights[~held], CHOICES)
            errors = errors + weights[held] @ (rows[held] @ slopes + intercepts - values[held, None]).square()
        c = CHOICES[int(errors.argmin())]
    slopes, intercepts = _solutions(rows, values, weights, (c,))
    state = {"mean": mean, "deviation": deviation, "linear.weight": slopes.T, "linear.bias": intercepts}
    return {key: value.to("cpu", features.dtype) for key, value in state.items()}, c


def _solutions(rows: Tensor, values: Tensor, weights: Tensor, choices: tuple[float, ...]) -> tuple[Tensor, Tensor]:
    """Return the slopes (inputs, choices) and the intercepts for several penalties, at the cost of one."""
    centre, mean = weights @ rows / weights.sum(), weights @ values / weights.sum()
    axes, components = principal_components((rows - centre) * weights.sqrt()[:, None])
    gains = 1 / (components.square().sum(0)[:, None] + 1 / rows.new_tensor(choices))
    slopes = axes @ (gains * (components.T @ ((values - mean) * weights.sqrt()))[:, None])
    return slopes, mean - centre @ slopes
