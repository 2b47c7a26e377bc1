"""Memory by address, so that one compiled kernel serves every dtype."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core.cgutils import pack_array
from numba.core.types import NumberClass, float64, int8, int64, void
from numba.core.types.containers import UniTuple
from numba.core.types.misc import CPointer
from numba.extending import intrinsic, register_jitable

LINE = 64  # Bytes in a cache line.

_BYTE, _INT, _LONG = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_PAIR = ir.VectorType(_LONG, 2)
_GLOBAL_MEMORY = 1
_DTYPE = NumberClass(int8)  # Stands for any, such as ``np.int32``.


def _primitive(result: Any, *parameters: Any) -> Callable[[Callable[..., Any]], Any]:
    """Let kernels call ``emit(builder, *values)``. A dtype arrives as an integer type of LLVM.

    Numba 0.64 looks for a lowering on the CPU under the function that CUDA last gave it, and the
    other way round, so every typing must return the same one.
    """

    def define(emit: Callable[..., Any]) -> Any:
        def lower(_: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            values = (
                ir.IntType(given.instance_type.bitwidth) if parameter is _DTYPE else value
                for parameter, given, value in zip(
                    parameters, signature.args, arguments, strict=True
                )
            )
            return emit(builder, *values)

        @wraps(emit)
        def typed(_: Any, *given: Any) -> Any:
            pairs = zip(parameters, given, strict=True)
            return result(*(found if kind is _DTYPE else kind for kind, found in pairs)), lower

        return intrinsic(typed)

    return define


@_primitive(int64, int64, _DTYPE)
def load(builder: Any, address: Any, dtype: Any) -> Any:
    return builder.zext(builder.load(builder.inttoptr(address, dtype.as_pointer())), _LONG)


@_primitive(CPointer(int64), int64)
def int64s_at(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, _LONG.as_pointer())


@_primitive(int64, int64, int64, _DTYPE)
def load_element(builder: Any, array: Any, index: Any, dtype: Any) -> Any:
    """Unlike a loop of ``load``, a loop of this can be vectorised."""
    element = builder.gep(builder.inttoptr(array, dtype.as_pointer()), [index])
    return builder.zext(builder.load(element), _LONG)


@_primitive(int64, int64, _DTYPE)
def load_unaligned(builder: Any, address: Any, dtype: Any) -> Any:
    """One load on a CPU, and one for each byte on a GPU."""
    return builder.zext(builder.load(builder.inttoptr(address, dtype.as_pointer()), align=1), _LONG)


@_primitive(void, int64, _DTYPE, int64)
def store(builder: Any, address: Any, dtype: Any, value: Any) -> None:
    builder.store(builder.trunc(value, dtype), builder.inttoptr(address, dtype.as_pointer()))


@_primitive(void, int64, int64, _DTYPE, int64)
def store_element(builder: Any, array: Any, index: Any, dtype: Any, value: Any) -> None:
    """Unlike a loop of ``store``, a loop of this can be vectorised."""
    element = builder.gep(builder.inttoptr(array, dtype.as_pointer()), [index])
    builder.store(builder.trunc(value, dtype), element)


@_primitive(int64, int64, _DTYPE)
def _load_global(builder: Any, address: Any, dtype: Any) -> Any:
    pointer = builder.inttoptr(address, dtype.as_pointer(_GLOBAL_MEMORY))
    return builder.zext(builder.load(pointer), _LONG)


@_primitive(void, int64, _DTYPE, int64)
def _store_global(builder: Any, address: Any, dtype: Any, value: Any) -> None:
    pointer = builder.inttoptr(address, dtype.as_pointer(_GLOBAL_MEMORY))
    builder.store(builder.trunc(value, dtype), pointer)


@_primitive(UniTuple(int64, 2), int64)
def _load_vector(builder: Any, address: Any) -> Any:
    vector = builder.load(builder.inttoptr(address, _PAIR.as_pointer(_GLOBAL_MEMORY)), align=16)
    return pack_array(builder, [builder.extract_element(vector, _INT(half)) for half in (0, 1)])


@_primitive(void, int64, int64, int64)
def _store_vector(builder: Any, address: Any, low: Any, high: Any) -> None:
    vector = builder.insert_element(_PAIR(None), low, _INT(0))
    vector = builder.insert_element(vector, high, _INT(1))
    builder.store(vector, builder.inttoptr(address, _PAIR.as_pointer(_GLOBAL_MEMORY)), align=16)


@register_jitable(forceinline=True)
def load_word(address: int, size: int) -> tuple[int, int]:
    """1, 2, 4, 8 or 16 aligned bytes of a GPU's memory, as the low and the high eight.

    With a constant ``size`` this is one instruction, and so is ``store_word``.
    """
    if size == 16:
        return _load_vector(address)
    if size == 8:
        return _load_global(address, np.int64), 0
    if size == 4:
        return _load_global(address, np.int32), 0
    if size == 2:
        return _load_global(address, np.int16), 0
    return _load_global(address, np.int8), 0


@register_jitable(forceinline=True)
def store_word(address: int, size: int, word: tuple[int, int]) -> None:
    if size == 16:
        _store_vector(address, word[0], word[1])
    elif size == 8:
        _store_global(address, np.int64, word[0])
    elif size == 4:
        _store_global(address, np.int32, word[0])
    elif size == 2:
        _store_global(address, np.int16, word[0])
    else:
        _store_global(address, np.int8, word[0])


@register_jitable(forceinline=True)
def divide(value: int, divisor: int, inverse: float) -> int:
    """Floor division by a multiplication: a GPU has no instruction for 64-bit division."""
    quotient = int(value * inverse)
    rest = value - quotient * divisor
    return quotient + (rest >= divisor) - (rest < 0)


@_primitive(void, UniTuple(int64, 4), UniTuple(int64, 4))
def transpose_tile(builder: Any, targets: Any, sources: Any) -> None:
    """Transpose 4 x 4 numbers of four bytes, given the addresses of each side's four rows."""
    row = ir.VectorType(_INT, 4)
    to, origin = (
        [builder.inttoptr(builder.extract_value(side, i), row.as_pointer()) for i in range(4)]
        for side in (targets, sources)
    )
    rows, zips = [builder.load(each, align=4) for each in origin], ([0, 4, 1, 5], [2, 6, 3, 7])
    for _ in range(2):
        rows = [builder.shuffle_vector(*rows[i::2], row(z)) for i in (0, 1) for z in zips]
    for vector, pointer in zip(rows, to, strict=True):
        builder.store(vector, pointer, align=4)


@_primitive(void, int64, int64, int64)
def memcpy(builder: Any, target: Any, source: Any, size: Any) -> None:
    pointer = _BYTE.as_pointer()
    copy = builder.module.declare_intrinsic("llvm.memcpy", [pointer, pointer, _LONG])
    ends = [builder.inttoptr(address, pointer) for address in (target, source)]
    builder.call(copy, [*ends, size, ir.IntType(1)(0)])


@_primitive(void, int64)
def prefetch(builder: Any, address: Any) -> None:
    """A hint, which is harmless at any address. A GPU needs none: it switches threads instead.

    It asks for the L2 cache, which can await more lines at once than the nearest one.
    """
    if builder.module.triple.startswith("nvptx"):
        return
    pointer = _BYTE.as_pointer()
    kind = ir.FunctionType(ir.VoidType(), [pointer, _INT, _INT, _INT])
    fetch = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
    builder.call(fetch, [builder.inttoptr(address, pointer), _INT(0), _INT(2), _INT(1)])


def _store_line(builder: Any, target: Any, line: Any) -> None:
    write = builder.store(line, builder.inttoptr(target, line.type.as_pointer()), align=LINE)
    write.set_metadata("nontemporal", builder.module.add_metadata([_INT(1)]))


@_primitive(void, int64, int64)
def stream_line(builder: Any, target: Any, source: Any) -> None:
    """Fill a whole cache line without first reading it. Call ``fence`` after the last one."""
    origin = builder.inttoptr(source, ir.VectorType(_LONG, LINE // 8).as_pointer())
    _store_line(builder, target, builder.load(origin, align=1))


@_primitive(void, int64, int64, _DTYPE, int64, _DTYPE)
def gather_line(
    builder: Any, target: Any, source: Any, dtype: Any, indices: Any, index_dtype: Any
) -> None:
    """As ``stream_line``, with the elements of ``source`` that the next unsigned indices name."""
    elements = builder.inttoptr(source, dtype.as_pointer())
    chosen = builder.inttoptr(indices, index_dtype.as_pointer())
    line = ir.VectorType(dtype, 8 * LINE // dtype.width)(None)
    for lane in map(_INT, range(line.type.count)):
        index = builder.zext(builder.load(builder.gep(chosen, [lane])), _LONG)
        line = builder.insert_element(line, builder.load(builder.gep(elements, [index])), lane)
    _store_line(builder, target, line)


@_primitive(int64, int64)
def claim(builder: Any, counter: Any) -> Any:
    """Add one to an int64 that threads share, and return what it held."""
    return builder.atomic_rmw(
        "add", builder.inttoptr(counter, _LONG.as_pointer()), _LONG(1), "monotonic"
    )


@_primitive(int64, int64, int64)
def store_if_zero(builder: Any, address: Any, value: Any) -> Any:
    """Set an int64 that threads share, unless another has, and return what it held."""
    pointer = builder.inttoptr(address, _LONG.as_pointer())
    swap = builder.cmpxchg(pointer, _LONG(0), value, "monotonic", "monotonic")
    return builder.extract_value(swap, 0)


@_primitive(int64, float64)
def bits_of(builder: Any, number: Any) -> Any:
    return builder.bitcast(number, _LONG)


@_primitive(float64, int64)
def double_of(builder: Any, bits: Any) -> Any:
    return builder.bitcast(bits, ir.DoubleType())


@_primitive(void, int64, int64)
def call(builder: Any, function: Any, argument: Any) -> None:
    """Call a C function of one pointer."""
    kind = ir.FunctionType(ir.VoidType(), [_LONG])
    builder.call(builder.inttoptr(function, kind.as_pointer()), [argument])


@_primitive(void)
def fence(builder: Any) -> None:
    builder.fence("seq_cst")
