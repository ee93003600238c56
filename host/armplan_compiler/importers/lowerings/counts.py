"""Counts that the data decides, as the ends of slices and the k of a top-k. Each becomes a length."""

from collections.abc import Sequence

from ...ir import builder, ops
from ...ir.graph import INT32, MOST_FOLDED_SIZES, Node, apply, constant, require
from ...ir.lengths import measure
from ...ir.sizes import minimum

DEEPEST_ARITHMETIC = 12


def integers_or_nodes(vector: Node, what: str) -> list[int | Node]:
    """Each element as a size if it does not depend on the data, and else as a scalar."""
    if vector.is_known:
        require(vector.dtype.kind in "iu", f"its {what} must be integers, not {vector.dtype}")
        return builder.known_sizes(vector, what)
    fits = vector.dtype.kind in "iu" and vector.size <= MOST_FOLDED_SIZES
    require(fits, f"its {what} must be a few integers, not {vector.dtype}{list(vector.shape)}")
    scalars = (_element(vector, index, DEEPEST_ARITHMETIC) for index in range(vector.size))
    return [builder.known_sizes(x, what)[0] if x.is_known else x for x in scalars]


def _element(x: Node, index: int, depth: int) -> Node:
    """Computed apart from the others where it can be, since most of a vector of sizes is usually constant."""
    if depth and x.size > 1:
        if isinstance(x.op, ops.Reshape):
            return _element(x.inputs[0], index, depth - 1)
        if x.op == ops.Concat(0):
            for part in x.inputs:
                if index < part.size:
                    return _element(part, index, depth - 1)
                index -= part.size
        if x.op.elementwise and all(source.size in (1, x.size) for source in x.inputs):
            return apply(x.op, *(_element(source, index % source.size, depth - 1) for source in x.inputs))
    return builder.reshape(builder.narrow(builder.reshape(x, [-1]), 0, index, index + 1), ())


def count_up_to(count: int | Node, most: int) -> int:
    """A count that the data decides is clamped to the range from 0 to `most`."""
    return minimum(measure(count, most), most) if isinstance(count, Node) else count


def one_count(count: Node, what: str, most: int) -> int:
    """A constant is returned as it is, even if it is out of range."""
    require(count.size == 1, f"its {what} must be one number, not a tensor of shape {list(count.shape)}")
    return count_up_to(integers_or_nodes(count, what)[0], most)


def slice_end(end: int | Node, size: int, step: int) -> int:
    """Where a slice of an axis stops. A negative end counts from the axis's own end."""
    if not isinstance(end, Node):
        return end
    require(step > 0, "the end of a backward slice must be known when compiling, but depends on the input data")
    end = builder.widened(end)
    return measure(builder.where(builder.binary("less", end, 0), builder.add(end, size), end), size)


def strided_slice_ends(x: Node, ends: Node, strides: Sequence[int], shifts_axes: bool) -> list[int]:
    """The ends of TensorFlow's StridedSlice. With an ellipsis or a new axis, its entries are not x's axes in order."""
    if ends.is_known or shifts_axes:
        require(ends.dtype.kind in "iu", f"its end must be integers, not {ends.dtype}")
        return builder.known_sizes(ends, "end")
    given = integers_or_nodes(ends, "end")
    require(len(given) == len(strides) <= x.rank, f"its ends and strides do not fit {list(x.shape)}")
    return list(map(slice_end, given, x.shape, strides))


def slice_sizes(x: Node, starts: Sequence[int], sizes: Node) -> list[int]:
    """The sizes of TensorFlow's Slice, where -1 reaches to the end."""
    counts = integers_or_nodes(sizes, "size")
    require(len(counts) == len(starts) == x.rank, f"a slice of {list(x.shape)} needs {x.rank} starts and sizes")
    return [_or_rest(count, size - start) for count, start, size in zip(counts, starts, x.shape, strict=True)]


def _or_rest(count: int | Node, rest: int) -> int:
    if isinstance(count, Node):
        count = builder.where(builder.binary("less", count, 0), builder.cast(constant(rest, INT32), count.dtype), count)
    return count_up_to(count, rest)
