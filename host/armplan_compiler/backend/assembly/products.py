"""The ways to multiply a tile of pixels by a panel of weights.

Each keeps a grid of sums in registers, one row for each pixel, and takes a step of a few input channels (k) at a
time. The panel holds [k / granule][output channel][granule], in the order that the steps read it.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from .aarch64 import AArch64
from .code import Register
from .finishes import batched
from .neon import Neon, Panel, Pointer

Grid: TypeAlias = Sequence[Sequence[Register]]


@dataclass(frozen=True)
class Product(ABC):
    name: str
    input_element: int
    weight_element: int
    depth: int
    """How many k a whole step takes."""

    granule: int
    sums_per_register: int
    """Output channels in one register of sums."""

    input_registers: float
    """How many 128-bit registers hold one pixel's share of a step."""

    spare_registers: int
    """The fewest that weights and products need."""

    @property
    def lanes(self) -> int:
        """Output channels in one register of finished sums."""
        return max(self.sums_per_register, 4)

    @property
    def channel_multiple(self) -> int:
        """A panel is as wide as a whole number of loads."""
        return max(self.lanes, 8 // (self.granule * self.weight_element))

    @abstractmethod
    def step(self, neon: Neon, sums: Grid, pixels: Sequence[Pointer], panel: Panel, depth: int) -> None:
        """Adds `depth` k."""

    def total(self, neon: Neon, row: Sequence[Register]) -> Sequence[Register]:
        """A row of sums with one lane for each channel."""
        return row


@dataclass(frozen=True)
class FloatLanes(Product):
    """sums[pixel][column] += weights[k][column] * pixel[k], with a pixel's next few k in the lanes of one register.

    6 pixels by 16 channels: 24 registers of sums, 6 of pixels, 2 of weights in turn.
    """

    def step(self, neon: Neon, sums: Grid, pixels: Sequence[Pointer], panel: Panel, depth: int) -> None:
        inputs = [neon.load(pixel, 0, 16 if depth * self.input_element > 8 else 8) for pixel in pixels]
        for k in range(depth):
            for column in zip(*sums, strict=True):
                weights = panel.next()
                for total, values in zip(column, inputs, strict=True):
                    neon.float_multiply_add(total, weights, values, self.input_element, k)


@dataclass(frozen=True)
class WideningLanes(Product):
    """As FloatLanes, from int16 into int32, four channels an instruction. Bytes are widened as they are loaded.

    The only integer form on ARMv7, and the only one for weights that need more than 8 bits.
    ARMv7, 4 pixels by 8 channels: q8-q15 sums, q0-q3 pixels, q4-q7 weights in turn.
    """

    def step(self, neon: Neon, sums: Grid, pixels: Sequence[Pointer], panel: Panel, depth: int) -> None:
        inputs = [neon.load(pixel, 0, max(8, self.depth * self.input_element)) for pixel in pixels]
        if self.input_element == 1:
            inputs = [neon.widen(values, 0) for values in inputs]
        for k in range(depth):
            for columns in batched(list(zip(*sums, strict=True)), 2):
                weights = panel.next(4 * len(columns) * self.weight_element)
                if self.weight_element == 1:
                    weights = neon.widen(weights, 0)
                for half, column in enumerate(columns):
                    for total, values in zip(column, inputs, strict=True):
                        neon.multiply_add_16(total, weights, half, values, k)


@dataclass(frozen=True)
class ShallowPairs(Product):
    """Eight int8 products an instruction, two summed in int16 before widening. For few input channels.

    pixel    k0 k1 k0 k1 k0 k1 k0 k1     (then k2 k3)
    weights  c0 c0 c1 c1 c2 c2 c3 c3
    4 pixels by 16 channels: 16 registers of sums, 8 of pixels, 2 of weights, 6 of products.
    """

    def step(self, neon: Neon, sums: Grid, pixels: Sequence[Pointer], panel: Panel, depth: int) -> None:
        assert isinstance(neon, AArch64)
        chunks = range(depth // 2)
        inputs = [[neon.load_splat(pixel, 2 * chunk, 2) for chunk in chunks] for pixel in pixels]
        columns = batched(list(zip(*sums, strict=True)), 2)
        chunk_bytes = 8 * len(sums[0])
        neon.prefetch(panel.pointer, panel.PREFETCH_DISTANCE)
        for index, pair in enumerate(columns):
            weights = [neon.load(panel.pointer, chunk * chunk_bytes + 16 * index, 8 * len(pair)) for chunk in chunks]
            for half, column in enumerate(pair):
                for total, values in zip(column, inputs, strict=True):
                    products = None
                    for chunk in chunks:
                        products = neon.multiply_8(products, weights[chunk], values[chunk], half)
                    assert products
                    neon.add_pairs_16(total, products)
        panel.pointer.advance(len(chunks) * chunk_bytes)


@dataclass(frozen=True)
class DeepPairs(Product):
    """As ShallowPairs with fewer loads: k runs along the lanes, and a register sums one channel in four parts.

    4 pixels by 4 channels: 16 registers of sums, 4 of pixels, 12 of weights and products in turn.
    """

    def step(self, neon: Neon, sums: Grid, pixels: Sequence[Pointer], panel: Panel, depth: int) -> None:
        assert isinstance(neon, AArch64)
        inputs = [neon.load(pixel, 0, 16) for pixel in pixels]
        for column in zip(*sums, strict=True):
            weights = panel.next()
            for total, values in zip(column, inputs, strict=True):
                neon.add_pairs_16(total, neon.multiply_8(neon.multiply_8(None, weights, values), weights, values, 1))

    def total(self, neon: Neon, row: Sequence[Register]) -> Sequence[Register]:
        assert isinstance(neon, AArch64)
        for _ in range(2):
            row = [neon.add_pairs_32(*pair) for pair in batched(row, 2)]
        return row


@dataclass(frozen=True)
class DotProducts(Product):
    """Four channels by four k an instruction, with sixteen k of a pixel in one register.

    6 pixels by 16 channels: 24 registers of sums, 6 of pixels, 2 of weights in turn.
    """

    def step(self, neon: Neon, sums: Grid, pixels: Sequence[Pointer], panel: Panel, depth: int) -> None:
        assert isinstance(neon, AArch64)
        inputs = [neon.load(pixel, 0, 16 if depth > 8 else 8) for pixel in pixels]
        for lane in range(depth // 4):
            for column in zip(*sums, strict=True):
                weights = panel.next()
                for total, values in zip(column, inputs, strict=True):
                    neon.dot(total, weights, values, lane)
