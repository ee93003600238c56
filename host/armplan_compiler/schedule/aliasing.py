"""Turns a graph into steps over tensors, with as few copies as it can.

Reshapes, and most slices and concatenations, become tensors inside other tensors and need no step. Each demand on
a tensor (no gaps, a halo, a place in a concatenation) is granted in the order of the graph. One that conflicts with
an earlier demand is met by a copy.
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
from .buffers import Halo, Tensor
from .copy import Copy
from .kernel import ImageAccess, Kernel, image_shape

NARROWEST_VIEW_BYTES = 8
"""Kernels crawl over strided pixels smaller than this, so gathering them first is faster."""

COPIES_OFFERED = 8
"""Only a tensor's latest copies are offered to a demand, since concatenations can use up thousands."""


@dataclass(frozen=True, eq=False)
class Step:
    """One kernel call."""

    node: Node
    kernel: Kernel
    access: ImageAccess | None
    inputs: tuple[Tensor, ...]
    output: Tensor


@dataclass(frozen=True)
class Program:
    steps: list[Step]
    inputs: Mapping[str, Tensor]
    outputs: Mapping[str, Tensor]

    @cached_property
    def gpu_buffers(self) -> set[Tensor]:
        return {step.output.root for step in self.steps if step.kernel.writes_gpu}


def assign_buffers(selection: KernelSelection) -> Program:
    graph, storage = selection.graph, _Storage(selection.kernel_for)
    for node in selection.order:
        storage.add(node)
    inputs = {name: storage.tensors[node] for name, node in graph.inputs.items()}
    outputs = {name: storage.output(node) for name, node in graph.outputs.items()}
    return Program(storage.steps, inputs, outputs)


class _Storage:
    def __init__(self, kernel_for: Callable[[Node], Kernel]) -> None:
        self.kernel_for = kernel_for
        self.steps: list[Step] = []
        self.tensors: dict[Node, Tensor] = {}
        self.copies: dict[Tensor, deque[Tensor]] = defaultdict(lambda: deque(maxlen=COPIES_OFFERED))

    def add(self, node: Node) -> None:
        self.tensors[node] = self._without_step(node) or self._computed(node)

    def output(self, node: Node) -> Tensor:
        return self._meeting(node, lambda tensor: tensor.node.data is None and tensor.make_dense())

    def _without_step(self, node: Node) -> Tensor | None:
        match node.op:
            case Input() | Constant():
                return Tensor(node, dense=True)
            case ops.Reshape():
                return self._reshaped(node)
            case ops.Slice(ranges):
                return self._sliced(node, ranges)
            case ops.Concat(axis):
                return self._joined(node, axis)
        return None

    def _computed(self, node: Node) -> Tensor:
        kernel = self.kernel_for(node)
        if kernel.image is None:
            inputs = [self._meeting(source, Tensor.make_dense) for source in node.inputs]
            return self._step(node, kernel, inputs)
        inputs = [self.tensors[source] for source in node.inputs]
        if halo := _halo_for(kernel.image(node)):
            inputs[0] = self._meeting(node.inputs[0], lambda tensor: tensor.add_halo(halo))
        return self._step(node, kernel, inputs)

    def _step(self, node: Node, kernel: Kernel, inputs: list[Tensor]) -> Tensor:
        access = kernel.image(node) if kernel.image else None
        output = Tensor(node, dense=access is None)
        self.steps.append(Step(node, kernel, access, tuple(inputs), output))
        return output

    def _meeting(self, node: Node, demand: Callable[[Tensor], bool]) -> Tensor:
        """The node's tensor, or a copy of it, that has granted the demand."""
        original = self.tensors[node]
        if not node.size:
            return original
        for tensor in (original, *self.copies[original]):
            if demand(tensor):
                return tensor
        copy = Node(Copy(), (node,), node.shape, node.dtype, node.name)
        self.copies[original].append(self._step(copy, self.kernel_for(copy), [original]))
        granted = demand(self.copies[original][-1])
        assert granted, f"a fresh copy of {node} refused a demand"
        return self.copies[original][-1]

    def _reshaped(self, node: Node) -> Tensor:
        (source,) = node.inputs
        if image_shape(source.shape) == image_shape(node.shape):
            return self.tensors[source]
        return Tensor(node, dense=True).put_inside(self._meeting(source, Tensor.make_dense), 0)

    def _sliced(self, node: Node, ranges: tuple[range, ...]) -> Tensor | None:
        (source,) = node.inputs
        if any(len(kept) > 1 and kept.step != 1 for kept in ranges):
            return None
        offset = sum(kept.start * _bytes_after(source, axis) for axis, kept in enumerate(ranges))
        cut = [axis for axis in range(node.rank) if node.shape[axis] != source.shape[axis]]
        if math.prod(node.shape[: max(cut, default=0)]) == 1:
            return Tensor(node, dense=True).put_inside(self._meeting(source, Tensor.make_dense), offset)
        if cut == [node.rank - 1] and _bytes_after(node, node.rank - 2) >= NARROWEST_VIEW_BYTES:
            return Tensor(node).put_inside(self.tensors[source], offset)
        return None

    def _joined(self, node: Node, axis: int) -> Tensor | None:
        parts = [part for part in node.inputs if part.size]
        sizes = [_bytes_after(part, axis - 1) for part in parts]
        end_to_end = math.prod(node.shape[:axis]) == 1
        if not end_to_end and (axis != node.rank - 1 or max(sizes) < NARROWEST_VIEW_BYTES):
            return None
        whole = Tensor(node, dense=end_to_end)
        for part, offset in zip(parts, accumulate(sizes, initial=0), strict=False):
            self._meeting(part, _place_in(whole, offset))
        return whole


def _place_in(whole: Tensor, offset: int) -> Callable[[Tensor], bool]:
    def demand(part: Tensor) -> bool:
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

    return demand


def _halo_for(access: ImageAccess) -> Halo | None:
    if access.halo is None or access.window is None or not any(map(any, access.window.pads)):
        return None
    (top, bottom), sides = access.window.pads
    return Halo(access.halo, top, bottom, max(sides))


def _bytes_after(node: Node, axis: int) -> int:
    """The size of all that one index of the axis selects, when the axes before it are fixed."""
    return math.prod(node.shape[axis + 1 :]) * node.dtype.itemsize
