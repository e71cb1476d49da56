"""For compiled loops: a run of bytes at a time, in vector registers.

Texts and rows of tokens are short and of any length, so a loop over each would mostly wait for its
mispredicted end. No index is checked, and a caller pads its arrays by `WIDTH` bytes.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from adbandit.core.caches import cgutils

WIDTH, SHORT = 64, 16
_VECTOR = ir.VectorType(ir.IntType(8), WIDTH)
_INDICES = ir.VectorType(cgutils.int32_t, WIDTH)


def _pointer(
    context: Any, builder: Any, kind: Any, array: Any, index: Any, *, size: int = WIDTH
) -> Any:
    assert (kind.ndim, kind.layout) == (1, "C")
    first = builder.gep(context.make_array(kind)(context, builder, array).data, [index])
    return builder.bitcast(first, ir.VectorType(ir.IntType(8), size).as_pointer())


def _copier(size: int) -> Any:
    def copy(_: Any, data: Any, source: Any, into: Any, target: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
            run = builder.load(_pointer(context, builder, data, *arguments[:2], size=size), align=1)
            builder.store(run, _pointer(context, builder, into, *arguments[2:], size=size), align=1)

        return types.void(data, types.intp, into, types.intp), generate

    return intrinsic(copy)


def _find_byte(_: Any, data: Any, start: Any, byte: Any) -> Any:
    """Bit i says whether `data[start + i] == byte`."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        run = builder.load(_pointer(context, builder, data, *arguments[:2]), align=1)
        first = builder.insert_element(_VECTOR(None), arguments[2], cgutils.int32_t(0))
        each = builder.shuffle_vector(first, first, _INDICES(None))
        return builder.bitcast(builder.icmp_unsigned("==", run, each), ir.IntType(WIDTH))

    return types.uint64(data, types.intp, types.uint8), generate


def _lowest_bit(_: Any, bits: Any) -> Any:
    """The place of the lowest one that is set, or 64."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.false_bit)

    return types.int64(types.uint64), generate


def _count_bits(_: Any, bits: Any) -> Any:
    return types.int64(types.uint64), lambda _, builder, __, one: builder.ctpop(*one)


copy_run = _copier(WIDTH)
"""`copy_run(data, i, into, j)` copies `WIDTH` bytes, from the item `data[i]` on to `into[j]`."""
copy_short = _copier(SHORT)
find_byte: Any = intrinsic(_find_byte)
lowest_bit: Any = intrinsic(_lowest_bit)
count_bits: Any = intrinsic(_count_bits)
