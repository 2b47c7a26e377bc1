"""Memory by address, so that one compiled kernel serves every dtype.

Numba's disk cache does not notice an edit here: delete ``__pycache__`` after making one.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

LINE = 64  # Bytes in a cache line.

_BYTE, _INT, _LONG = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_PAIR = ir.VectorType(_LONG, 2)
_GLOBAL_MEMORY = 1


@intrinsic
def load(_: Any, address: Any, dtype: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        number = ir.IntType(dtype.instance_type.bitwidth)
        value = builder.load(builder.inttoptr(arguments[0], number.as_pointer()))
        return builder.zext(value, _LONG)

    return types.int64(types.int64, dtype), emit


@intrinsic
def store(_: Any, address: Any, dtype: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        number = ir.IntType(dtype.instance_type.bitwidth)
        pointer = builder.inttoptr(arguments[0], number.as_pointer())
        builder.store(builder.trunc(arguments[2], number), pointer)

    return types.void(types.int64, dtype, types.int64), emit


@intrinsic
def load_vector(_: Any, address: Any) -> Any:
    """Sixteen aligned bytes of a GPU's memory."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = builder.inttoptr(arguments[0], _PAIR.as_pointer(_GLOBAL_MEMORY))
        vector = builder.load(pointer, align=16)
        halves = [builder.extract_element(vector, _INT(half)) for half in (0, 1)]
        return context.make_tuple(builder, signature.return_type, halves)

    return types.UniTuple(types.int64, 2)(types.int64), emit


@intrinsic
def store_vector(_: Any, address: Any, low: Any, high: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = _PAIR(None)
        for half in (0, 1):
            vector = builder.insert_element(vector, arguments[1 + half], _INT(half))
        pointer = builder.inttoptr(arguments[0], _PAIR.as_pointer(_GLOBAL_MEMORY))
        builder.store(vector, pointer, align=16)

    return types.void(types.int64, types.int64, types.int64), emit


@intrinsic
def transpose_tile(_: Any, targets: Any, sources: Any) -> Any:
    """Transpose 4 x 4 numbers of four bytes, given the addresses of each side's four rows."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        row = ir.VectorType(_INT, 4)
        to, origin = (
            [builder.inttoptr(builder.extract_value(side, i), row.as_pointer()) for i in range(4)]
            for side in arguments
        )
        rows, zips = [builder.load(each, align=4) for each in origin], ([0, 4, 1, 5], [2, 6, 3, 7])
        for _ in range(2):
            rows = [builder.shuffle_vector(*rows[i::2], row(z)) for i in (0, 1) for z in zips]
        for vector, pointer in zip(rows, to, strict=True):
            builder.store(vector, pointer, align=4)

    four = types.UniTuple(types.int64, 4)
    return types.void(four, four), emit


@intrinsic
def memcpy(_: Any, target: Any, source: Any, size: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = _BYTE.as_pointer()
        copy = builder.module.declare_intrinsic("llvm.memcpy", [pointer, pointer, _LONG])
        ends = [builder.inttoptr(address, pointer) for address in arguments[:2]]
        builder.call(copy, [*ends, arguments[2], ir.IntType(1)(0)])

    return types.void(types.int64, types.int64, types.int64), emit


@intrinsic
def prefetch(_: Any, address: Any) -> Any:
    """A hint, which is harmless at any address."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = _BYTE.as_pointer()
        kind = ir.FunctionType(ir.VoidType(), [pointer, _INT, _INT, _INT])
        fetch = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        builder.call(fetch, [builder.inttoptr(arguments[0], pointer), _INT(0), _INT(3), _INT(1)])

    return types.void(types.int64), emit


@intrinsic
def stream_line(_: Any, target: Any, source: Any) -> Any:
    """Fill a whole cache line without first reading it. Call ``fence`` after the last one."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        line = ir.VectorType(_LONG, LINE // 8).as_pointer()
        to, origin = (builder.inttoptr(address, line) for address in arguments)
        write = builder.store(builder.load(origin, align=1), to, align=LINE)
        write.set_metadata("nontemporal", builder.module.add_metadata([_INT(1)]))

    return types.void(types.int64, types.int64), emit


@intrinsic
def fence(_: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.fence("seq_cst")

    return types.void(), emit
