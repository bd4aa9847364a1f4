"""Triton kernels for BatchNorm and LeakyReLU, with the arithmetic of `graphter.ops.statistics`."""

import triton
import triton.language as tl


@triton.jit
def wide(values):
    """Widen a value for arithmetic, since bfloat16 is only a way to store values."""
    return values if values.dtype == tl.float64 else values.to(tl.float32)


@triton.jit
def store_sums(target, total, squares, centre, count, channels, mask):
    """Moments in float64, from those of `count` values (rows, C) that had `centre` taken off."""
    total, squares = tl.sum(total, 0, keep_dims=True).to(tl.float64), tl.sum(squares, 0, keep_dims=True).to(tl.float64)
    centre = centre.to(tl.float64)
    tl.store(target, total + count * centre, mask)
    tl.store(target + channels, squares + centre * (2 * total + count * centre), mask)


@triton.jit
def gradient_line(sums, grad_sums, part, count, columns, channels, dtype: tl.constexpr):
    sums += part * 2 * channels
    grad_sums += part * 2 * channels
    mask = columns < channels
    slope = 2 * tl.load(grad_sums + channels + columns, mask, 0.0)
    mean = (tl.load(sums + columns, mask, 0.0) / count).to(dtype)
    return (tl.load(grad_sums + columns, mask, 0.0) + slope * mean).to(dtype), slope.to(dtype), mean


@triton.jit
def _tile(tile, count, channels, ROWS: tl.constexpr, CHANNELS: tl.constexpr):
    """Return a tile's rows among all parts', its channels and its mask. The grid's third axis is the part."""
    rows = (tile.to(tl.int64) * ROWS + tl.arange(0, ROWS))[:, None]
    columns = (tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS))[None, :]
    return tl.program_id(2).to(tl.int64) * count + rows, columns, (rows < count) & (columns < channels)


@triton.jit
def _own_sums(partial_sums, columns, channels):
    """Return this program's place in (parts, programs, 2, C)."""
    return partial_sums + (tl.program_id(2) * tl.num_programs(0) + tl.program_id(0)) * 2 * channels + columns


@triton.jit(do_not_specialize=["count"])
def moments(values, partial_sums, count, channels, ROWS: tl.constexpr, CHANNELS: tl.constexpr, TILES: tl.constexpr):
    first = tl.program_id(0) * TILES
    _, columns, _ = _tile(first, count, channels, ROWS, CHANNELS)
    centre = wide(tl.load(values + tl.program_id(2).to(tl.int64) * count * channels + columns, columns < channels, 0.0))
    total = tl.zeros((ROWS, CHANNELS), centre.dtype)
    squares = tl.zeros((ROWS, CHANNELS), centre.dtype)
    for tile in tl.static_range(TILES):
        rows, _, mask = _tile(first + tile, count, channels, ROWS, CHANNELS)
        centred = tl.where(mask, wide(tl.load(values + rows * channels + columns, mask)) - centre, 0.0)
        total += centred
        squares += centred * centred
    taken = tl.minimum(count - first * ROWS, TILES * ROWS)
    store_sums(_own_sums(partial_sums, columns, channels), total, squares, centre, taken, channels, columns < channels)


@triton.jit(do_not_specialize=["count"])
def moments_backward(values, sums, grad_sums, grad, count, channels, ROWS: tl.constexpr, CHANNELS: tl.constexpr):
    rows, columns, mask = _tile(tl.program_id(0), count, channels, ROWS, CHANNELS)
    own = wide(tl.load(values + rows * channels + columns, mask))
    offset, slope, mean = gradient_line(sums, grad_sums, tl.program_id(2), count, columns, channels, own.dtype)
    tl.store(grad + rows * channels + columns, offset + slope * (own - mean), mask)


@triton.jit
def _statistics(totals, signs, columns, channels, EPS: tl.constexpr, SIGNED: tl.constexpr):
    mask = columns < channels
    sign = tl.load(signs + columns, mask, 1.0).to(tl.float64) if SIGNED else tl.full(columns.shape, 1, tl.float64)
    count = tl.load(totals + 2 * channels + columns, mask, 1.0)
    mean = tl.load(totals + columns, mask, 0.0) * sign / count
    variance = tl.load(totals + channels + columns, mask, 0.0) / count - mean * mean
    variance = tl.where(variance < 0, 0.0, variance)
    return sign, count, mean, variance, 1 / tl.sqrt(variance + tl.full((), EPS, tl.float64))


@triton.jit(do_not_specialize=["groups"])
def batch_affine(
    totals, signs, weight, bias, running_mean, running_var, seen, scale, shift, groups, channels,
    MOMENTUM: tl.constexpr, EPS: tl.constexpr, SIGNED: tl.constexpr, CHANNELS: tl.constexpr,
):  # fmt: skip
    """One program does it all, since it also counts the batch."""
    columns = tl.arange(0, CHANNELS)
    mask = columns < channels
    counts = tl.zeros((CHANNELS,), tl.float64)
    means = tl.zeros((CHANNELS,), tl.float64)
    variances = tl.zeros((CHANNELS,), tl.float64)
    for group in range(groups):
        own = totals + group * 3 * channels
        sign, count, mean, variance, inverse = _statistics(own, signs, columns, channels, EPS, SIGNED)
        factor = tl.load(weight + columns, mask) * inverse
        tl.store(scale + group * channels + columns, factor * sign, mask)
        tl.store(shift + group * channels + columns, tl.load(bias + columns, mask) - mean * factor, mask)
        counts += count
        means += count * mean
        variances += count * variance * count / tl.maximum(count - 1, 1.0)
    batches = tl.atomic_add(seen, 1) + 1
    momentum = 1 / batches.to(tl.float64) if MOMENTUM is None else tl.full((), MOMENTUM, tl.float64)
    old_mean, old_variance = tl.load(running_mean + columns, mask), tl.load(running_var + columns, mask)
    tl.debug_barrier()  # with few channels several threads hold each one, and all must read before one writes
    tl.store(running_mean + columns, old_mean + momentum * (means / counts - old_mean), mask)
    tl.store(running_var + columns, old_variance + momentum * (variances / counts - old_variance), mask)


@triton.jit(do_not_specialize=["groups"])
def batch_affine_backward(
    totals, signs, weight, grad_scale, grad_shift, grad_totals, grad_weight, grad_bias, groups, channels,
    EPS: tl.constexpr, SIGNED: tl.constexpr, CHANNELS: tl.constexpr,
):  # fmt: skip
    columns = tl.arange(0, CHANNELS)
    mask = columns < channels
    of_weight = tl.zeros((CHANNELS,), tl.float64)
    of_bias = tl.zeros((CHANNELS,), tl.float64)
    for group in range(groups):
        own = totals + group * 3 * channels
        sign, count, mean, _, inverse = _statistics(own, signs, columns, channels, EPS, SIGNED)
        factor = tl.load(weight + columns, mask) * inverse
        of_shift = tl.load(grad_shift + group * channels + columns, mask)
        of_factor = tl.load(grad_scale + group * channels + columns, mask) * sign - mean * of_shift
        of_variance = -of_factor * factor * inverse * inverse / 2
        of_weight += of_factor * inverse
        of_bias += of_shift.to(tl.float64)
        target = grad_totals + group * 3 * channels + columns
        tl.store(target, (-factor * of_shift - 2 * mean * of_variance) * sign / count, mask)
        tl.store(target + channels, of_variance / count, mask)
        tl.store(target + 2 * channels, 0.0, mask)
    tl.store(grad_weight + columns, of_weight, mask)
    tl.store(grad_bias + columns, of_bias, mask)


@triton.jit(do_not_specialize=["count"])
def activate(
    values, scale, shift, out, count, channels, SLOPE: tl.constexpr, ROWS: tl.constexpr, CHANNELS: tl.constexpr
):  # fmt: skip
    rows, columns, mask = _tile(tl.program_id(0), count, channels, ROWS, CHANNELS)
    own = wide(tl.load(values + rows * channels + columns, mask))
    place = tl.program_id(2) * channels + columns
    own = own * tl.load(scale + place, columns < channels) + tl.load(shift + place, columns < channels)
    tl.store(out + rows * channels + columns, tl.where(own > 0, own, own * tl.full((), SLOPE, own.dtype)), mask)


@triton.jit(do_not_specialize=["count"])
def activate_backward(
    grad, values, scale, shift, grad_values, partial_sums, count, channels, grad_stride,
    SLOPE: tl.constexpr, ROWS: tl.constexpr, CHANNELS: tl.constexpr, TILES: tl.constexpr,
):  # fmt: skip
    first = tl.program_id(0) * TILES
    _, columns, _ = _tile(first, count, channels, ROWS, CHANNELS)
    place = tl.program_id(2) * channels + columns
    factor, term = tl.load(scale + place, columns < channels), tl.load(shift + place, columns < channels)
    of_scale = tl.zeros((ROWS, CHANNELS), factor.dtype)
    of_shift = tl.zeros((ROWS, CHANNELS), factor.dtype)
    for tile in tl.static_range(TILES):
        rows, _, mask = _tile(first + tile, count, channels, ROWS, CHANNELS)
        own = wide(tl.load(values + rows * channels + columns, mask, 0.0))
        incoming = wide(tl.load(grad + rows * grad_stride + columns, mask, 0.0))
        incoming = tl.where(own * factor + term > 0, incoming, incoming * tl.full((), SLOPE, own.dtype))
        of_scale += incoming * own
        of_shift += incoming
        tl.store(grad_values + rows * channels + columns, incoming * factor, mask)
    target = _own_sums(partial_sums, columns, channels)
    tl.store(target, tl.sum(of_scale, 0, keep_dims=True), columns < channels)
    tl.store(target + channels, tl.sum(of_shift, 0, keep_dims=True), columns < channels)
