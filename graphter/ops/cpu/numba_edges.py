"""CPU kernels over a cloud's edges. `projected` is (B, N, 2, C): P, then R.

A task is a slab of one cloud's channels, whose P is copied so that it stays in cache. The kernels see a slab
as a view whose last axis ends with it.
"""

import numpy as np
from numba import njit, prange

from graphter.ops.cpu.lanes import (
    LANES,
    Array,
    aligned,
    converted,
    load,
    load_padded,
    prefetch,
    rounded_up,
    spread,
    store,
    store_clipped,
    where,
)
from graphter.runtime.compilation import kernel

_SLAB = 4 * LANES
_AHEAD = 4  # points


@njit(inline="always")
def _task(number: int, channels: int) -> tuple[int, slice]:
    cloud, slab = divmod(np.int64(number), rounded_up(channels, _SLAB) // _SLAB)
    return int(cloud), slice(slab * _SLAB, (slab + 1) * _SLAB)


@njit(inline="always")
def _tasks(projected: Array) -> int:
    return len(projected) * (rounded_up(projected.shape[3], _SLAB) // _SLAB)


@kernel()
def _sources(projected: Array) -> Array:
    points, width = len(projected), rounded_up(projected.shape[2], LANES)
    sources = aligned(points * width, projected).reshape(points, width)
    for i in range(points):
        for c in range(0, width, LANES):
            prefetch(projected, (i + 2 * _AHEAD, 0, c))
            store(sources, (i, c), load_padded(projected, (i, 0, c)))
    return sources


@kernel()
def _gather_max(projected: Array, neighbours: Array, top: Array) -> None:
    sources = _sources(projected)
    for i in range(len(top)):
        for c in range(0, top.shape[1], LANES):
            prefetch(projected, (i + _AHEAD, 1, c))
            prefetch(top, (i + _AHEAD, c))
            best = spread(-np.inf, top)
            for slot in range(neighbours.shape[1]):
                source = load(sources, (neighbours[i, slot], c))
                best = where(best < source, source, best)
            store_clipped(top, (i, c), best - load(sources, (i, c)) + load_padded(projected, (i, 1, c)))


@kernel(parallel=True)
def gather_max(projected: Array, neighbours: Array, top: Array) -> None:
    for task in prange(_tasks(projected)):
        b, slab = _task(task, top.shape[2])
        _gather_max(projected[b, :, :, slab], neighbours[b], top[b, :, slab])


@kernel()
def _gather_reduce(projected: Array, neighbours: Array, top: Array, argmax: Array, sums: Array) -> None:
    sources, k = _sources(projected), neighbours.shape[1]
    zero, one = spread(0, top), spread(1, top)
    totals = np.zeros((2, sources.shape[1]))
    for i in range(len(top)):
        for c in range(0, top.shape[1], LANES):
            prefetch(projected, (i + _AHEAD, 1, c))
            prefetch(top, (i + _AHEAD, c))
            prefetch(argmax, (i + _AHEAD, c))
            own, best = load(sources, (i, c)), spread(-np.inf, top)
            position = best_position = total = squares = zero
            for slot in range(k):
                difference = load(sources, (neighbours[i, slot], c)) - own
                best_position = where(best < difference, position, best_position)
                best = where(best < difference, difference, best)
                total += difference
                squares += difference * difference
                position += one
            centre = load_padded(projected, (i, 1, c))
            store_clipped(top, (i, c), best + centre)
            store_clipped(argmax, (i, c), converted(best_position, argmax))
            # Differences are small wherever the cloud lies; the large part joins them in float64.
            wide_centre, wide_total = converted(centre, sums), converted(total, sums)
            edge_sum = wide_total + spread(k, sums) * wide_centre
            edge_squares = converted(squares, sums) + wide_centre * (wide_total + edge_sum)
            store(totals, (0, c), load(totals, (0, c)) + edge_sum)
            store(totals, (1, c), load(totals, (1, c)) + edge_squares)
    for c in range(0, top.shape[1], LANES):
        for power in range(2):
            store_clipped(sums, (power, c), load(totals, (power, c)))


@kernel(parallel=True)
def gather_reduce(projected: Array, neighbours: Array, top: Array, argmax: Array, sums: Array) -> None:
    """Find each point's largest edge, and add the edges' two sums to `sums`, which is float64 (B, 2, C)."""
    for task in prange(_tasks(projected)):
        b, slab = _task(task, top.shape[2])
        _gather_reduce(projected[b, :, :, slab], neighbours[b], top[b, :, slab], argmax[b, :, slab], sums[b, :, slab])


@kernel()
def _gather_reduce_backward(
    projected: Array, neighbours: Array, argmax: Array, grad_top: Array, line: Array, grad: Array
) -> None:
    sources = _sources(projected)
    received = aligned(sources.size, grad).reshape(sources.shape)
    received[:] = 0
    zero, one = spread(0, grad), spread(1, grad)
    for i in range(len(grad)):
        for c in range(0, grad.shape[2], LANES):
            prefetch(projected, (i + _AHEAD, 1, c))
            prefetch(grad, (i + _AHEAD, 1, c))
            prefetch(grad_top, (i + _AHEAD, c))
            prefetch(argmax, (i + _AHEAD, c))
            offset, slope, mean = load_padded(line, (0, c)), load_padded(line, (1, c)), load_padded(line, (2, c))
            shared = offset + slope * (load_padded(projected, (i, 1, c)) - mean)
            at_maximum = shared + load_padded(grad_top, (i, c))
            own, best_position = load(sources, (i, c)), converted(load_padded(argmax, (i, c)), grad)
            position = total = zero
            for slot in range(neighbours.shape[1]):
                j = neighbours[i, slot]
                edge = where(position == best_position, at_maximum, shared) + slope * (load(sources, (j, c)) - own)
                store(received, (j, c), load(received, (j, c)) + edge)
                total += edge
                position += one
            store(received, (i, c), load(received, (i, c)) - total)
            store_clipped(grad, (i, 1, c), total)
    for i in range(len(grad)):
        for c in range(0, grad.shape[2], LANES):
            prefetch(grad, (i + 2 * _AHEAD, 0, c))
            store_clipped(grad, (i, 0, c), load(received, (i, c)))


@kernel(parallel=True)
def gather_reduce_backward(
    projected: Array, neighbours: Array, argmax: Array, grad_top: Array, line: Array, grad: Array
) -> None:
    for task in prange(_tasks(projected)):
        b, slab = _task(task, grad.shape[3])
        _gather_reduce_backward(
            projected[b, :, :, slab],
            neighbours[b],
            argmax[b, :, slab],
            grad_top[b, :, slab],
            line[b // (len(grad) // len(line)), :, slab],
            grad[b, :, :, slab],
        )
