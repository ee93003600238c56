"""The one description of a matrix product, for convolutions, dense layers and MatMul, and its table of microkernels."""

from dataclasses import dataclass, replace
from enum import Enum, auto

from armplan_boards.cores import Core

from ..neon.block_microkernels import BlockDot, BlockPairs
from ..neon.conv_tile import Packing, Runs
from ..neon.epilogues import Epilogue
from ..neon.microkernels import FloatByLane, Int8Dot, Int8PairwiseK2, Int8PairwiseK16, Microkernel, WideningByLane
from ..neon.panel_readers import Storage


class Element(Enum):
    """The type of an operand's elements."""

    FLOAT32 = auto()
    FLOAT16 = auto()
    INT16 = auto()
    INT8 = auto()
    NARROW_RANGE_INT8 = auto()
    """No two weights of -128 meet in one step, so the products that a step pairs add up within int16."""

    REDUCED_RANGE_INT8 = auto()
    """The weights have about 7 bits, so the four products of each lane in a step of 32 add up within int16."""


@dataclass(frozen=True)
class Gemm:
    """For each pixel, `outputs` dot products of its `runs` with the weights.

    Floats accumulate in their own type and integers in int32. The epilogue turns the sums into the output's type.
    """

    input: Element
    weights: Element
    runs: Runs
    outputs: int
    epilogue: Epilogue
    storage: Storage | None = None
    """How the weights are stored, if in fewer bits than they are multiplied in."""

    block: int = 0
    """If not 0, both operands have scales along the sum, and the input has one for each block of this many values."""

    has_fixed_layout: bool = False
    """Whether the weights must be packed in the same way for any number of pixels."""

    packing: Packing = Packing.WHEN_COMPILING


# fmt: off
#                                              element bytes  depth  k_group  channels per  registers
#                                   name       input  weight                  accumulator   input  spare
FLOAT32_LANES     = FloatByLane(    "float32", 4,     4,      4,     1,       4,            1,     2)
FLOAT32_ARMV7     = FloatByLane(    "float32", 4,     4,      2,     1,       4,            0.5,   1)
FLOAT16_LANES     = FloatByLane(    "float16", 2,     2,      8,     1,       8,            1,     2)
INT8_LANES        = WideningByLane( "lanes",   1,     1,      8,     1,       4,            1,     2)
INT9_LANES        = WideningByLane( "lanes9",  1,     2,      8,     1,       4,            1,     2)
INT16_LANES       = WideningByLane( "lanes16", 2,     2,      8,     1,       4,            1,     2)
INT16_ARMV7       = WideningByLane( "lanes16", 2,     2,      4,     1,       4,            0.5,   1)
INT8_PAIRWISE_K2  = Int8PairwiseK2( "pairs2",  1,     1,      4,     2,       4,            2,     6)
INT8_PAIRWISE_K16 = Int8PairwiseK16("pairs16", 1,     1,      16,    16,      1,            1,     6)
INT8_PAIRWISE_K32 = Int8PairwiseK16("pairs32", 1,     1,      32,    32,      1,            2,     8)
INT8_DOT          = Int8Dot(        "dot",     1,     1,      16,    4,       4,            1,     2)
INT8_BLOCK_DOT    = BlockDot(       "dot",     1,     1,      32,    4,       4,            1,     3)
INT4_BLOCK_PAIRS  = BlockPairs(     "pairs",   1,     1,      32,    2,       4,            1,     2)
# fmt: on


def microkernels(gemm: Gemm, core: Core) -> list[Microkernel]:
    """Returns those that are exact for these operands, and worth comparing on this core."""
    aarch64 = core.architecture == "aarch64"
    has_dot_product = aarch64 and core.dot_product
    if gemm.block:
        microkernel = INT8_BLOCK_DOT if has_dot_product else INT4_BLOCK_PAIRS
        name, input_registers = f"{microkernel.name}_blocks", 1 if aarch64 else 0.5
        return [replace(microkernel, name=name, depth=gemm.block, input_registers=input_registers)]
    match gemm.input, gemm.weights:
        case Element.FLOAT32, _:
            return [FLOAT32_LANES if aarch64 else FLOAT32_ARMV7]
        case Element.FLOAT16, _:
            return [FLOAT16_LANES]
        case Element.INT16, _:
            return [INT16_LANES if aarch64 else INT16_ARMV7]
        case _, Element.INT16:
            return [INT9_LANES]
        case _ if has_dot_product:
            return [INT8_DOT]
        case _, Element.REDUCED_RANGE_INT8 if aarch64:
            return [INT8_PAIRWISE_K32, INT8_PAIRWISE_K16]
        case _, Element.NARROW_RANGE_INT8 if aarch64:
            return [INT8_PAIRWISE_K16, *[INT8_PAIRWISE_K2] * (gemm.storage is None), INT8_LANES]
    return [INT8_LANES]
