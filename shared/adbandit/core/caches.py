"""Hashed tables are far larger than the processor's caches, so their loops mostly await memory."""

import mmap
from contextlib import suppress
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils as untyped
from numba.extending import intrinsic

from adbandit.core.arrays import Array

cgutils: Any = untyped
AHEAD = 32  # steps of a short loop, in which an item can arrive


def hashed_zeros(size: int, kind: np.dtype[Any]) -> Array:
    """In fresh huge pages, so no item spans two cache lines. They cost no memory until written."""
    pages = mmap.mmap(-1, size * kind.itemsize, access=mmap.ACCESS_COPY)
    with suppress(AttributeError, OSError):  # not every system has them
        pages.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(pages, kind)


def _hint(builder: Any, items: Any, place: Any) -> None:
    offset = builder.mul(place, builder.extract_value(items.strides, 0))
    address = cgutils.pointer_add(builder, items.data, offset, cgutils.voidptr_t)
    kind = ir.FunctionType(ir.VoidType(), [address.type, *[cgutils.int32_t] * 3])
    hint = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
    builder.call(hint, [address, *map(cgutils.int32_t, (0, 3, 1))])  # read, keep, data


def _prefetch(_: Any, table: Any, places: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        items, own = (
            context.make_array(kind)(context, builder, value)
            for kind, value in ((table, arguments[0]), (places, arguments[1]))
        )
        with builder.if_then(builder.icmp_unsigned("<", arguments[2], own.nitems), likely=True):
            where = cgutils.get_item_pointer(context, builder, places, own, [arguments[2]])
            place = context.cast(builder, builder.load(where), places.dtype, types.intp)
            _hint(builder, items, place)

    return types.void(table, places, types.intp), generate


def _prefetch_at(_: Any, table: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        _hint(builder, context.make_array(table)(context, builder, arguments[0]), arguments[1])

    return types.void(table, types.intp), generate


prefetch: Any = intrinsic(_prefetch)
"""In a compiled loop, `prefetch(table, places, i)` starts to load `table[places[i]]`.

That is only a hint to the processor, and `i` may lie past the end.
"""
prefetch_at: Any = intrinsic(_prefetch_at)
"""The same for `table[i]`."""
