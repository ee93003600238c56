"""Replaces any elementwise function of one 8-bit tensor by its 256 results, taken from the reference.

    x -> Dequantize -> sigmoid -> Quantize -> Dequantize -> mul(Dequantize(x)) -> Quantize      =>      x -> Lookup
    x -> Dequantize -> Quantize with the same scale                                             =>      x

The table is exact, since it holds every case. The function must depend on one element of one tensor, and on constants
that are the same for every element.
"""

from dataclasses import dataclass

import numpy as np

from ..ir import builder, ops
from ..ir.graph import INT8, UINT8, Array, Graph, Node, apply
from ..ir.rewrite import Uses, rewrite
from .helpers.patterns import EVERY_BYTE, scalar, variables


@dataclass(frozen=True, eq=False)
class _Function:
    source: Node
    results: Array


def fuse_lookup_tables(graph: Graph) -> Graph:
    functions: dict[Node, _Function] = {}

    def rule(node: Node, uses: Uses) -> Node | None:
        function = _compose(node, functions)
        if node.dtype not in (INT8, UINT8):
            if function:
                functions[node] = function
            return None
        if function is None:
            functions[node] = _Function(node, EVERY_BYTE.view(node.dtype))
            return None
        result = _as_lookup(node, function)
        functions[result] = function
        return result

    return rewrite(graph, rule)


def _compose(node: Node, functions: dict[Node, _Function]) -> _Function | None:
    reshapes = isinstance(node.op, ops.Reshape)
    if not (node.size and (node.op.elementwise or reshapes)) or not all(x in functions for x in variables(node)):
        return None
    source, *others = {functions[x].source for x in variables(node)}
    if others or source.size != node.size or any(x.data is not None and scalar(x) is None for x in node.inputs):
        return None
    arrays = [functions[x].results if x.data is None else np.full(256, x.data.flat[0]) for x in node.inputs]
    with np.errstate(all="ignore"):
        return _Function(source, np.asarray(arrays[0] if reshapes else node.op.evaluate(*arrays), node.dtype))


def _as_lookup(node: Node, function: _Function) -> Node:
    source = function.source
    if node.dtype == source.dtype and (function.results.view(UINT8) == EVERY_BYTE).all():
        return builder.reshape(source, node.shape)
    if isinstance(node.op, ops.Reshape) or (isinstance(node.op, ops.Lookup) and node.inputs == (source,)):
        return node
    return builder.reshape(apply(ops.Lookup(function.results), source), node.shape)
