"""The type of a row of the GPU's kernel table, and helpers that its kernels share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeAlias, TypeVar

from ....ir.graph import Node, Op
from ....ir.ops import Window
from ..launch import Blocking, Grid, Launch
from ..source import Source

OpT = TypeVar("OpT", bound=Op)

SEPARATE_VECTORS = (Blocking(1, 2), Blocking(2, 1), Blocking(1, 4), Blocking(4, 1), Blocking(1, 1))


@dataclass(frozen=True)
class Row(Generic[OpT]):
    name: str
    op: type
    lower: Callable[[OpT, Source], Launch]
    accepts: Callable[[OpT, Node], bool] = lambda op, node: True
    by_pixels: bool = True
    """True if it honours its operands' pixel strides and ends in finish(). Other kernels get dense operands."""


Rows: TypeAlias = list[Row[Any]]


def launch_each(source: Source, file: str) -> Launch:
    """Launches a kernel file that defines compute() for one output vector."""
    return source.launch(Grid(source.vectors, source.pixels, blockings=SEPARATE_VECTORS), file, "each")


def define_window(source: Source, window: Window) -> None:
    _, height, width, _ = source.head.inputs[0].shape
    source.define(HEIGHT=height, WIDTH=width, OUTPUT_WIDTH=source.head.shape[2], PADDED=any(map(any, window.pads)))
    starts = [before for before, _ in window.pads]
    pairs = {"TAPS": window.size, "STRIDE": window.strides, "DILATION": window.dilations, "PAD": starts}
    for name, (vertical, horizontal) in pairs.items():
        source.define(**{f"{name}_Y": vertical, f"{name}_X": horizontal})
