"""Moves each Quantize up past the operators that it commutes with, so that it ends a QDQ group.

    Concat(a, Pad(b)) -> Quantize      =>      Concat(Quantize(a), Pad(Quantize(b)))
    Clip -> Quantize                   =>      Quantize -> Lookup that clamps

Quantize never decreases, so it gives the same bytes before or after an operator that selects or clamps. The one
exception is NaN, for which no format defines a quantized value.
"""

import numpy as np

from ..ir import ops
from ..ir.graph import FLOAT32, INT8, Node, apply
from ..ir.rewrite import Uses, as_pass, rebuilt
from .helpers.patterns import clamp_table, converted, picked_from


@as_pass
def hoist_quantize(node: Node, uses: Uses) -> Node | None:
    quantize = node.op
    if not isinstance(quantize, ops.Quantize) or node.dtype != INT8:
        return None
    # No step has a second reader, so the steps form a tree, and this list has each one before its sources.
    pending, steps = list(node.inputs), []
    while pending:
        step = pending.pop()
        if sources := _commuting_inputs(step, uses):
            steps.append((step, sources))
            pending += sources
    quantized: dict[Node, Node] = {}
    for step, sources in reversed(steps):
        inputs = [quantized.get(x) or apply(quantize, x) for x in sources]
        if isinstance(step.op, ops.Clip):
            with np.errstate(over="ignore"):
                low, high = quantize.evaluate(np.array([step.op.low, step.op.high], FLOAT32))
            quantized[step] = rebuilt(step, ops.Lookup(clamp_table(low, high)), *inputs)
        else:
            quantized[step] = rebuilt(step, converted(step, quantize), *inputs, *step.inputs[len(sources) :])
    return quantized.get(node.inputs[0])


def _commuting_inputs(step: Node, uses: Uses) -> tuple[Node, ...]:
    sources = step.inputs if isinstance(step.op, ops.Clip) else picked_from(step)
    # The input of a step that drops elements has more to convert, which pays only if its float values are not needed.
    wasteful = any(x.size > step.size and (uses(x) > 1 or isinstance(x.op, ops.Dequantize)) for x in sources)
    return () if uses(step) > 1 or wasteful else sources
