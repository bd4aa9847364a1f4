"""CPU kernels over a cloud's edges. Each inner loop runs along the channels, so that it vectorises."""

from typing import Any

import numpy as np
from numba import njit, prange
from numpy.typing import NDArray

Array = NDArray[Any]


@njit(cache=True)
def _gather_max(projected: Array, neighbours: Array, top: Array) -> None:
    points, channels = top.shape
    for i in range(points):
        first = neighbours[i, 0]
        for c in range(channels):
            top[i, c] = projected[first, c]
        for slot in range(1, neighbours.shape[1]):
            j = neighbours[i, slot]
            for c in range(channels):
                top[i, c] = projected[j, c] if projected[j, c] > top[i, c] else top[i, c]
        for c in range(channels):
            top[i, c] = top[i, c] - projected[i, c] + projected[i, channels + c]


@njit(cache=True, parallel=True)
def gather_max(projected: Array, neighbours: Array, top: Array) -> None:
    for cloud in prange(len(top)):
        _gather_max(projected[cloud], neighbours[cloud], top[cloud])


@njit(cache=True)
def _gather_reduce(
    projected: Array, neighbours: Array, top: Array, argmax: Array, differences: Array, sums: Array
) -> None:
    points, channels = top.shape
    k = neighbours.shape[1]
    own = np.empty(channels, top.dtype)
    best = np.empty(channels, top.dtype)
    best_slot = np.empty(channels, np.int32)
    total = np.empty(channels, top.dtype)
    squares = np.empty(channels, top.dtype)
    for i in range(points):
        for c in range(channels):
            own[c] = projected[i, c]
            best[c] = -np.inf
            best_slot[c] = 0
            total[c] = 0
            squares[c] = 0
        for slot in range(k):
            j = np.uint64(neighbours[i, slot])
            for c in range(channels):
                difference = projected[j, c] - own[c]
                # Slots only grow, so a maximum records the latest improvement without a masked store.
                best_slot[c] = max(best_slot[c], np.int32(slot) if difference > best[c] else np.int32(0))
                best[c] = max(best[c], difference)
                total[c] += difference
                squares[c] += difference * difference
        for c in range(channels):
            top[i, c] = best[c] + projected[i, channels + c]
            argmax[i, c] = best_slot[c]
            differences[i, c] = total[c]
        for c in range(channels):
            # Differences are small wherever the cloud lies; the large part joins them in float64.
            centre = np.float64(projected[i, channels + c])
            edge_sum = total[c] + k * centre
            sums[0, c] += edge_sum
            sums[1, c] += squares[c] + centre * (total[c] + edge_sum)


@njit(cache=True, parallel=True)
def gather_reduce(
    projected: Array, neighbours: Array, top: Array, argmax: Array, differences: Array, sums: Array
) -> None:
    for b in prange(len(top)):
        _gather_reduce(projected[b], neighbours[b], top[b], argmax[b], differences[b], sums[b])


@njit(cache=True)
def _gather_reduce_backward(
    projected: Array, neighbours: Array, argmax: Array, differences: Array, grad_top: Array, line: Array, grad: Array
) -> None:
    points, channels = grad_top.shape
    k = grad.dtype.type(neighbours.shape[1])
    offset, slope, mean = line[0], line[1], line[2]
    in_degree = np.zeros(points, grad.dtype)
    for i in range(points):
        for slot in range(neighbours.shape[1]):
            in_degree[neighbours[i, slot]] += 1

    # P is measured from the first point's, so that its two terms below do not cancel.
    for i in range(points):
        for c in range(channels):
            edge_sum = differences[i, c] + k * (projected[i, channels + c] - mean[c])
            grad[i, channels + c] = grad_top[i, c] + k * offset[c] + slope[c] * edge_sum
        for c in range(channels):
            grad[i, c] = in_degree[i] * slope[c] * (projected[i, c] - projected[0, c]) - grad[i, channels + c]

    shared = np.empty(channels, grad.dtype)
    for i in range(points):
        for c in range(channels):
            rest = (projected[i, channels + c] - mean[c]) - (projected[i, c] - projected[0, c])
            shared[c] = offset[c] + slope[c] * rest
        for slot in range(neighbours.shape[1]):
            j = np.uint64(neighbours[i, slot])
            for c in range(channels):
                grad[j, c] += shared[c]
        for c in range(channels):
            grad[np.uint64(neighbours[i, np.uint64(argmax[i, c])]), c] += grad_top[i, c]


@njit(cache=True, parallel=True)
def gather_reduce_backward(
    projected: Array, neighbours: Array, argmax: Array, differences: Array, grad_top: Array, line: Array, grad: Array
) -> None:
    for b in prange(len(grad)):
        _gather_reduce_backward(projected[b], neighbours[b], argmax[b], differences[b], grad_top[b], line, grad[b])


@njit(cache=True, parallel=True)
def activate(values: Array, scale: Array, shift: Array, slope: float, out: Array) -> None:
    leak = values.dtype.type(slope)
    for i in prange(len(values)):
        for c in range(values.shape[1]):
            value = values[i, c] * scale[c] + shift[c]
            out[i, c] = value if value > 0 else leak * value


@njit(cache=True, parallel=True)
def activate_backward(
    grad: Array,
    values: Array,
    scale: Array,
    shift: Array,
    slope: float,
    rows_per_task: int,
    grad_values: Array,
    sums: Array,
) -> None:
    leak = values.dtype.type(slope)
    for task in prange(len(sums)):
        first = int(np.int64(task)) * rows_per_task
        for i in range(first, min(first + rows_per_task, len(values))):
            for c in range(values.shape[1]):
                passed = grad[i, c] if values[i, c] * scale[c] + shift[c] > 0 else leak * grad[i, c]
                grad_values[i, c] = passed * scale[c]
                sums[task, 0, c] += passed * values[i, c]
                sums[task, 1, c] += passed
