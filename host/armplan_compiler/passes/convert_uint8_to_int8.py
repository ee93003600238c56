"""Turns uint8 quantization into int8, so that there is one set of integer kernels.

    Quantize(uint8) -> Dequantize(uint8)      =>      Quantize(int8) -> flip -> flip -> Dequantize(int8)

A flip is a Lookup that inverts the top bit. Pairs cancel, which leaves one at each uint8 input and output.

The flip subtracts 128 and so keeps the order of values. It is exact around operators that only select or rank
elements. Any other operator, such as a sum that wraps around, still gets uint8.
"""

from ..ir import ops
from ..ir.graph import INT8, UINT8, Graph, Node, Quantization, apply
from ..ir.rewrite import Uses, rewrite
from .helpers.patterns import EVERY_BYTE, converted, picked_from

TO_SIGNED = ops.Lookup((EVERY_BYTE ^ 0x80).view(INT8))
TO_UNSIGNED = ops.Lookup(EVERY_BYTE ^ 0x80)


def convert_uint8_to_int8(graph: Graph) -> Graph:
    crossings = (node for node in graph.nodes if isinstance(node.op, ops.Quantize | ops.Dequantize))
    if not any(UINT8 in (node.dtype, node.inputs[0].dtype) for node in crossings):
        return graph
    return rewrite(graph, _to_int8)


def _to_int8(node: Node, uses: Uses) -> Node | None:
    match node.op:
        case ops.Quantize(quantization) if node.dtype == UINT8:
            return apply(TO_UNSIGNED, apply(ops.Quantize(_shifted(quantization)), *node.inputs))
        case ops.Dequantize(quantization) if node.inputs[0].dtype == UINT8:
            return apply(ops.Dequantize(_shifted(quantization)), _signed(node.inputs[0]))
        case ops.ArgMax() | ops.TopK() if node.inputs[0].op is TO_UNSIGNED:
            return apply(node.op, _signed(node.inputs[0]))
    if node.dtype == UINT8 and (sources := picked_from(node)):
        picked = apply(converted(node, TO_SIGNED), *map(_signed, sources), *node.inputs[len(sources) :])
        return apply(TO_UNSIGNED, picked)
    return None


def _signed(x: Node) -> Node:
    return x.inputs[0] if x.op is TO_UNSIGNED else apply(TO_SIGNED, x)


def _shifted(quantization: Quantization) -> Quantization:
    return Quantization(quantization.scale, quantization.zero_point - 128)
