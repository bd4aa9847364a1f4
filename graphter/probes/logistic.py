"""Fitting a logistic regression with L-BFGS, and choosing its penalty."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from graphter.evaluation.calibration import calibrated
from graphter.models.predictor import ABSENT_BIAS

CHOICES = (0.003, 0.01, 0.03, 0.1, 0.3, 1.0)
_TO_THE_END = {"max_iter": 300, "tolerance_change": 1e-6}  # the change is that of the mean loss
_ROUGHLY = {"max_iter": 25, "tolerance_change": 1e-3}
_WORTHWHILE = 0.995  # a weaker penalty must lower the held-out loss to this share
# These two affect only how soon a fit converges.
_TYPICAL_CURVATURE = 0.15  # p·(1 − p) near the optimum, summed over the classes
_NARROWING = 0.7  # of the distances between classes. A class is confused only with those near it


class _Problems(NamedTuple):
    """Regressions that are fitted side by side. Their inputs are uncorrelated within classes, and last a constant."""

    inputs: Tensor  # (problems, rows, size)
    labels: Tensor  # (problems, rows)
    weights: Tensor  # (problems, rows)
    variances: Tensor  # (size, 1): of the inputs among rows that one class competes for


@torch.no_grad()
def fit_linear(
    features: Tensor,
    labels: Tensor,
    classes: int,
    c: float | None,
    row_weights: Tensor | None = None,
    size_inputs: int = 0,
) -> tuple[dict[str, Tensor], float]:
    """Return the `LinearHead` state that minimises `c·Σ cross-entropy + ½‖W‖²`, as scikit-learn defines it, and `c`.

    Each row counts in that sum with its weight, or else once. Without `c`, cross-validation picks one of `CHOICES`.
    The last `size_inputs` features together get as much weight as all the others.
    """
    count, size = features.shape
    present, labels = labels.unique(return_inverse=True)
    mean, deviation = standardisation(features, size_inputs)

    def narrowed(rows: Tensor) -> Tensor:
        return rows.sub(_class_means(rows[None], labels[None], len(present))[0, labels], alpha=_NARROWING)

    axes, components = principal_components((features - mean).div_(deviation), narrowed)
    inputs = torch.cat([components, features.new_ones(count, 1)], 1)
    row_weights = features.new_ones(count) if row_weights is None else row_weights.to(features)
    whole = _Problems(
        inputs[None],
        labels[None],
        row_weights[None],
        torch.cat([narrowed(components).square().mean(0), inputs.new_ones(1)])[:, None],
    )

    start = inputs.new_zeros(1, inputs.shape[1], len(present))
    c, start = _cross_validated(whole, start) if c is None else (c, start)
    solution = _solved(whole, c, start, _TO_THE_END)[0]
    weight, bias = inputs.new_zeros(classes, size), inputs.new_full((classes,), ABSENT_BIAS)
    weight[present], bias[present] = (axes @ solution[:-1]).mT, solution[-1]
    state = {"mean": mean, "deviation": deviation, "linear.weight": weight, "linear.bias": bias}
    return {key: value.cpu() for key, value in state.items()}, c


def standardisation(features: Tensor, size_inputs: int) -> tuple[Tensor, Tensor]:
    """Return what to subtract from each feature, and what to divide it by."""
    deviation, mean = torch.std_mean(features, 0, correction=0)
    varies = deviation > 10 * torch.finfo(features.dtype).eps * mean.abs()
    deviation = torch.where(varies, deviation, 1)
    if size_inputs:  # they come standardised
        deviation[-size_inputs:] = (size_inputs / (len(deviation) - size_inputs)) ** 0.5
    return mean, deviation


def principal_components(
    centred: Tensor, view: Callable[[Tensor], Tensor] = lambda rows: rows
) -> tuple[Tensor, Tensor]:
    """Return orthonormal axes that span the rows, and the rows along them. The penalty is the same in such axes.

    They are the principal axes of `view(rows)`.
    """
    if len(centred) < centred.shape[1]:
        span, within = torch.linalg.qr(centred.mT)
        axes, components = principal_components(within.mT, view)
        return span @ axes, components
    seen = view(centred)
    axes = torch.linalg.eigh(seen.mT @ seen).eigenvectors
    return axes, centred @ axes


def _solved(problems: _Problems, c: float, start: Tensor, limits: dict[str, Any]) -> Tensor:
    """Improve the coefficients `start` (problems, size, classes)."""
    inputs, labels, total = problems.inputs, problems.labels[..., None], problems.weights.sum(1)[:, None, None]
    shares = problems.weights[..., None] / total
    penalty = torch.ones_like(problems.variances) / (c * total)
    penalty[:, -1] = 0  # the bias
    # Features are so correlated that plain L-BFGS crawls. It searches where the curvature is about even instead:
    # with each class's logit measured from that class's own mean, and each coefficient scaled by its spread.
    means = _class_means(inputs[..., :-1], problems.labels, start.shape[2]).mT.contiguous()
    of_classes = start.new_zeros(len(start), start.shape[2]).scatter_add_(1, problems.labels, shares[..., 0])
    scale = (_TYPICAL_CURVATURE * of_classes[:, None] * (problems.variances + 1e-4) + penalty).rsqrt()

    def shifted(coefficients: Tensor, sign: int) -> Tensor:
        coefficients[:, -1].add_((coefficients[:, :-1] * means).sum(1), alpha=sign)
        return coefficients

    scaled, minus_one = (
        shifted(start.clone(memory_format=torch.contiguous_format), 1) / scale,
        torch.full_like(shares, -1),
    )

    @torch.no_grad()
    def objective() -> Tensor:
        coefficients = shifted(scaled * scale, -1)
        log_probabilities = (inputs @ coefficients).log_softmax(2)
        loss = (penalty * coefficients.square()).sum() / 2 - (log_probabilities.gather(2, labels) * shares).sum()
        errors = log_probabilities.clamp_(min=-50).exp_()  # smaller ones would be denormal, which is slow
        errors.scatter_add_(2, labels, minus_one).mul_(shares)
        gradient = (penalty * coefficients).add_((errors.mT @ inputs).mT)
        gradient[:, :-1].addcmul_(means, gradient[:, -1:], value=-1)
        scaled.grad = gradient.mul_(scale)
        return loss

    torch.optim.LBFGS([scaled], history_size=20, line_search_fn="strong_wolfe", **limits).step(objective)
    return shifted(scaled * scale, -1)


def _class_means(rows: Tensor, labels: Tensor, classes: int) -> Tensor:
    """Average each problem's rows (problems, rows, size) by class, into (problems, classes, size)."""
    members = rows.new_zeros(*labels.shape, classes).scatter_(2, labels[..., None], 1).mT
    return members @ rows / members.sum(2, keepdim=True)  # unlike index_add, a product adds in a fixed order on a GPU


def _cross_validated(whole: _Problems, start: Tensor) -> tuple[float, Tensor]:
    """Choose `c` in two folds, and return it with coefficients that are near the solution.

    Two halves side by side cost what one whole does, and each choice starts from the solution of the one before.
    """
    rows = _halves(whole.labels[0])
    halves = _Problems(whole.inputs[0, rows], whole.labels[0, rows], whole.weights[0, rows], whole.variances)
    is_held_out = rows[0] != rows[1]
    if not is_held_out.any():
        return CHOICES[(len(CHOICES) - 1) // 2], start
    labels, weights = halves.labels[:, is_held_out].flatten(), halves.weights[:, is_held_out].flatten()
    best, coefficients = (torch.inf, CHOICES[0], start), start.expand(2, -1, -1)
    for c in CHOICES:
        coefficients = _solved(halves, c, coefficients, _ROUGHLY)
        logits = (halves.inputs @ coefficients.flip(0))[:, is_held_out].flatten(0, 1)
        _, loss = calibrated(logits, labels, weights, tolerance=0.02)  # as the model will be, which forgives a weak c
        if loss > _WORTHWHILE * best[0]:
            break
        best = loss, c, coefficients.mean(0, keepdim=True)
    return best[1:]


def _halves(labels: Tensor) -> Tensor:
    """Return the rows (2, M) of each class's first and last half, so that a shape's poses or points stay together.

    An odd row in the middle is left out, unless it is its class's only one: then both halves have it.
    """
    by_class = labels.argsort(stable=True).split(labels.bincount().tolist())
    sizes = [max(1, len(rows) // 2) for rows in by_class]
    return torch.cat([torch.stack([rows[:size], rows[-size:]]) for rows, size in zip(by_class, sizes, strict=True)], 1)
