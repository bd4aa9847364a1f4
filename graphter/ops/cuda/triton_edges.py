"""Triton kernels for gather-reduce and its gradient.

Both directions only gather, in a fixed order, so a step gives the same bits every time. A program works on a narrow
slab of one cloud's channels, which stays in its multiprocessor's cache.
"""

import triton
import triton.language as tl

from graphter.ops.cuda.triton_norm import gradient_line, store_sums, wide


@triton.jit
def _slab(parts, points, CHANNELS: tl.constexpr):
    """Return this program's cloud as its first row in the batch, its part of that cloud's tiles, and its channels."""
    first_row = (tl.program_id(0) // parts).to(tl.int64) * points
    return first_row, tl.program_id(0) % parts, (tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS))[None, :]


@triton.jit(do_not_specialize=["points", "k", "parts"])
def gather_reduce(
    projected, neighbours, top, argmax, differences, targets, partial_sums, points, channels, k, parts,
    ROWS: tl.constexpr, CHANNELS: tl.constexpr, UNROLL: tl.constexpr, TRAINING: tl.constexpr,
):  # fmt: skip
    """Find each point's largest edge.

    TRAINING keeps `Σ_j (P_j − P_i)` in `differences` and `R_i − P_i` in `targets`.
    """
    first_row, part, columns = _slab(parts, points, CHANNELS)
    wanted = columns < channels
    projected += first_row * 2 * channels
    neighbours += first_row * k
    centre = wide(tl.load(projected + channels + columns, wanted, 0.0))
    total = tl.zeros((ROWS, CHANNELS), centre.dtype)
    squares = tl.zeros((ROWS, CHANNELS), centre.dtype)
    taken = 0
    for first in range(part * ROWS, points, parts * ROWS):
        rows = (first + tl.arange(0, ROWS))[:, None]
        mask = (rows < points) & wanted
        rows = tl.minimum(rows, points - 1)
        source = wide(tl.load(projected + rows * 2 * channels + columns, wanted))
        largest = tl.full((ROWS, CHANNELS), -float("inf"), centre.dtype)
        where = tl.zeros((ROWS, CHANNELS), tl.int32)
        summed = tl.zeros((ROWS, CHANNELS), centre.dtype)
        squared = tl.zeros((ROWS, CHANNELS), centre.dtype)
        for slot in tl.range(k, loop_unroll_factor=UNROLL):
            others = tl.load(neighbours + rows * k + slot)
            difference = wide(tl.load(projected + others * 2 * channels + columns, wanted)) - source
            if TRAINING:
                where = tl.where(difference > largest, slot, where)
                summed += difference
                squared += difference * difference
            largest = tl.maximum(largest, difference, tl.PropagateNan.ALL)
        own = wide(tl.load(projected + (rows * 2 + 1) * channels + columns, wanted))
        here = (first_row + rows) * channels + columns
        tl.store(top + here, largest + own, mask)
        if TRAINING:
            tl.store(argmax + here, where, mask)
            tl.store(differences + here, summed, mask)
            tl.store(targets + here, own - source, mask)
            own -= centre
            total += tl.where(mask, summed + k * own, 0.0)
            squares += tl.where(mask, squared + own * (2 * summed + k * own), 0.0)
            taken += tl.minimum(points - first, ROWS)
    if TRAINING:
        target = partial_sums + tl.program_id(0) * 2 * channels + columns
        store_sums(target, total, squares, centre, taken * k, channels, wanted)


@triton.jit
def _edges(neighbours, count, points, k, EDGES: tl.constexpr):
    """Return a run of the batch's edges, and the rows that they chose."""
    edges = tl.program_id(0) * EDGES + tl.arange(0, EDGES)
    inside = edges < count
    return edges, inside, edges // (points * k) * points + tl.load(neighbours + edges, inside, 0)


@triton.jit(do_not_specialize=["count", "points", "k"])
def count_choosers(neighbours, degrees, arrivals, count, points, k, EDGES: tl.constexpr):
    edges, inside, chosen = _edges(neighbours, count, points, k, EDGES)
    tl.store(arrivals + edges, tl.atomic_add(degrees + chosen, 1, inside, sem="relaxed"), inside)


@triton.jit(do_not_specialize=["count", "points", "k"])
def list_choosers(neighbours, ends, arrivals, lists, count, points, k, EDGES: tl.constexpr):
    """List for each row the edges that chose it, in the accidental order in which they were counted."""
    edges, inside, chosen = _edges(neighbours, count, points, k, EDGES)
    tl.store(lists + tl.load(ends + chosen, inside) - 1 - tl.load(arrivals + edges, inside), edges, inside)


@triton.jit(do_not_specialize=["count", "points", "k"])
def sort_choosers(
    neighbours, degrees, ends, lists, choosers, count, points, k, EDGES: tl.constexpr, SLOTS: tl.constexpr
):  # fmt: skip
    """Put those lists in a fixed order, with each edge written as `point·SLOTS + slot`."""
    places = tl.program_id(0) * EDGES + tl.arange(0, EDGES)
    inside = places < count
    edges = tl.load(lists + places, inside, 0)
    chosen = edges // (points * k) * points + tl.load(neighbours + edges)
    degree = tl.load(degrees + chosen, inside, 0)
    start = tl.load(ends + chosen) - degree
    rank = tl.zeros((EDGES,), tl.int32)
    for first in range(0, tl.max(degree), 8):
        for step in tl.static_range(8):
            rank += (tl.load(lists + start + first + step, first + step < degree, count) < edges).to(tl.int32)
    tl.store(choosers + start + rank, edges // k % points * SLOTS + edges % k, inside)


@triton.jit(do_not_specialize=["count", "part_rows", "points", "k", "parts"])
def gather_reduce_backward(
    projected, argmax, differences, targets, sums, grad_top, grad_sums, order, degrees, ends, choosers, grad,
    count, part_rows, points, channels, k, parts,
    ROWS: tl.constexpr, CHANNELS: tl.constexpr, UNROLL: tl.constexpr, SLOTS: tl.constexpr,
):  # fmt: skip
    """Differentiate `gather_reduce`. `order` lists points by falling degree, so that a tile's rows finish together."""
    first_row, part, columns = _slab(parts, points, CHANNELS)
    wanted = columns < channels
    dtype: tl.constexpr = tl.float64 if grad.dtype.element_ty == tl.float64 else tl.float32
    offset, slope, mean = gradient_line(sums, grad_sums, first_row // part_rows, count, columns, channels, dtype)
    projected += first_row * 2 * channels
    grad += first_row * 2 * channels
    argmax += first_row * channels
    differences += first_row * channels
    targets += first_row * channels
    grad_top += first_row * channels
    for first in range(part * ROWS, points, parts * ROWS):
        places = (first + tl.arange(0, ROWS))[:, None]
        rows = tl.load(order + first_row + tl.minimum(places, points - 1)).to(tl.int32)
        degree = tl.load(degrees + first_row + rows)
        start = tl.load(ends + first_row + rows) - degree
        source = wide(tl.load(projected + rows * 2 * channels + columns, wanted)) - mean
        flow = tl.zeros((ROWS, CHANNELS), dtype)
        for step in range(0, tl.max(degree), UNROLL):
            for more in tl.static_range(UNROLL):
                live = (step + more < degree) & wanted
                edge = tl.load(choosers + start + step + more, step + more < degree, 0)
                there = edge // SLOTS * channels + columns
                value = source + wide(tl.load(targets + there, live))
                won = tl.load(argmax + there, live).to(tl.int32) == edge % SLOTS
                incoming = wide(tl.load(grad_top + there, live))
                flow += tl.where(live, slope * value + tl.where(won, incoming, 0.0), 0.0)
        here = rows * channels + columns
        own = wide(tl.load(projected + (rows * 2 + 1) * channels + columns, wanted)) - mean
        of_own = wide(tl.load(grad_top + here, wanted)) + k * offset
        of_own += slope * (wide(tl.load(differences + here, wanted)) + k * own)
        mask = (places < points) & wanted
        tl.store(grad + rows * 2 * channels + columns, flow + degree * offset - of_own, mask)
        tl.store(grad + (rows * 2 + 1) * channels + columns, of_own, mask)
