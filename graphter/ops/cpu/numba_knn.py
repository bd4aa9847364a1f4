"""Nearest neighbours on a CPU: a strip of the Gram matrix at a time, and its rows' k smallest by vector compares.

A row is dealt into a few more than k groups. The k-th smallest of the groups' minima bounds the k-th
distance from above, and so closely that little more than k candidates pass it and need ranking.
"""

from typing import Any

import numpy as np
from numba import njit, prange

from graphter.ops.cpu.lanes import (
    LANES,
    Array,
    aligned,
    as_bits,
    copy_transposed,
    count_bits,
    largest,
    load,
    lowest_bit,
    rounded_up,
    spread,
    store,
    where,
)
from graphter.ops.cpu.numba_products import COLUMNS, multiply_packed, pack
from graphter.runtime.compilation import kernel

_PAIR, _WORD = 2 * LANES, 4 * LANES
_BITS_AT_ONCE, _MAX_HALVINGS = 4, 20
# The Gram matrix is symmetric. Keeping one cloud's halves the products, which pays if they are long and it is small.
_MIRROR_MIN_CHANNELS, _MIRROR_MAX_POINTS = 32, 2048


@njit(inline="always")
def _kth_smallest(values: Array, count: int, k: int) -> Any:
    """Among the first `count` values. Those after them, to the next multiple of two vectors, must be infinite."""
    zero, one, limit = spread(0, values), spread(1, values), spread(k, values)
    found = spread(-np.inf, values)
    for start in range(0, count, _PAIR):
        left, right = load(values, (start,)), load(values, (start + LANES,))
        below_left = below_right = zero
        for position in range(count):
            value = spread(values[np.uint64(position)], values)
            below_left = where(value < left, below_left + one, below_left)
            below_right = where(value < right, below_right + one, below_right)
        found = where(below_left < limit, where(found < left, left, found), found)
        found = where(below_right < limit, where(found < right, right, found), found)
    return largest(found)


@kernel()
def _bisected(values: Array, count: int, k: int) -> Any:
    """Return a bound that exactly k of the first `count` values are below, or NaN if ties or outliers hide it.

    The values after them, to the next multiple of two vectors, must be infinite.
    """
    infinity, lowest = spread(np.inf, values), spread(-np.inf, values)
    highs = negated_lows = lowest
    for start in range(0, count, LANES):
        part = load(values, (start,))
        high, negated = where(part < infinity, part, lowest), where(lowest < part, spread(0, values) - part, lowest)
        highs, negated_lows = where(highs < high, high, highs), where(negated_lows < negated, negated, negated_lows)
    low, top = -largest(negated_lows), largest(highs)
    for _ in range(_MAX_HALVINGS):
        middle, below = spread((low + top) / 2, values), 0
        for start in range(0, count, _PAIR):
            left, right = load(values, (start,)) < middle, load(values, (start + LANES,)) < middle
            below += count_bits(as_bits(left) | as_bits(right) << LANES)
        bound = largest(middle)
        if below == k:
            return bound
        low, top = (bound, top) if below < k else (low, bound)
    return largest(infinity - infinity)


@njit(inline="always")
def _bound(values: Array, count: int, k: int, rank: int) -> Any:
    """Return a bound with k values below it, or else the `rank`-th smallest, which takes count² compares."""
    bound = _bisected(values, count, k) if count > _PAIR else largest(spread(np.nan, values))
    return _kth_smallest(values, count, rank) if np.isnan(bound) else bound


@njit(inline="always")
def _columns_below(distances: Array, bound: Any, columns: Array) -> int:
    """List them in `columns`, which gets a few stray entries after them, and return how many they are."""
    limit, count = spread(bound, distances), 0
    for start in range(0, len(distances), _WORD):
        bits = 0
        for offset in range(0, _WORD, LANES):
            bits |= as_bits(load(distances, (start + offset,)) < limit) << offset
        end = count + count_bits(bits)
        while True:  # a branch for each bit could not be predicted
            for step in range(_BITS_AT_ONCE):
                columns[np.uint64(count + step)] = start + lowest_bit(bits)
                bits &= bits - 1
            count += _BITS_AT_ONCE
            if not bits:
                break
        count = end
    return count


@kernel()
def _select(gram: Array, half_norms: Array, first_own: int, scratch: Array, columns: Array, out: Array) -> None:
    """Fill each row of `out` with the columns that minimise `half_norms − gram`, its own among them."""
    k, padded = out.shape[1], len(half_norms)
    groups = rounded_up(k + k // 2, _PAIR)
    distances, minima, candidates = scratch[:padded], scratch[padded : padded + groups], scratch[padded + groups :]
    infinity, lowest = spread(np.inf, gram), spread(-np.inf, gram)
    for row in range(len(out)):
        for group in range(0, groups, LANES):
            smallest = infinity
            for column in range(group, padded, groups):
                distance = load(half_norms, (column,)) - load(gram, (row, column))
                distance = where(lowest < distance, distance, infinity)  # NaN ranks last
                store(distances, (column,), distance)
                smallest = where(distance < smallest, distance, smallest)
            store(minima, (group,), smallest)
        own = np.uint32(first_own + row)
        distances[own] = minima[own % np.uint32(groups)] = -np.inf
        bound = _bound(minima, groups, k, k)

        count = _columns_below(distances, bound, columns)
        if count > k:
            for position in range(count):
                candidates[np.uint64(position)] = distances[columns[np.uint64(position)]]
            store(candidates, (count,), infinity)
            store(candidates, (count + LANES,), infinity)
            bound = _bound(candidates, count, k, k + 1)
            taken = 0
            for position in range(count):
                columns[np.uint64(taken)] = columns[np.uint64(position)]
                taken += candidates[np.uint64(position)] < bound
            count = taken
        start = 0
        while count < k:  # the rest lie exactly on the bound
            bits = as_bits(load(distances, (start,)) == spread(bound, distances))
            while bits and count < k:
                columns[np.uint64(count)] = start + lowest_bit(bits)
                bits &= bits - 1
                count += 1
            start += LANES
        for slot in range(k):
            out[row, slot] = columns[slot]


@kernel()
def _centre(panels: Array, points: int, half_norms: Array) -> None:
    """Far from the origin, |a|² − 2ab + |b|² is all rounding. Places past the last point are infinitely far."""
    channels = panels.shape[1]
    totals = np.zeros((channels, COLUMNS), panels.dtype)
    for panel in range(len(panels)):
        for channel in range(channels):
            for lane in range(0, COLUMNS, LANES):
                store(totals, (channel, lane), load(totals, (channel, lane)) + load(panels, (panel, channel, lane)))
    for channel in range(channels):
        for lane in range(1, COLUMNS):
            totals[channel, 0] += totals[channel, lane]
        totals[channel, 0] /= points
    for panel in range(len(panels)):
        for lane in range(0, COLUMNS, LANES):
            squares = spread(0, panels)
            for channel in range(channels):
                centred = load(panels, (panel, channel, lane)) - spread(totals[channel, 0], panels)
                store(panels, (panel, channel, lane), centred)
                squares += centred * centred
            store(half_norms, (panel * COLUMNS + lane,), squares * spread(0.5, panels))
    half_norms[points:] = np.inf


@kernel()
def _nearest(clouds: Array, share: int, shares: int, out: Array) -> None:
    """Find the neighbours for every `shares`-th strip of each cloud's points."""
    _, points, channels = clouds.shape
    padded = rounded_up(points, _WORD)
    mirrors = shares == 1 and channels >= _MIRROR_MIN_CHANNELS and points <= _MIRROR_MAX_POINTS
    height, width = padded if mirrors else COLUMNS, padded + LANES  # rows a power of two apart evict each other
    gram = aligned(height * width, clouds).reshape(height, width)
    memory, half_norms = aligned(channels * padded, clouds), aligned(padded, clouds)
    scratch, columns = aligned(4 * padded + _WORD, clouds), np.empty(padded + _BITS_AT_ONCE, np.uint32)
    for cloud in range(len(clouds)):
        panels = pack(clouds[cloud].T, memory)
        _centre(panels, points, half_norms)
        for panel in range(share, len(panels), shares):
            top = panel * COLUMNS
            known = top if mirrors else 0
            strip = gram[known : known + COLUMNS]
            multiply_packed(panels[panel].T, panels[known // COLUMNS :], strip[:, known:], False)
            for column in range(0, known, LANES):
                for row in range(top, top + COLUMNS, LANES):
                    copy_transposed(gram, (column, row), gram, (row, column))
            _select(strip, half_norms, top, scratch, columns, out[cloud, top : top + COLUMNS])


@kernel(parallel=True)
def nearest(clouds: Array, threads: int, out: Array) -> None:
    groups = min(threads, len(clouds))
    shares = threads // groups
    for task in prange(groups * shares):
        group, share = divmod(np.int64(task), shares)
        first, end = len(clouds) * group // groups, len(clouds) * (group + 1) // groups
        _nearest(clouds[first:end], share, shares, out[first:end])
