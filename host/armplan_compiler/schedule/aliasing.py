"""Turns a graph into steps over buffers, with as few copies as it can.

Reshapes, and most slices and concatenations, become views into other buffers and need no step. Layout constraints
(contiguous, with a halo, or at a place in a concatenation) are applied in the order of the graph. When one conflicts
with an earlier constraint, the buffer is copied and the copy takes it.
"""

import math
from collections import defaultdict, deque
from collections.abc import Callable
from itertools import accumulate, pairwise

from ..ir import ops
from ..ir.graph import INT32, Constant, Graph, Input, Node, placeholder
from ..ir.ops.movement import Indices, count_of
from ..ir.sizes import capacity, varies
from .backend import KernelSelection
from .buffers import Buffer, Halo
from .copy import Copy
from .kernel import ImageAccess, Kernel, image_shape
from .program import Program, Repeat, Step
from .state import overwrite_in_place

NARROWEST_VIEW_BYTES = 8
"""Kernels are slow on strided pixels smaller than this, so copying them to a dense buffer first is faster."""

COPIES_TRIED = 8
"""A constraint is tried on only this many of a buffer's latest copies, since concatenations can make thousands."""


def assign_buffers(selection: KernelSelection) -> Program:
    graph, assigner = selection.graph, _BufferAssigner(selection.graph, selection.kernel_for)
    for node in selection.order:
        assigner.add(node)
    inputs = {name: assigner.buffers[node] for name, node in graph.inputs.items()}
    state = {name: assigner.buffers[state.value] for name, state in graph.state.items()}
    outputs = {name: assigner.output(node) for name, node in graph.outputs.items()}
    assigner.update_state(graph, first_step=0)
    following = dict(pairwise(assigner.steps))
    borders = [step for loop in assigner.loops for step in (loop.first, following.get(loop.last)) if step]
    unfused = frozenset([*assigner.overwriting, *borders])
    return Program(assigner.steps, inputs, outputs, state, assigner.lengths, unfused, assigner.loops)


class _BufferAssigner:
    def __init__(self, graph: Graph, kernel_for: Callable[[Node], Kernel]) -> None:
        self.graph, self.kernel_for = graph, kernel_for
        self.steps: list[Step] = []
        self.buffers: dict[Node, Buffer] = {}
        self.copies: dict[Buffer, deque[Buffer]] = defaultdict(lambda: deque(maxlen=COPIES_TRIED))
        self.overwriting: list[Step] = []
        self.loops: list[Repeat] = []
        self.loop_results: dict[Node, list[Buffer]] = {}
        self.set_while_running = {*graph.measured, *graph.counters}
        count = len(graph.lengths)
        self.lengths = Buffer(placeholder("lengths", (count,), INT32), dense=True) if count else None

    def add(self, node: Node) -> None:
        if isinstance(node.op, ops.Loop):
            self.loop_results[node] = self._loop(node, node.op)
            return
        self.buffers[node] = self._without_step(node) or self._computed(node)
        for length, count in self.graph.measured.items():
            if count is node and self.lengths:
                self._copy_into(self.buffers[node], self.lengths, self.graph.lengths.index(length) * INT32.itemsize)

    def output(self, node: Node) -> Buffer:
        return self._constrained(node, lambda buffer: self._can_be_output(buffer) and buffer.make_dense())

    def update_state(self, graph: Graph, first_step: int) -> None:
        """Brings each next value into its state's buffer, once the graph's steps have been added from `first_step`."""
        pending = {}
        for state in graph.state.values():
            old, new = self.buffers[state.value], self.buffers[state.next]
            if (new.root, new.start) != (old.root, 0):
                # A value that lies in some state's buffer is copied out before any of those is overwritten.
                pending[old] = self._constrained(state.next, lambda x: not self._is_state(x, graph) and x.make_dense())
        in_place = {old: overwrite_in_place(old, new, self.steps[first_step:]) for old, new in pending.items()}
        for old, step in in_place.items():
            if step:
                self.overwriting.append(step)
            else:
                self._copy_into(pending[old], old, 0)

    def _loop(self, node: Node, loop: ops.Loop) -> list[Buffer]:
        """Adds the steps of one iteration, and returns the buffers of the loop's results."""
        body, carried = loop.body, len(loop.body.state)
        results = [Buffer(placeholder(node.name, *tensor), dense=True, pinned=True) for tensor in loop.result_types]
        for state, first, buffer in zip(body.state.values(), node.inputs, results, strict=False):
            self.buffers[state.value] = buffer
            self._copy_into(self.buffers[first], buffer, 0)
        for inner, outer in zip(body.inputs.values(), node.inputs[carried:], strict=True):
            self.buffers[inner] = self._constrained(outer, Buffer.make_dense)
            self.buffers[inner].root.pinned = True
        first_step, sources = len(self.steps), set(body.sources.values())
        for inner in body.nodes:
            if inner not in sources:
                self.add(inner)
        for output, stacked in zip(body.outputs.values(), results[carried:], strict=True):
            self._copy_into(self.buffers[output], stacked, loop.counter.size * output.nbytes)
        self.update_state(body, first_step)
        if len(self.steps) > first_step:
            self.loops.append(Repeat(self.steps[first_step], self.steps[-1], loop.counter, loop.count))
        return results

    def _is_state(self, buffer: Buffer, graph: Graph) -> bool:
        return any(buffer.root is self.buffers[state.value].root for state in graph.state.values())

    def _can_be_output(self, buffer: Buffer) -> bool:
        """Whether it is in the arena at a fixed address, and stays as it is when the state moves on."""
        return buffer.root.node.data is None and not varies(buffer.start) and not self._is_state(buffer, self.graph)

    def _copy(self, source: Buffer, node: Node) -> Buffer:
        copy = Node(Copy(), (node,), node.shape, node.dtype, node.name)
        return self._step(copy, self.kernel_for(copy), [source])

    def _copy_into(self, source: Buffer, destination: Buffer, offset: int) -> None:
        if source.node.size:
            copy = self._copy(source, source.node)
            copy.make_dense()
            copy.put_inside(destination, offset)

    def _without_step(self, node: Node) -> Buffer | None:
        match node.op:
            case Input() | Constant():
                return Buffer(node, dense=True, pinned=True)
            case ops.LoopResult(index):
                return self.loop_results[node.inputs[0]][index]
            case _ if not node.size:  # It is not a constant only because another of its axes is bounded.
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
        self.copies[original].append(self._copy(original, node))
        satisfied = constrain(self.copies[original][-1])
        assert satisfied, f"a fresh copy of {node} cannot satisfy a layout constraint"
        return self.copies[original][-1]

    def _reshaped(self, node: Node) -> Buffer:
        (source,) = node.inputs
        if image_shape(source.shape) == image_shape(node.shape):
            return self.buffers[source]
        return Buffer(node, dense=True).put_inside(self._constrained(source, Buffer.make_dense), 0)

    def _sliced(self, node: Node, ranges: tuple[Indices, ...]) -> Buffer | None:
        (source,) = node.inputs
        if any(count_of(kept) != 1 and kept.step != 1 for kept in ranges):
            return None
        offset = sum(kept.start * _bytes_after(source, axis) for axis, kept in enumerate(ranges))
        cut = [axis for axis in range(node.rank) if node.shape[axis] != source.shape[axis]]
        if math.prod(node.shape[: max(cut, default=0)]) == 1:
            return Buffer(node, dense=True).put_inside(self._constrained(source, Buffer.make_dense), offset)
        is_wide = capacity(_bytes_after(node, node.rank - 2)) >= NARROWEST_VIEW_BYTES
        if cut == [node.rank - 1] and is_wide and _can_share_strides(node, source):
            return Buffer(node).put_inside(self.buffers[source], offset)
        return None

    def _concatenated(self, node: Node, axis: int) -> Buffer | None:
        if not self.set_while_running.isdisjoint(node.lengths):
            return None  # A part may be computed before the length that decides its place is known.
        parts = [part for part in node.inputs if part.size]
        sizes = [_bytes_after(part, axis - 1) for part in parts]
        end_to_end = math.prod(node.shape[:axis]) == 1
        if not end_to_end and (axis != node.rank - 1 or max(map(capacity, sizes)) < NARROWEST_VIEW_BYTES):
            return None
        if not end_to_end and not all(_can_share_strides(part, node) for part in parts):
            return None
        whole = Buffer(node, dense=end_to_end)
        if end_to_end and parts and (cache := self._appended_to(node)):
            # The state already lies where this concatenation starts, so only the new parts are written.
            whole.pinned, cache.pinned = True, False
        for part, offset in zip(parts, accumulate(sizes, initial=0), strict=False):
            self._constrained(part, _place_in(whole, offset))
        return whole

    def _appended_to(self, concatenation: Node) -> Buffer | None:
        """The buffer of the state that is the first part of this concatenation, and has it as its next value."""
        for state in self.graph.state.values():
            buffer, is_first = self.buffers[state.value], _unreshaped(concatenation.inputs[0]) is state.value
            if is_first and _unreshaped(state.next) is concatenation and state.value.size and not buffer.parent:
                return buffer
        return None


def _can_share_strides(part: Node, whole: Node) -> bool:
    """A kernel that is chosen for a fixed number of channels may need fixed strides too."""
    return varies(part.shape[-1]) or not varies(whole.shape[-1])


def _unreshaped(node: Node) -> Node:
    while isinstance(node.op, ops.Reshape):
        (node,) = node.inputs
    return node


def _place_in(whole: Buffer, offset: int) -> Callable[[Buffer], bool]:
    def constrain(part: Buffer) -> bool:
        root = part.root
        if root.node.nbytes != part.node.nbytes or root.pinned or root is whole:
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
