"""Merges the axes of elementwise operators and strided copies into the few loops of native/kernels/walk.h."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from armplan_boards.cores import Core

from ....ir.graph import INT32, Array, DType, Node, Shape
from ....ir.sizes import capacity, varies
from ....schedule.kernel import (
    Call,
    CallSite,
    Cost,
    Field,
    ImageAccess,
    InlineArray,
    Kernel,
    Strides,
    image_shape,
    one_candidate,
)
from ...strides import Axis, axes_of, dense_strides, merged
from .element_cycles import WALK_BLOCK, WALK_RUN, element_cycles
from .rows import OpT, any_axis
from .timing import once_per_node

SHORT_RUN = 64
"""In a run of fewer elements than this, the loop overhead costs more than the arithmetic."""

LONGEST_TILE = 1024


@dataclass(frozen=True)
class Walk:
    """A strided loop nest. Threads divide the `units` axis, and a run is the innermost, contiguous loop."""

    units: Axis
    inner: Sequence[Axis]
    itemsizes: tuple[int, ...]
    starts: Mapping[int, int] = field(default_factory=dict)
    """Where an operand's first element is, in bytes. The output is operand 0."""

    tiles: Mapping[int, Array] = field(default_factory=dict)

    @staticmethod
    def dense(axes: Iterable[Axis], itemsizes: tuple[int, ...]) -> "Walk":
        units, *inner = merged(axes) or [Axis(1, itemsizes)]
        return Walk(units, inner, itemsizes)

    def _can_run_along(self, axis: Axis) -> bool:
        # Only kernels with several inputs can broadcast one element along a run.
        repeats = [False, *[len(self.itemsizes) > 2] * (len(self.itemsizes) - 1)]
        operands = zip(axis.strides, self.itemsizes, repeats, strict=True)
        return all(stride == size or (may_repeat and not stride) for stride, size, may_repeat in operands)

    @cached_property
    def _loops(self) -> tuple[Axis, Axis, list[Axis], str]:
        """The run, the loop that repeats it, the loops around those, and how units join them."""
        outer = merged(self.inner)
        if outer and self._can_run_along(outer[-1]):
            run = outer.pop()
        else:
            run = Axis(1, self.units.strides if self._can_run_along(self.units) else self.itemsizes)
        # The longest axis repeats the run, and a table lists the offsets along any other axes.
        longest = max(
            reversed(range(len(outer))), key=lambda index: min(capacity(outer[index].size), SHORT_RUN), default=None
        )
        runs = Axis(1, self.units.strides) if longest is None else outer.pop(longest)
        if longest is None and self.units.continues(run):
            return run, runs, outer, "AP_UNITS_LENGTHEN_RUN"
        return run, runs, outer, "AP_UNITS_ADD_RUNS" if not outer and self.units.continues(runs) else "AP_UNITS_APART"

    def cost(self, kernel: str, core: Core, calls: int = 1) -> Cost:
        run, runs, outer, joining = self._loops
        elements = math.prod(axis.size for axis in (self.units, run, runs, *outer))
        blocks = self.units.size * math.prod(axis.size for axis in outer) if joining == "AP_UNITS_APART" else calls
        run_count = calls if joining == "AP_UNITS_LENGTHEN_RUN" else capacity(elements) // max(capacity(run.size), 1)
        overhead = WALK_BLOCK.times(blocks, core) + WALK_RUN.times(run_count, core)
        return Cost(element_cycles(kernel).times(elements, core) + overhead)

    def fields(self) -> dict[str, Field]:
        run, runs, outer, joining = self._loops
        output, *inputs = (
            {"start": self.starts.get(index, 0), "unit": unit, "run": stride, "element": element}
            | ({"tile": self.tiles[index]} if index in self.tiles else {})
            for index, (unit, stride, element) in enumerate(
                zip(self.units.strides, runs.strides, run.strides, strict=True)
            )
        )
        blocks = math.prod(axis.size for axis in outer)
        fields: dict[str, Field] = {"count": run.size, "runs": runs.size, "blocks": blocks, "joining": joining}
        return fields | _outer_loops(outer) | {"output": output, "inputs": inputs}


def _outer_loops(axes: Sequence[Axis]) -> dict[str, Field]:
    """A table of offsets is fastest, but cannot be made for loops that depend on a length."""
    numbers = [number for axis in reversed(axes) for number in (axis.size, *axis.strides)]
    if varies(*numbers):
        return {"axes": InlineArray("int32_t", numbers), "rank": len(axes)}
    return {"offsets": _offsets(axes)} if axes else {}


def _offsets(axes: Sequence[Axis]) -> Array:
    indices = np.indices([axis.size for axis in axes]).reshape(len(axes), -1).T
    return np.asarray(indices @ np.array([axis.strides for axis in axes]), INT32)


def _image_strides(shape: Shape, dtype: DType, strides: Strides, whole: Shape) -> tuple[int, int, int] | None:
    """Returns an operand's strides along the output's rows, width and channels, or None if it has no such strides."""
    padded = (1,) * (len(whole) - len(shape)) + shape
    row_axes = 2 if len(whole) == 4 else max(len(whole) - 1, 0)
    rows, width, channels = image_shape(padded)
    # Only a tensor of rank 4 is stored with a width, so adding leading axes can change which elements form a row.
    if image_shape(shape) != (rows, width, channels) or (rows != 1 and padded[:row_axes] != whole[:row_axes]):
        return None
    # An image of one row keeps its row stride, which skips the halo above it. Only a broadcast row has stride 0.
    row_step = strides.row if rows == image_shape(whole)[0] else 0
    return row_step, strides.pixel * (width != 1), dtype.itemsize * (channels != 1)


def fits_image(node: Node) -> bool:
    """Whether each input has either all of the output's rows or one, and likewise its columns and channels."""
    return all(_image_strides(x.shape, x.dtype, Strides(0, 0), node.shape) is not None for x in node.inputs)


def image_walk(site: CallSite) -> Walk:
    node = site.node
    operands = zip((node, *node.inputs), (site.output, *site.inputs), strict=True)
    strides = [_image_strides(x.shape, x.dtype, steps, node.shape) or () for x, steps in operands]
    rows, width, channels = axes_of(image_shape(node.shape), *strides)
    walk = Walk(rows, [width, channels], _itemsizes(node))
    return _tiled(walk, node) or walk


def _tiled(walk: Walk, node: Node) -> Walk | None:
    """Repeats short per-channel constants, so that one run covers many dense pixels."""
    width, channels = walk.inner
    gaps = [index for index, step in enumerate(channels.strides) if width.strides[index] != step * channels.size]
    if not gaps or 0 in gaps or varies(width.size, channels.size) or not 1 < channels.size < SHORT_RUN:
        return None
    pixels = max(n for n in range(1, LONGEST_TILE // channels.size + 1) if width.size % n == 0)
    tiles = {}
    for index in gaps:
        data = node.inputs[index - 1].data
        if data is None or data.shape[-1:] != (data.size,) or data.size != channels.size:
            return None
        tiles[index] = np.tile(data.reshape(-1), pixels)
    groups = Axis(width.size // pixels, tuple(stride * pixels for stride in width.strides))
    return replace(walk, inner=[groups, Axis(pixels * channels.size, channels.strides)], tiles=tiles)


def broadcast_walk(node: Node) -> Walk:
    strides = [dense_strides(x.shape, x.dtype.itemsize, node.rank) for x in (node, *node.inputs)]
    return Walk.dense(axes_of(node.shape, *strides), _itemsizes(node))


def _itemsizes(node: Node) -> tuple[int, ...]:
    return tuple(x.dtype.itemsize for x in (node, *node.inputs))


@dataclass(frozen=True)
class Elementwise:
    """An elementwise kernel without its loop nest. If it has no fields, its layer struct is just an `ap_walk`."""

    name: str
    header: str
    fields: Mapping[str, Field] = field(default_factory=dict)

    def call(self, walk: Walk, work: int | None = None) -> Call:
        if not self.fields:
            return Call(f"ap_{self.name}", self.header, "ap_walk", walk.fields(), work)
        return Call(
            f"ap_{self.name}", self.header, f"ap_{self.name}_layer", {"walk": walk.fields(), **self.fields}, work
        )


def elementwise_rows(op: type[OpT], choose: Callable[[OpT, Node], Elementwise | None]) -> list[Kernel]:
    """Makes two table rows: an image kernel, and a dense kernel for the broadcasts that the first cannot express."""

    @once_per_node
    def chosen(node: Node) -> Elementwise:
        assert isinstance(node.op, op)
        kernel = choose(node.op, node)
        assert kernel is not None
        return kernel

    def accepts(node: Node) -> bool:
        return isinstance(node.op, op) and choose(node.op, node) is not None

    def lower_dense(site: CallSite) -> Call:
        walk = broadcast_walk(site.node)
        return chosen(site.node).call(walk, walk.units.size)

    def image_cost(site: CallSite) -> Cost:
        return image_walk(site).cost(chosen(site.node).name, site.core, site.calls)

    def dense_cost(site: CallSite) -> Cost:
        return broadcast_walk(site.node).cost(chosen(site.node).name, site.core)

    return [
        Kernel(
            op,
            one_candidate(lambda site: chosen(site.node).call(image_walk(site)), image_cost),
            lambda node, core: fits_image(node) and accepts(node),
            lambda node: ImageAccess(in_place=True),
            any_axis,
        ),
        Kernel(op, one_candidate(lower_dense, dense_cost), lambda node, core: accepts(node), honours_lengths=any_axis),
    ]
