"""The operations in plain torch, for graphs that are traced or exported.

A tracer sees nothing of the kernels, and would record their results as constants. Nor may a loop depend on the batch.
"""

from collections.abc import Callable
from functools import reduce

import torch
from torch import Tensor, nn

from graphter.errors import InputError

_NEIGHBOURS_AT_ONCE = 8  # all k together would take gigabytes for a batch


def is_needed() -> bool:
    """Tell whether the calls are being recorded, by `torch.export`, `torch.onnx.export` or `torch.jit.trace`."""
    return torch.compiler.is_exporting() or torch.jit.is_tracing()  # type: ignore[attr-defined]


def refuse_training() -> None:
    """Guard an operation that only training uses, and that has no portable form."""
    if is_needed():
        raise InputError("Only a network in eval mode can be exported or traced. Call .eval() on it first.")


def nearest(features: Tensor, k: int) -> Tensor:
    centred = features - features.mean(1, keepdim=True)
    closeness = centred @ centred.transpose(1, 2) - 0.5 * centred.square().sum(2).unsqueeze(1)
    return closeness.topk(k, dim=2).indices


def largest_edge(source: Tensor, neighbours: Tensor, edge: Callable[[Tensor], Tensor] = lambda each: each) -> Tensor:
    """Return each point's maximum (B, N, C') of `edge`, which maps its neighbours' rows of `source` (B, N, k, C)."""
    firsts = torch.ones_like(neighbours[:, :1, :1]).cumsum(0) - 1
    rows, flat = neighbours + firsts * source.shape[1], source.flatten(0, 1)
    groups = rows.split(_NEIGHBOURS_AT_ONCE, 2)
    return reduce(torch.maximum, (edge(nn.functional.embedding(group, flat)).amax(2) for group in groups))
