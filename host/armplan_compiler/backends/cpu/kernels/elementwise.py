"""Unary, Binary, Clip, Where and Cast."""

from ....ir import ops
from ....ir.graph import BOOL, FLOAT32, INT8, INT32, INT64, UINT8, Node, Quantization
from ..fused_ops import Gated
from .quantized import dequantize
from .rows import suffix, to_float32
from .walk import Elementwise, elementwise_rows

ARITHMETIC = {"add", "sub", "mul", "div", "max", "min", "prelu", "abs", "neg"}
ACTIVATIONS = {"exp", "erf", "tanh", "sigmoid", "silu", "hard_swish", "gelu", "gelu_tanh"}
DIRECT_CASTS = {"i32_f32", "i32_i64", "i64_i32", "u8_i32", "i8_i32", "i32_u8", "f32_i32", "f32_u8", "f16_f32"}
CAST_TYPES = {"bool", "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64", "f16", "f32", "f64"}


def _function(op: ops.Unary | ops.Binary, node: Node) -> Elementwise | None:
    dtype = node.inputs[0].dtype
    name = f"{op.function}_{suffix(dtype)}"
    if dtype == FLOAT32:
        vectorised = "arithmetic.h" if op.function in ARITHMETIC else "activation.h"
        return Elementwise(name, vectorised if op.function in ARITHMETIC | ACTIVATIONS else "float_math.h")
    return Elementwise(name, "integer_math.h") if dtype in (BOOL, INT32, INT64) else None


def _gated(op: Gated, node: Node) -> Elementwise:
    return Elementwise(op.kind, "activation.h")


def _clip(op: ops.Clip, node: Node) -> Elementwise | None:
    limits = {"low": to_float32(op.low), "high": to_float32(op.high)}
    return Elementwise("clip", "arithmetic.h", limits) if node.dtype == FLOAT32 else None


def _where(op: ops.Where, node: Node) -> Elementwise:
    return Elementwise(f"where_{8 * node.dtype.itemsize}", "integer_math.h")


def _cast(op: ops.Cast, node: Node) -> Elementwise | None:
    source = node.inputs[0].dtype
    if source in (INT8, UINT8, BOOL) and node.dtype == FLOAT32:
        return dequantize(ops.Dequantize(Quantization(1, 0)), node)
    old, new = suffix(source), suffix(node.dtype)
    if f"{old}_{new}" in DIRECT_CASTS:
        return Elementwise(f"cast_{old}_{new}", "cast.h")
    types = {"from": f"AP_{old.upper()}", "to": f"AP_{new.upper()}"}
    return Elementwise("cast", "cast.h", types) if {old, new} <= CAST_TYPES else None


KERNELS = [
    *elementwise_rows(ops.Unary, _function),
    *elementwise_rows(ops.Binary, _function),
    *elementwise_rows(Gated, _gated),
    *elementwise_rows(ops.Clip, _clip),
    *elementwise_rows(ops.Where, _where),
    *elementwise_rows(ops.Cast, _cast),
]
