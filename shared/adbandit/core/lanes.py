"""For compiled loops: a run of `LANES` float32 numbers as one value, held in vector registers.

The compiler vectorises a plain loop by itself, but keeps its sums in memory from one pass to the
next. These are LLVM's own vectors, which it fits to any processor. No index is checked.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

from adbandit.core.caches import cgutils

_Model: Any = models.PrimitiveModel
LANES = 16  # one cache line
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INDICES = ir.VectorType(cgutils.int32_t, LANES)


class _Lanes(types.Type):
    pass


_LANES = _Lanes("lanes")
register_model(_Lanes)(lambda manager, kind: _Model(manager, kind, _VECTOR))


def _is_table(kind: Any) -> bool:
    return bool((kind.dtype, kind.ndim, kind.layout) == (types.float32, 2, "C"))


def _pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    table = context.make_array(signature.args[0])(context, builder, arguments[0])
    first = cgutils.get_item_pointer(context, builder, signature.args[0], table, arguments[1:3])
    return builder.bitcast(first, _VECTOR.as_pointer())


def _load(_: Any, table: Any, row: Any, column: Any) -> Any:
    """`table[row, column : column + LANES]`"""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, arguments), align=4)

    return (_LANES(table, types.intp, types.intp), generate) if _is_table(table) else None


def _store(_: Any, table: Any, row: Any, column: Any, lanes: Any) -> Any:
    """`table[row, column : column + LANES] = lanes`"""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[3], _pointer(context, builder, signature, arguments), align=4)

    signature = types.void(table, types.intp, types.intp, _LANES)
    return (signature, generate) if _is_table(table) else None


def _add_product(_: Any, sums: Any, factor: Any, lanes: Any) -> Any:
    """`sums + factor * lanes`, for a single `factor`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(_VECTOR(None), arguments[1], cgutils.int32_t(0))
        each = builder.shuffle_vector(first, first, _INDICES(None))
        product = builder.fmul(each, arguments[2], flags=["contract"])
        return builder.fadd(arguments[0], product, flags=["contract"])

    return _LANES(_LANES, types.float32, _LANES), generate


def _larger(builder: Any, one: Any, other: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", one, other), one, other)


def _maximum(_: Any, one: Any, other: Any) -> Any:
    """Lane by lane."""
    return _LANES(_LANES, _LANES), lambda _, builder, __, both: _larger(builder, *both)


def _largest_lane(_: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        best, step = arguments[0], LANES
        while step := step // 2:
            partners = _INDICES([lane ^ step for lane in range(LANES)])
            best = _larger(builder, best, builder.shuffle_vector(best, best, partners))
        return builder.extract_element(best, cgutils.int32_t(0))

    return types.float32(_LANES), generate


load: Any = intrinsic(_load)
store: Any = intrinsic(_store)
add_product: Any = intrinsic(_add_product)
maximum: Any = intrinsic(_maximum)
largest_lane: Any = intrinsic(_largest_lane)
