"""CPU kernels for BatchNorm and LeakyReLU on values of shape (rows, C).

Sums are taken over fixed blocks of rows, so that they do not depend on the number of threads.
"""

import numpy as np
from numba import prange

from graphter.ops.cpu.compilation import kernel
from graphter.ops.cpu.lanes import LANES, Array, converted, load_padded, spread, store_clipped, where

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
