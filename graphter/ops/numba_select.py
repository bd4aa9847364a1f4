"""The k smallest of each row of distances, with vector compares in place of a heap.

A row is dealt into a few more than k groups. The k-th smallest of the groups' minima bounds the k-th
distance from above, and so closely that little more than k candidates pass it and need ranking.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, prange, types
from numba.extending import intrinsic
from numpy.typing import NDArray

Array = NDArray[Any]

LANES = 32
_ROWS_PER_TASK = 64


def _lanes_at(context: Any, builder: Any, array_type: Any, array: Any, start: Any) -> Any:
    """A pointer to `array[start : start + LANES]` as one vector."""
    data = context.make_array(array_type)(context, builder, array).data
    vector = ir.VectorType(context.get_data_type(array_type.dtype), LANES)
    return builder.bitcast(builder.gep(data, [start]), vector.as_pointer())


@intrinsic
def _keep_smaller(_typing: Any, minima: Any, at: Any, values: Any, start: Any) -> Any:
    """Lower each of `minima[at : at + LANES]` to the matching one of `values[start : start + LANES]`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target = _lanes_at(context, builder, signature.args[0], *arguments[:2])
        old = builder.load(target, align=1)
        new = builder.load(_lanes_at(context, builder, signature.args[2], *arguments[2:]), align=1)
        builder.store(builder.select(builder.fcmp_ordered("<", new, old), new, old), target, align=1)

    return types.void(minima, types.intp, values, types.intp), generate


@intrinsic
def _lanes_below(_typing: Any, values: Any, start: Any, bound: Any) -> Any:
    """A bit for each of `values[start : start + LANES]`, set where the value is below `bound`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array, first, limit = arguments
        loaded = builder.load(_lanes_at(context, builder, signature.args[0], array, first), align=1)
        limits = builder.insert_element(loaded.type(ir.Undefined), limit, ir.IntType(32)(0))
        limits = builder.shuffle_vector(limits, limits, ir.VectorType(ir.IntType(32), LANES)(None))
        bits = builder.bitcast(builder.fcmp_ordered("<", loaded, limits), ir.IntType(LANES))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(values, types.intp, values.dtype), generate


@intrinsic
def _count_bits(_typing: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda _context, builder, _signature, given: builder.ctpop(given[0])


@intrinsic
def _lowest_bit(_typing: Any, bits: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(1))

    return types.int64(types.int64), generate


@njit(inline="always")
def _kth_smallest(values: Array, count: int, k: int) -> Any:
    """Among the first `count` values. Those after them, to the next multiple of LANES, must be infinite."""
    highest = 0  # the count of smaller values in the upper half, the position in the lower
    for position in range(count):
        value = values[position]
        below = _count_bits(_lanes_below(values, 0, value))
        start = LANES
        while start < count:
            below += _count_bits(_lanes_below(values, start, value))
            start += LANES
        highest = max(highest, (below << 32 | position) & ((below - k) >> 63))  # no branch to mispredict
    return values[highest & 0xFFFFFFFF]


@njit(cache=True)
def _select_rows(gram: Array, half_norms: Array, first_own: int, out: Array) -> None:
    points, k = gram.shape[1], out.shape[1]
    infinity = gram.dtype.type(np.inf)
    groups = -(-(k + k // 2) // LANES) * LANES
    padded = -(-points // groups) * groups
    distances = np.full(padded, infinity, gram.dtype)
    minima = np.empty(groups, gram.dtype)
    candidates = np.empty(padded + LANES, gram.dtype)
    columns = np.empty(padded, np.int32)
    for row in range(len(gram)):
        for column in range(points):
            distance = half_norms[column] - gram[row, column]
            distances[column] = distance if distance > -infinity else infinity  # NaN ranks last
        distances[first_own + row] = -infinity

        for group in range(groups):
            minima[group] = distances[group]
        for group in range(0, groups, LANES):
            for start in range(groups + group, padded, groups):
                _keep_smaller(minima, group, distances, start)
        bound = _kth_smallest(minima, groups, k)

        count = 0
        for start in range(0, padded, LANES):
            bits = _lanes_below(distances, start, bound)
            while bits:
                column = start + _lowest_bit(bits)
                candidates[np.uint64(count)] = distances[np.uint64(column)]
                columns[np.uint64(count)] = column
                count += 1
                bits &= bits - 1
        if count > k:
            for lane in range(LANES):
                candidates[np.uint64(count + lane)] = infinity
            bound = _kth_smallest(candidates, count, k + 1)

        taken = 0
        for position in range(count):
            columns[np.uint64(taken)] = columns[position]
            taken += candidates[position] < bound
        column = 0
        while taken < k:  # the rest lie exactly on the bound
            columns[np.uint64(taken)] = column
            taken += distances[np.uint64(column)] == bound
            column += 1
        for slot in range(k):
            out[row, slot] = columns[slot]


@njit(cache=True, parallel=True)
def select_nearest(gram: Array, half_norms: Array, first_row: int, out: Array) -> None:
    clouds, rows, _ = gram.shape
    tasks = -(-rows // _ROWS_PER_TASK)
    for task in prange(clouds * tasks):
        cloud = np.int64(task) // tasks
        first = np.int64(task) % tasks * _ROWS_PER_TASK
        last = first + _ROWS_PER_TASK
        _select_rows(gram[cloud, first:last], half_norms[cloud], first_row + first, out[cloud, first:last])
