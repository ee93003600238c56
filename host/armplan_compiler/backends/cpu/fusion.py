"""Joins float operators that can share one pass over memory.

    add or Dequantize -> Normalize -> mul -> add -> Quantize      =>      FusedNormalize
    silu(a) * b                                                   =>      Gated

The arithmetic and its order stay the same, except that a quantization's scale moves into the constants beside it. It
does so only where they stay moderate, so that only the rounding changes. No joined value may have another reader.
"""

from dataclasses import replace

import numpy as np

from ...ir import ops
from ...ir.graph import FLOAT32, INT8, Graph, Node, apply
from ...ir.loops import with_bodies
from ...ir.rewrite import Uses, rebuilt, rewrite
from ...ir.sizes import varies
from ...passes.helpers.affine import is_moderate
from ...passes.helpers.patterns import as_affine, commuted_operands, operands
from .fused_ops import FusedNormalize, Gated

GATES = ("sigmoid", "silu", "gelu", "gelu_tanh")


def fuse_passes(graph: Graph) -> Graph:
    return rewrite(with_bodies(graph, fuse_passes), _fused)


def _fused(node: Node, uses: Uses) -> Node | None:
    if isinstance(node.op, ops.Normalize):
        return _with_source(node, node.op, uses)
    for source in node.inputs:
        if isinstance(source.op, FusedNormalize) and uses(source) == 1 and (op := _extended(source.op, node)):
            return rebuilt(source, op, *source.inputs)
    return _gated(node, uses)


def _with_source(node: Node, normalize: ops.Normalize, uses: Uses) -> Node | None:
    (x,) = node.inputs
    if node.dtype != FLOAT32:
        return None
    if uses(x) == 1 and (terms := operands(x, "add")) and all(term.shape == x.shape for term in terms):
        return apply(FusedNormalize(normalize), *terms)
    is_bytes = uses(x) == 1 and isinstance(x.op, ops.Dequantize) and x.inputs[0].dtype == INT8
    if is_bytes and isinstance(x.op, ops.Dequantize) and _are_moderate(normalize.epsilon / x.op.quantization.scale**2):
        return apply(FusedNormalize(normalize, x.op), *x.inputs)
    return apply(FusedNormalize(normalize), x)


def _extended(op: FusedNormalize, reader: Node) -> FusedNormalize | None:
    """The normalization that also does its reader's work."""
    if op.quantize or not reader.rank or varies(channels := reader.shape[-1]):
        return None
    if isinstance(reader.op, ops.Quantize):
        constants = [np.ones(1), *(x for x in (op.scales, op.shifts) if x is not None)]
        fits = _are_moderate(*(np.divide(x, reader.op.quantization.scale, dtype=float) for x in constants))
        return replace(op, quantize=reader.op) if fits else None
    step = as_affine(reader)
    if not step or op.shifts is not None or reader.op.kind not in ("add", "mul"):
        return None
    values = step.shift if reader.op.kind == "add" else step.scale
    if values.size != 1 and values.shape[-1:] != (values.size,):
        return None
    vector = np.broadcast_to(values.reshape(-1), channels).astype(FLOAT32)
    if reader.op.kind == "add":
        return replace(op, shifts=vector)
    return replace(op, scales=vector) if op.scales is None else None


def _are_moderate(*constants: object) -> bool:
    return all(is_moderate(np.asarray(x, float)) for x in constants)


def _gated(node: Node, uses: Uses) -> Node | None:
    for gate, factor in commuted_operands(node, "mul"):
        is_gate = isinstance(gate.op, ops.Unary) and gate.op.function in GATES and gate.dtype == FLOAT32
        if is_gate and uses(gate) == 1 and gate.shape == factor.shape:
            return apply(Gated(gate.op.kind), gate.inputs[0], factor)
    return None
