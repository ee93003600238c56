"""Layer and RMS normalization."""

import math

import numpy as np

from ....ir import ops
from ....ir.graph import FLOAT32, Node
from ....ir.sizes import capacity
from ....schedule.kernel import Call, CallSite, Cost, Field, ImageAccess, image_shape
from ..fused_ops import FusedNormalize
from .quantized import levels
from .rows import any_axis, row, to_float32
from .timing import Cycles

STEP, GROUP = 16, 4
PIXEL = Cycles(a9=110, a53=85, a72=45, a76=26)
STEP_CYCLES = {
    "AP_FROM_FLOATS": Cycles(a9=36, a53=27, a72=12, a76=5.5),
    "AP_FROM_SUM": Cycles(a9=56, a53=44, a72=21, a76=9.6),
    "AP_FROM_BYTES": Cycles(a9=50, a53=37, a72=24, a76=15),
    "AP_TO_FLOATS": Cycles(a9=32, a53=21, a72=12, a76=6.4),
    "AP_TO_SCALED_FLOATS": Cycles(a9=58, a53=45, a72=20, a76=10),
    "AP_TO_BYTES": Cycles(a9=107, a53=66, a72=33, a76=15.6),
}


def _as_fused(op: ops.Normalize | FusedNormalize) -> FusedNormalize:
    return op if isinstance(op, FusedNormalize) else FusedNormalize(op)


def _source_and_target(op: FusedNormalize, site: CallSite) -> tuple[str, str]:
    source = "BYTES" if op.dequantize else "SUM" if len(site.inputs) == 2 else "FLOATS"
    target = "BYTES" if op.quantize else "FLOATS" if op.scales is None and op.shifts is None else "SCALED_FLOATS"
    return f"AP_FROM_{source}", f"AP_TO_{target}"


def _normalize(given: ops.Normalize | FusedNormalize, site: CallSite) -> Call:
    op, (rows, width, length) = _as_fused(given), image_shape(site.node.shape)
    source, target = _source_and_target(op, site)
    input_scale = op.dequantize.quantization.scale if op.dequantize else 1
    fields: dict[str, Field] = {
        "length": length,
        "width": width,
        "unit_pixels": 1 if site.alone else width,
        "centred": int(op.normalize.centred),
        "epsilon": to_float32(op.normalize.epsilon / input_scale**2),
        "source": source,
        "input_zero": op.dequantize.quantization.zero_point if op.dequantize else 0,
        "target": target,
    }
    if target != "AP_TO_FLOATS":
        factor = op.quantize.reciprocal if op.quantize else np.float32(1)
        fields["scales"] = factor * (np.ones(length, FLOAT32) if op.scales is None else op.scales)
        fields["shifts"] = factor * (np.zeros(length, FLOAT32) if op.shifts is None else op.shifts)
    if op.quantize:
        fields["levels"] = levels(op.quantize)
    return Call("ap_normalize", "normalize.h", "ap_normalize_layer", fields, rows * width if site.alone else None)


def _cost(given: ops.Normalize | FusedNormalize, site: CallSite) -> Cost:
    op, (rows, width, length) = _as_fused(given), map(capacity, image_shape(site.node.shape))
    phases, steps = _source_and_target(op, site), math.ceil(length / STEP)
    per_pixel = PIXEL.times(1, site.core) + sum(STEP_CYCLES[phase].times(steps, site.core) for phase in phases)
    weight_bytes = 0 if "AP_TO_FLOATS" in phases else 2 * 4 * length
    return Cost(rows * width * per_pixel, weight_bytes, GROUP * 4 * STEP * steps if op.quantize else 0)


def _access(op: object, node: Node) -> ImageAccess:
    return ImageAccess(in_place=True)


KERNELS = [
    row(FusedNormalize, _normalize, cost=_cost, image=_access, honours_lengths=any_axis),
    row(ops.Normalize, _normalize, cost=_cost, dtypes=(FLOAT32,), image=_access, honours_lengths=any_axis),
]
