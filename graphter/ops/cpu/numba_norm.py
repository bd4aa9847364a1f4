"""CPU kernels for BatchNorm and LeakyReLU on values of shape (rows, C).

Sums are taken over fixed blocks of rows, so that they do not depend on the number of threads.
"""

from typing import Any

import numpy as np
from numba import njit, prange

from graphter.ops.cpu.lanes import LANES, Array, converted, load_padded, spread, store_clipped, where
from graphter.runtime.compilation import kernel

BLOCK = 256


@kernel(parallel=True)
def moments(values: Array, sums: Array) -> None:
    """Add each block's sum and sum of squares to `sums`, which is float64 (blocks, 2, C) and starts at zero."""
    for task in prange(len(sums)):
        block = int(np.int64(task))
        for i in range(block * BLOCK, min((block + 1) * BLOCK, len(values))):
            for c in range(0, values.shape[1], LANES):
                value = converted(load_padded(values, (i, c)), sums)
                store_clipped(sums, (block, 0, c), load_padded(sums, (block, 0, c)) + value)
                store_clipped(sums, (block, 1, c), load_padded(sums, (block, 1, c)) + value * value)


@kernel(parallel=True)
def activate(values: Array, scale: Array, shift: Array, slope: float, out: Array) -> None:
    for i in prange(len(values)):
        for c in range(0, values.shape[1], LANES):
            value = load_padded(values, (i, c)) * load_padded(scale, (c,)) + load_padded(shift, (c,))
            store_clipped(out, (i, c), where(spread(0, out) < value, value, spread(slope, out) * value))


@kernel(parallel=True)
def activate_backward(
    grad: Array, values: Array, scale: Array, shift: Array, slope: float, grad_values: Array, sums: Array
) -> None:
    """Differentiate `activate`. `sums` (blocks, 2, C) starts at zero, and gets the gradients of `scale` and `shift`."""
    for task in prange(len(sums)):
        block = int(np.int64(task))
        for i in range(block * BLOCK, min((block + 1) * BLOCK, len(values))):
            for c in range(0, values.shape[1], LANES):
                value, factor, passed = load_padded(values, (i, c)), load_padded(scale, (c,)), load_padded(grad, (i, c))
                rises = spread(0, values) < value * factor + load_padded(shift, (c,))
                passed = where(rises, passed, spread(slope, values) * passed)
                store_clipped(grad_values, (i, c), passed * factor)
                store_clipped(sums, (block, 0, c), load_padded(sums, (block, 0, c)) + passed * value)
                store_clipped(sums, (block, 1, c), load_padded(sums, (block, 1, c)) + passed)


@kernel()
def batch_affine(
    totals: Array, sign: Array, weight: Array, bias: Array, eps: float, momentum: float, running: Any, out: Array
) -> None:
    """Write the scale and the shift to `out` (2, C), and move the `running` mean and variance towards the batch's."""
    for c in range(len(weight)):
        count, mean, variance = _statistics(totals, sign, c)
        running[0][c] += momentum * (mean - running[0][c])
        running[1][c] += momentum * (variance * count / max(count - 1, 1) - running[1][c])
        scale = weight[c] / np.sqrt(variance + eps)
        out[0, c], out[1, c] = scale * sign[c], bias[c] - mean * scale


@kernel()
def batch_affine_backward(
    totals: Array, sign: Array, weight: Array, eps: float, grad: Any, grad_totals: Array, grad_weight: Array
) -> None:
    """Differentiate `batch_affine`. `grad` holds the gradients of its scale and its shift."""
    for c in range(len(weight)):
        count, mean, variance = _statistics(totals, sign, c)
        inverse, grad_scale = 1 / np.sqrt(variance + eps), grad[0][c] * sign[c] - grad[1][c] * mean
        grad_variance = -grad_scale * weight[c] * inverse**3 / 2 if variance > 0 else 0.0
        grad_mean = -grad[1][c] * inverse * weight[c] - 2 * mean * grad_variance
        grad_totals[0, c], grad_totals[1, c], grad_totals[2, c] = grad_mean * sign[c] / count, grad_variance / count, 0
        grad_weight[c] = grad_scale * inverse


@njit(inline="always")
def _statistics(totals: Array, sign: Array, c: int) -> tuple[float, float, float]:
    count = totals[2, c] or np.nan  # as in torch, no values have no mean
    mean = totals[0, c] * sign[c] / count
    return count, mean, np.maximum(totals[1, c] / count - mean * mean, 0.0)
