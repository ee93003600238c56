"""What a row of the kernel table is, and what it gives the scheduler."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from armplan_boards.cores import Core

from ..ir.graph import Array, Node, Op, Shape
from ..ir.ops import Window


@dataclass(frozen=True)
class Routine:
    """A generated assembly function. The emitter names it, and equal ones are written once."""

    label: str
    text: str


@dataclass(frozen=True)
class Text:
    """A C string. The emitter names it, and equal ones are written once."""

    label: str
    content: str


Field: TypeAlias = "bool | int | float | str | Array | Routine | Text | Sequence[Field] | Mapping[str, Field]"
"""A member of a layer's C struct. A string is C (an enum value, a function). An array goes into the weights file
and the member is its `ap_constant`. Sequences and mappings initialise C arrays and nested structs."""


def image_shape(shape: Shape) -> tuple[int, int, int]:
    """Any tensor as rows, width and channels."""
    width = shape[2] if len(shape) == 4 else 1
    return math.prod(shape[:-1]) // width, width, shape[-1] if shape else 1


@dataclass(frozen=True)
class Strides:
    """In bytes."""

    row: int
    pixel: int


@dataclass(frozen=True)
class Site:
    """A node, with all that is known about where it will run."""

    node: Node
    core: Core
    inputs: tuple[Strides, ...]
    output: Strides
    band: int
    """How many output rows a call usually has."""

    alone: bool = False
    """No other step shares its stage, so even an image kernel may set `Call.work` and divide its work as it likes."""


@dataclass(frozen=True)
class Call:
    function: str
    """An `ap_kernel`."""

    header: str | None
    """The file in native/kernels that declares it, whose .c file is built with the plan. None on an accelerator."""

    struct: str
    fields: Mapping[str, Field] = field(default_factory=dict)
    work: int | None = None
    """How many independent units threads may share out. An image kernel leaves this out: its units are rows."""

    scratch_bytes: int = 0
    variant: str = ""
    """What the profile says of the kernel, where the function's name is not enough."""

    also_needs: tuple[str, ...] = ()
    """The headers of other kernels whose functions it calls."""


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
    """Elementwise, and the output may overwrite any input of its own shape and element size."""


@dataclass(frozen=True)
class Kernel:
    op: type[Op]
    lower: Callable[[Site], Call]
    accepts: Callable[[Node, Core], bool] = lambda node, core: True
    image: Callable[[Node], ImageAccess] | None = None
    """Windowed image kernels only ever see a batch of 1."""

    reads_gpu: bool = False
    writes_gpu: bool = False
    """Whether its inputs, and its output, are in the GPU's memory. A crossing has just one of them."""
