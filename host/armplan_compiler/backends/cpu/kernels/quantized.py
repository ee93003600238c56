"""Elementwise operators from, to and between 8-bit integers."""

from itertools import product

import numpy as np

from ....ir import ops
from ....ir.graph import INT8, UINT8, Node
from ....schedule.kernel import Field
from ..fused_ops import ScaledBytes
from .rows import int_output, to_float32
from .walk import Elementwise, elementwise_rows

SIGN_BIT = 0x80


def _lookup(op: ops.Lookup, node: Node) -> Elementwise:
    table, indices = op.table.view(UINT8), np.arange(256, dtype=UINT8)
    if np.array_equal(table, indices ^ SIGN_BIT):
        return Elementwise("flip_sign", "lookup.h")
    for flip_input, flip_output in product((0, SIGN_BIT), repeat=2):
        results = (table ^ flip_output).view(INT8)
        low, high = int(results.min()), int(results.max())
        if np.array_equal(results, (indices ^ flip_input).view(INT8).clip(low, high)):
            fields = {"flip_input": flip_input, "flip_output": flip_output, "low": low, "high": high}
            return Elementwise("clamp_bytes", "lookup.h", fields)
    return Elementwise("lookup", "lookup.h", {"table": table})


def _add(op: ops.IntAdd, node: Node) -> Elementwise:
    bias = (1 << (op.shift - 1)) - sum(int(zero) * int(k) for zero, k in zip(op.zeros, op.factors, strict=True))
    output = {"zero_point": op.zero_point, "low": op.low, "high": op.high}
    fields: dict[str, Field] = {"factors": op.factors, "bias": bias, "shift": op.shift, "output": output}
    return Elementwise("int_add", "int_arithmetic.h", fields)


def _multiply(op: ops.IntMul | ops.IntPRelu, node: Node) -> Elementwise | None:
    if op.rescale.multipliers.size != 1:
        return None
    multiplier = int(op.rescale.multipliers.item())
    fields: dict[str, Field] = {"zeros": op.zeros, "multiplier": multiplier, "output": int_output(op.rescale)}
    return Elementwise("int_mul", "int_arithmetic.h", fields)


def _prelu(op: ops.IntPRelu, node: Node) -> Elementwise | None:
    product = _multiply(op, node)
    fields = {"slope_step": op.slope_step, "one": op.one}
    return product and Elementwise("int_prelu", product.header, {**product.fields, **fields})


def levels(op: ops.Quantize) -> dict[str, Field]:
    """Returns the fields of an `ap_levels`."""
    limits, zero = np.iinfo(op.dtype), op.quantization.zero_point
    return {"low": limits.min - zero, "high": limits.max - zero, "zero_point": zero}


def _quantize(op: ops.Quantize, node: Node) -> Elementwise:
    return Elementwise("quantize", "quantize.h", {"reciprocal": float(op.reciprocal), "levels": levels(op)})


def dequantize(op: ops.Dequantize, node: Node) -> Elementwise:
    flip = 0 if node.inputs[0].dtype == INT8 else SIGN_BIT
    fields = {"scale": to_float32(op.quantization.scale), "flip": flip, "zero_point": op.quantization.zero_point - flip}
    return Elementwise("dequantize", "quantize.h", fields)


def _scaled_bytes(op: ScaledBytes, node: Node) -> Elementwise:
    fields: dict[str, Field] = {"flip": 0 if node.inputs[0].dtype == INT8 else SIGN_BIT}
    if op.quantize:
        return Elementwise("rescale_bytes", "quantize.h", fields | {"levels": levels(op.quantize)})
    return Elementwise("scale_bytes", "quantize.h", fields)


KERNELS = [
    *elementwise_rows(ScaledBytes, _scaled_bytes),
    *elementwise_rows(ops.Lookup, _lookup),
    *elementwise_rows(ops.IntAdd, _add),
    *elementwise_rows(ops.IntMul, _multiply),
    *elementwise_rows(ops.IntPRelu, _prelu),
    *elementwise_rows(ops.Quantize, _quantize),
    *elementwise_rows(ops.Dequantize, dequantize),
]
