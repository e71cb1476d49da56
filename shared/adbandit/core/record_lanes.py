"""For compiled loops: `LANES` records of a hashed table at a time, with a vector for each field.

The compiler cannot vectorise a loop over scattered records, as two of them may be the same. Here
the caller asks whether they are `distinct`. Vectors hold float64, and take `+ - * /`, `==` and
`>`, also with a single number. They are LLVM's own, which it fits to any processor.

No index is checked, and a caller pads its arrays of places and of numbers by `LANES` items.
"""

import operator
from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.extending import intrinsic, models, register_model

from adbandit.core.caches import cgutils

_extending: Any = extending
_Model: Any = models.PrimitiveModel
_Tuple: Any = types.UniTuple
LANES = 8
_INT, _WORD, _DOUBLES = ir.IntType(32), ir.IntType(64), ir.VectorType(ir.DoubleType(), LANES)


class _Numbers(types.Type):
    pass


class _Flags(types.Type):
    pass


_NUMBERS, _FLAGS = _Numbers("numbers in lanes"), _Flags("flags in lanes")
register_model(_Numbers)(lambda manager, kind: _Model(manager, kind, _DOUBLES))
register_model(_Flags)(lambda manager, kind: _Model(manager, kind, _vector(ir.IntType(1))))


def _vector(kind: Any, size: int = LANES) -> Any:
    return ir.VectorType(kind, size)


def _shuffled(builder: Any, one: Any, other: Any, picks: Any) -> Any:
    return builder.shuffle_vector(one, other, _vector(_INT, len(picks))(list(picks)))


def _joined(builder: Any, parts: list[Any]) -> Any:
    """A power of two of vectors, end to end."""
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [_shuffled(builder, a, b, range(2 * a.type.count)) for a, b in pairs]
    return parts[0]


def _spread(builder: Any, value: Any) -> Any:
    first = builder.insert_element(_vector(value.type)(None), value, _INT(0))
    return _shuffled(builder, first, first, [0] * LANES)


def _below(builder: Any, count: Any) -> Any:
    lanes = _vector(count.type)(list(range(LANES)))
    return builder.icmp_signed("<", lanes, _spread(builder, count))


def _as_vectors(context: Any, builder: Any, kinds: Any, values: Any) -> list[Any]:
    return [
        value
        if kind in (_NUMBERS, _FLAGS)
        else _spread(builder, context.cast(builder, value, kind, types.float64))
        for kind, value in zip(kinds, values, strict=True)
    ]


def _widened(builder: Any, vector: Any) -> Any:
    convert = builder.sitofp if isinstance(vector.type.element, ir.IntType) else builder.fpext
    return convert(vector, _DOUBLES)


def _run(context: Any, builder: Any, kind: Any, array: Any, start: Any) -> Any:
    """A pointer to `array[start : start + LANES]`."""
    assert (kind.ndim, kind.layout) == (1, "C")
    first = builder.gep(context.make_array(kind)(context, builder, array).data, [start])
    return builder.bitcast(first, _vector(context.get_data_type(kind.dtype)).as_pointer())


def _records(context: Any, builder: Any, kinds: Any, values: Any) -> list[Any]:
    """Pointers to the 8-byte words of `table[places[start + lane]]`, from those three."""
    table, places = (context.make_array(kinds[i])(context, builder, values[i]) for i in (0, 1))
    first = builder.bitcast(table.data, _vector(_WORD, kinds[0].dtype.size // 8).as_pointer())
    lanes = (builder.add(values[2], cgutils.intp_t(lane)) for lane in range(LANES))
    own = (builder.load(builder.gep(places.data, [lane])) for lane in lanes)
    return [builder.gep(first, [builder.zext(place, cgutils.intp_t)]) for place in own]


def _layout(context: Any, record: Any) -> Iterator[tuple[Any, Any, int, Any]]:
    """For each field: its type, an integer type of its size, its word, and the bits below it."""
    for name, kind in record.members:
        word, below = divmod(8 * record.offset(name), 64)
        kinds = _vector(context.get_data_type(kind)), _vector(ir.IntType(kind.bitwidth))
        yield *kinds, word, _vector(_WORD)(below)


def _load_records(_: Any, table: Any, places: Any, start: Any) -> Any:
    """The fields of `table[places[start : start + LANES]]`. None may span two 8-byte words."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        records, size = _records(context, builder, signature.args, arguments), table.dtype.size // 8
        whole, fields = _joined(builder, [builder.load(one, align=8) for one in records]), []
        for kind, whole_kind, word, below in _layout(context, table.dtype):
            words = _shuffled(builder, whole, whole, range(word, size * LANES, size))
            own = builder.trunc(builder.lshr(words, below), whole_kind)
            fields.append(_widened(builder, builder.bitcast(own, kind)))
        return context.make_tuple(builder, signature.return_type, fields)

    return _Tuple(_NUMBERS, len(table.dtype))(table, places, types.intp), generate


def _store_records(_: Any, table: Any, places: Any, start: Any, count: Any, fields: Any) -> Any:
    """The reverse, for the first `count` lanes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        records, size = _records(context, builder, signature.args, arguments), table.dtype.size // 8
        values = _as_vectors(context, builder, fields, cgutils.unpack_tuple(builder, arguments[4]))
        words = [_vector(_WORD)(None)] * size
        layout = _layout(context, table.dtype)
        for value, (kind, whole_kind, word, below) in zip(values, layout, strict=True):
            convert = builder.fptosi if isinstance(kind.element, ir.IntType) else builder.fptrunc
            own = builder.zext(builder.bitcast(convert(value, kind), whole_kind), _vector(_WORD))
            words[word] = builder.or_(words[word], builder.shl(own, below))
        whole = _joined(builder, words)
        for lane, record in enumerate(records):
            own = _shuffled(builder, whole, whole, range(lane, size * LANES, LANES))
            wanted = builder.icmp_signed(">", arguments[3], cgutils.intp_t(lane))
            unused = cgutils.alloca_once(builder, own.type)  # a branch would be mispredicted
            builder.store(own, builder.select(wanted, record, unused), align=8)

    return types.void(table, places, types.intp, types.intp, fields), generate


def _distinct(_: Any, places: Any, start: Any, count: Any) -> Any:
    """Whether `places[start : start + count]` all differ."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        own = builder.load(_run(context, builder, places, *arguments[:2]), align=1)
        unlike = own.type([-1 - lane for lane in range(LANES)])
        own = builder.select(_below(builder, arguments[2]), own, unlike)
        turns = ([(i + gap) % LANES for i in range(LANES)] for gap in range(1, LANES // 2 + 1))
        same = (builder.icmp_unsigned("==", own, _shuffled(builder, own, own, t)) for t in turns)
        found = builder.bitcast(reduce(builder.or_, same), ir.IntType(LANES))
        return builder.icmp_unsigned("==", found, found.type(0))

    return types.boolean(places, types.intp, types.intp), generate


def _load(_: Any, array: Any, start: Any) -> Any:
    """`array[start : start + LANES]`"""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return _widened(builder, builder.load(_run(context, builder, array, *arguments), align=1))

    return _NUMBERS(array, types.intp), generate


def _store(_: Any, array: Any, start: Any, numbers: Any) -> Any:
    """`array[start : start + LANES] = numbers`, for an array of float64."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        builder.store(arguments[2], _run(context, builder, array, *arguments[:2]), align=1)

    return types.void(array, types.intp, _NUMBERS), generate


def _first(_: Any, count: Any) -> Any:
    """Flags that are set in so many lanes."""
    return _FLAGS(types.intp), lambda _, builder, __, count: _below(builder, *count)


def _bits(_: Any, flags: Any) -> Any:
    """Bit i is the flag of lane i."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.zext(builder.bitcast(arguments[0], ir.IntType(LANES)), ir.IntType(64))

    return types.int64(_FLAGS), generate


def _total(_: Any, numbers: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        sums, step = arguments[0], LANES
        while step := step // 2:
            partners = [lane ^ step for lane in range(LANES)]
            sums = builder.fadd(sums, _shuffled(builder, sums, sums, partners))
        return builder.extract_element(sums, _INT(0))

    return types.float64(_NUMBERS), generate


def _by_lane(make: Callable[..., Any]) -> Callable[..., Any]:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return make(builder, *_as_vectors(context, builder, signature.args, arguments))

    return generate


def _where(_: Any, flags: Any, one: Any, other: Any) -> Any:
    """As `np.where`."""
    return _NUMBERS(_FLAGS, one, other), _by_lane(ir.IRBuilder.select)


def _larger(_: Any, one: Any, other: Any) -> Any:
    """As `max`, so a NaN in `one` stays."""

    def make(builder: Any, one: Any, other: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", other, one), other, one)

    return _NUMBERS(one, other), _by_lane(make)


def _define(operation: Any, result: Any, make: Callable[..., Any]) -> None:
    def typer(one: Any, other: Any) -> Any:
        return result if _NUMBERS in (one, other) else None

    _extending.type_callable(operation)(lambda _: typer)
    for kinds in ((_Numbers, _Numbers), (_Numbers, types.Number), (types.Number, _Numbers)):
        _extending.lower_builtin(operation, *kinds)(_by_lane(make))


_define(operator.add, _NUMBERS, ir.IRBuilder.fadd)
_define(operator.sub, _NUMBERS, ir.IRBuilder.fsub)
_define(operator.mul, _NUMBERS, ir.IRBuilder.fmul)
_define(operator.truediv, _NUMBERS, ir.IRBuilder.fdiv)
_define(operator.eq, _FLAGS, lambda builder, *both: builder.fcmp_ordered("==", *both))
_define(operator.gt, _FLAGS, lambda builder, *both: builder.fcmp_ordered(">", *both))

load_records: Any = intrinsic(_load_records)
store_records: Any = intrinsic(_store_records)
distinct: Any = intrinsic(_distinct)
load: Any = intrinsic(_load)
store: Any = intrinsic(_store)
first: Any = intrinsic(_first)
bits: Any = intrinsic(_bits)
total: Any = intrinsic(_total)
where: Any = intrinsic(_where)
larger: Any = intrinsic(_larger)
