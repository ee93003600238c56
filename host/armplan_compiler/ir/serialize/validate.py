"""What the importers and passes guarantee of a graph, and the kernels rely on, checked for one that a file gives.

An operator's `infer` checks that its inputs fit. These are the rules for its attributes that `infer` takes on trust.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from ... import limits
from .. import builder, ops
from ..graph import FLOAT32, INT8, INT32, Array, Constant, Graph, Input, Node, Op, Shape, named, require
from ..lengths import require_sound_lengths
from ..loops import total_iterations
from ..ops.elementwise import BINARY, UNARY
from ..ops.reduction import REDUCTIONS
from ..ops.rounding import INT32_LIMITS, Rescale
from ..ops.spatial import Resize
from ..sizes import Length, SymbolicSize, capacity, least, length_of, varies
from ..weights import block_size
from .slice_bounds import stays_inside


def require_valid_model(graph: Graph) -> None:
    """The rules for the outermost graph, besides those of `require_valid_graph`."""
    for name, state in graph.state.items():
        is_plain = all(length_of(size) or not varies(size) for size in state.value.shape)
        require(is_plain, f"the state {name!r:.80} cannot have the shape {list(state.value.shape)}")
    require(len(set(graph.lengths)) == len(graph.lengths), "a length is set in two ways")
    require(all(node.lengths.isdisjoint(graph.counters) for node in graph.nodes), "a counter is used outside its loop")
    require_sound_lengths(graph)
    require(not any(_symbolic_sizes(graph.metadata)), "its metadata has a varying size")
    seen: set[Node] = set()
    for node, loops in _nodes_in_loops(graph):
        require(node.data is not None or node not in seen, f"{node} is both inside and outside a loop")
        seen.add(node)
        if isinstance(node.op, ops.Slice):
            inside = (stays_inside(*axis, loops) for axis in zip(node.op.ranges, node.inputs[0].shape, strict=True))
            require(all(inside), f"'Slice' node {node.name!r:.80}: its range is not valid")


def _nodes_in_loops(graph: Graph, loops: tuple[ops.Loop, ...] = ()) -> Iterator[tuple[Node, tuple[ops.Loop, ...]]]:
    """Every node, with the loops around it from the innermost."""
    for node in graph.nodes:
        yield node, loops
        if isinstance(node.op, ops.Loop):
            yield from _nodes_in_loops(node.op.body, (node.op, *loops))


def require_valid_graph(graph: Graph) -> None:
    """For a loop's body too."""
    sources = [*graph.inputs.values(), *(state.value for state in graph.state.values())]
    placeholders = {node for node in graph.nodes if isinstance(node.op, Input)}
    is_one_to_one = len(graph.sources) == len(sources) == len(placeholders) and placeholders == set(sources)
    require(is_one_to_one, "its inputs and state are not its Input nodes, each once")
    require(not any(isinstance(node.op, ops.Loop) for node in graph.results), "a whole loop is one of its results")
    require(len(set(graph.counters)) == len(graph.counters), "two loops share a counter")
    require(graph.outputs or graph.state, "it has no outputs")
    for name, steps in graph.quantization.items():
        require(name in graph.inputs or name in graph.outputs, f"it has no input or output {name!r:.80} to quantize")
        require(math.isfinite(steps.scale) and not varies(steps.zero_point), f"{name!r:.80} cannot have {steps}")
    for name, state in graph.state.items():
        value, initial = state.value, state.initial
        fits = value.rank == state.next.rank
        if initial is not None:
            fits = fits and (initial.dtype, initial.shape) == (value.dtype, tuple(map(least, value.shape)))
        require(fits, f"the state {name!r:.80} does not fit its initial or its next value")
    _require_measured_before_use(graph)


def _require_measured_before_use(graph: Graph) -> None:
    pending = set(graph.measured)
    for length, count in graph.measured.items():
        require((count.dtype, count.shape, length.low) == (INT32, (), 0), f"{count} cannot give a length")
    for node in graph.nodes if pending else ():
        require(pending.isdisjoint(node.lengths), f"{node} uses a length before it is measured")
        pending -= {length for length in pending if graph.measured[length] is node}


def within_bounds(count: Node, length: Length) -> Node:
    """Buffers are sized by a length's bound, so a count that the file does not clamp to it is clamped here."""
    low, high = _value_range(count)
    with named(count.name):
        return count if low >= 0 and high <= length.high else builder.clip(count, 0, length.high)


def _value_range(x: Node, depth: int = 6) -> tuple[float, float]:
    """What constants, `min` and `max` show of an integer tensor."""
    if x.dtype.kind != "i" or not depth:
        return -math.inf, math.inf
    if x.data is not None and x.size:
        return int(x.data.min()), int(x.data.max())
    match x.op:
        case ops.Binary("min" | "max" as function):
            lows, highs = zip(*(_value_range(source, depth - 1) for source in x.inputs), strict=True)
            return (min(lows), min(highs)) if function == "min" else (max(lows), max(highs))
        case ops.Reshape() | ops.Cast():
            low, high = _value_range(x.inputs[0], depth - 1)
            if np.iinfo(x.dtype).min <= low and high <= np.iinfo(x.dtype).max:
                return low, high
    return -math.inf, math.inf


def require_valid_operator(op: Op, inputs: Sequence[Node]) -> None:
    if isinstance(op, ops.Slice):
        require(all(not varies(kept.step) and kept.step for kept in op.ranges), "a slice's step must be fixed, not 0")
    if not isinstance(op, Input):
        require(not any(_symbolic_sizes(op.with_sizes(capacity))), "it has a varying size where it needs a number")
    reads_loop = isinstance(op, ops.LoopResult)
    require(all(isinstance(x.op, ops.Loop) == reads_loop for x in inputs), "only a LoopResult reads a loop")
    for what, holds in _rules(op, inputs):
        require(holds, f"its {what} is not valid")


def _symbolic_sizes(value: Any) -> Iterator[SymbolicSize]:
    if isinstance(value, SymbolicSize):
        yield value
    elif isinstance(value, tuple):
        yield from itertools.chain(*map(_symbolic_sizes, value))
    elif is_dataclass(value) and not isinstance(value, Graph | Length):
        yield from _symbolic_sizes(tuple(getattr(value, field.name) for field in fields(value)))


def _rules(op: Op, inputs: Sequence[Node]) -> Iterator[tuple[str, object]]:
    """Each rule may rely on those before it."""
    match op:
        case Input(shape) | ops.Broadcast(shape):
            yield "shape", all(least(size) >= 0 for size in shape)
        case Constant(data, step):
            yield "step", step is None or (_is(step, FLOAT32, data.shape) and data.dtype.kind == "f")
        case ops.Unary(function) | ops.Binary(function):
            yield "function", function in (UNARY if isinstance(op, ops.Unary) else BINARY)
        case ops.Reduce(function, axes):
            yield "function", function in REDUCTIONS
            yield "list of axes", axes and list(axes) == sorted(set(axes))
        case ops.ArgMax(axis) | ops.Concat(axis) | ops.CumSum(axis) | ops.Gather(axis) | ops.Softmax(axis):
            yield "axis", all(0 <= axis < x.rank for x in (inputs if isinstance(op, ops.Concat) else inputs[:1]))
            yield "input", not isinstance(op, ops.ArgMax) or inputs[0].shape[axis]
        case ops.Pad(_, value):
            yield "value", _can_hold(inputs[0], value)
        case ops.SelectDetections(limit):
            yield "limit", 0 <= limit <= INT32_LIMITS.max
        case ops.Loop(body, _, counter, outer_lengths):
            given = {length for length, size in outer_lengths if size == length.size}
            yield "list of lengths", len(given) == len(outer_lengths) and counter not in given
            yield "body", not body.measured and all(node.lengths <= given | {counter} for node in body.nodes)
            yield "body", all(counter not in x.lengths for x in body.sources.values())
            limits.require_iterations(capacity(op.count))
            limits.require_nested_iterations(total_iterations(op))
            limits.require_nesting(_depth(op))
        case ops.MaxPool():
            yield "input", inputs[0].dtype.kind != "b"
        case Resize(rows, columns):
            kind = "i" if isinstance(op, ops.ResizeNearest) else "f"
            yield "list of places", all((x.ndim, x.dtype.kind) == (1, kind) for x in (rows, columns))
            yield "input", not isinstance(op, ops.IntResize) or inputs[0].dtype == INT8
        case ops.Conv(weights, bias, _, groups, _, _, scales):
            yield "filter", weights.ndim == 4 and weights.size and weights.dtype == bias.dtype == FLOAT32 and groups > 0
            yield "list of scales", scales is None or _are_scales_of(weights, scales)
        case _:
            yield from _integer_rules(op, inputs)


def _integer_rules(op: Op, inputs: Sequence[Node]) -> Iterator[tuple[str, object]]:
    match op:
        case ops.Lookup(table):
            yield "table", table.shape == (256,)
        case ops.IntConv(weights, bias, _, groups, input_zero, rescale):
            yield "filter", weights.ndim == 4 and weights.size and weights.dtype == np.int16 and groups > 0
            yield "filter", weights.min() >= -255 and weights.max() <= 255
            yield "bias", _is(bias, INT32, weights.shape[:1])
            reach = np.abs(weights).sum((1, 2, 3), np.int64) * 255 + np.abs(bias.astype(np.int64))
            yield "bias", reach.max() <= INT32_LIMITS.max
            yield "rescaling", _are_int8(input_zero) and _is_valid_rescale(rescale, [bias.shape], may_leak=True)
        case ops.IntAdd(zeros, factors, shift, zero_point, low, high):
            yield "rescaling", _are_int8(*zeros, zero_point, low, high) and low <= high and 1 <= shift <= 22
            yield "factor", all(-(2**15) <= factor < 2**15 for factor in factors)
        case ops.IntMul(zeros, rescale) | ops.IntPRelu(zeros, _, _, rescale):
            yield "rescaling", _are_int8(*zeros) and _is_valid_rescale(rescale, [()])
        case ops.IntAveragePool(window, input_zero, rescale):
            pixels = 1, *window.output_shape(inputs[0].shape)[1:3], 1
            yield "rescaling", _are_int8(input_zero) and _is_valid_rescale(rescale, [(), pixels])
        case ops.IntSoftmax(powers, levels, zero_point):
            yield "table", _is(powers, np.dtype(np.uint32), (256,)) and powers[0] == powers.max() > 0
            yield "rescaling", 0 < levels <= 2.0**126 and _are_int8(zero_point)
            yield "input", inputs[0].rank


def _depth(loop: ops.Loop) -> int:
    return 1 + max((_depth(node.op) for node in loop.body.nodes if isinstance(node.op, ops.Loop)), default=0)


def _is(array: Array, dtype: np.dtype[Any], shape: Shape) -> bool:
    return (array.dtype, array.shape) == (dtype, shape)


def _are_scales_of(weights: Array, scales: Array) -> bool:
    if scales.ndim == 2 and weights.shape[1:3] == (1, 1) and block_size(weights.shape[3], scales.shape[1]):
        return _is(scales, FLOAT32, (len(weights), scales.shape[1]))
    return _is(scales, FLOAT32, weights.shape[:1])


def _are_int8(*values: int) -> bool:
    return all(-128 <= value <= 127 for value in values)


def _can_hold(x: Node, value: float) -> bool:
    if x.dtype.kind == "f":
        return True
    low, high = (0, 1) if x.dtype.kind == "b" else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    return low <= value <= high and value == int(value)


def _is_valid_rescale(rescale: Rescale, shapes: Sequence[Shape], may_leak: bool = False) -> bool:
    tables = [rescale.multipliers] if rescale.leaks is None else [rescale.multipliers, rescale.leaks]
    return (
        all(table.dtype == INT32 and table.shape in shapes for table in tables)
        and all((np.abs(table.astype(np.int64)) <= rescale.multipliers).all() for table in tables)
        and (may_leak or rescale.leaks is None)
        and 0 <= rescale.shift <= 30
        and _are_int8(rescale.zero_point, rescale.low, rescale.high)
        and rescale.low <= rescale.high
    )
