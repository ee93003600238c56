"""Unary, Binary, Clip, Where and Cast, and their fused forms."""

from ....ir import ops
from ....ir.graph import BOOL, FLOAT32, INT8, INT32, INT64, UINT8, Node, Quantization
from ....schedule.kernel import Call, CallSite, Cost, Field, ImageAccess, image_shape
from ..fused_ops import Gated, Residual
from .quantized import dequantize
from .rows import only_rows, row, suffix, to_float32
from .timing import Cycles
from .walk import Elementwise, elementwise_rows

ARITHMETIC = {"add", "sub", "mul", "div", "max", "min", "prelu", "abs", "neg"}
ACTIVATIONS = {"exp", "erf", "tanh", "sigmoid", "silu", "hard_swish", "gelu", "gelu_tanh"}
COMPARISONS = {"equal", "less", "less_equal"}
DIRECT_CASTS = {"i32_f32", "i32_i64", "i64_i32", "u8_i32", "i8_i32", "i32_u8", "f32_i32", "f32_u8", "f16_f32"}
CAST_TYPES = {"bool", "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64", "f16", "f32", "f64"}

RESIDUAL_ELEMENT, RESIDUAL_PIXEL = Cycles(3, 2.1, 1.35, 0.52), Cycles(60, 48, 16, 7)


def _function(op: ops.Unary | ops.Binary, node: Node) -> Elementwise | None:
    dtype = node.inputs[0].dtype
    name = f"{op.function}_{suffix(dtype)}"
    if op.function in COMPARISONS and dtype in (FLOAT32, INT32):
        return Elementwise(name, "masks.h")
    if dtype == FLOAT32:
        vectorised = "arithmetic.h" if op.function in ARITHMETIC else "activation.h"
        return Elementwise(name, vectorised if op.function in ARITHMETIC | ACTIVATIONS else "float_math.h")
    return Elementwise(name, "integer_math.h") if dtype in (BOOL, INT32, INT64) else None


def _gated(op: Gated, node: Node) -> Elementwise:
    return Elementwise(op.kind, "activation.h")


def _clip(op: ops.Clip, node: Node) -> Elementwise | None:
    limits = {"low": to_float32(op.low), "high": to_float32(op.high)}
    return Elementwise("clip", "arithmetic.h", limits) if node.dtype == FLOAT32 else None


def _residual_pixels(site: CallSite) -> tuple[int, int, int]:
    """How many a row has, with their channels and the shortcut's. A dense row counts as one pixel."""
    (_, width, channels), shared = image_shape(site.node.shape), site.node.inputs[1].shape[-1]
    is_dense = shared == channels and all(x.pixel == 4 * channels for x in (site.output, *site.inputs))
    return (1, width * channels, width * channels) if is_dense else (width, channels, shared)


def _residual(op: Residual, site: CallSite) -> Call:
    fields: dict[str, Field] = dict(
        zip(("width", "channels", "shortcut_channels"), _residual_pixels(site), strict=True)
    )
    fields |= {"low": to_float32(op.low), "high": to_float32(op.high)}
    return Call("ap_residual", "residual.h", "ap_residual_layer", fields)


def _residual_cost(op: Residual, site: CallSite) -> Cost:
    pixels = image_shape(site.node.shape)[0] * _residual_pixels(site)[0]
    return Cost(RESIDUAL_ELEMENT.times(site.node.size, site.core) + RESIDUAL_PIXEL.times(pixels, site.core))


def _where(op: ops.Where, node: Node) -> Elementwise:
    return Elementwise(f"where_{8 * node.dtype.itemsize}", "masks.h")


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
    row(
        Residual,
        _residual,
        cost=_residual_cost,
        image=lambda op, node: ImageAccess(in_place=True),
        honours_lengths=only_rows,
    ),
    *elementwise_rows(ops.Where, _where),
    *elementwise_rows(ops.Cast, _cast),
]
