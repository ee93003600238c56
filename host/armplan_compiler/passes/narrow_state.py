"""Keeps state as the int8 that it is made from, so that no run converts it on the way out and again on the way in.

    state -> Quantize ... Dequantize -> next      =>      state -> Dequantize -> Quantize ... -> next

Fusing lookup tables then removes the pair. The conversion may also be a Lookup, as at the ends of uint8 state. Every
later value is a result of that conversion, so this is exact if the initial value is one too.
"""

from dataclasses import replace

import numpy as np

from ..ir import ops
from ..ir.graph import INT8, Array, Graph, Node, Op, State, placeholder
from ..ir.reference import initial_state
from ..ir.rewrite import rebuilt, rewrite
from .helpers.patterns import EVERY_BYTE


def narrow_state(graph: Graph) -> Graph:
    state, converted = dict(graph.state), dict[Node, Node]()
    for (name, old), initial in zip(graph.state.items(), initial_state(graph).values(), strict=True):
        conversion = old.next.op
        is_widened = isinstance(conversion, ops.Dequantize | ops.Lookup) and old.next.inputs[0].dtype == INT8
        if is_widened and old.value.dtype != INT8 and (stored := _preimage(conversion, initial)) is not None:
            value = placeholder(old.value.name, old.value.shape, INT8)
            state[name] = State(value, old.next.inputs[0], stored)
            converted[old.value] = rebuilt(old.value, conversion, value)
    if not converted:
        return graph
    return rewrite(replace(graph, state=state), lambda node, uses: converted.get(node))


def _preimage(conversion: Op, values: Array) -> Array | None:
    every_input = EVERY_BYTE.view(INT8)
    with np.errstate(over="ignore"):
        results = conversion.evaluate(every_input)
        order = np.argsort(results)
        found = every_input[order[np.minimum(np.searchsorted(results[order], values), len(order) - 1)]]
        return np.asarray(found) if np.array_equal(conversion.evaluate(np.asarray(found)), values) else None
