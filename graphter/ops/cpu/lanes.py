"""SIMD vectors for numba, which on its own keeps no accumulator of a gather or a matrix product in registers.

`Lanes` have arithmetic and comparisons. LLVM maps them to whatever registers the processor has.
numba's cache watches only a kernel's own file: after a change here, delete `__pycache__`.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import NDArray

from graphter.runtime.compilation import kernel

Array = NDArray[Any]

LANES = 16
_CACHE_LINE = 64
_INT32 = ir.IntType(32)
_INDICES = ir.VectorType(_INT32, LANES)


class Lanes(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(manager.lookup(lanes.dtype).get_value_type(), LANES))


def _define(operation: Any, emit: Callable[[Any, Any, Any], Any], result: Any = None) -> None:
    @type_callable(operation)
    def typed(_context: Any) -> Any:
        return lambda left, right: (result or left) if isinstance(left, Lanes) and left == right else None

    lower_builtin(operation, Lanes, Lanes)(lambda _context, builder, _signature, given: emit(builder, *given))


for _operation in (operator.add, operator.iadd):
    _define(_operation, lambda builder, a, b: builder.fadd(a, b, flags=["contract"]))
_define(operator.sub, lambda builder, a, b: builder.fsub(a, b, flags=["contract"]))
_define(operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=["contract"]))
_define(operator.lt, lambda builder, a, b: builder.fcmp_ordered("<", a, b), Lanes(types.boolean))
_define(operator.eq, lambda builder, a, b: builder.fcmp_ordered("==", a, b), Lanes(types.boolean))


def emit_spread(builder: Any, value: Any) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, LANES)(ir.Undefined), value, _INT32(0))
    return builder.shuffle_vector(first, first, _INDICES(None))


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _suffix(vector: Any) -> str:
    return f"v{LANES}{vector.element.intrinsic_name}"


def _first_lanes(builder: Any, count: Any) -> Any:
    counts = emit_spread(builder, builder.trunc(count, _INT32))
    return builder.icmp_signed("<", _INDICES(list(range(LANES))), counts)


def emit_load(builder: Any, address: Any, element: Any, count: Any = None) -> Any:
    """Emit a load of one vector. With a `count`, the lanes from there on are not read, and are zero."""
    vector = ir.VectorType(element, LANES)
    pointer = builder.bitcast(address, vector.as_pointer())
    if count is None:
        return builder.load(pointer, align=1)
    loaded = cgutils.alloca_once(builder, vector)
    with _whole_or_part(builder, count) as (whole, part):
        with whole:
            builder.store(emit_load(builder, address, element), loaded)
        with part:
            name, mask = f"llvm.masked.load.{_suffix(vector)}.p0", _first_lanes(builder, count)
            builder.store(_call(builder, name, vector, pointer, _INT32(1), mask, vector(None)), loaded)
    return builder.load(loaded)


def emit_store(builder: Any, address: Any, value: Any, count: Any = None) -> None:
    """Emit a store of one vector. With a `count`, the lanes from there on are not written."""
    pointer = builder.bitcast(address, value.type.as_pointer())
    if count is None:
        builder.store(value, pointer, align=1)
        return
    with _whole_or_part(builder, count) as (whole, part):
        with whole:
            emit_store(builder, address, value)
        with part:
            name, mask = f"llvm.masked.store.{_suffix(value.type)}.p0", _first_lanes(builder, count)
            _call(builder, name, ir.VoidType(), value, pointer, _INT32(1), mask)


def _whole_or_part(builder: Any, count: Any) -> Any:
    """Masks are slow on most processors, so whole vectors go without."""
    return builder.if_else(builder.icmp_signed(">=", count, count.type(LANES)), likely=True)


def emit_prefetch(builder: Any, address: Any) -> None:
    pointer = builder.bitcast(address, cgutils.voidptr_t)
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, _INT32(0), _INT32(3), _INT32(1))


def _locate(context: Any, builder: Any, kinds: Any, arguments: Any) -> tuple[Any, Any]:
    """Return the address of `array[index]` for the first two arguments, and how many values its row has from there."""
    kind, index_kind = kinds[:2]
    array = context.make_array(kind)(context, builder, arguments[0])
    parts = zip(cgutils.unpack_tuple(builder, arguments[1]), index_kind, strict=True)
    index = [context.cast(builder, part, part_kind, types.intp) for part, part_kind in parts]
    row_length = cgutils.unpack_tuple(builder, array.shape)[-1]
    return cgutils.get_item_pointer(context, builder, kind, array, index), builder.sub(row_length, index[-1])


@intrinsic
def load(_typing: Any, array: Any, index: Any) -> Any:
    """Load the values from `array[index]` on. The last axis must be contiguous, and have that many left."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, _ = _locate(context, builder, signature.args, arguments)
        return emit_load(builder, address, context.get_data_type(array.dtype))

    return Lanes(array.dtype)(array, index), generate


@intrinsic
def load_padded(_typing: Any, array: Any, index: Any) -> Any:
    """Load a vector, with zeros past the end of the row."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, left = _locate(context, builder, signature.args, arguments)
        return emit_load(builder, address, context.get_data_type(array.dtype), left)

    return Lanes(array.dtype)(array, index), generate


@intrinsic
def store(_typing: Any, array: Any, index: Any, lanes: Any) -> Any:
    """Write from `array[index]` on. The last axis must be contiguous, and have room."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        emit_store(builder, _locate(context, builder, signature.args, arguments)[0], arguments[2])

    return (types.void(array, index, lanes), generate) if lanes.dtype == array.dtype else None


@intrinsic
def store_clipped(_typing: Any, array: Any, index: Any, lanes: Any) -> Any:
    """Store a vector, but not past the end of the row."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address, left = _locate(context, builder, signature.args, arguments)
        emit_store(builder, address, arguments[2], left)

    return (types.void(array, index, lanes), generate) if lanes.dtype == array.dtype else None


@intrinsic
def copy_transposed(_typing: Any, source: Any, corner: Any, target: Any, index: Any) -> Any:
    """Copy the square of LANES rows at `source[corner]` to `target[index]`, transposed. Both must hold all of it."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def rows(at: int) -> list[Any]:
            kind = signature.args[at]
            first, _ = _locate(context, builder, signature.args[at:], arguments[at:])
            step = cgutils.unpack_tuple(builder, context.make_array(kind)(context, builder, arguments[at]).strides)[-2]
            return [cgutils.pointer_add(builder, first, builder.mul(step, step.type(row))) for row in range(LANES)]

        half = LANES // 2
        zips = [[start + lane // 2 + lane % 2 * LANES for lane in range(LANES)] for start in (0, half)]
        vectors = [emit_load(builder, row, context.get_data_type(source.dtype)) for row in rows(0)]
        for _ in range(half.bit_length()):  # each perfect shuffle rotates the bits of (row, column) by one
            pairs = zip(vectors[:half], vectors[half:], strict=True)
            vectors = [builder.shuffle_vector(*pair, _INDICES(order)) for pair in pairs for order in zips]
        for row, vector in zip(rows(2), vectors, strict=True):
            emit_store(builder, row, vector)

    return types.void(source, corner, target, index), generate


@intrinsic
def prefetch(_typing: Any, array: Any, index: Any) -> Any:
    """Start to fetch `array[index]`, which need not exist."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        emit_prefetch(builder, _locate(context, builder, signature.args, arguments)[0])

    return types.void(array, index), generate


@intrinsic
def spread(_typing: Any, value: Any, like: Any) -> Any:
    """Put `value` in every lane, in the type of the array `like`."""

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return emit_spread(builder, context.cast(builder, arguments[0], value, like.dtype))

    return Lanes(like.dtype)(value, like), generate


@intrinsic
def converted(_typing: Any, lanes: Any, like: Any) -> Any:
    """Convert a vector to the type of the array `like`. Integers must not be negative."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if isinstance(lanes.dtype, types.Integer):
            convert = builder.uitofp
        elif isinstance(like.dtype, types.Integer):
            convert = builder.fptoui
        else:
            convert = builder.fpext if like.dtype.bitwidth > lanes.dtype.bitwidth else builder.fptrunc
        return convert(arguments[0], context.get_value_type(signature.return_type))

    return Lanes(like.dtype)(lanes, like), generate


@intrinsic
def where(_typing: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    return chosen(mask, chosen, otherwise), lambda _context, builder, _signature, given: builder.select(*given)


@intrinsic
def largest(_typing: Any, lanes: Any) -> Any:
    """Among lanes without a NaN."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        values, distance = arguments[0], LANES // 2
        while distance:
            partners = _INDICES([lane ^ distance for lane in range(LANES)])
            other = builder.shuffle_vector(values, values, partners)
            values = builder.select(builder.fcmp_ordered("<", values, other), other, values)
            distance //= 2
        return builder.extract_element(values, _INT32(0))

    return lanes.dtype(lanes), generate


@intrinsic
def as_bits(_typing: Any, mask: Any) -> Any:
    """Pack a comparison's lanes into the lowest bits of an integer."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.zext(builder.bitcast(arguments[0], ir.IntType(LANES)), ir.IntType(64))

    return types.int64(mask), generate


@intrinsic
def count_bits(_typing: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda _context, builder, _signature, given: builder.ctpop(given[0])


@intrinsic
def lowest_bit(_typing: Any, bits: Any) -> Any:
    """Return the position of the lowest bit that is set, or 64 if none is."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(0))

    return types.int64(types.int64), generate


@kernel()
def aligned(size: int, like: Array) -> Array:
    """Uninitialised values that start on a cache line: a vector across two lines costs two loads."""
    memory = np.empty(size + _CACHE_LINE, like.dtype)
    start = (-np.int64(memory.ctypes.data) % _CACHE_LINE) // memory.itemsize
    return memory[start : start + size]


@njit(inline="always")
def rounded_up(count: int, step: int) -> int:
    return (count + step - 1) // step * step
