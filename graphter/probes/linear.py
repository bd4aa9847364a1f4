"""The linear probe: L2-regularised logistic regression on standardised features, fitted with L-BFGS."""

import torch
from torch import Tensor

from graphter.evaluation.balance import shape_weights

_MAX_ITERATIONS = 300
ABSENT_BIAS = -1e4  # a class without examples is never predicted
_TOLERANCE = 1e-6  # on the change of the mean loss
_TYPICAL_CURVATURE = 0.005  # p·(1 − p) near the optimum. It affects only how soon the fit converges


@torch.no_grad()
def fit_linear(features: Tensor, labels: Tensor, classes: int, c: float, balanced: bool = False) -> dict[str, Tensor]:
    """The weights of a `LinearHead` that minimise `c·Σ cross-entropy + ½‖W‖²`, as scikit-learn defines it.

    If `balanced`, every class has the same weight in that sum.
    """
    count, size = features.shape
    present, labels = labels.unique(return_inverse=True)
    deviation, mean = torch.std_mean(features, 0, correction=0)
    varies = deviation > 10 * torch.finfo(features.dtype).eps * mean.abs()
    deviation = torch.where(varies, deviation, 1)
    inputs = torch.cat([(features - mean) / deviation, features.new_ones(count, 1)], 1)
    penalty = inputs.new_full((size + 1, 1), 1 / (c * count))
    penalty[size] = 0  # the bias

    # Features are so correlated that plain L-BFGS crawls. It searches in a whitened basis instead.
    curvature = (inputs.mT @ inputs).double() * (_TYPICAL_CURVATURE / count)
    curvature.diagonal().add_(1 / (c * count) + 1e-4 * _TYPICAL_CURVATURE)
    identity = torch.eye(size + 1, dtype=torch.float64, device=inputs.device)
    basis = torch.linalg.solve_triangular(torch.linalg.cholesky(curvature).mT, identity, upper=True).to(inputs)
    whitened = inputs.new_zeros(size + 1, len(present))
    rows = torch.arange(count, device=inputs.device)
    shares = shape_weights(labels, balanced).to(inputs)

    @torch.no_grad()
    def objective() -> Tensor:
        weights = basis @ whitened
        log_probabilities = (inputs @ weights).log_softmax(1)
        loss = (penalty * weights.square()).sum() / 2 - (log_probabilities[rows, labels] * shares).mean()
        errors = log_probabilities.clamp_(min=-50).exp_()  # smaller ones would be denormal, which is slow
        errors[rows, labels] -= 1
        whitened.grad = basis.mT @ (inputs.mT @ errors.mul_(shares[:, None]) / count + penalty * weights)
        return loss

    torch.optim.LBFGS(
        [whitened],
        max_iter=_MAX_ITERATIONS,
        tolerance_change=_TOLERANCE,
        history_size=20,
        line_search_fn="strong_wolfe",
    ).step(objective)
    weights = inputs.new_zeros(size + 1, classes)
    weights[size] = ABSENT_BIAS
    weights[:, present] = basis @ whitened
    state = {"mean": mean, "deviation": deviation, "linear.weight": weights[:size].mT, "linear.bias": weights[size]}
    return {key: value.cpu() for key, value in state.items()}
