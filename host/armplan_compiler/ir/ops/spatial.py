"""Operators over the height and width of channels-last images."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

from ... import limits
from ...errors import LengthError
from ..graph import Array, Node, Op, Shape, TensorType, require
from ..sizes import capacities, least, varies
from ..weights import QuantizedWeights, is_float16

FEW_TAPS = 8
"""Up to this window size, combining shifted copies is faster than two scans."""

IM2COL_VALUES = 2**19


@dataclass(frozen=True)
class Window:
    """How a kernel slides over an image. Each pair is (vertical, horizontal)."""

    size: tuple[int, int] = (1, 1)
    strides: tuple[int, int] = (1, 1)
    dilations: tuple[int, int] = (1, 1)
    pads: tuple[tuple[int, int], tuple[int, int]] = ((0, 0), (0, 0))

    def span(self, axis: int) -> int:
        return (self.size[axis] - 1) * self.dilations[axis] + 1

    def output_shape(self, shape: Shape, channels: int | None = None) -> Shape:
        require(len(shape) == 4, f"expected an image of 4 axes, not {list(shape)}")
        if varies(*self.size, *self.pads[0], *self.pads[1]):
            raise LengthError(f"a window needs a fixed size and padding, not {self.size} and {self.pads}")
        valid = min(*self.size, *self.strides, *self.dilations) > 0 and min(map(min, self.pads)) >= 0
        require(valid, f"sizes, strides and dilations must be positive and pads not negative: {self}")
        limits.require_window(math.prod(self.size), (*self.strides, *self.dilations, *self.pads[0], *self.pads[1]))
        padded = [shape[1 + i] + sum(self.pads[i]) for i in (0, 1)]
        limits.require_tensor(capacities((shape[0], *padded, shape[3])), itemsize=1)
        height, width = ((padded[i] - self.span(i)) // self.strides[i] + 1 for i in (0, 1))
        problem = f"a {self.span(0)}x{self.span(1)} window does not fit in {list(shape)}"
        if not varies(height, width):
            require(min(height, width) > 0, problem)
        elif self != Window():
            fits = min(map(least, (height, width, *shape[1:3]))) > 0
            require(fits, f"{problem} at the least length. Raise that with --dim")
        return shape[0], height, width, shape[3] if channels is None else channels

    def taps(self, x: Array, padding: float) -> Iterator[Array]:
        """For each position in the window, row by row, the input pixel under it for every output pixel."""
        _, height, width, _ = self.output_shape(x.shape)
        if any(map(any, self.pads)):
            x = np.pad(x, ((0, 0), *self.pads, (0, 0)), constant_values=padding)
        for row, column in np.ndindex(self.size):
            shifted = x[:, row * self.dilations[0] :: self.strides[0], column * self.dilations[1] :: self.strides[1]]
            yield shifted[:, :height, :width]

    def counts(self, shape: Shape) -> Array:
        """How many of each output pixel's taps fall inside the image, as [1, height, width, 1]."""
        return self.reduce(np.ones((1, *map(int, shape[1:3]), 1), np.int32), np.add, 0)

    def reduce(self, x: Array, combine: np.ufunc, identity: float) -> Array:
        """Combines the pixels under each window, one axis at a time. The cost does not grow with the window."""
        self.output_shape(x.shape)
        for axis in (0, 1):
            pads = [self.pads[axis] if other == 1 + axis else (0, 0) for other in range(4)]
            lines = np.moveaxis(np.pad(x, pads, constant_values=identity), 1 + axis, 0)
            pooled = _reduce_sliding(
                lines, self.size[axis], self.strides[axis], self.dilations[axis], combine, identity
            )
            x = np.moveaxis(pooled, 0, 1 + axis)
        return x

    def reduce_steps(self, shape: Shape) -> int:
        """Roughly what `reduce` costs: a few passes over the padded input along each axis."""
        batch, height, width, channels = shape
        rows = self.output_shape(shape)[1]
        return 4 * batch * channels * ((height + sum(self.pads[0])) * width + rows * (width + sum(self.pads[1])))


def _reduce_sliding(x: Array, size: int, stride: int, dilation: int, combine: np.ufunc, identity: float) -> Array:
    """Slides along the first axis, by the method of van Herk, Gil and Werman.

    The axis is cut into blocks of the window's size, so a window is the end of one block and the start of the next.
    Unlike a difference of running sums, this lets no infinity, NaN or rounding error out of its own windows.
    """
    starts = len(x) - (size - 1) * dilation
    if size <= FEW_TAPS:
        return functools.reduce(combine, (x[tap * dilation :][:starts:stride] for tap in range(size)))
    blocks = np.full(
        ((len(x) + dilation - 1) // (size * dilation) + 1, size, dilation, *x.shape[1:]), identity, x.dtype
    )
    lines = (math.prod(blocks.shape[:3]), *x.shape[1:])
    blocks.reshape(lines)[: len(x)] = x
    before, onwards = np.full_like(blocks, identity), np.empty_like(blocks)
    combine.accumulate(blocks[:, :-1], 1, x.dtype, out=before[:, 1:])
    combine.accumulate(blocks[:, ::-1], 1, x.dtype, out=onwards[:, ::-1])
    return np.asarray(
        combine(onwards.reshape(lines)[:starts:stride], before.reshape(lines)[size * dilation :][:starts:stride])
    )


def convolve(x: Array, weights: Array, window: Window, groups: int) -> Array:
    outputs, _, _, depth = weights.shape
    shape = window.output_shape(x.shape, outputs)
    if groups == 1:
        return _convolve_by_im2col(x, weights, window, shape)
    filters = weights.reshape(groups, outputs // groups, -1, depth)
    total = np.zeros(shape, x.dtype)
    for index, tap in enumerate(window.taps(x, 0)):
        if depth == 1 and groups == outputs:
            total += tap * filters[:, 0, index, 0]
        else:
            products = tap.reshape(-1, groups, depth).transpose(1, 0, 2) @ filters[:, :, index].transpose(0, 2, 1)
            total += products.transpose(1, 0, 2).reshape(shape)
    return total


def _convolve_by_im2col(x: Array, weights: Array, window: Window, shape: Shape) -> Array:
    """One matrix product for each band of rows is several times faster in NumPy than one for each tap."""
    if any(map(any, window.pads)):
        x = np.pad(x, ((0, 0), *window.pads, (0, 0)))
    spans = np.lib.stride_tricks.sliding_window_view(x, (window.span(0), window.span(1)), (1, 2))
    (down, across), (row_gap, column_gap) = window.strides, window.dilations
    patches = spans[:, ::down, ::across, :, ::row_gap, ::column_gap].transpose(0, 1, 2, 4, 5, 3)
    matrix, total = weights.reshape(len(weights), -1).T, np.empty(shape, x.dtype)
    rows = max(IM2COL_VALUES // patches[:, 0].size, 1)
    columns = max(IM2COL_VALUES // patches[:, :rows, 0].size, 1)
    for top, left in product(range(0, shape[1], rows), range(0, shape[2], columns)):
        band = np.s_[:, top : top + rows, left : left + columns]
        total[band] = (patches[band].reshape(-1, len(matrix)) @ matrix).reshape(total[band].shape)
    return total


@dataclass(frozen=True, eq=False)
class Filter(Op):
    """What float and integer convolutions share. Fully connected layers are convolutions too."""

    weights: Array
    """[output channels, height, width, input channels per group]"""

    bias: Array
    window: Window
    groups: int

    def infer(self, *inputs: Node) -> TensorType:
        (x,) = inputs
        outputs, height, width, depth = self.weights.shape
        shape = self.window.output_shape(x.shape, outputs)
        fits = x.shape[3] == depth * self.groups and outputs % self.groups == 0 and (height, width) == self.window.size
        require(fits, f"weights {list(self.weights.shape)} in {self.groups} groups do not fit input {list(x.shape)}")
        require(self.bias.shape == (outputs,), f"a bias of {list(self.bias.shape)} does not fit {outputs} channels")
        return shape, x.dtype

    def macs(self, node: Node) -> int:
        return math.prod(node.shape[:3]) * self.weights.size

    @property
    def depthwise(self) -> bool:
        return 1 < self.groups == self.weights.shape[0] and self.weights.shape[3] == 1

    @property
    def kind(self) -> str:
        return f"{'Depthwise' if self.depthwise else 'Conv'} {self.window.size[0]}x{self.window.size[1]}"


@dataclass(frozen=True, eq=False)
class Conv(Filter):
    low: float = -math.inf
    high: float = math.inf
    weight_scales: Array | None = None
    """Where the weights were quantized, the step of which they are whole multiples.

    There is one for each output channel or, in a dense layer, [output channels, blocks of input channels].
    """

    @functools.cached_property
    def quantized_weights(self) -> QuantizedWeights | None:
        return QuantizedWeights.of(self.weights, self.weight_scales)

    @functools.cached_property
    def has_float16_weights(self) -> bool:
        return is_float16(self.weights)

    @property
    def has_whole_weights(self) -> bool:
        """Then it sums whole numbers exactly, up to 2^24. ConvInteger relies on that, so kernels must keep it."""
        return all(np.array_equal(row, np.rint(row)) for row in self.weights)

    def infer(self, *inputs: Node) -> TensorType:
        require(inputs[0].dtype.kind == "f", f"convolution does not take {inputs[0].dtype}")
        return super().infer(*inputs)

    def evaluate(self, *arrays: Array) -> Array:
        total = convolve(arrays[0].astype(np.float32, copy=False), self.weights, self.window, self.groups)
        return np.asarray(np.clip(total + self.bias, self.low, self.high))


@dataclass(frozen=True)
class DepthwiseCorrelation(Op):
    """A depthwise convolution without padding, whose weights [height, width, channels] are its second input."""

    window: Window

    def infer(self, *inputs: Node) -> TensorType:
        x, weights = inputs
        shape = self.window.output_shape(x.shape)
        fits = weights.shape == (*self.window.size, shape[3]) and x.dtype.name == weights.dtype.name == "float32"
        require(fits and not any(map(any, self.window.pads)), f"cannot correlate {x} with {weights}")
        return shape, x.dtype

    def macs(self, node: Node) -> int:
        return node.size * math.prod(self.window.size)

    def evaluate(self, *arrays: Array) -> Array:
        x, weights = arrays
        places = zip(self.window.taps(x, 0), np.ndindex(self.window.size), strict=True)
        return np.asarray(sum(pixels * weights[place] for pixels, place in places))

    @property
    def kind(self) -> str:
        return f"Correlation {self.window.size[0]}x{self.window.size[1]}"


@dataclass(frozen=True)
class MaxPool(Op):
    """Padding takes no part."""

    window: Window

    def infer(self, *inputs: Node) -> TensorType:
        return self.window.output_shape(inputs[0].shape), inputs[0].dtype

    def steps(self, node: Node) -> int:
        return self.window.reduce_steps(node.inputs[0].shape)

    def evaluate(self, *arrays: Array) -> Array:
        (x,) = arrays
        return self.window.reduce(x, np.maximum, -math.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min)


@dataclass(frozen=True)
class AveragePool(Op):
    """Padding adds nothing to the sum, and counts in the divisor only with `count_pads`."""

    window: Window
    count_pads: bool = False

    def infer(self, *inputs: Node) -> TensorType:
        require(inputs[0].dtype.kind == "f", f"average pooling does not take {inputs[0].dtype}")
        return self.window.output_shape(inputs[0].shape), inputs[0].dtype

    def steps(self, node: Node) -> int:
        return self.window.reduce_steps(node.inputs[0].shape)

    def evaluate(self, *arrays: Array) -> Array:
        (x,) = arrays
        counts = math.prod(self.window.size) if self.count_pads else np.maximum(self.window.counts(x.shape), 1)
        return np.asarray(self.window.reduce(x.astype(np.float64), np.add, 0) / counts)


@dataclass(frozen=True, eq=False)
class Resize(Op):
    """Each output row and column names its place in the input, so every format's coordinate rule is just data."""

    rows: Array
    columns: Array

    def infer(self, *inputs: Node) -> TensorType:
        (x,) = inputs
        require(x.rank == 4, f"expected an image of 4 axes, not {list(x.shape)}")
        for places, size in (self.rows, x.shape[1]), (self.columns, x.shape[2]):
            require(((places >= 0) & (places <= size - 1)).all(), "the resize reaches outside its input")
        return (x.shape[0], len(self.rows), len(self.columns), x.shape[3]), x.dtype


class ResizeNearest(Resize):
    """The places are integers."""

    moves_data = True

    def evaluate(self, *arrays: Array) -> Array:
        return arrays[0][:, self.rows][:, :, self.columns]


def neighbours(places: Array, size: int) -> tuple[Array, Array, Array]:
    """The index before each place, the index after it, and the share of the latter."""
    before = np.floor(places).astype(np.int32)
    return before, np.minimum(before + 1, size - 1), (places - before).astype(np.float32)


class ResizeLinear(Resize):
    def evaluate(self, *arrays: Array) -> Array:
        x = arrays[0].astype(np.float32)
        left, right, share = neighbours(self.columns, x.shape[2])
        x = x[:, :, left] * (1 - share[:, None]) + x[:, :, right] * share[:, None]
        top, bottom, share = neighbours(self.rows, x.shape[1])
        return np.asarray(x[:, top] * (1 - share[:, None, None]) + x[:, bottom] * share[:, None, None])
