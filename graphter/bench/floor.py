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

    def note(layer: nn.Module, given: tuple[Tensor, ...], output: Tensor) -> None:
        values, has_edges = given[0], isinstance(layer, EdgeConv | TwoLayerEdgeConv)
        rows, channels, outputs = clouds * values.shape[:-1].numel(), values.shape[-1], output.shape[-1]
        linear(rows, channels, 2 * outputs if has_edges else outputs, values.requires_grad)
        is_first = not values.requires_grad  # a static graph is searched for only there
        if has_edges and (is_first or all(neighbours is None for neighbours in given[1:])):
            products[Product(points, channels, points, right_flipped=True, batch=clouds)] += 1
        if isinstance(layer, TwoLayerEdgeConv):
            linear(rows * layer.k, outputs, outputs, True)

    layers = [layer for layer in network.modules() if isinstance(layer, EdgeConv | TwoLayerEdgeConv | nn.Linear)]
    hooks = [layer.register_forward_hook(note) for layer in layers]
    network(torch.rand(1, points, network.encoder.config.data.channels).to(next(network.parameters())))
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
