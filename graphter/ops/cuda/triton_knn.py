"""Triton kernels for nearest neighbours. Distances exist only as one tile in registers."""

import triton
import triton.language as tl

_LENGTH = tl.constexpr(1024.0)  # long enough that the small half of a float16 pair is not subnormal


@triton.jit
def _centred(features, centres, rows, inside, first, points, channels, CHANNELS: tl.constexpr, SPLIT: tl.constexpr):
    columns = first + tl.arange(0, CHANNELS)[None, :]
    mask = inside & (columns < channels)
    values = tl.load(features + rows * channels + columns, mask, 0.0).to(tl.float32)
    if SPLIT:
        values -= tl.load(centres + rows // points * channels + columns, mask, 0.0)
    return values, columns


@triton.jit(do_not_specialize=["count", "points"])
def prepare(
    features, centres, halves, norms, scales, count, points, channels, padded,
    ROWS: tl.constexpr, CHANNELS: tl.constexpr, SPLIT: tl.constexpr,
):  # fmt: skip
    """Compute each point's squared norm, and with SPLIT the centred point as `scale·(large + small)` in float16.

    The pair holds 22 bits, so three products on the tensor cores give a Gram matrix as good as float32's.
    """
    rows = (tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS))[:, None]
    inside = rows < count
    norm = tl.zeros((ROWS, 1), tl.float32)
    for first in range(0, channels, CHANNELS):
        values, _ = _centred(features, centres, rows, inside, first, points, channels, CHANNELS, SPLIT)
        norm += tl.sum(values * values, 1, keep_dims=True)
    tl.store(norms + rows, norm, inside)
    if SPLIT:
        # A power of two, so that scaling rounds nothing.
        length = (tl.sqrt(tl.maximum(norm, 1e-36)).to(tl.int32, bitcast=True) & 0x7F800000).to(tl.float32, bitcast=True)
        tl.store(scales + rows, length / _LENGTH, inside)
        for first in range(0, padded, CHANNELS):
            values, columns = _centred(features, centres, rows, inside, first, points, channels, CHANNELS, SPLIT)
            values *= _LENGTH / length
            large = values.to(tl.float16)
            tl.store(halves + rows * 2 * padded + columns, large, inside)
            tl.store(halves + (rows * 2 + 1) * padded + columns, (values - large.to(tl.float32)).to(tl.float16), inside)


@triton.jit(do_not_specialize=["points", "k"])
def nearest(
    vectors, norms, scales, out, points, channels, k,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, CHANNELS: tl.constexpr, SLOTS: tl.constexpr, SPLIT: tl.constexpr,
):  # fmt: skip
    """Find the neighbours. Each row keeps its k best so far, and takes from a tile only what beats their worst.

    A key is a squared distance's bits, with the lowest few replaced by the key's position. Keys are therefore
    distinct, and one minimum gives both a value and its place.
    """
    LOW: tl.constexpr = (COLUMNS if COLUMNS > SLOTS else SLOTS) - 1
    HIGH: tl.constexpr = 0xFFFFFFFF - LOW
    tiles = tl.cdiv(points, ROWS)
    first_row = (tl.program_id(0) // tiles).to(tl.int64) * points
    stride = 2 * channels if SPLIT else channels
    vectors += first_row * stride
    norms += first_row
    scales += first_row
    rows = tl.program_id(0) % tiles * ROWS + tl.arange(0, ROWS)
    safe_rows = tl.minimum(rows, points - 1)
    row_norms = tl.load(norms + safe_rows)[:, None]
    row_scales = -2 * tl.load(scales + safe_rows)[:, None] if SPLIT else -2.0

    slots = tl.arange(0, SLOTS)[None, :]
    best = tl.where(slots < k, slots.to(tl.uint32) | HIGH, slots.to(tl.uint32)) + tl.zeros((ROWS, SLOTS), tl.uint32)
    found = tl.zeros((ROWS, SLOTS), tl.int32)
    for first in tl.range(0, points, COLUMNS, num_stages=1):
        places = tl.arange(0, COLUMNS)
        columns = first + places
        safe_columns = tl.minimum(columns, points - 1)
        gram = tl.zeros((ROWS, COLUMNS), tl.float32)
        for channel in range(0, channels, CHANNELS):
            part = channel + tl.arange(0, CHANNELS)
            left = vectors + safe_rows[:, None] * stride + part[None, :]
            right = vectors + safe_columns[None, :] * stride + part[:, None]
            large_left = tl.load(left, part[None, :] < channels, 0.0)
            large_right = tl.load(right, part[:, None] < channels, 0.0)
            if SPLIT:
                gram = tl.dot(tl.load(left + channels), large_right, gram)
                gram = tl.dot(large_left, tl.load(right + channels), gram)
            gram = tl.dot(large_left, large_right, gram)
        if SPLIT:
            gram *= tl.load(scales + safe_columns)[None, :]
        distances = gram * row_scales + row_norms + tl.load(norms + safe_columns)[None, :]
        # Only the point itself is at zero, and NaN becomes an ordinary distance.
        distances = tl.where(distances > 1e-37, distances, 1e-37)
        keys = tl.where(columns[None, :] == rows[:, None], 0, distances.to(tl.uint32, bitcast=True) << 1)
        keys = keys & HIGH | tl.where(columns < points, places.to(tl.uint32), places.to(tl.uint32) | HIGH)[None, :]

        worst = tl.max(best, 1, keep_dims=True)
        rounds = tl.minimum(tl.max(tl.sum((keys < (worst & HIGH)).to(tl.int32), 1)), k)
        floor = tl.zeros((ROWS, 1), tl.uint32)
        for _ in range(rounds):
            key = tl.min(keys - floor, 1, keep_dims=True) + floor  # keys below the floor wrap round, and lose
            floor = key + 1
            replaced = best == tl.where(key < (worst & HIGH), worst, HIGH - 1)
            best = tl.where(replaced, key & HIGH | worst & LOW, best)
            found = tl.where(replaced, first + (key & LOW).to(tl.int32), found)
            worst = tl.max(best, 1, keep_dims=True)
    tl.store(out + (first_row + rows[:, None]) * k + slots, found, (rows[:, None] < points) & (slots < k))
