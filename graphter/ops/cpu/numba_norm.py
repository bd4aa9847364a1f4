"""CPU kernels for BatchNorm and LeakyReLU on values of shape (parts, rows, C).

Sums are taken over fixed blocks of rows, so that they do not depend on the number of threads.
"""

from typing import Any

import numpy as np
from numba import njit, prange

from graphter.ops.cpu.lanes import LANES, Array, converted, load_padded, spread, store_clipped, where
from graphter.runtime.compilation import kernel

BLOCK = 256


@njit(inline="always")
def _task(number: int, values: Array) -> tuple[int, int, slice]:
    """Return the part, the number and the rows of a block."""
    part, block = divmod(np.int64(number), -(-values.shape[1] // BLOCK))
    return int(part), int(block), slice(block * BLOCK, (block + 1) * BLOCK)


@njit(inline="always")
def _tasks(values: Array) -> int:
    return len(values) * -(-values.shape[1] // BLOCK)


@kernel(parallel=True)
def moments(values: Array, sums: Array) -> None:
    """Add each block's sum and sum of squares to `sums`, which is float64 (parts, blocks, 2, C) and starts at zero."""
    for task in prange(_tasks(values)):
        part, block, rows = _task(task, values)
        _moments(values[part, rows], sums[part, block])


@kernel()
def _moments(values: Array, sums: Array) -> None:
    for i in range(len(values)):
        for c in range(0, values.shape[1], LANES):
            value = converted(load_padded(values, (i, c)), sums)
            store_clipped(sums, (0, c), load_padded(sums, (0, c)) + value)
            store_clipped(sums, (1, c), load_padded(sums, (1, c)) + value * value)


@kernel(parallel=True)
def activate(values: Array, scale: Array, shift: Array, slope: float, out: Array) -> None:
    for task in prange(_tasks(values)):
        part, _, rows = _task(task, values)
        _activate(values[part, rows], scale[part], shift[part], slope, out[part, rows])


@kernel()
def _activate(values: Array, scale: Array, shift: Array, slope: float, out: Array) -> None:
    for i in range(len(values)):
        for c in range(0, values.shape[1], LANES):
            value = load_padded(values, (i, c)) * load_padded(scale, (c,)) + load_padded(shift, (c,))
            store_clipped(out, (i, c), where(spread(0, out) < value, value, spread(slope, out) * value))


@kernel(parallel=True)
def activate_backward(
    grad: Array, values: Array, scale: Array, shift: Array, slope: float, grad_values: Array, sums: Array
) -> None:
    """Differentiate `activate`. `sums` (parts, blocks, 2, C) starts at zero, and gets those of `scale` and `shift`."""
    for task in prange(_tasks(values)):
        part, block, rows = _task(task, values)
        _activate_backward(
            grad[part, rows],
            values[part, rows],
            scale[part],
            shift[part],
            slope,
            grad_values[part, rows],
            sums[part, block],
        )


@kernel()
def _activate_backward(
    grad: Array, values: Array, scale: Array, shift: Array, slope: float, grad_values: Array, sums: Array
) -> None:
    for i in range(len(values)):
        for c in range(0, values.shape[1], LANES):
            value, factor, passed = load_padded(values, (i, c)), load_padded(scale, (c,)), load_padded(grad, (i, c))
            rises = spread(0, values) < value * factor + load_padded(shift, (c,))
            passed = where(rises, passed, spread(slope, values) * passed)
            store_clipped(grad_values, (i, c), passed * factor)
            store_clipped(sums, (0, c), load_padded(sums, (0, c)) + passed * value)
            store_clipped(sums, (1, c), load_padded(sums, (1, c)) + passed)


@kernel()
def batch_affine(
    totals: Array, sign: Array, weight: Array, bias: Array, eps: float, momentum: float, running: Any, out: Array
) -> None:
    """Write the scale and the shift to `out` (2, groups, C), and move the `running` mean and variance."""
    for c in range(len(weight)):
        counts = means = variances = 0.0
        for group in range(len(totals)):
            count, mean, variance = _statistics(totals, sign, group, c)
            counts, means = counts + count, means + count * mean
            variances += count * variance * count / max(count - 1, 1)
            scale = weight[c] / np.sqrt(variance + eps)
            out[0, group, c], out[1, group, c] = scale * sign[c], bias[c] - mean * scale
        running[0][c] += momentum * (means / counts - running[0][c])
        running[1][c] += momentum * (variances / counts - running[1][c])


@kernel()
def batch_affine_backward(
    totals: Array, sign: Array, weight: Array, eps: float, grad: Any, grad_totals: Array, grad_own: Array
) -> None:
    """Differentiate `batch_affine`, given its results' `grad`. `grad_own` gets the weight's and the bias's."""
    for group in range(len(totals)):
        for c in range(len(weight)):
            count, mean, variance = _statistics(totals, sign, group, c)
            inverse, grad_shift = 1 / np.sqrt(variance + eps), grad[1][group, c]
            grad_scale = grad[0][group, c] * sign[c] - grad_shift * mean
            grad_variance = -grad_scale * weight[c] * inverse**3 / 2 if variance > 0 else 0.0
            grad_mean = -grad_shift * inverse * weight[c] - 2 * mean * grad_variance
            grad_totals[group, 0, c], grad_totals[group, 1, c] = grad_mean * sign[c] / count, grad_variance / count
            grad_totals[group, 2, c] = 0
            grad_own[0, c] += grad_scale * inverse
            grad_own[1, c] += grad_shift


@kernel()
def gradient_line(sums: Array, grad_sums: Array, count: float, line: Array) -> None:
    """Write what `graphter.ops.statistics.gradient_line` returns."""
    for part in range(len(line)):
        for c in range(line.shape[2]):
            line[part, 1, c], line[part, 2, c] = 2 * grad_sums[part, 1, c], sums[part, 0, c] / max(1, count)
            line[part, 0, c] = grad_sums[part, 0, c] + 2 * grad_sums[part, 1, c] * line[part, 2, c]


@kernel(parallel=True)
def add_line(values: Array, line: Array, grad: Array) -> None:
    """Add to `grad` the values' gradient through their moments."""
    for task in prange(_tasks(values)):
        part, _, rows = _task(task, values)
        _add_line(values[part, rows], line[part], grad[part, rows])


@kernel()
def _add_line(values: Array, line: Array, grad: Array) -> None:
    for i in range(len(values)):
        for c in range(0, values.shape[1], LANES):
            along = load_padded(line, (1, c)) * (load_padded(values, (i, c)) - load_padded(line, (2, c)))
            store_clipped(grad, (i, c), load_padded(grad, (i, c)) + load_padded(line, (0, c)) + along)


@njit(inline="always")
def _statistics(totals: Array, sign: Array, group: int, c: int) -> tuple[float, float, float]:
    count = totals[group, 2, c] or np.nan  # as in torch, no values have no mean
    mean = totals[group, 0, c] * sign[c] / count
    return count, mean, np.maximum(totals[group, 1, c] / count - mean * mean, 0.0)
