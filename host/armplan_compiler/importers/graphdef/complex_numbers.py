"""The complex numbers inside audio front ends. They exist only when importing, as pairs of real tensors."""

from dataclasses import dataclass

import numpy as np

from ...ir import builder
from ...ir.graph import Array, Node, Op, TensorType, apply, constant, require
from ...ir.ops.elementwise import broadcast_shape
from .attributes import COMPLEX64
from .call import OPERATORS, GraphDefCall


@dataclass(frozen=True)
class Pair(Op):
    def infer(self, *inputs: Node) -> TensorType:
        require(all(x.dtype.kind == "f" for x in inputs), "the parts of a complex number must be floats")
        return inputs[0].shape, COMPLEX64

    def evaluate(self, *arrays: Array) -> Array:
        real, imaginary = arrays
        return np.asarray(real + 1j * imaginary)


def pair(real: Node, imaginary: Node) -> Node:
    shape = broadcast_shape(real, imaginary)
    return apply(Pair(), builder.broadcast(real, shape), builder.broadcast(imaginary, shape))


def parts(x: Node) -> tuple[Node, Node]:
    """Returns the real and imaginary parts. Any reshapes and slices of the pair are applied to each part."""
    if x.data is not None:
        return constant(x.data.real), constant(x.data.imag)
    moves = []
    while x.op.moves_data and len(x.inputs) == 1:
        moves.append(x.op)
        (x,) = x.inputs
    require(isinstance(x.op, Pair), "its input is not a complex result")
    real, imaginary = x.inputs
    for move in reversed(moves):
        real, imaginary = apply(move, real), apply(move, imaginary)
    return real, imaginary


def squared_magnitude(x: Node) -> Node:
    real, imaginary = parts(x)
    return builder.add(builder.mul(real, real), builder.mul(imaginary, imaginary))


def product(x: Node, y: Node) -> Node:
    (a, b), (c, d) = parts(x), parts(y)
    return pair(builder.sub(builder.mul(a, c), builder.mul(b, d)), builder.add(builder.mul(a, d), builder.mul(b, c)))


def exponential(x: Node) -> Node:
    real, angle = parts(x)
    return pair(
        *(builder.mul(builder.unary("exp", real), builder.unary(function, angle)) for function in ("cos", "sin"))
    )


@OPERATORS.add("Complex", note="Complex tensors can be reshaped, sliced, multiplied and given to Exp.")
def complex_(call: GraphDefCall) -> Node:
    return pair(call.input(0), call.input(1))


@OPERATORS.add("Real", "Imag")
def part(call: GraphDefCall) -> Node:
    return parts(call.input(0))[call.kind == "Imag"]


@OPERATORS.add("ComplexAbs")
def complex_abs(call: GraphDefCall) -> Node:
    return builder.unary("sqrt", squared_magnitude(call.input(0)))
