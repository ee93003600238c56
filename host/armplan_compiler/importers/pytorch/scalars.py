"""Python's arithmetic on sizes, and on numbers that `item()` takes out of tensors.

A float that is known when compiling keeps Python's precision, since a size may be rounded from it.
"""

import math

import numpy as np

from ...ir import builder
from ...ir.graph import BOOL, FLOAT32, INT64, Node, constant, require
from ...ir.ops.elementwise import BINARY, BITWISE
from ..lowerings import powers
from .call import TorchCall, aten, number_node, operator
from .elementwise import compared, in_common_type

Number = int | float | bool | Node

ARITHMETIC = {
    "operator.add": "add", "operator.sub": "sub", "operator.mul": "mul", "operator.truediv": "div",
    "operator.floordiv": "floor_div", "operator.mod": "mod", "operator.pow": "pow", "operator.and_": "and",
    "operator.or_": "or", "torch.sym_max": "max", "torch.sym_min": "min",
}  # fmt: skip


def _node(number: Number) -> Node:
    return number if isinstance(number, Node) else number_node(number)


@aten("sym_size", "size")
def size(x: Node, dim: int) -> Node:
    return constant(builder.size_of(x, dim), INT64)


@aten("sym_numel")
def element_count(x: Node) -> Node:
    return constant(x.size, INT64)


@aten("item", "_local_scalar_dense")
def item(x: Node) -> Node:
    return builder.reshape(builder.cast(x, INT64) if x.dtype.kind in "iu" else x, ())


@operator(*ARITHMETIC)
def arithmetic(call: TorchCall, a: Number, b: Number) -> Node:
    function = ARITHMETIC[call.kind]
    is_float = function == "div" or isinstance(a, float) or isinstance(b, float)
    if is_float and isinstance(a, int | float) and isinstance(b, int | float) and function not in BITWISE:
        return constant(BINARY[function](np.array(a, float), np.array(b, float)))
    first, second = (builder.cast(_node(x), FLOAT32) if is_float else _node(x) for x in (a, b))
    first, second = in_common_type(first, second)
    return powers.power(first, second) if function == "pow" else builder.binary(function, first, second)


@operator(*(f"operator.{relation}" for relation in ("eq", "ne", "lt", "le", "gt", "ge")))
def comparison(call: TorchCall, a: Node, b: Node) -> Node:
    return compared(call.name, a, b)


@operator("operator.neg")
def negated(a: Number) -> Node:
    return constant(-a) if isinstance(a, float) else builder.unary("neg", _node(a))


@operator("torch.sym_not")
def logical_not(a: Node) -> Node:
    return builder.unary("not", builder.cast(a, BOOL))


@operator("torch.sym_ite")
def conditional(condition: Node, chosen: Node, otherwise: Node) -> Node:
    return builder.where(condition, *in_common_type(chosen, otherwise))


@operator("math.trunc", "torch.sym_int")
def whole_part(a: Number) -> Node:
    if isinstance(a, float):
        require(abs(a) < 2**63, f"{a} is no integer")
        return constant(math.trunc(a), INT64)
    return builder.cast(_node(a), INT64)


@operator("torch.sym_float")
def as_float(a: Number) -> Node:
    return constant(float(a)) if isinstance(a, int | float) else builder.cast(_node(a), FLOAT32)


@operator("torch._sym_sqrt", "torch.sym_sqrt")
def square_root(a: Number) -> Node:
    if isinstance(a, int | float) and a >= 0:
        return constant(math.sqrt(a))
    return builder.unary("sqrt", builder.cast(_node(a), FLOAT32))
