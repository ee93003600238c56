"""A loop, whose body is a graph of its own and is compiled once, however often it runs."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ... import limits
from .. import reference
from ..graph import Array, DType, Graph, Node, Op, Shape, TensorType, require
from ..sizes import Length, capacity, least, lengths_in, substitute


@dataclass(frozen=True, eq=False)
class Loop(Op):
    """Runs the body `count` times. Its operands are the first values of the body's state, then the body's inputs.

    Its value is a tuple that only LoopResult reads: the last state, then each of the body's outputs for all the
    iterations, stacked along a new first axis.
    """

    body: Graph
    count: int
    counter: Length
    """The iteration's number, from 0."""

    outer_lengths: tuple[tuple[Length, int], ...]
    """The other lengths that the body uses, each with its size outside the loop."""

    def infer(self, *inputs: Node) -> TensorType:
        states = self.body.state.values()
        wanted = [*(state.value for state in states), *self.body.inputs.values(), *(state.value for state in states)]
        given = [*((x.shape, x.dtype) for x in inputs), *((self._outside(x.next.shape), x.next.dtype) for x in states)]
        require(given == [(self._outside(x.shape), x.dtype) for x in wanted], "it does not fit its body")
        require(self.counter.low == 0 <= least(self.count), "a loop counts from 0")
        require(capacity(self.count) <= self.counter.high + 1, "its count is past the range of its counter")
        results = (*(state.value for state in states), *self.body.outputs.values())
        require(all(self.counter not in lengths_in(*x.shape) for x in results), "its results change their shapes")
        return (), np.dtype(object)

    @property
    def result_types(self) -> list[TensorType]:
        last = [(self._outside(state.value.shape), state.value.dtype) for state in self.body.state.values()]
        return last + [((self.count, *self._outside(node.shape)), node.dtype) for node in self.body.outputs.values()]

    def _outside(self, shape: Shape) -> Shape:
        return tuple(substitute(size, dict(self.outer_lengths)) for size in shape)

    def evaluate(self, *arrays: Array) -> Array:
        state = dict(zip(self.body.state, arrays, strict=False))
        inputs = dict(zip(self.body.inputs, arrays[len(state) :], strict=True))
        rows = []
        for iteration in range(self.count):
            lengths = dict(self.outer_lengths) | {self.counter: iteration}
            outputs, state = reference.step(self.body, inputs | state, lengths)
            rows.append(outputs)
        results = np.empty((), object)
        results[()] = (*state.values(), *(np.array([row[name] for row in rows]) for name in self.body.outputs))
        return results

    def with_sizes(self, change: Callable[[int], int]) -> Op:
        outer = tuple((length, change(size)) for length, size in self.outer_lengths)
        return replace(self, count=change(self.count), outer_lengths=outer)

    @property
    def counters(self) -> tuple[Length, ...]:
        return self.counter, *self.body.counters

    def macs(self, node: Node) -> int:
        return self.count * self.body.macs

    def steps(self, node: Node) -> int:
        each = sum(max(capacity(x.op.steps(x)), limits.STEPS_PER_OPERATOR) for x in self.body.nodes)
        return self.count * each


@dataclass(frozen=True)
class LoopResult(Op):
    index: int
    shape: Shape
    dtype: DType

    def infer(self, *inputs: Node) -> TensorType:
        (loop,) = inputs
        if loop.data is None:
            types = loop.op.result_types if isinstance(loop.op, Loop) else []
            require(
                self.index >= 0 and types[self.index :][:1] == [(self.shape, self.dtype)], "it is no result of a loop"
            )
        return self.shape, self.dtype

    def evaluate(self, *arrays: Array) -> Array:
        return np.asarray(arrays[0][()][self.index]).reshape(self.shape)

    def with_sizes(self, change: Callable[[int], int]) -> Op:
        return replace(self, shape=tuple(map(change, self.shape)))
