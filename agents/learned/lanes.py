"""A numba type for many float32 numbers at once, so that one pass over history scores many maps.

Numba vectorises a loop over maps through memory, which is several times slower than keeping the running sums in
registers. LLVM fits these vectors to whatever registers the processor has. Lanes never affect each other.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, models, overload, register_model

WIDTH = 32
_VECTOR = ir.VectorType(ir.FloatType(), WIDTH)


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


_LANES = _LanesType()


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


def _row_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    table = context.make_array(signature.args[0])(context, builder, arguments[0])
    row = context.cast(builder, arguments[1], signature.args[1], types.intp)
    return builder.gep(builder.bitcast(table.data, _VECTOR.as_pointer()), [row])


@intrinsic
def load(_: Any, table: Any, row: Any) -> Any:
    """One row of a contiguous float32 table with WIDTH columns."""
    return _LANES(table, row), lambda *call: call[1].load(_row_pointer(*call), align=4)


@intrinsic
def store(_: Any, table: Any, row: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _row_pointer(context, builder, signature, arguments), align=4)

    return types.void(table, row, value), generate


def _spread(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if kind == _LANES:
        return value
    number = context.cast(builder, value, kind, types.float32)
    first = builder.insert_element(_VECTOR(ir.Undefined), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), WIDTH)(None))


def _lanewise(emit: Callable[..., Any], result: Any = _LANES) -> Any:
    """An operation on two operands, each of them lanes or one number for all lanes."""

    @intrinsic
    def operation(_: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            operands = zip(arguments, signature.args, strict=True)
            return emit(builder, *(_spread(context, builder, value, kind) for value, kind in operands))

        return result(left, right), generate

    return operation


def _distance(builder: Any, a: Any, b: Any) -> Any:
    fabs = cgutils.get_or_insert_function(builder.module, ir.FunctionType(_VECTOR, [_VECTOR]), f"llvm.fabs.v{WIDTH}f32")
    return builder.call(fabs, [builder.fsub(a, b, flags=["contract"])])


def _any_above(builder: Any, a: Any, b: Any) -> Any:
    bits = builder.bitcast(builder.fcmp_ordered(">", a, b), ir.IntType(WIDTH))
    return builder.icmp_unsigned("!=", bits, bits.type(0))


distance = _lanewise(_distance)
least = _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
most = _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
below = _lanewise(lambda builder, a, b: builder.uitofp(builder.fcmp_ordered("<", a, b), _VECTOR))  # 1 or 0
any_above = _lanewise(_any_above, types.boolean)


def _define(symbols: tuple[Any, ...], instruction: str, *flags: str) -> None:
    operation = _lanewise(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=flags))
    for symbol in symbols:
        overload(symbol)(lambda a, b: (lambda a, b: operation(a, b)) if _LANES in (a, b) else None)


# "contract" fuses a product into a difference. Running sums stay unfused: each would wait longer for the last.
_define((operator.add, operator.iadd), "fadd")
_define((operator.sub,), "fsub", "contract")
_define((operator.mul,), "fmul", "contract")
_define((operator.truediv,), "fdiv")
