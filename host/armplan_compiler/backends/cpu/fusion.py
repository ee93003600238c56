"""Joins operators that can share one pass over memory.

    add or Dequantize -> Normalize -> mul -> add -> Quantize      =>      FusedNormalize
    silu(a) * b                                                   =>      Gated
    Clip(a + b), or a + b with zeros after b's channels           =>      Residual
    Cast of 8 bits -> scales and shifts -> Quantize               =>      ScaledBytes
    Transpose -> Reshape -> Transpose, as images become patches   =>      Rearranged

The arithmetic and its order stay the same, except that a quantization's scale moves into the constants beside it. It
does so only where they stay moderate, so that only the rounding changes. No joined value may have another reader.
Bytes are scaled and shifted in one step only if the shift is at most what 256 of their steps come to.
"""

from dataclasses import replace

import numpy as np

from ...ir import ops
from ...ir.graph import FLOAT32, INT8, UINT8, Graph, Node, Op, apply, constant
from ...ir.loops import with_bodies
from ...ir.rewrite import Uses, rebuilt, rewrite
from ...ir.sizes import varies
from ...passes.helpers.affine import is_moderate
from ...passes.helpers.patterns import as_affine, commuted_operands, operands
from ...schedule.kernel import image_shape
from ..views import View
from .fused_ops import FusedNormalize, Gated, Rearranged, Residual, ScaledBytes

GATES = ("sigmoid", "silu", "gelu", "gelu_tanh")
SHORTEST_RUN_BYTES, MOST_MOVEMENTS = 16, 8


def fuse_passes(graph: Graph) -> Graph:
    return rewrite(with_bodies(graph, fuse_passes), _fused)


def _fused(node: Node, uses: Uses) -> Node | None:
    if isinstance(node.op, ops.Normalize):
        return _with_source(node, node.op, uses)
    for source in node.inputs:
        if isinstance(source.op, FusedNormalize) and uses(source) == 1 and (op := _extended(source.op, node)):
            return rebuilt(source, op, *source.inputs)
    return _gated(node, uses) or _residual(node, uses) or _scaled_bytes(node, uses) or _rearranged(node, uses)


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


def _residual(node: Node, uses: Uses) -> Node | None:
    if node.dtype != FLOAT32 or not node.rank or varies(*image_shape(node.shape)[1:]):
        return None
    if isinstance(node.op, ops.Clip) and uses(total := node.inputs[0]) == 1:
        is_sum = operands(total, "add") and all(term.shape == node.shape for term in total.inputs)
        if is_sum or total.op == Residual():
            return rebuilt(total, Residual(node.op.low, node.op.high), *total.inputs)
    for x, padded in commuted_operands(node, "add"):
        if isinstance(pad := padded.op, ops.Pad) and pad.value == 0 and x.shape == padded.shape and uses(padded) == 1:
            *others, (before, _) = pad.pads
            if not before and not any(map(any, others)):
                return apply(Residual(), x, *padded.inputs)
    return None


def _scaled_bytes(node: Node, uses: Uses) -> Node | None:
    step = as_affine(node)
    if not (step or isinstance(node.op, ops.Quantize)) or uses(source := step.source if step else node.inputs[0]) > 1:
        return None
    if source.op == ScaledBytes():
        x, scale, shift = source.inputs[0], *(np.asarray(each.data, float) for each in source.inputs[1:])
    elif step and source.op == ops.Cast(FLOAT32) and source.inputs[0].dtype in (INT8, UINT8):
        x, scale, shift = source.inputs[0], np.ones(()), np.zeros(())
    else:
        return None
    op = ScaledBytes()
    if step:
        scale, shift = scale * step.scale, shift * step.scale + step.shift
    elif isinstance(node.op, ops.Quantize):
        steps = node.op.quantization
        scale, shift = scale / steps.scale, shift / steps.scale
        op = ScaledBytes(replace(node.op, quantization=replace(steps, scale=1)))
    if not _are_moderate(scale, shift) or (np.abs(shift) > 256 * np.abs(scale)).any():
        return None
    return apply(op, x, constant(scale.astype(FLOAT32)), constant(shift.astype(FLOAT32)))


def _rearranged(node: Node, uses: Uses) -> Node | None:
    """One strided copy beats several transposes if it moves whole vectors."""
    if not isinstance(node.op, ops.Transpose) or node.varies:
        return None
    movements: list[Op] = [node.op]
    x, fused = node.inputs[0], None
    while uses(x) == 1 and isinstance(x.op, ops.Reshape | ops.Transpose) and len(movements) < MOST_MOVEMENTS:
        movements, x = [x.op, *movements], x.inputs[0]
        if isinstance(movements[0], ops.Transpose) and (view := View.dense(x.shape).after(movements)):
            runs = [loop.size for loop in view.loops[-1:] if loop.strides == (1,)]
            if runs and runs[0] * x.dtype.itemsize >= SHORTEST_RUN_BYTES:
                fused = apply(Rearranged(view), x)
    return fused
