"""Operators that join, repeat, pad and rearrange."""

from typing import Literal

import numpy as np

from ... import limits
from ...ir import builder
from ...ir.graph import Node, constant, placeholder, require
from ...ir.ops.elementwise import broadcast_shape
from ...ir.sizes import varies
from ..core.checks import in_pairs, look_up, positive, require_same_length, with_min_rank
from ..lowerings import movement
from ..lowerings.columns import columns_to_image
from ..lowerings.windows import channels_first, channels_last
from . import views
from .call import TorchCall, aten
from .layers import in_batch, window_over

PAD_MODES: dict[str, Literal["reflect", "edge", "wrap"]] = {
    "reflect": "reflect",
    "replicate": "edge",
    "circular": "wrap",
}


@aten("cat", "concat", "concatenate")
def cat(call: TorchCall, tensors: list[Node], dim: int = 0) -> Node:
    """An empty vector may stand beside tensors of any rank."""
    parts = [x for x in tensors if x.shape != (0,)]
    return builder.concat(list(map(call.promoted, parts)), dim) if parts else constant([], call.dtype)


@aten("stack")
def stack(call: TorchCall, tensors: list[Node], dim: int = 0) -> Node:
    return movement.stack(list(map(call.promoted, tensors)), dim)


@aten("hstack")
def hstack(call: TorchCall, tensors: list[Node]) -> Node:
    return cat(call, [_with_leading_axes(x, 1) for x in tensors], int(any(x.rank > 1 for x in tensors)))


@aten("vstack", "row_stack")
def vstack(call: TorchCall, tensors: list[Node]) -> Node:
    return cat(call, [_with_leading_axes(x, 2) for x in tensors])


@aten("atleast_1d", "atleast_2d")
def at_least(call: TorchCall, x: Node) -> Node:
    return _with_leading_axes(x, 1 if call.name == "atleast_1d" else 2)


def _with_leading_axes(x: Node, rank: int) -> Node:
    return movement.unsqueeze(x, range(rank - x.rank))


@aten("broadcast_tensors")
def broadcast_tensors(tensors: list[Node]) -> list[Node]:
    return [builder.broadcast(x, broadcast_shape(*tensors)) for x in tensors]


@aten("repeat")
def repeat(x: Node, repeats: list[int]) -> Node:
    return movement.tile(_with_leading_axes(x, len(repeats)), repeats)


@aten("tile")
def tile(x: Node, dims: list[int]) -> Node:
    return repeat(x, [1] * (x.rank - len(dims)) + dims)


@aten("repeat_interleave", note="constant repeats")
def repeat_interleave(
    repeats: int | Node, x: Node | None = None, dim: int | None = None, output_size: int | None = None
) -> Node:
    x = x or builder.arange(repeats.size if isinstance(repeats, Node) else 1)
    x, axis = (views.flatten(x), 0) if dim is None else (x, builder.axis_of(x, dim))
    if isinstance(repeats, Node):
        counts = builder.known(repeats, "repeats")
        fits = counts.shape == (x.shape[axis],) and counts.dtype.kind == "i" and (counts >= 0).all()
        require(fits, f"its repeats do not fit {list(x.shape)}")
        limits.require_tensor([sum(counts.tolist())], itemsize=8)
        return builder.gather(x, constant(np.arange(len(counts)).repeat(counts)), axis)
    shape = (*x.shape[: axis + 1], repeats, *x.shape[axis + 1 :])
    return views.flatten(builder.broadcast(movement.unsqueeze(x, [axis + 1]), shape), axis, axis + 1)


@aten("flip")
def flip(x: Node, dims: list[int]) -> Node:
    return movement.reverse(x, dims)


@aten("fliplr", "flipud")
def flip_matrix(call: TorchCall, x: Node) -> Node:
    return movement.reverse(x, [int(call.name == "fliplr")])


@aten("rot90")
def rotate(x: Node, k: int = 1, dims: list[int] | None = None) -> Node:
    axes = dims or [0, 1]
    require(len(axes) == 2, f"it turns two axes, not {len(axes)}")
    flipped = movement.reverse(x, [[], axes[1:], axes, axes[:1]][k % 4])
    return views.transpose(flipped, *axes) if k % 2 else flipped


@aten("roll")
def roll(x: Node, shifts: list[int], dims: list[int] | None = None) -> Node:
    if not dims:
        return builder.reshape(roll(views.flatten(x), shifts, [0]), x.shape)
    require_same_length("shifts and axes", shifts, dims)
    for shift, axis in zip(shifts, dims, strict=True):
        if varies(size := builder.size_of(x, axis), shift):
            x = builder.gather(x, builder.binary("mod", builder.sub(builder.arange(size), shift), size), axis)
        elif size:
            x = builder.concat(movement.split(x, axis, [size - shift % size, shift % size])[::-1], axis)
    return x


@aten("pad", "constant_pad_nd")
def pad_(x: Node, pad: list[int], mode: str = "constant", value: Node | None = None) -> Node:
    pairs = [[0, 0]] * (x.rank - len(pad) // 2) + in_pairs(pad, "pads")[::-1]
    if mode != "constant":
        return movement.pad_with_mode(x, pairs, look_up(PAD_MODES, mode, "mode"))
    return movement.pad_with(x, pairs, builder.cast(value or constant(0), x.dtype))


@aten(*(f"{mode}_pad{rank}d" for mode in ("reflection", "replication") for rank in (1, 2, 3)))
def pad_with_own_elements(call: TorchCall, x: Node, padding: list[int]) -> Node:
    return pad_(x, padding, "reflect" if call.name.startswith("reflection") else "replicate")


@aten("pixel_shuffle")
def pixel_shuffle(x: Node, upscale_factor: int) -> Node:
    images = channels_first(movement.depth_to_space(_as_images(x), upscale_factor, channel_major=True))
    return builder.reshape(images, x.shape[:-3] + images.shape[1:])


@aten("pixel_unshuffle")
def pixel_unshuffle(x: Node, downscale_factor: int) -> Node:
    images = channels_first(movement.space_to_depth(_as_images(x), downscale_factor, channel_major=True))
    return builder.reshape(images, x.shape[:-3] + images.shape[1:])


def _as_images(x: Node) -> Node:
    return channels_last(builder.reshape(with_min_rank(x, 3), (-1, *x.shape[-3:])))


@aten("channel_shuffle", "native_channel_shuffle")
def channel_shuffle(x: Node, groups: int) -> Node:
    return builder.reshape(views.transpose(views.unflatten(x, 1, [positive(groups, "groups"), -1]), 1, 2), x.shape)


@aten("im2col")
def im2col(x: Node, kernel_size: list[int], dilation: list[int], padding: list[int], stride: list[int]) -> Node:
    image = in_batch(x, 2)
    window = window_over(image, kernel_size, stride, padding, dilation)
    blocks = builder.pad(channels_first(image), [(0, 0), (0, 0), *((dim.before, dim.after) for dim in window)])
    for axis, dim in zip((2, 4), window, strict=True):
        starts = builder.mul(builder.arange(dim.output_length(image.shape[axis // 2])), dim.stride)
        taps = builder.reshape(builder.mul(builder.arange(dim.size), dim.dilation), (dim.size, 1))
        blocks = builder.gather(blocks, builder.add(taps, starts), axis)
    columns = views.flatten(views.flatten(builder.transpose(blocks, (0, 1, 2, 4, 3, 5)), 4, 5), 1, 3)
    return builder.reshape(columns, x.shape[:-3] + columns.shape[1:])


@aten("col2im")
def col2im(
    x: Node, output_size: list[int], kernel_size: list[int], dilation: list[int], padding: list[int], stride: list[int]
) -> Node:
    window = window_over(placeholder("image", (1, *output_size, 1)), kernel_size, stride, padding, dilation)
    image = columns_to_image(_with_leading_axes(x, 3), output_size, window)
    return builder.reshape(image, x.shape[:-2] + image.shape[1:])
