"""Convolution and pooling. PyTorch's images are channels-first, and may lack the batch axis."""

import math
from collections.abc import Sequence

import numpy as np

from ... import limits
from ...ir import builder
from ...ir.graph import INT32, Array, Node, constant, require
from ...ir.sizes import capacities
from ..core.checks import positive, require_same_length
from ..lowerings import movement, windows
from ..lowerings.convolution import convolution, transposed_convolution, transposed_length
from ..lowerings.pool_indices import max_indices, plane_starts, unpool, window_taps
from ..lowerings.windows import WindowDimension, channels_first, channels_last
from .call import TorchCall, aten


def in_each_rank(*patterns: str) -> list[str]:
    return [pattern.format(rank) for pattern in patterns for rank in (1, 2, 3)]


def spatial_rank(call: TorchCall) -> int:
    return next(rank for rank in (1, 2, 3) if f"{rank}d" in call.name)


def in_batch(x: Node, rank: int) -> Node:
    """Returns x as a batch of channels-last images with this many spatial axes."""
    require(rank > 0 and x.rank - rank in (1, 2), f"{list(x.shape)} is no image with {rank} spatial axes")
    return channels_last(movement.unsqueeze(x, range(rank + 2 - x.rank)))


def laid_out_as(x: Node, image: Node) -> Node:
    return movement.squeeze(channels_first(image), range(image.rank - x.rank))


def for_each_axis(values: Sequence[int] | None, rank: int, default: int) -> list[int]:
    given = list(values or [default])
    return given * rank if len(given) == 1 else given


def window_over(
    image: Node,
    size: Sequence[int],
    stride: Sequence[int] | None,
    padding: Sequence[int] | str | None,
    dilation: Sequence[int] | None,
) -> list[WindowDimension]:
    rank = image.rank - 2
    sizes, strides, dilations = (for_each_axis(values, rank, 1) for values in (size, stride, dilation))
    if isinstance(padding, str):
        return windows.window_dimensions(image, sizes, strides, dilations, "same" if padding == "same" else "valid")
    return windows.window_dimensions(
        image, sizes, strides, dilations, [(n, n) for n in for_each_axis(padding, rank, 0)]
    )


@aten(*in_each_rank("conv{}d", "conv_transpose{}d"), "convolution", "_convolution")
def convolve(
    call: TorchCall,
    x: Node,
    weight: Node,
    bias: Node | None = None,
    stride: list[int] | None = None,
    padding: list[int] | str | None = None,
    dilation: list[int] | None = None,
    transposed: bool = False,
    output_padding: list[int] | None = None,
    groups: int = 1,
) -> Node:
    image = in_batch(x, weight.rank - 2)
    window = window_over(image, weight.shape[2:], stride, padding, dilation)
    if transposed or "transpose" in call.name:
        extras = for_each_axis(output_padding, len(window), 0)
        require_same_length("spatial axes and output padding", window, extras)
        axes = zip(window, image.shape[1:-1], extras, strict=True)
        sizes = [transposed_length(dim, length) + extra for dim, length, extra in axes]
        by_group = builder.move_axis(builder.reshape(weight, (groups, -1, *weight.shape[1:])), 1, -1)
        filters = builder.reshape(by_group, (-1, *by_group.shape[2:]))
        result = transposed_convolution(image, filters, bias, window, sizes, groups)
    else:
        result = convolution(image, channels_last(weight), bias, window, groups)
    return laid_out_as(x, result)


@aten(*in_each_rank("max_pool{}d", "max_pool{}d_with_indices"))
def max_pool(
    call: TorchCall,
    x: Node,
    kernel_size: list[int],
    stride: list[int] | None = None,
    padding: list[int] | None = None,
    dilation: list[int] | None = None,
    ceil_mode: bool = False,
) -> list[Node]:
    image = in_batch(x, spatial_rank(call))
    window = window_over(image, kernel_size, stride or kernel_size, padding, dilation)
    results = [windows.max_pool(image, window, ceil_mode)]
    if call.needs(1):
        taps = window_taps(image, windows.with_ceil_mode(image, window) if ceil_mode else window)
        results.append(max_indices(image, results[0], taps))
    return [laid_out_as(x, result) for result in results]


@aten("max_unpool2d", "max_unpool3d")
def max_unpool(
    x: Node, indices: Node, output_size: list[int], stride: list[int] | None = None, padding: list[int] | None = None
) -> Node:
    planes = x.shape[: x.rank - len(output_size)]
    starts = plane_starts(planes, len(output_size), math.prod(output_size))
    return unpool(x, builder.add(builder.cast(indices, INT32), starts), (*planes, *output_size))


@aten(*in_each_rank("avg_pool{}d"))
def average_pool(
    call: TorchCall,
    x: Node,
    kernel_size: list[int],
    stride: list[int] | None = None,
    padding: list[int] | None = None,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Node:
    image = in_batch(x, spatial_rank(call))
    window = window_over(image, kernel_size, stride or kernel_size, padding, None)
    if not divisor_override:
        count_pads = count_include_pad and any(dim.before for dim in window)
        return laid_out_as(x, windows.average_pool(image, window, ceil_mode, count_pads))
    means = windows.average_pool(image, windows.with_ceil_mode(image, window) if ceil_mode else window, count_pads=True)
    return laid_out_as(x, builder.mul(means, math.prod(dim.size for dim in window) / divisor_override))


@aten(*in_each_rank("adaptive_avg_pool{}d", "adaptive_max_pool{}d"), "_adaptive_avg_pool2d", "_adaptive_avg_pool3d")
def adaptive_pool(call: TorchCall, x: Node, output_size: list[int]) -> list[Node]:
    image, function = in_batch(x, spatial_rank(call)), "max" if "max" in call.name else "mean"
    lengths, sizes = image.shape[1:-1], for_each_axis(output_size, image.rank - 2, 1)
    require_same_length("spatial axes and output sizes", lengths, sizes)
    results = [_pool_to_sizes(function, image, sizes)]
    if call.needs(1):
        taps = [np.minimum(*_uneven_taps(int(length), size)) for length, size in zip(lengths, sizes, strict=True)]
        results.append(max_indices(image, results[0], taps))
    return [laid_out_as(x, result) for result in results]


def _pool_to_sizes(function: str, image: Node, sizes: list[int]) -> Node:
    pairs = dict(enumerate(zip(image.shape[1:-1], sizes, strict=True), 1))
    if all(size in (1, length) for length, size in pairs.values()):
        return builder.reduce(function, image, [axis for axis in pairs if pairs[axis][1] == 1])
    if all(length % positive(size, "output size") == 0 for length, size in pairs.values()):
        window = [WindowDimension(length // size, length // size) for length, size in pairs.values()]
        return (windows.max_pool if function == "max" else windows.average_pool)(image, window)
    for axis, (_, size) in pairs.items():
        image = _pool_unevenly(function, image, axis, size)
    return image


def _uneven_taps(length: int, size: int) -> tuple[Array, Array]:
    """For each output, as many coordinates as the longest window has, and the last one of its own window."""
    limits.require_tensor(capacities((positive(size, "output size"), length // size + 2)), itemsize=8)
    index = np.arange(size)[:, None]
    starts, stops = index * length // size, -((index + 1) * -length // size)
    return starts + np.arange((stops - starts).max()), stops - 1


def _pool_unevenly(function: str, x: Node, axis: int, size: int) -> Node:
    """The windows differ in length, so the shorter ones repeat their last element, which a mean then leaves out."""
    taps, lasts = _uneven_taps(int(x.shape[axis]), size)
    picked = builder.gather(x, constant(np.minimum(taps, lasts), INT32), axis)
    if function == "max":
        return builder.reduce("max", picked, [axis + 1], keep_axes=False)
    inside, inner = taps <= lasts, (1,) * (x.rank - axis - 1)
    terms = builder.where(constant(inside.reshape(taps.shape + inner)), picked, constant(0, x.dtype))
    return builder.div(builder.reduce("sum", terms, [axis + 1], keep_axes=False), inside.sum(1).reshape(size, *inner))
