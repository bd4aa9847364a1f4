"""The linear probe: L2-regularised logistic or linear regression on standardised features."""

import torch
from torch import Tensor, nn

from graphter.config.tree import Config
from graphter.plugins.registry import register_probe
from graphter.probes.logistic import fit_linear
from graphter.probes.ridge import fit_ridge


@register_probe("linear")
class LinearHead(nn.Module):
    """Maps vectors (…, inputs) to logits (…, outputs), by standardising them and one linear layer."""

    mean: Tensor
    deviation: Tensor
    size_inputs = 0  # how many of the last inputs tell the size. A model sets it

    def __init__(self, config: Config, inputs: int, outputs: int) -> None:
        super().__init__()
        self.c = None if config.probe.c == "auto" else config.probe.c  # a fit then puts its choice here
        self.register_buffer("mean", torch.zeros(inputs))
        self.register_buffer("deviation", torch.ones(inputs))
        self.linear = nn.Linear(inputs, outputs)

    def fit(self, inputs: Tensor, labels: Tensor, weights: Tensor) -> None:
        if labels.is_floating_point():
            state, self.c = fit_ridge(inputs, labels, self.c, weights, self.size_inputs)
        else:
            state, self.c = fit_linear(inputs, labels, self.linear.out_features, self.c, weights, self.size_inputs)
        self.load_state_dict(state)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.linear((inputs - self.mean) / self.deviation)
