"""Matrix products on a CPU, a tile of the result at a time, with the tile in registers (Goto and van de Geijn, 2008).

kNN uses the tiles directly. Whole products replace torch's only where its BLAS leaves the widest vectors unused.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import prange, types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from graphter.ops.cpu import lanes
from graphter.ops.cpu.lanes import LANES, Array, aligned, copy_transposed, load_padded, prefetch, rounded_up, store
from graphter.runtime.compilation import kernel

_, _PROCESSOR, _FEATURES = cpu_target.target_context.codegen().magic_tuple()
_HAS_AVX512 = "+avx512f" in _FEATURES
BEATS_BLAS = _HAS_AVX512 and _PROCESSOR.startswith("znver")  # MKL keeps AVX-512 for Intel's processors

# A tile fills half of the registers.
ROWS, COLUMNS = (8, 2 * LANES) if _HAS_AVX512 else (4, LANES)
_PACKED_VALUES = 1 << 17  # of the right factor at once: they stay in the second cache
_DEPTH = 1024
_DEPTH_WHEN_TRANSPOSED = 256
_AHEAD = 8  # rows


@intrinsic
def _multiply_tile(_typing: Any, left: Any, row: Any, panels: Any, panel: Any, out: Any, add: Any) -> Any:
    """One tile of `left @ panels[panel]`, written or added to its place in `out`, as far as `out` reaches."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        index = context.get_value_type(types.intp)
        element = context.get_data_type(out.dtype)
        vector = ir.VectorType(element, LANES)
        first_row, number, adds = arguments[1::2]
        kinds = signature.args[::2]
        arrays = [context.make_array(kind)(context, builder, arguments[2 * at]) for at, kind in enumerate(kinds)]

        def address(which: int, *position: Any) -> Any:
            return cgutils.get_item_pointer(context, builder, kinds[which], arrays[which], position)

        height, width = cgutils.unpack_tuple(builder, arrays[2].shape)
        last = builder.sub(height, index(1))
        rows = [builder.add(first_row, index(offset)) for offset in range(ROWS)]
        rows = [builder.select(builder.icmp_signed("<", each, last), each, last) for each in rows]  # repeat the last
        offsets = [index(offset) for offset in range(0, COLUMNS, LANES)]
        sums = [[cgutils.alloca_once_value(builder, vector(None)) for _ in offsets] for _ in rows]
        columns = [builder.add(builder.mul(number, index(COLUMNS)), offset) for offset in offsets]
        cells = [
            (address(2, each, column), builder.sub(width, column), total)
            for each, row_sums in zip(rows, sums, strict=True)
            for column, total in zip(columns, row_sums, strict=True)
        ]
        for target, _, _ in cells:
            lanes.emit_prefetch(builder, target)

        with cgutils.for_range(builder, cgutils.unpack_tuple(builder, arrays[0].shape)[1]) as loop:
            right = [lanes.emit_load(builder, address(1, number, loop.index, at), element) for at in offsets]
            for each, row_sums in zip(rows, sums, strict=True):
                factor = lanes.emit_spread(builder, builder.load(address(0, each, loop.index)))
                for values, total in zip(right, row_sums, strict=True):
                    term = builder.fmul(factor, values, flags=["contract"])
                    builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)

        with builder.if_then(adds):
            for target, room, total in cells:
                builder.store(builder.fadd(builder.load(total), lanes.emit_load(builder, target, element, room)), total)
        for target, room, total in cells:
            lanes.emit_store(builder, target, builder.load(total), room)

    return types.void(left, types.intp, panels, types.intp, out, types.boolean), generate


@kernel()
def multiply_packed(left: Array, panels: Array, out: Array, add: bool) -> None:
    """Compute `left @ right` for a `right` that `pack` has laid out. The rows of `out` must be contiguous."""
    for row in range(0, len(out), ROWS):
        for panel in range(len(panels)):
            _multiply_tile(left, row, panels, panel, out, add)


@kernel()
def pack(matrix: Array, memory: Array) -> Array:
    """Lay `matrix` out as contiguous panels (panels, depth, COLUMNS) at the start of `memory`, filled up with zeros.

    Its rows or its columns must be contiguous.
    """
    depth, width = matrix.shape
    padded = rounded_up(width, COLUMNS)
    panels = memory[: depth * padded].reshape(padded // COLUMNS, depth, COLUMNS)
    if matrix.strides[1] == matrix.itemsize:
        for row in range(depth):
            for column in range(0, padded, LANES):
                prefetch(matrix, (row + _AHEAD, column))
                store(panels, (column // COLUMNS, row, column % COLUMNS), load_padded(matrix, (row, column)))
    else:
        if padded > width:
            panels[-1] = 0
        flipped = matrix.T
        whole_rows, whole_columns = depth // LANES * LANES, width // LANES * LANES
        for column in range(0, whole_columns, LANES):
            for row in range(0, whole_rows, LANES):
                copy_transposed(flipped, (column, row), panels, (column // COLUMNS, row, column % COLUMNS))
        for column in range(width):
            for row in range(whole_rows if column < whole_columns else 0, depth):
                panels[column // COLUMNS, row, column % COLUMNS] = flipped[column, row]
    return panels


@kernel()
def _multiply(left: Array, right: Array, out: Array) -> None:
    height, (depth, width) = len(left), right.shape
    transposed = left.strides[1] != left.itemsize
    depth_step = min(depth, _DEPTH_WHEN_TRANSPOSED if transposed else _DEPTH)
    width_step = min(rounded_up(width, COLUMNS), _PACKED_VALUES // depth_step // COLUMNS * COLUMNS)
    right_memory, left_memory = aligned(depth_step * width_step, out), aligned(depth_step * COLUMNS, out)
    for start in range(0, depth, depth_step):
        part = left[:, start : start + depth_step]
        for column in range(0, width, width_step):
            panels = pack(right[start : start + depth_step, column : column + width_step], right_memory)
            block = out[:, column : column + width_step]
            if transposed:  # each step of a tile would fetch a line of its own from far away
                for row in range(0, height, COLUMNS):
                    strip = pack(part[row : row + COLUMNS].T, left_memory)[0].T
                    multiply_packed(strip, panels, block[row : row + COLUMNS], start > 0)
            else:
                multiply_packed(part, panels, block, start > 0)


@kernel(parallel=True)
def multiply(left: Array, right: Array, row_shares: int, out: Array) -> None:
    """Compute `left @ right` in shares of the depth, a task for each. `out` (shares, rows, columns) adds up to it."""
    depth_shares, rows, _ = out.shape
    for task in prange(depth_shares * row_shares):
        share, part = divmod(np.int64(task), row_shares)
        top, bottom = rows * part // row_shares, rows * (part + 1) // row_shares
        start, end = len(right) * share // depth_shares, len(right) * (share + 1) // depth_shares
        _multiply(left[top:bottom, start:end], right[start:end], out[share, top:bottom])
