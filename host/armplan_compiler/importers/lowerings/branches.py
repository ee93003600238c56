"""A condition that depends on the data: both branches run, and it chooses between their results."""

from ...ir import builder, ops
from ...ir.graph import INT32, Node, Shape, apply, constant, require
from ...ir.lengths import measure
from ...ir.ops.movement import indices_from
from ...ir.sizes import maximum, varies


def choose(condition: Node, chosen: Node, otherwise: Node) -> Node:
    """Where one of the two has a length that varies, or is empty, the condition decides the result's length."""
    condition, sides = builder.reshape(condition, ()), (chosen, otherwise)
    if chosen.shape == otherwise.shape:
        return builder.where(condition, chosen, otherwise)
    fits = (chosen.rank, chosen.dtype) == (otherwise.rank, otherwise.dtype)
    require(
        fits and any(varies(*x.shape) or not x.size for x in sides),
        f"its branches give {chosen.dtype}{list(chosen.shape)} and {otherwise.dtype}{list(otherwise.shape)}, "
        "so the shape of its output depends on the input data",
    )
    pairs = list(zip(chosen.shape, otherwise.shape, strict=True))
    whole = tuple(maximum(*pair) for pair in pairs)
    padded = [_padded_to(x, whole) for x in sides if x.size] or [builder.broadcast(constant(0, chosen.dtype), whole)]
    both = builder.where(condition, *padded) if len(padded) == 2 else padded[0]
    return apply(ops.Slice(tuple(indices_from(0, _chosen_size(condition, *pair)) for pair in pairs)), both)


def _padded_to(x: Node, shape: Shape) -> Node:
    pads = tuple((0, new - old) for new, old in zip(shape, x.shape, strict=True))
    return x if x.shape == shape else apply(ops.Pad(pads), x)


def _chosen_size(condition: Node, a: int, b: int) -> int:
    return a if a == b else measure(builder.where(condition, constant(a, INT32), constant(b, INT32)), maximum(a, b))
