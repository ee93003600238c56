"""Pattern matching that several passes share."""

from dataclasses import dataclass, replace

import numpy as np

from ...ir import ops
from ...ir.graph import FLOAT32, INT8, Array, Node, Op

EVERY_BYTE = np.arange(256, dtype=np.uint8)


def operands(node: Node, function: str) -> tuple[Node, ...]:
    """The inputs, if the node is that unary or binary function; otherwise nothing."""
    matches = isinstance(node.op, ops.Unary | ops.Binary) and node.op.function == function
    return node.inputs if matches else ()


def commuted_operands(node: Node, function: str) -> list[tuple[Node, ...]]:
    """The operands of a commutative function, in both orders."""
    pair = operands(node, function)
    return [pair, pair[::-1]] if pair else []


def scalar(node: Node) -> float | None:
    """The value of a constant whose elements are all the same."""
    data = node.data
    return float(data.flat[0]) if data is not None and data.size and (data == data.flat[0]).all() else None


def variables(node: Node) -> list[Node]:
    return [source for source in node.inputs if source.data is None]


def before_reshape(node: Node) -> Node:
    return node.inputs[0] if isinstance(node.op, ops.Reshape) else node


def is_table_lookup(node: Node) -> bool:
    """Whether it gathers rows of a constant matrix, as an embedding does."""
    return node.op == ops.Gather(0) and node.inputs[0].data is not None and node.inputs[0].rank == 2


def picked_from(node: Node) -> tuple[Node, ...]:
    """The inputs of an operator that only picks among their elements, or pads them; otherwise nothing.

    Such an operator commutes with any non-decreasing function, such as quantization.
    """
    if isinstance(node.op, ops.Concat):
        return node.inputs
    return node.inputs[:1] if node.op.moves_data or isinstance(node.op, ops.Pad | ops.MaxPool) else ()


def converted(picker: Node, conversion: Op) -> Op:
    """The picking operator, for elements that have been through the conversion."""
    if not isinstance(picker.op, ops.Pad):
        return picker.op
    with np.errstate(all="ignore"):
        return replace(picker.op, value=conversion.evaluate(np.asarray(picker.op.value, picker.dtype)).item())


def bounds(node: Node) -> tuple[float, float]:
    """A lower and an upper bound on the node's values that hold for every input of the model."""
    while node.op.moves_data:
        node = node.inputs[0]
    match node.op:
        case ops.Conv() | ops.Clip() | ops.IntAdd():
            return min(node.op.low, node.op.high), node.op.high
        case ops.IntConv() | ops.IntMul() | ops.IntPRelu() | ops.IntAveragePool():
            return node.op.rescale.low, node.op.rescale.high
        case ops.Lookup(table):
            return int(table.min()), int(table.max())
    if node.dtype.kind in "iu":
        return np.iinfo(node.dtype).min, np.iinfo(node.dtype).max
    return -np.inf, np.inf


def clamp_table(low: float, high: float) -> Array:
    return np.asarray(np.clip(EVERY_BYTE.view(INT8), low, high), INT8)


@dataclass(frozen=True, eq=False)
class Affine:
    """source * scale + shift, by finite constants that leave the source's shape as it is."""

    source: Node
    scale: Array
    shift: Array


def as_affine(node: Node) -> Affine | None:
    if node.dtype != FLOAT32 or not isinstance(node.op, ops.Binary) or len(variables(node)) != 1:
        return None
    (source,) = variables(node)
    (value,) = (other.data.astype(np.float64) for other in node.inputs if other.data is not None)
    if source.shape != node.shape or not np.isfinite(value).all():
        return None
    one, zero, source_first = np.ones(()), np.zeros(()), source is node.inputs[0]
    match node.op.function:
        case "add":
            return Affine(source, one, value)
        case "sub":
            return Affine(source, one, -value) if source_first else Affine(source, -one, value)
        case "mul":
            return Affine(source, value, zero)
        case "div" if source_first and value.all():
            return Affine(source, 1 / value, zero)
    return None
