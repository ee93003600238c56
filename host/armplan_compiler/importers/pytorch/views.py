"""Operators that give a view of a tensor. Each is a chain of single-input nodes, so a write can be traced back."""

import itertools
import math

import numpy as np

from ... import limits
from ...ir import builder
from ...ir.graph import INT32, Node, constant, require
from ...ir.sizes import capacities, least, maximum, varies
from ..core.checks import positive, require_same_length, with_min_rank
from ..lowerings import counts, movement
from .call import TorchCall, aten


@aten("view", "view_copy", "_unsafe_view", "_reshape_alias", note="to another shape, not another type")
def view(x: Node, size: list[int], stride: list[int] | None = None) -> Node:
    return builder.reshape(x, size)


@aten("reshape")
def reshape(x: Node, shape: list[int]) -> Node:
    return builder.reshape(x, shape)


@aten("view_as", "reshape_as")
def reshape_as(x: Node, other: Node) -> Node:
    return builder.reshape(x, other.shape)


@aten("flatten", "ravel")
def flatten(x: Node, start_dim: int = 0, end_dim: int = -1) -> Node:
    first, last = (builder.axis_of(x, axis) if x.rank else 0 for axis in (start_dim, end_dim))
    return builder.reshape(x, (*x.shape[:first], math.prod(x.shape[first : last + 1]), *x.shape[last + 1 :]))


@aten("unflatten")
def unflatten(x: Node, dim: int, sizes: list[int]) -> Node:
    axis = builder.axis_of(x, dim)
    return builder.reshape(x, (*x.shape[:axis], *sizes, *x.shape[axis + 1 :]))


@aten("squeeze", "squeeze_copy")
def squeeze(call: TorchCall, x: Node, dim: list[int] | None = None) -> Node:
    """An axis that was symbolic in the export stays, even if --dim makes it 1."""
    exported = call.source_type.shape
    require_same_length("axes and recorded axes", x.shape, exported)
    axes = range(x.rank) if dim is None or not x.rank else [builder.axis_of(x, axis) for axis in dim]
    return movement.squeeze(x, [axis for axis in axes if exported[axis] == 1])


@aten("unsqueeze", "unsqueeze_copy")
def unsqueeze(x: Node, dim: int) -> Node:
    return movement.unsqueeze(x, [dim])


@aten("permute", "permute_copy")
def permute(x: Node, dims: list[int]) -> Node:
    return builder.transpose(x, dims)


@aten("transpose", "transpose_copy", "swapdims")
def transpose(x: Node, dim0: int, dim1: int) -> Node:
    order, first, second = list(range(x.rank)), builder.axis_of(x, dim0), builder.axis_of(x, dim1)
    order[first], order[second] = second, first
    return builder.transpose(x, order)


@aten("swapaxes")
def swap_axes(x: Node, axis0: int, axis1: int) -> Node:
    return transpose(x, axis0, axis1)


@aten("t", "t_copy", "numpy_T")
def reverse_axes(x: Node) -> Node:
    return builder.transpose(x, range(x.rank)[::-1])


@aten("mT")
def transpose_matrices(x: Node) -> Node:
    return transpose(x, -2, -1)


@aten("movedim", "moveaxis")
def move_axes(x: Node, source: list[int], destination: list[int]) -> Node:
    require_same_length("sources and destinations", source, destination)
    moved = {builder.axis_of(x, to): builder.axis_of(x, axis) for axis, to in zip(source, destination, strict=True)}
    others = (axis for axis in range(x.rank) if axis not in moved.values())
    return builder.transpose(x, [moved[axis] if axis in moved else next(others) for axis in range(x.rank)])


@aten("expand", "expand_copy", "broadcast_to")
def expand(x: Node, size: list[int]) -> Node:
    return builder.broadcast(x, [builder.size_of(x, i - len(size)) if n == -1 else n for i, n in enumerate(size)])


@aten("expand_as")
def expand_as(x: Node, other: Node) -> Node:
    return builder.broadcast(x, other.shape)


@aten("select", "select_copy")
def select(x: Node, dim: int, index: int | Node) -> Node:
    if isinstance(index, Node):
        return builder.gather(x, builder.reshape(index, ()), dim)
    size = builder.size_of(x, dim)
    position = index + size if index < 0 else index
    require(least(position) >= 0 and least(size - position) > 0, f"index {index} is outside an axis of size {size}")
    return movement.item_of(x, dim, position)


@aten("slice", "slice_copy")
def slice_(
    call: TorchCall,
    x: Node,
    dim: int = 0,
    start: int | Node | None = None,
    end: int | Node | None = None,
    step: int = 1,
) -> Node:
    size = builder.size_of(x, dim)
    if isinstance(start, Node):
        count = call.result_type.shape[builder.axis_of(x, dim)] if len(call.result_type.shape) == x.rank else ""
        require(isinstance(count, int) and step == 1, "its start and its length depend on the input data")
        return narrow(x, dim, start, int(count))
    return builder.narrow(x, dim, start, None if end is None else counts.slice_end(end, size, step), step)


@aten("narrow", "narrow_copy")
def narrow(x: Node, dim: int, start: int | Node, length: int | Node) -> Node:
    size = builder.size_of(x, dim)
    count = counts.count_up_to(length, size)
    if isinstance(start, Node):
        return builder.gather(x, builder.add(builder.arange(count, start.dtype), builder.reshape(start, ())), dim)
    first = start + size if start < 0 else start
    return builder.narrow(x, dim, first, first + count)


@aten("split", "split_copy", "unsafe_split")
def split(call: TorchCall, x: Node, split_size: int | list[int], dim: int = 0) -> list[Node]:
    if isinstance(split_size, list):
        return movement.split(x, dim, split_size)
    count = len(call.operation.outputs)
    return movement.split(x, dim, [split_size] * (count - 1) + [builder.size_of(x, dim) - split_size * (count - 1)])


@aten("split_with_sizes", "split_with_sizes_copy", "unsafe_split_with_sizes")
def split_with_sizes(x: Node, split_sizes: list[int], dim: int = 0) -> list[Node]:
    return movement.split(x, dim, split_sizes)


@aten("chunk", "unsafe_chunk")
def chunk(call: TorchCall, x: Node, chunks: int, dim: int = 0) -> list[Node]:
    return split(call, x, (builder.size_of(x, dim) + chunks - 1) // positive(chunks, "number of chunks"), dim)


@aten("tensor_split")
def tensor_split(x: Node, sections: int = 0, indices: list[int] | None = None, dim: int = 0) -> list[Node]:
    if indices is None:
        limits.require_nodes(positive(sections, "number of sections"))
        length, longer = divmod(int(builder.size_of(x, dim)), sections)
        indices = [part * length + min(part, longer) for part in range(1, sections)]
    return [builder.narrow(x, dim, *bounds) for bounds in itertools.pairwise([0, *indices, None])]


@aten("unbind", "unbind_copy")
def unbind(x: Node, dim: int = 0) -> list[Node]:
    return movement.unstack(x, dim)


@aten("diagonal", "diagonal_copy")
def diagonal(x: Node, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Node:
    matrices = move_axes(with_min_rank(x, 2), [dim1, dim2], [-2, -1])
    *batch, rows, columns = matrices.shape
    start, count = max(offset, 0) - min(offset, 0) * columns, min(rows + min(offset, 0), columns - max(offset, 0))
    flat = builder.reshape(matrices, (*batch, rows * columns))
    return builder.narrow(flat, -1, start, start + max(count, 0) * (columns + 1), columns + 1)


@aten("unfold", "unfold_copy")
def unfold(x: Node, dimension: int, size: int, step: int) -> Node:
    axis = builder.axis_of(x, dimension)
    count = maximum((x.shape[axis] - size) // positive(step, "step") + 1, 0)
    if size == step and not varies(count):
        windows = unflatten(builder.narrow(x, axis, 0, count * size), axis, [count, size])
    else:
        limits.require_tensor(capacities((count, size)))
        starts = builder.reshape(builder.mul(builder.arange(count), step), (count, 1))
        windows = builder.gather(x, builder.add(starts, builder.arange(size)), axis)
    return builder.move_axis(windows, axis + 1, -1)


@aten("as_strided", "as_strided_copy", note="within a tensor that has no gaps in memory")
def as_strided(call: TorchCall, x: Node, size: list[int], stride: list[int], storage_offset: int | None = None) -> Node:
    """The file records how x lay in memory."""
    layout = call.source_type
    require_same_length("sizes and strides", size, stride)
    require_same_length("axes and recorded strides", x.shape, layout.shape, layout.strides)
    order = _memory_order(list(layout.example_shape), list(layout.strides))
    require(order is not None, "its input has gaps in memory; call contiguous() on it first")
    memory = builder.reshape(builder.transpose(x, order or ()), [x.size])
    start = 0 if storage_offset is None else storage_offset - layout.offset
    last = start + sum((n - 1) * step for n, step in zip(size, stride, strict=True))
    require(min(map(least, [start, *stride])) >= 0 and last < x.size, "it reaches outside its input")
    if (order := _memory_order(size, stride)) is not None:
        block = builder.reshape(builder.narrow(memory, 0, start, last + 1), [size[axis] for axis in order])
        return builder.transpose(block, np.argsort(order))
    limits.require_tensor(size, itemsize=8)
    steps = (
        index * (step if n > 1 else 0)
        for index, step, n in zip(np.indices(size, sparse=True), stride, size, strict=True)
    )
    return builder.gather(memory, constant(sum(steps, np.array(start)), INT32))


def _memory_order(sizes: list[int], strides: list[int]) -> list[int] | None:
    """The axes from the outermost to the innermost, or None if the elements overlap or have gaps between them."""
    inner: list[int] = []
    while found := [
        axis
        for axis, size in enumerate(sizes)
        if size != 1 and axis not in inner and strides[axis] == math.prod(sizes[other] for other in inner)
    ]:
        inner.insert(0, found[-1])
    order = [axis for axis, size in enumerate(sizes) if size == 1] + inner
    return order if len(order) == len(sizes) else None
