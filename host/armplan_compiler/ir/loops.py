"""Builds a Loop from a function that builds one iteration, and rewrites the bodies of loops."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

from .. import limits
from . import ops
from .graph import BOOL, INT32, INT64, Graph, Node, State, apply, placeholder, topological_order
from .rewrite import Pass, rewrite
from .sizes import Length, capacity, lengths_in, varies

Iteration: TypeAlias = Callable[[int, Sequence[Node]], tuple[Sequence[Node], Sequence[Node]] | None]
"""From the iteration's number and the carried values: their next values and the outputs, or None if it cannot."""

FEWEST_ROLLED = 8
"""Shorter loops are unrolled, which lets the passes and the quantizer work across their iterations."""


def rolled_loop(count: int, initial: Sequence[Node], iterate: Iteration) -> tuple[list[Node], list[Node]] | None:
    """The last carried values and the stacked outputs, or None for a loop that must be unrolled.

    That is one that is short, whose iterations differ in their shapes or measure lengths of their own, or that carries
    a constant flag or index, which later shapes may need to know.
    """
    counts_at_compile_time = any(x.data is not None and x.dtype in (BOOL, INT32, INT64) for x in initial)
    if not varies(count) and (count < FEWEST_ROLLED or counts_at_compile_time):
        return None
    limits.require_iterations(capacity(count))
    counter = Length("iteration", 0, max(capacity(count) - 1, 1))
    carried = [placeholder(x.name, x.shape, x.dtype) for x in initial]
    if (results := iterate(counter.size, carried)) is None:
        return None
    following, outputs = results
    if [(x.shape, x.dtype) for x in following] != [(x.shape, x.dtype) for x in carried]:
        return None
    body, captured = _body(counter, carried, following, outputs)
    outer = sorted({x for node in body.nodes for x in node.lengths} - {counter}, key=lambda length: length.serial)
    is_uniform = all(counter not in lengths_in(*x.shape) for x in outputs) and all(
        x.serial < counter.serial for x in outer
    )
    if not (is_uniform and (initial or captured)):
        return None
    op = ops.Loop(body, count, counter, tuple((length, length.size) for length in outer))
    limits.require_nested_iterations(total_iterations(op))
    loop = apply(op, *initial, *captured)
    nodes = [apply(ops.LoopResult(index, *tensor), loop) for index, tensor in enumerate(op.result_types)]
    return nodes[: len(initial)], nodes[len(initial) :]


def with_bodies(graph: Graph, change: Pass) -> Graph:
    """Applies a pass to the body of each loop that is directly in the graph."""

    def rule(node: Node, _: object) -> Node | None:
        return (
            apply(replace(node.op, body=change(node.op.body)), *node.inputs) if isinstance(node.op, ops.Loop) else None
        )

    return rewrite(graph, rule) if graph.counters else graph


def _body(
    counter: Length, carried: Sequence[Node], following: Sequence[Node], outputs: Sequence[Node]
) -> tuple[Graph, list[Node]]:
    """The graph of one iteration, and the values that it reads from outside. Loop-invariant work stays outside."""
    inside = {node: node for node in carried}
    captured: dict[Node, Node] = {}

    def operand(node: Node) -> Node:
        if node in inside or node.data is not None:
            return inside.get(node, node)
        return captured.setdefault(node, placeholder(node.name, node.shape, node.dtype))

    for node in topological_order([*following, *outputs]):
        if node not in inside and (counter in node.lengths or any(source in inside for source in node.inputs)):
            inside[node] = replace(node, inputs=tuple(map(operand, node.inputs)))
    state = {f"carried {i}": State(*pair) for i, pair in enumerate(zip(carried, map(operand, following), strict=True))}
    named_outputs = {f"output {index}": operand(node) for index, node in enumerate(outputs)}
    inputs = {f"input {index}": node for index, node in enumerate(captured.values())}
    return Graph(inputs, named_outputs, state=state), list(captured)


def total_iterations(loop: ops.Loop) -> int:
    inner = [total_iterations(node.op) for node in loop.body.nodes if isinstance(node.op, ops.Loop)]
    return capacity(loop.count) * max(sum(inner), 1)
