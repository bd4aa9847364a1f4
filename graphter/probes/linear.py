"""The linear probe: L2-regularised logistic regression on standardised features, fitted with L-BFGS."""

import torch
from torch import Tensor, nn

from graphter.config.tree import Config
from graphter.models.predictor import ABSENT_BIAS
from graphter.plugins.registry import register_probe

_MAX_ITERATIONS = 300
_TOLERANCE = 1e-6  # on the change of the mean loss
_TYPICAL_CURVATURE = 0.005  # p·(1 − p) near the optimum. It affects only how soon the fit converges


@register_probe("linear")
class LinearHead(nn.Module):
    """Maps vectors (…, inputs) to logits (…, outputs), by standardising them and one linear layer."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, config: Config, inputs: int, outputs: int) -> None:
        super().__init__()
        self.c = config.probe.c
        self.register_buffer("mean", torch.zeros(inputs))
        self.register_buffer("deviation", torch.ones(inputs))
        self.linear = nn.Linear(inputs, outputs)

    def fit(self, inputs: Tensor, labels: Tensor, weights: Tensor) -> None:
        self.load_state_dict(fit_linear(inputs, labels, self.linear.out_features, self.c, weights))

    def forward(self, inputs: Tensor) -> Tensor:
        return self.linear((inputs - self.mean) / self.deviation)


@torch.no_grad()
def fit_linear(
    features: Tensor, labels: Tensor, classes: int, c: float, row_weights: Tensor | None = None
) -> dict[str, Tensor]:
    """Return the `LinearHead` state that minimises `c·Σ cross-entropy + ½‖W‖²`, as scikit-learn defines it.

    Each row counts in that sum with its weight, or else once.
    """
    count, size = features.shape
    shares = features.new_ones(count) if row_weights is None else row_weights.to(features)
    c, shares = c * shares.mean().item(), shares / shares.mean()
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
