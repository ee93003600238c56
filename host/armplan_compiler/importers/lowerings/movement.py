"""Operators that rearrange elements, lowered to reshapes, transposes, slices and concatenations."""

import itertools
import math
import operator
from collections.abc import Iterable, Sequence
from typing import Literal

from numpy.typing import ArrayLike, DTypeLike

from ... import limits
from ...errors import LengthError
from ...ir import builder, ops
from ...ir.graph import Node, apply, constant, require
from ...ir.ops.movement import count_of, indices_from
from ...ir.sizes import as_size, capacities, capacity, least, maximum, minimum, varies
from ..core.checks import require_same_length


def filled(shape: Iterable[int], value: ArrayLike, dtype: DTypeLike) -> Node:
    return builder.broadcast(constant(value, dtype), shape)


def as_matrix(x: Node, axis: int) -> Node:
    """The axes before this one become the rows, and the rest the columns."""
    require(-x.rank <= axis <= x.rank, f"{list(x.shape)} has no axis {axis}")
    return builder.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


def reshape_copying_zeros(x: Node, sizes: Sequence[int]) -> Node:
    """A size of 0 stands for the input's size along the same axis. A length that a run makes 0 stays 0."""
    return builder.reshape(x, [size or builder.size_of(x, axis) for axis, size in enumerate(sizes)])


def squeeze(x: Node, axes: Iterable[int] | None = None) -> Node:
    """Drops these axes of size 1, or all of them."""
    ones = {axis for axis, size in enumerate(x.shape) if size == 1}
    if axes is None and (maybe := [size for size in x.shape if varies(size) and least(size) <= 1 <= capacity(size)]):
        raise LengthError(
            f"it drops every axis of size 1, so its rank would change in a run where {maybe[0]} is 1. "
            "Start that range above 1 with --dim, or export the model with the axes to squeeze named"
        )
    dropped = ones if axes is None else {builder.axis_of(x, axis) for axis in axes}
    require(dropped <= ones, f"axes {sorted(dropped)} of {list(x.shape)} are not all of size 1")
    return builder.reshape(x, (size for axis, size in enumerate(x.shape) if axis not in dropped))


def unsqueeze(x: Node, axes: Sequence[int]) -> Node:
    """The axes are positions in the result."""
    rank = x.rank + len(axes)
    added = {int(axis) % rank for axis in axes if -rank <= axis < rank}
    require(len(added) == len(axes), f"cannot add axes {list(axes)} to {list(x.shape)}")
    sizes = iter(x.shape)
    return builder.reshape(x, [1 if axis in added else next(sizes) for axis in range(rank)])


def align_to_axis(vector: Node, axis: int, x: Node) -> Node:
    """Reshapes a vector so that it broadcasts along this axis of x."""
    return builder.reshape(vector, (vector.size, *[1] * (x.rank - 1 - builder.axis_of(x, axis))))


def aligned_from(operand: Node, axis: int, x: Node) -> Node:
    """Broadcasting as Caffe2 and early ONNX have it: the operand's axes are those of x from this one on."""
    if operand.size == 1:
        return builder.reshape(operand, ())
    spare = 0 if axis == -1 else x.rank - axis - operand.rank
    require(0 <= spare <= x.rank, f"{list(operand.shape)} does not fit {list(x.shape)} from axis {axis}")
    return builder.reshape(operand, operand.shape + (1,) * spare)


def stack(parts: Sequence[Node], axis: int) -> Node:
    return builder.concat([unsqueeze(part, [axis]) for part in parts], axis)


def item_of(x: Node, axis: int, position: int) -> Node:
    """One index of an axis, which is dropped. The position may be a loop's counter, and must lie within the axis."""
    axis = builder.axis_of(x, axis)
    ranges = tuple(
        indices_from(position, 1) if at == axis else indices_from(0, size) for at, size in enumerate(x.shape)
    )
    return squeeze(x if x.shape[axis] == 1 else apply(ops.Slice(ranges), x), [axis])


def with_part(x: Node, part: Node, axis: int, start: int) -> Node:
    """x, with the part in place of as many indices of an axis. They must lie within the axis."""
    before, after = builder.narrow(x, axis, 0, start), builder.narrow(x, axis, start + part.shape[axis], None)
    return builder.concat([before, part, after], axis)


def unstack(x: Node, axis: int) -> list[Node]:
    return [squeeze(part, [axis]) for part in split(x, axis, builder.size_of(x, axis))]


def split(x: Node, axis: int, parts: int | Iterable[int]) -> list[Node]:
    """Splits into a number of equal parts, or into parts of the given sizes, one of which may be -1."""
    length = builder.size_of(x, axis)
    if not isinstance(parts, Iterable):
        limits.require_nodes(parts)
        parts = [length // max(parts, 1)] * parts
    given = [as_size(size) for size in parts]
    rest = length - sum(given) - 1
    sizes = [rest if size == -1 else size for size in given]
    require(
        sum(sizes) == length and all(least(size) >= 0 for size in sizes), f"cannot split {length} elements into {sizes}"
    )
    return [builder.narrow(x, axis, *bounds) for bounds in itertools.pairwise(itertools.accumulate(sizes, initial=0))]


def reverse(x: Node, axes: Iterable[int]) -> Node:
    chosen = {builder.axis_of(x, axis) for axis in axes}
    return builder.select(x, *(slice(None, None, -1 if axis in chosen else 1) for axis in range(x.rank)))


def tile(x: Node, repeats: Iterable[int]) -> Node:
    counts = [as_size(count) for count in repeats]
    require(
        len(counts) == x.rank and all(least(count) >= 0 for count in counts), f"cannot tile {list(x.shape)} by {counts}"
    )
    pairs = list(zip(counts, x.shape, strict=True))
    spaced = builder.reshape(x, (size for length in x.shape for size in (1, length)))
    return builder.reshape(builder.broadcast(spaced, itertools.chain(*pairs)), (count * size for count, size in pairs))


def sized_slice(x: Node, starts: Sequence[int], sizes: Sequence[int]) -> Node:
    """TensorFlow's Slice. A size of -1 reaches to the end."""
    require_same_length("axes, starts and sizes", x.shape, starts, sizes)
    slices = []
    for length, start, size in zip(x.shape, starts, sizes, strict=True):
        stop = length if size == -1 else start + size
        inside = least(start) >= 0 and least(stop - start) >= 0 and least(length - stop) >= 0
        require(inside, f"the slice reaches outside {list(x.shape)}")
        slices.append(slice(start, stop))
    return builder.select(x, *slices)


def strided_slice(
    x: Node,
    begin: Iterable[int],
    end: Iterable[int],
    strides: Iterable[int],
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Node:
    """TensorFlow's encoding of a NumPy subscript: bit i of each mask describes entry i."""
    columns = [[as_size(number) for number in column] for column in (begin, end, strides)]
    require(len(set(map(len, columns))) == 1, "a slice's begin, end and strides must be equally long")
    require(ellipsis_mask >= 0 and ellipsis_mask.bit_count() <= 1, "a slice can have only one ellipsis")
    spare = x.rank - sum(not (ellipsis_mask | new_axis_mask) >> i & 1 for i in range(len(columns[0])))
    require(spare >= 0, f"the slice has too many entries for {list(x.shape)}")
    slices: list[slice] = []
    shape: list[int] = []
    for i, (start, stop, step) in enumerate(zip(*columns, strict=True)):
        sizes = x.shape[len(slices) :]
        if ellipsis_mask >> i & 1:
            slices += [slice(None)] * spare
            shape += sizes[:spare]
        elif new_axis_mask >> i & 1:
            shape.append(1)
        elif shrink_axis_mask >> i & 1:
            index = 0 if begin_mask >> i & 1 else start
            require(-sizes[0] <= index < sizes[0], f"index {index} is outside an axis of size {sizes[0]}")
            slices.append(slice(index, index + 1 or None))
        else:
            require(step, "a slice's step cannot be 0")
            slices.append(slice(None if begin_mask >> i & 1 else start, None if end_mask >> i & 1 else stop, step))
            shape.append(count_of(builder.sliced(sizes[0], slices[-1])))
    return builder.reshape(builder.select(x, *slices), (*shape, *x.shape[len(slices) :]))


def pad_with(x: Node, pads: Sequence[Sequence[int]], value: Node) -> Node:
    """Pads with a value that may be known only at run time."""
    if value.data is not None:
        return builder.pad(x, pads, builder.known_scalar(value, "padding value"))
    return builder.where(
        builder.pad(filled(x.shape, True, bool), pads), builder.pad(x, pads), builder.reshape(value, ())
    )


def pad_with_mode(
    x: Node, pads: Iterable[Sequence[int]], mode: Literal["reflect", "symmetric", "edge", "wrap"]
) -> Node:
    """Pads with the tensor's own elements, as these modes of `numpy.pad` do. Negative pads crop first."""
    pairs = [(as_size(before), as_size(after)) for before, after in pads]
    require(len(pairs) == x.rank, f"cannot pad {list(x.shape)} by {pairs}")
    x = builder.pad(x, [(minimum(before, 0), minimum(after, 0)) for before, after in pairs])
    for axis, (before, after) in enumerate(pairs):
        if max(capacity(before), capacity(after)) > 0:
            require(least(length := x.shape[axis]), "cannot pad an empty axis with its own elements")
            padded = length + maximum(before, 0) + maximum(after, 0)
            limits.require_tensor(capacities((*x.shape[:axis], padded)))
            positions = builder.sub(builder.arange(padded), maximum(before, 0))
            x = builder.gather(x, _folded_into(positions, length, mode), axis)
    return x


def _folded_into(positions: Node, length: int, mode: str) -> Node:
    """The element that each position, inside an axis or beyond its ends, repeats."""
    if mode == "edge":
        return builder.binary("min", builder.binary("max", positions, 0), length - 1)
    if mode == "wrap":
        return builder.binary("mod", positions, length)
    period = 2 * length if mode == "symmetric" else maximum(2 * length - 2, 1)
    phases = builder.binary("mod", positions, period)
    return builder.binary("min", phases, builder.sub(period - (mode == "symmetric"), phases))


def depth_to_space(x: Node, block: int, channel_major: bool = False) -> Node:
    """The channels are ordered (row, column, channel), or (channel, row, column) as in PyTorch's pixel shuffle."""
    fits = x.rank == 4 and block > 0 and x.shape[3] % block**2 == 0
    require(fits, f"cannot rearrange the channels of {list(x.shape)} into blocks of {block}")
    batch, height, width, _ = x.shape
    blocks = builder.reshape(x, (batch, height, width, *((-1, block, block) if channel_major else (block, block, -1))))
    ordered = builder.transpose(blocks, (0, 1, 4, 2, 5, 3) if channel_major else (0, 1, 3, 2, 4, 5))
    return builder.reshape(ordered, (batch, height * block, width * block, -1))


def space_to_depth(x: Node, block: int, channel_major: bool = False) -> Node:
    fits = x.rank == 4 and block > 0 and x.shape[1] % block == x.shape[2] % block == 0
    require(fits, f"cannot divide {list(x.shape)} into blocks of {block}")
    batch, height, width, _ = x.shape
    blocks = builder.reshape(x, (batch, height // block, block, width // block, block, -1))
    ordered = builder.transpose(blocks, (0, 1, 3, 5, 2, 4) if channel_major else (0, 1, 3, 2, 4, 5))
    return builder.reshape(ordered, (batch, height // block, width // block, -1))


def space_to_batch(x: Node, blocks: Sequence[int], pads: Sequence[Sequence[int]]) -> Node:
    """TensorFlow's SpaceToBatchND."""
    rank = len(blocks)
    require(
        len(pads) == rank < x.rank and min(blocks, default=0) > 0, f"blocks {list(blocks)} do not fit {list(x.shape)}"
    )
    x = builder.pad(x, [(0, 0), *pads, *[(0, 0)] * (x.rank - rank - 1)])
    counts, rest = list(map(operator.floordiv, x.shape[1:], blocks)), x.shape[rank + 1 :]
    divided = builder.reshape(x, (x.shape[0], *itertools.chain(*zip(counts, blocks, strict=True)), -1))
    ordered = builder.transpose(divided, (*range(2, 2 * rank + 1, 2), 0, *range(1, 2 * rank, 2), -1))
    return builder.reshape(ordered, (-1, *counts, *rest))


def batch_to_space(x: Node, blocks: Sequence[int], crops: Sequence[Sequence[int]]) -> Node:
    """TensorFlow's BatchToSpaceND."""
    rank = len(blocks)
    require(
        len(crops) == rank < x.rank and min(blocks, default=0) > 0, f"blocks {list(blocks)} do not fit {list(x.shape)}"
    )
    divided = builder.reshape(x, (*blocks, -1, *x.shape[1:]))
    interleaved = [axis for i in range(rank) for axis in (rank + 1 + i, i)]
    ordered = builder.transpose(divided, (rank, *interleaved, *range(2 * rank + 1, divided.rank)))
    joined = builder.reshape(ordered, (-1, *map(operator.mul, x.shape[1:], blocks), *x.shape[rank + 1 :]))
    return builder.pad(joined, [(0, 0), *((-a, -b) for a, b in crops), *[(0, 0)] * (x.rank - rank - 1)])
