"""Holds the passes to a quantized graph one layer at a time.

End to end, a deep int8 network drifts so far between two rounding rules that a real fault can hide in the drift. Here
the graph is cut at every Quantize before the passes run, and each piece is fed the uncut graph's values.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...errors import CheckError
from ...ir import ops, reference
from ...ir.graph import Array, Graph, Node, placeholder, topological_order
from ...ir.rewrite import Pass, rebuilt
from .judge import PASS_ADVICE
from .tolerance import LIMITS, Rule

MOST_STEPS_OFF = 1.4
"""How far a layer's result may be from the unrounded one. Rounding takes 0.5, and an offset of one step reaches 1.5."""

SUBSTEPS = 64
"""Unrounded results are held as int16 in these fractions of a step, which halves the memory that they take."""

UNDEFINED = np.iinfo(np.int16).max
"""Stands for a NaN, which no format says how to quantize."""


@dataclass(frozen=True)
class Pieces:
    layers: Graph
    """Its outputs are the quantized tensors."""

    tail: Graph
    """From the last quantized tensors to the model's outputs, such as a detector's suppression."""

    inputs: Mapping[str, Array]
    unrounded: Mapping[str, Array]
    """Each output of `layers`, as the uncut graph has it before rounding."""


def cut_at_quantize(graph: Graph, inputs: Mapping[str, Array], others: Sequence[Node] = ()) -> Pieces:
    """The graph has fixed sizes and no state. `others` are nodes to include although no output may need them."""
    outputs = graph.outputs
    graph = replace(graph, outputs={str(index): node for index, node in enumerate([*outputs.values(), *others])})
    keys = {node: str(index) for index, node in enumerate(graph.nodes)}
    made: dict[Node, Node] = {}
    layers, values, unrounded, fed = {}, {}, {}, {}
    for node, value in reference.trace(graph, inputs):
        key, sources = keys[node], [made[x] for x in node.inputs]
        made[node] = rebuilt(node, node.op, *sources) if sources else node
        if isinstance(node.op, ops.Quantize):
            layers[key] = made[node]
        if key in layers or (not sources and node.data is None):
            made[node], values[key] = placeholder(node.name, node.shape, node.dtype), value
            fed[made[node]] = key
        for reader in graph.consumers[node]:
            if isinstance(reader.op, ops.Quantize):
                unrounded[keys[reader]] = _in_substeps(reader.op, value)

    def piece(outputs: Mapping[str, Node]) -> Graph:
        return Graph({fed[node]: node for node in topological_order(outputs.values()) if node in fed}, outputs)

    tail = {name: made[node] for name, node in outputs.items() if made[node] not in fed}
    return Pieces(piece(layers), piece(tail), values, unrounded)


def require_same_layers(pieces: Pieces, passes: Pass) -> None:
    for key, result in reference.run(passes(pieces.layers), pieces.inputs).items():
        wanted = pieces.unrounded[key]
        off = (np.abs(result.astype(np.int16) * SUBSTEPS - wanted) > MOST_STEPS_OFF * SUBSTEPS) & (wanted != UNDEFINED)
        # A piece may hold a selection, in which a near tie falls the other way.
        if off.size and (share := float(np.mean(off))) > LIMITS[Rule.LABELS]:
            layer = pieces.layers.outputs[key].name
            raise CheckError(
                f"on the host, the optimized layer {layer!r} differs from the model as imported: "
                f"{share:.1%} of its values are off by more than rounding. "
                f"Nothing was written or deployed.\n{PASS_ADVICE}"
            )


def _in_substeps(op: ops.Quantize, value: Array) -> Array:
    limits = np.iinfo(op.dtype)
    with np.errstate(all="ignore"):
        steps = np.clip(value * op.reciprocal + op.quantization.zero_point, limits.min, limits.max)
    return np.asarray(np.fmin(steps * SUBSTEPS, UNDEFINED), np.int16)
