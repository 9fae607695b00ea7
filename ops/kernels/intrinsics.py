"""Machine operations that numba has no name for, as portable LLVM. For use in kernels."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.extending import intrinsic as numba_intrinsic

LANES = 8
WORDS_PER_LINE = 16

intrinsic: Callable[[Callable[..., Any]], Any] = numba_intrinsic
_BYTE, _INT, _LONG, _WIDE = (ir.IntType(bits) for bits in (8, 32, 64, 128))


def _address(context: Any, builder: Any, array_type: Any, array: Any, position: Any, points_at: Any) -> Any:
    fields = context.make_array(array_type)(context, builder, array)
    return builder.bitcast(builder.gep(fields.data, [position]), points_at.as_pointer())


def _check_span(context: Any, builder: Any, array_type: Any, array: Any, position: Any, size: Any) -> None:
    """With NUMBA_BOUNDSCHECK, the `size` bytes from a position must lie in the array."""
    if config.BOUNDSCHECK:
        fields = context.make_array(array_type)(context, builder, array)
        start, limit = builder.mul(position, fields.itemsize), builder.mul(fields.nitems, fields.itemsize)
        outside = builder.or_(
            builder.icmp_unsigned(">", start, limit), builder.icmp_unsigned(">", size, builder.sub(limit, start))
        )
        with builder.if_then(outside, likely=False):
            context.call_conv.return_user_exc(builder, IndexError, ("bytes are out of bounds",))


@intrinsic
def prefetch(_: Any, array: Any, position: Any) -> Any:
    """Start loading the element at a flat position into the second-level cache. Harmless out of bounds."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, array, args[0], args[1], _BYTE)
        function_type = ir.FunctionType(ir.VoidType(), [address.type, _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, [address, _INT(0), _INT(2), _INT(1)])

    return types.void(array, types.int64), emit


@intrinsic
def choose(_: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """Pick an integer without a branch, which LLVM would otherwise make for some processors."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        chosen = builder.select(*args)
        chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
        return chosen

    return types.int64(types.boolean, types.int64, types.int64), emit


@intrinsic
def multiply_high(_: Any, left: Any, right: Any) -> Any:
    """The upper half of an unsigned 128-bit product."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        product = builder.mul(builder.zext(args[0], _WIDE), builder.zext(args[1], _WIDE))
        return builder.trunc(builder.lshr(product, _WIDE(64)), _LONG)

    return types.uint64(types.uint64, types.uint64), emit


@intrinsic
def leading_zeros(_: Any, word: Any) -> Any:
    return types.uint64(types.uint64), lambda _, builder, __, args: builder.ctlz(args[0], cgutils.false_bit)


@intrinsic
def trailing_zeros(_: Any, word: Any) -> Any:
    return types.uint64(types.uint64), lambda _, builder, __, args: builder.cttz(args[0], cgutils.false_bit)


@intrinsic
def swap_bytes(_: Any, word: Any) -> Any:
    return types.uint64(types.uint64), lambda _, builder, __, args: builder.bswap(args[0])


@intrinsic
def array_at(_: Any, address: Any, shape: Any, dtype: Any) -> Any:
    """A contiguous array over memory that the caller keeps alive. numba's `carray` needs its runtime."""
    array_type = types.Array(dtype.dtype, len(shape), "C")

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array, extents = context.make_array(array_type)(context, builder), cgutils.unpack_tuple(builder, args[1])
        strides = [_LONG(dtype.dtype.bitwidth // 8)]
        for extent in extents[:0:-1]:
            strides.insert(0, builder.mul(strides[0], extent))
        data = builder.inttoptr(args[0], array.data.type)
        context.populate_array(array, data=data, shape=extents, strides=strides, itemsize=strides[-1], meminfo=None)
        return array._getvalue()

    return array_type(types.int64, shape, dtype), emit


@intrinsic
def load_word(_: Any, array: Any, position: Any) -> Any:
    """Eight bytes from any position, aligned or not."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        _check_span(context, builder, array, args[0], args[1], _LONG(8))
        return builder.load(_address(context, builder, array, args[0], args[1], _LONG), align=1)

    return types.uint64(array, types.int64), emit


@intrinsic
def store_word(_: Any, array: Any, position: Any, word: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        _check_span(context, builder, array, args[0], args[1], _LONG(8))
        builder.store(args[2], _address(context, builder, array, args[0], args[1], _LONG), align=1)

    return types.void(array, types.int64, types.uint64), emit


def _transfer(target: Any, source: Any, instruction: Callable[..., None]) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        _check_span(context, builder, target, args[0], args[1], args[4])
        _check_span(context, builder, source, args[2], args[3], args[4])
        into = _address(context, builder, target, args[0], args[1], _BYTE)
        out_of = _address(context, builder, source, args[2], args[3], _BYTE)
        instruction(builder, into, out_of, args[4], 1)

    return types.void(target, types.int64, source, types.int64, types.int64), emit


@intrinsic
def copy_bytes(_: Any, target: Any, to: Any, source: Any, start: Any, count: Any) -> Any:
    return _transfer(target, source, cgutils.raw_memcpy)


@intrinsic
def move_bytes(_: Any, target: Any, to: Any, source: Any, start: Any, count: Any) -> Any:
    """As `copy_bytes`, where the two may overlap."""
    return _transfer(target, source, cgutils.raw_memmove)


def _in_every_lane(builder: Any, element: Any, count: int) -> Any:
    lanes = builder.insert_element(ir.VectorType(element.type, count)(ir.Undefined), element, _INT(0))
    return builder.shuffle_vector(lanes, lanes, ir.VectorType(_INT, count)(0))


@intrinsic
def mark_candidates(_: Any, words: Any, start: Any, tag: Any, mask: Any) -> Any:
    """One bit for each uint32 of a cache line: whether it is 0, or equals `tag` above the bits of `mask`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = ir.VectorType(_INT, WORDS_PER_LINE)
        line = builder.load(_address(context, builder, words, args[0], args[1], vector), align=1)
        tags, masks = (_in_every_lane(builder, builder.trunc(each, _INT), WORDS_PER_LINE) for each in args[2:])
        alike = builder.icmp_unsigned("<=", builder.xor(line, tags), masks)
        marks = builder.or_(alike, builder.icmp_unsigned("==", line, vector(0)))
        return builder.zext(builder.bitcast(marks, ir.IntType(WORDS_PER_LINE)), _LONG)

    return types.uint64(words, types.int64, types.int64, types.int64), emit


@intrinsic
def order_lanes(_: Any, array: Any, first: Any, second: Any) -> Any:
    """Of the LANES integers at each position, leave the smaller at `first`, lane by lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        vector = ir.VectorType(context.get_data_type(array.dtype), LANES)
        low, high = (_address(context, builder, array, args[0], position, vector) for position in args[1:])
        left, right = builder.load(low, align=1), builder.load(high, align=1)
        smaller = builder.select(builder.icmp_signed("<", left, right), left, right)
        # A second select would become a masked store, which is very slow on AMD processors.
        builder.store(builder.xor(builder.xor(left, smaller), right), high, align=1)
        builder.store(smaller, low, align=1)

    return types.void(array, types.int64, types.int64), emit


@intrinsic
def transpose_square(_: Any, array: Any, start: Any) -> Any:
    """Transpose the LANES by LANES elements from `start`, in place."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        vector, half = ir.VectorType(context.get_data_type(array.dtype), LANES), LANES // 2
        first = _address(context, builder, array, args[0], args[1], vector)
        addresses = [builder.gep(first, [_INT(row)]) for row in range(LANES)]
        rows = [builder.load(address, align=1) for address in addresses]
        zips = [[low + lane // 2 + lane % 2 * LANES for lane in range(LANES)] for low in (0, half)]
        # Each round interleaves the upper rows with the lower, as in a perfect shuffle.
        for _ in range(half.bit_length()):
            rows = [
                builder.shuffle_vector(rows[row], rows[row + half], ir.VectorType(_INT, LANES)(picks))
                for row in range(half)
                for picks in zips
            ]
        for row, address in zip(rows, addresses, strict=True):
            builder.store(row, address, align=1)

    return types.void(array, types.int64), emit


def _from_half(builder: Any, half: Any) -> Any:
    """Turn the bits of float16, one or a vector of them, into float32.

    By hand, since LLVM's own conversion needs a runtime library on some processors.
    """
    integer, single = (
        ir.VectorType(element, LANES) if isinstance(half.type, ir.VectorType) else element
        for element in (_INT, ir.FloatType())
    )
    bits = builder.zext(half, integer)
    magnitude = builder.shl(builder.and_(bits, integer(0x7FFF)), integer(13))
    # Scaling by 2^112 moves the exponent's bias, and normalises subnormals on the way.
    scaled = builder.bitcast(builder.fmul(builder.bitcast(magnitude, single), single(2.0**112)), integer)
    non_finite = builder.select(
        builder.icmp_signed(">=", magnitude, integer(0x7C00 << 13)), integer(0xFF << 23), integer(0)
    )
    sign = builder.shl(builder.and_(bits, integer(0x8000)), integer(16))
    return builder.bitcast(builder.or_(builder.or_(scaled, non_finite), sign), single)


@intrinsic
def widen(_: Any, element: Any) -> Any:
    """Read a uint16 as the bits of a float16, giving float32. Other types pass through."""
    if element == types.uint16:
        return types.float32(element), lambda _, builder, __, args: _from_half(builder, args[0])
    return element(element), lambda _, __, ___, args: args[0]


@intrinsic
def add_lanes(_: Any, totals: Any, to: Any, table: Any, start: Any, scale: Any) -> Any:
    """Add `scale` times LANES widened elements of `table` to `totals`, at flat positions."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        sums, terms = (ir.VectorType(context.get_data_type(array.dtype), LANES) for array in (totals, table))
        target = _address(context, builder, totals, args[0], args[1], sums)
        lanes = builder.load(_address(context, builder, table, args[2], args[3], terms), align=1)
        lanes = _from_half(builder, lanes) if table.dtype == types.uint16 else lanes
        scales = _in_every_lane(builder, args[4], LANES)
        add, multiply = (builder.add, builder.mul) if totals.dtype == types.int64 else (builder.fadd, builder.fmul)
        builder.store(add(builder.load(target, align=1), multiply(scales, lanes)), target, align=1)

    return types.void(totals, types.int64, table, types.int64, totals.dtype), emit
