"""A step's matrix products alone: what no exact form of the step can go below by much."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from graphter.models.layers import EdgeConv, TwoLayerEdgeConv
from graphter.objectives.network import PretextNetwork
from graphter.ops import backend_for


class Product(NamedTuple):
    """`batch` products of (rows, depth) with (depth, columns). A flipped factor is stored transposed."""

    rows: int
    depth: int
    columns: int
    left_flipped: bool = False
    right_flipped: bool = False
    batch: int = 1

    @property
    def operations(self) -> int:
        return 2 * self.batch * self.rows * self.depth * self.columns


def products_of(network: PretextNetwork, clouds: int, points: int) -> Counter[Product]:
    """List a step's matrix products: each kNN's Gram matrices, and each linear map with its two gradients."""
    products: Counter[Product] = Counter()

    def linear(rows: int, inputs: int, outputs: int, input_has_gradient: bool) -> None:
        products[Product(rows, inputs, outputs, right_flipped=True)] += 1
        products[Product(outputs, rows, inputs, left_flipped=True)] += 1
        if input_has_gradient:
            products[Product(rows, outputs, inputs)] += 1

    def note(layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
        rows, channels, outputs = clouds * points, inputs[0].shape[2], output.shape[2]
        has_edges = isinstance(layer, EdgeConv | TwoLayerEdgeConv)
        linear(rows, channels, 2 * outputs if has_edges else outputs, inputs[0].requires_grad)
        if has_edges:
            products[Product(points, channels, points, right_flipped=True, batch=clouds)] += 1
        if isinstance(layer, TwoLayerEdgeConv):
            linear(rows * layer.k, outputs, outputs, True)

    layers = [layer for layer in network.modules() if isinstance(layer, EdgeConv | TwoLayerEdgeConv | nn.Linear)]
    hooks = [layer.register_forward_hook(note) for layer in layers]
    few = torch.rand(1, max(2, network.encoder.config.model.k), 3).to(next(network.parameters()))
    network(few)
    for hook in hooks:
        hook.remove()
    return products


def ways_to_compute(product: Product, like: Tensor) -> list[Callable[[], object]]:
    """List the ways to compute a product: with torch into existing memory, and the back end's own if it has one."""

    def factor(rows: int, columns: int, flipped: bool) -> Tensor:
        shape = (product.batch, columns, rows) if flipped else (product.batch, rows, columns)
        values = like.new_empty(shape).uniform_()
        return values.mT if flipped else values

    left = factor(product.rows, product.depth, product.left_flipped)
    right = factor(product.depth, product.columns, product.right_flipped)
    pairs, own = list(zip(left, right, strict=True)), backend_for(like).product
    out = like.new_zeros(product.batch, product.rows, product.columns)

    def singly(multiply: Callable[[Tensor, Tensor], object]) -> None:
        for pair in pairs:
            multiply(*pair)

    ways: list[Callable[[], object]] = [
        lambda: torch.bmm(left, right, out=out),
        lambda: singly(lambda first, second: torch.mm(first, second, out=out[0])),
    ]
    return ways if own is torch.mm else [*ways, lambda: singly(own)]
