"""The types of a kernel table's rows, of the candidates that they offer, and of the calls that those lower to."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from armplan_boards.cores import Core

from ..ir.graph import Array, Node, Op, Shape
from ..ir.ops import Window
from ..ir.sizes import capacity


@dataclass(frozen=True)
class Routine:
    """A generated assembly function. Code generation names it, and writes identical ones only once."""

    label: str
    text: str


@dataclass(frozen=True)
class StringConstant:
    """A C string. Code generation names it, and writes identical ones only once."""

    label: str
    content: str


@dataclass(frozen=True)
class InlineArray:
    """A small C array that stands in plan.c, where its elements may depend on lengths. The member points to it."""

    element_type: str
    elements: Sequence[int]


Field: TypeAlias = (
    "int | float | str | Array | Routine | StringConstant | InlineArray | Sequence[Field] | Mapping[str, Field]"
)
"""A member of a layer's C struct. A string is C (an enum value, a function). An array goes into the weights file
and the member is its `ap_constant`. Sequences and mappings initialise C arrays and nested structs."""


def image_shape(shape: Shape) -> tuple[int, int, int]:
    """Views a tensor of any rank as rows, width and channels."""
    if len(shape) == 4:
        return shape[0] * shape[1], shape[2], shape[3]
    return math.prod(shape[:-1]), 1, shape[-1] if shape else 1


@dataclass(frozen=True)
class Strides:
    """The distances between rows and between pixels, in bytes."""

    row: int
    pixel: int


@dataclass(frozen=True)
class CallSite:
    """What a kernel is lowered for: the node, the core, and the strides of its operands."""

    node: Node
    core: Core
    inputs: tuple[Strides, ...]
    output: Strides
    band: int
    """How many output rows a call usually has."""

    alone: bool = False
    """True if no other step shares its stage. Even an image kernel may then set `Call.work` and split it freely."""

    @property
    def calls(self) -> int:
        """How many an image kernel gets on one thread."""
        return -(-capacity(image_shape(self.node.shape)[0]) // self.band)


@dataclass(frozen=True)
class Call:
    function: str
    """The name of a C function of type `ap_kernel`."""

    header: str | None
    """The file in native/kernels that declares it, whose .c file is built with the plan. None on an accelerator."""

    struct: str
    fields: Mapping[str, Field] = field(default_factory=dict)
    work: int | None = None
    """How many independent units threads may share out. An image kernel leaves this out: its units are rows."""

    variant: str = ""
    """The kernel's name in the profile, where the function's name is not specific enough."""

    also_needs: tuple[str, ...] = ()
    """The headers of other kernels whose functions it calls."""


@dataclass(frozen=True)
class Reread:
    """Data that a kernel reads again within a call. It misses if the cache cannot hold the working set."""

    total_bytes: float
    """Summed over every pass but the first, in all the calls that make the output."""

    working_set: float
    """The distinct bytes that are touched between two reads of the same byte, which is its reuse distance."""

    shared_bytes: float = 0
    """The part of the working set that is the same for every thread, such as weights."""


@dataclass(frozen=True)
class Split:
    """How threads divide an image kernel's work, where it has a stage to itself and sets `Call.work`."""

    units: int
    repeated_cycles: float = 0
    """The work that every thread does in full."""


@dataclass(frozen=True)
class Cost:
    """What one thread takes to make a node's whole output, `CallSite.band` rows at a time.

    Every figure is a plain number, with bounded axes at their capacity. The planner adds the cost of making each call,
    and that of one pass over the inputs, the output, the weights and the scratch memory.
    """

    cycles: float
    """With every access hitting the cache."""

    weight_bytes: int = 0
    """What the call adds to the weights file. Constant inputs are not counted here."""

    scratch_bytes: int = 0
    """The call gets this much at `call->scratch`."""

    rereads: Sequence[Reread] = ()
    partial_reads: Mapping[int, int] = field(default_factory=dict)
    """For an input that is not read whole, such as an embedding table: its index, and the bytes that are read."""

    row_group: int = 1
    """The kernel makes this many rows at once, and takes as long for fewer."""

    split: Split | None = None


@dataclass(frozen=True)
class Candidate:
    """One way to run a node. Only the one that the planner picks is lowered, so only `lower` may pack weights."""

    cost: Cost
    lower: Callable[[], Call]


def rough_cost(site: CallSite) -> Cost:
    """For a kernel whose time does not matter: two cycles for each element of its largest operand."""
    return Cost(2 * max(capacity(node.size) for node in (site.node, *site.node.inputs)))


def one_candidate(
    lower: Callable[[CallSite], Call], cost: Callable[[CallSite], Cost] = rough_cost
) -> Callable[[CallSite], list[Candidate]]:
    return lambda site: [Candidate(cost(site), lambda: lower(site))]


@dataclass(frozen=True)
class ImageAccess:
    """How an image kernel reads its inputs.

    Image kernels honour their views' strides, so they read and write parts of other tensors, and they can make
    any range of output rows, so they run in chains. All other kernels get dense, whole operands.
    """

    window: Window | None = field(default_factory=Window)
    """Which pixels of its first input an output pixel reads. None if any may be."""

    halo: int | None = None
    """The byte that the window's padding must hold in memory. None if the kernel never reads outside the image."""

    in_place: bool = False
    """True if the kernel is elementwise, so that its output may overwrite an input of the same shape and item size."""


@dataclass(frozen=True)
class Kernel:
    op: type[Op]
    candidates: Callable[[CallSite], Iterable[Candidate]]
    """The planner may ask about several bands, so this must be quick."""

    accepts: Callable[[Node, Core], bool] = lambda node, core: True
    image: Callable[[Node], ImageAccess] | None = None
    """Windowed image kernels only ever see a batch of 1."""

    honours_lengths: Callable[[Node], bool] = lambda node: False
    """For a node whose work depends on a length: whether its call carries the symbolic sizes."""

    reads_gpu: bool = False
    writes_gpu: bool = False
    """Whether its inputs, and its output, are in the GPU's memory. A transfer sets just one of the two."""
