"""A numba type for a vector of float32 numbers, one for each map in a batch, so that one pass scores many maps.

A kernel uses such a vector as it would a number, and LLVM keeps it in the processor's SIMD registers. Plain numba
keeps the running sums of a loop over maps in memory instead, which took 2 to 6 times as long. Each operation works
element by element, so one map never affects another.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, models, overload, register_model

from nextopen.support.compiled import kernel

BATCH_SIZE = 32
_LLVM_VECTOR = ir.VectorType(ir.FloatType(), BATCH_SIZE)


class _VectorType(types.Type):
    """The vector, as numba's type inference knows it."""

    def __init__(self) -> None:
        super().__init__(name="MapVector")


_NUMBA_VECTOR = _VectorType()


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    """Tells numba that the type is an LLVM vector in compiled code."""

    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _LLVM_VECTOR)


@kernel()
def aligned_table(rows: int) -> np.ndarray:
    """A vector of zeros in each row. It begins on a cache line, as a row across lines takes twice as long to load."""
    spare = np.zeros(rows * BATCH_SIZE + 16, np.float32)
    begin = -np.int64(spare.ctypes.data) % 64 // 4
    return spare[begin : begin + rows * BATCH_SIZE].reshape(rows, BATCH_SIZE)


def _row_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    table = context.make_array(signature.args[0])(context, builder, arguments[0])
    row = context.cast(builder, arguments[1], signature.args[1], types.intp)
    return builder.gep(builder.bitcast(table.data, _LLVM_VECTOR.as_pointer()), [row])


@intrinsic
def load_row(_: Any, table: Any, row: Any) -> Any:
    """One row of a contiguous float32 table with BATCH_SIZE columns."""
    return _NUMBA_VECTOR(table, row), lambda *call: call[1].load(_row_pointer(*call), align=4)


@intrinsic
def store_row(_: Any, table: Any, row: Any, value: Any) -> Any:
    """Write a vector to one row of such a table."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _row_pointer(context, builder, signature, arguments), align=4)

    return types.void(table, row, value), generate


def _broadcast(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if kind == _NUMBA_VECTOR:
        return value
    number = context.cast(builder, value, kind, types.float32)
    first = builder.insert_element(_LLVM_VECTOR(ir.Undefined), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), BATCH_SIZE)(None))


def _elementwise(emit: Callable[..., Any], result: Any = _NUMBA_VECTOR) -> Any:
    """An operation on two operands, each of which is a vector or one number for all its elements."""

    @intrinsic
    def operation(_: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            operands = zip(arguments, signature.args, strict=True)
            return emit(builder, *(_broadcast(context, builder, value, kind) for value, kind in operands))

        return result(left, right), generate

    return operation


def _abs_difference(builder: Any, a: Any, b: Any) -> Any:
    fabs = cgutils.get_or_insert_function(
        builder.module, ir.FunctionType(_LLVM_VECTOR, [_LLVM_VECTOR]), f"llvm.fabs.v{BATCH_SIZE}f32"
    )
    return builder.call(fabs, [builder.fsub(a, b, flags=["contract"])])


def _any_greater(builder: Any, a: Any, b: Any) -> Any:
    bits = builder.bitcast(builder.fcmp_ordered(">", a, b), ir.IntType(BATCH_SIZE))
    return builder.icmp_unsigned("!=", bits, bits.type(0))


abs_difference = _elementwise(_abs_difference)
minimum = _elementwise(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
maximum = _elementwise(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
# is_less gives 1 where the first is less than the second, and 0 elsewhere.
is_less = _elementwise(lambda builder, a, b: builder.uitofp(builder.fcmp_ordered("<", a, b), _LLVM_VECTOR))
any_greater = _elementwise(_any_greater, types.boolean)


def _define(symbols: tuple[Any, ...], instruction: str, *flags: str) -> None:
    operation = _elementwise(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=flags))
    for symbol in symbols:
        overload(symbol)(lambda a, b: (lambda a, b: operation(a, b)) if _NUMBA_VECTOR in (a, b) else None)


# "contract" lets LLVM fuse a product and a difference into one instruction. Additions are not fused, because each
# step of a running sum waits for the one before, and the fused instruction takes longer to finish.
_define((operator.add, operator.iadd), "fadd")
_define((operator.sub,), "fsub", "contract")
_define((operator.mul,), "fmul", "contract")
_define((operator.truediv,), "fdiv")
