"""Turns a graph into steps over buffers, with as few copies as it can.

Reshapes, and most slices and concatenations, become views into other buffers and need no step. Layout constraints
(contiguous, with a halo, or at a place in a concatenation) are applied in the order of the graph. When one conflicts
with an earlier constraint, the buffer is copied and the copy takes it.
"""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

from ..ir import ops
from ..ir.graph import Constant, Input, Node
from .backend import KernelSelection
from .buffers import Buffer, Halo
from .copy import Copy
from .kernel import ImageAccess, Kernel, image_shape

NARROWEST_VIEW_BYTES = 8
"""Kernels are slow on strided pixels smaller than this, so copying them to a dense buffer first is faster."""

COPIES_TRIED = 8
"""A constraint is tried on only this many of a buffer's latest copies, since concatenations can make thousands."""


@dataclass(frozen=True, eq=False)
class Step:
    """One kernel call."""

    node: Node
    kernel: Kernel
    access: ImageAccess | None
    inputs: tuple[Buffer, ...]
    output: Buffer


@dataclass(frozen=True)
class Program:
    steps: list[Step]
    inputs: Mapping[str, Buffer]
    outputs: Mapping[str, Buffer]

    @cached_property
    def gpu_buffers(self) -> set[Buffer]:
        return {step.output.root for step in self.steps if step.kernel.writes_gpu}


def assign_buffers(selection: KernelSelection) -> Program:
    graph, assigner = selection.graph, _BufferAssigner(selection.kernel_for)
    for node in selection.order:
        assigner.add(node)
    inputs = {name: assigner.buffers[node] for name, node in graph.inputs.items()}
    outputs = {name: assigner.output(node) for name, node in graph.outputs.items()}
    return Program(assigner.steps, inputs, outputs)


class _BufferAssigner:
    def __init__(self, kernel_for: Callable[[Node], Kernel]) -> None:
        self.kernel_for = kernel_for
        self.steps: list[Step] = []
        self.buffers: dict[Node, Buffer] = {}
        self.copies: dict[Buffer, deque[Buffer]] = defaultdict(lambda: deque(maxlen=COPIES_TRIED))

    def add(self, node: Node) -> None:
        self.buffers[node] = self._without_step(node) or self._computed(node)

    def output(self, node: Node) -> Buffer:
        return self._constrained(node, lambda buffer: buffer.node.data is None and buffer.make_dense())

    def _without_step(self, node: Node) -> Buffer | None:
        match node.op:
            case Input() | Constant():
                return Buffer(node, dense=True)
            case ops.Reshape():
                return self._reshaped(node)
            case ops.Slice(ranges):
                return self._sliced(node, ranges)
            case ops.Concat(axis):
                return self._concatenated(node, axis)
        return None

    def _computed(self, node: Node) -> Buffer:
        kernel = self.kernel_for(node)
        if kernel.image is None:
            inputs = [self._constrained(source, Buffer.make_dense) for source in node.inputs]
            return self._step(node, kernel, inputs)
        inputs = [self.buffers[source] for source in node.inputs]
        if halo := _halo_for(kernel.image(node)):
            inputs[0] = self._constrained(node.inputs[0], lambda buffer: buffer.add_halo(halo))
        return self._step(node, kernel, inputs)

    def _step(self, node: Node, kernel: Kernel, inputs: list[Buffer]) -> Buffer:
        access = kernel.image(node) if kernel.image else None
        output = Buffer(node, dense=access is None)
        self.steps.append(Step(node, kernel, access, tuple(inputs), output))
        return output

    def _constrained(self, node: Node, constrain: Callable[[Buffer], bool]) -> Buffer:
        """Returns the node's buffer with the constraint applied or, if that conflicts, a constrained copy."""
        original = self.buffers[node]
        if not node.size:
            return original
        for buffer in (original, *self.copies[original]):
            if constrain(buffer):
                return buffer
        copy = Node(Copy(), (node,), node.shape, node.dtype, node.name)
        self.copies[original].append(self._step(copy, self.kernel_for(copy), [original]))
        satisfied = constrain(self.copies[original][-1])
        assert satisfied, f"a fresh copy of {node} cannot satisfy a layout constraint"
        return self.copies[original][-1]

    def _reshaped(self, node: Node) -> Buffer:
        (source,) = node.inputs
        if image_shape(source.shape) == image_shape(node.shape):
            return self.buffers[source]
        return Buffer(node, dense=True).put_inside(self._constrained(source, Buffer.make_dense), 0)

    def _sliced(self, node: Node, ranges: tuple[range, ...]) -> Buffer | None:
        (source,) = node.inputs
        if any(len(kept) > 1 and kept.step != 1 for kept in ranges):
            return None
        offset = sum(kept.start * _bytes_after(source, axis) for axis, kept in enumerate(ranges))
        cut = [axis for axis in range(node.rank) if node.shape[axis] != source.shape[axis]]
        if math.prod(node.shape[: max(cut, default=0)]) == 1:
            return Buffer(node, dense=True).put_inside(self._constrained(source, Buffer.make_dense), offset)
        if cut == [node.rank - 1] and _bytes_after(node, node.rank - 2) >= NARROWEST_VIEW_BYTES:
            return Buffer(node).put_inside(self.buffers[source], offset)
        return None

    def _concatenated(self, node: Node, axis: int) -> Buffer | None:
        parts = [part for part in node.inputs if part.size]
        sizes = [_bytes_after(part, axis - 1) for part in parts]
        end_to_end = math.prod(node.shape[:axis]) == 1
        if not end_to_end and (axis != node.rank - 1 or max(sizes) < NARROWEST_VIEW_BYTES):
            return None
        whole = Buffer(node, dense=end_to_end)
        for part, offset in zip(parts, accumulate(sizes, initial=0), strict=False):
            self._constrained(part, _place_in(whole, offset))
        return whole


def _place_in(whole: Buffer, offset: int) -> Callable[[Buffer], bool]:
    def constrain(part: Buffer) -> bool:
        root = part.root
        if root.node.nbytes != part.node.nbytes or isinstance(root.node.op, Input | Constant) or root is whole:
            return False
        if not (part.make_dense() if whole.dense else not root.dense):
            return False
        if root.halo and not whole.add_halo(root.halo):
            return False
        root.halo = None
        root.put_inside(whole, offset)
        return True

    return constrain


def _halo_for(access: ImageAccess) -> Halo | None:
    if access.halo is None or access.window is None or not any(map(any, access.window.pads)):
        return None
    (top, bottom), sides = access.window.pads
    return Halo(access.halo, top, bottom, max(sides))


def _bytes_after(node: Node, axis: int) -> int:
    """The byte stride of the axis when the node's value is dense."""
    return math.prod(node.shape[axis + 1 :]) * node.dtype.itemsize
