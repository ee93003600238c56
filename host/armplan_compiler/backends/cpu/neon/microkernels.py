"""The inner steps of the GEMM microkernels, which multiply a tile of pixels by a panel of packed weights.

Each keeps a grid of accumulators in registers, with one row for each pixel. A step covers a few input channels (k).
The panel's layout is [k / k_group][output channel][k_group], which is the order in which the steps read it.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import TypeAlias, TypeVar

from .aarch64 import AArch64
from .builder import NeonBuilder, Pointer
from .epilogues import batched
from .instructions import Register
from .panel_readers import Panel

Accumulators: TypeAlias = Sequence[Sequence[Register]]
Input = TypeVar("Input")
Weights = TypeVar("Weights")


def unroll(
    accumulators: Accumulators,
    inputs: Sequence[Input],
    load_weights: Callable[[range], Weights],
    lanes: int = 1,
    columns_per_load: int = 1,
) -> Iterator[tuple[Register, Weights, int, Input, int]]:
    """Unrolls one step over the input lanes, then the columns of accumulators, then the pixels.

    It calls `load_weights` with a range of columns just before their first use, which keeps few weights live. For
    each multiply it yields the accumulator, the weights, the half of them to use, the pixel's input and its lane.
    """
    width = len(accumulators[0])
    for lane in range(lanes):
        for first in range(0, width, columns_per_load):
            columns = range(first, min(first + columns_per_load, width))
            weights = load_weights(columns)
            for half, column in enumerate(columns):
                for row, values in zip(accumulators, inputs, strict=True):
                    yield row[column], weights, half, values, lane


@dataclass(frozen=True)
class Microkernel(ABC):
    name: str
    input_element: int
    weight_element: int
    depth: int
    """How many values of k a whole step covers."""

    k_group: int
    """How many consecutive values of k the panel stores together for one output channel."""

    channels_per_accumulator: int
    """How many output channels one accumulator holds."""

    input_registers: float
    """How many 128-bit registers hold one pixel's share of a step."""

    spare_registers: int
    """The fewest registers that the weights and intermediate products need."""

    @property
    def lanes(self) -> int:
        """How many output channels one accumulator holds after `reduce`."""
        return max(self.channels_per_accumulator, 4)

    @property
    def channel_multiple(self) -> int:
        """A panel's channels are padded to a multiple of this, so that they fill a whole number of loads."""
        return max(self.lanes, 8 // (self.k_group * self.weight_element))

    @property
    def k_multiple(self) -> int:
        """A run's last step covers a multiple of this many values of k."""
        return self.k_group

    @property
    def registers_per_accumulator(self) -> int:
        return 1

    @property
    def input_step_bytes(self) -> int:
        """How far a whole step moves along a pixel's input."""
        return self.depth * self.input_element

    @abstractmethod
    def step(
        self, neon: NeonBuilder, accumulators: Accumulators, pixels: Sequence[Pointer], panel: Panel, depth: int
    ) -> None:
        """Accumulates the products for the next `depth` values of k."""

    def reduce(self, neon: NeonBuilder, row: Sequence[Register]) -> Sequence[Register]:
        """Reduces a row of accumulators to one lane for each output channel."""
        return row


@dataclass(frozen=True)
class FloatByLane(Microkernel):
    """Multiplies a vector of weights by one lane of a register that holds a pixel's next few values of k.

    A tile of 6 pixels by 16 channels uses 24 accumulators, 6 input registers and 2 alternating weight registers.
    """

    def step(
        self, neon: NeonBuilder, accumulators: Accumulators, pixels: Sequence[Pointer], panel: Panel, depth: int
    ) -> None:
        inputs = [neon.load(pixel, 0, 16 if depth * self.input_element > 8 else 8) for pixel in pixels]
        for accumulator, weights, _, values, k in unroll(accumulators, inputs, lambda _: panel.weights(), lanes=depth):
            neon.float_multiply_add(accumulator, weights, values, self.input_element, k)


@dataclass(frozen=True)
class WideningByLane(Microkernel):
    """Multiplies int16 by lane into int32, four channels per instruction. Bytes are widened as they are loaded.

    It is the only integer microkernel on ARMv7, and the only one for weights that need more than 8 bits.
    On ARMv7, a tile of 4 pixels by 8 channels has its accumulators in q8-q15, inputs in q0-q3 and weights in q4-q7.
    """

    def step(
        self, neon: NeonBuilder, accumulators: Accumulators, pixels: Sequence[Pointer], panel: Panel, depth: int
    ) -> None:
        inputs = [neon.load(pixel, 0, max(8, self.depth * self.input_element)) for pixel in pixels]
        if self.input_element == 1:
            inputs = [neon.widen(values, 0) for values in inputs]

        def load_weights(columns: range) -> Register:
            weights = panel.weights(4 * len(columns) * self.weight_element)
            return neon.widen(weights, 0) if self.weight_element == 1 else weights

        multiplies = unroll(accumulators, inputs, load_weights, lanes=depth, columns_per_load=2)
        for accumulator, weights, half, values, k in multiplies:
            neon.multiply_add_16(accumulator, weights, half, values, k)


@dataclass(frozen=True)
class Int8PairwiseK2(Microkernel):
    """Sums two int8 products in int16, then adds the lanes pairwise into int32. It suits few input channels.

    pixel    k0 k1 k0 k1 k0 k1 k0 k1     (then k2 k3)
    weights  c0 c0 c1 c1 c2 c2 c3 c3

    A tile of 4 pixels by 16 channels uses 16 accumulators, and 8 registers for inputs, 2 for weights, 6 for products.
    """

    def step(
        self, neon: NeonBuilder, accumulators: Accumulators, pixels: Sequence[Pointer], panel: Panel, depth: int
    ) -> None:
        assert isinstance(neon, AArch64)
        chunks = range(depth // 2)
        inputs = [[neon.load_splat(pixel, 2 * chunk, 2) for chunk in chunks] for pixel in pixels]
        chunk_bytes = 8 * len(accumulators[0])

        def load_weights(columns: range) -> list[Register]:
            return [
                neon.load(panel.pointer, chunk * chunk_bytes + 8 * columns[0], 8 * len(columns)) for chunk in chunks
            ]

        neon.prefetch(panel.pointer, panel.PREFETCH_DISTANCE)
        for accumulator, weights, half, values, _ in unroll(accumulators, inputs, load_weights, columns_per_load=2):
            products = None
            for chunk in chunks:
                products = neon.multiply_8(products, weights[chunk], values[chunk], half)
            assert products
            neon.add_pairs_16(accumulator, products)
        panel.pointer.advance(len(chunks) * chunk_bytes)


@dataclass(frozen=True)
class Int8PairwiseK16(Microkernel):
    """Like Int8PairwiseK2 with fewer loads: k runs along the lanes, and an accumulator holds four partial sums.

    A tile of 4 pixels by 4 channels uses 16 accumulators, 4 input registers, and 12 for weights and products.
    With a depth of 32 it sums four products in int16, which only small weights allow.
    """

    @property
    def k_multiple(self) -> int:
        return 8 if self.depth == 16 else self.k_group

    def step(
        self, neon: NeonBuilder, accumulators: Accumulators, pixels: Sequence[Pointer], panel: Panel, depth: int
    ) -> None:
        assert isinstance(neon, AArch64)
        chunks, halves = range(-(-depth // 16)), range(min(depth // 8, 2))
        inputs = [[neon.load(pixel, 16 * chunk, 8 * len(halves)) for chunk in chunks] for pixel in pixels]
        for accumulator, weights, _, values, _ in unroll(
            accumulators, inputs, lambda _: [panel.weights() for _ in chunks]
        ):
            products = None
            for chunk, half in product(chunks, halves):
                products = neon.multiply_8(products, weights[chunk], values[chunk], half)
            assert products
            neon.add_pairs_16(accumulator, products)

    def reduce(self, neon: NeonBuilder, row: Sequence[Register]) -> Sequence[Register]:
        assert isinstance(neon, AArch64)
        for _ in range(2):
            row = [neon.add_pairs_32(*pair) for pair in batched(row, 2)]
        return row


@dataclass(frozen=True)
class Int8Dot(Microkernel):
    """Uses SDOT, which covers four channels by four values of k. One register holds sixteen values of k of a pixel.

    A tile of 6 pixels by 16 channels uses 24 accumulators, 6 input registers and 2 alternating weight registers.
    """

    def step(
        self, neon: NeonBuilder, accumulators: Accumulators, pixels: Sequence[Pointer], panel: Panel, depth: int
    ) -> None:
        assert isinstance(neon, AArch64)
        inputs = [neon.load(pixel, 0, 16 if depth > 8 else 8) for pixel in pixels]
        multiplies = unroll(accumulators, inputs, lambda _: panel.weights(), lanes=depth // 4)
        for accumulator, weights, _, values, lane in multiplies:
            neon.dot(accumulator, weights, values, lane)
