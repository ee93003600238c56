"""Convolution in portable C, for the `local` board."""

from functools import partial

import numpy as np

from ....ir.graph import Array
from ....ir.ops import Conv, IntConv
from ....ir.ops.spatial import Filter
from ....schedule.kernel import Call, CallSite, Cost, Field, Kernel, one_candidate
from ..neon.panel_readers import Storage
from .filters import filter_of, folded_bias, halo_access, padded_to
from .narrow_weights import narrow_storage, narrow_weights, scale_depth
from .panels import in_nibbles
from .rows import only_rows

LANES = 16
MACS_PER_CYCLE = 4


def _blocked(op: Filter, array: Array) -> Array:
    """From a row for each output channel, to [block of outputs][the row's elements][lane]."""
    groups = 1 if op.depthwise else op.groups
    rows = padded_to(array.reshape(groups, len(array) // groups, -1), LANES, axis=1)
    return np.ascontiguousarray(rows.reshape(-1, LANES, rows.shape[2]).transpose(0, 2, 1))


def packed_weights(op: Filter, storage: Storage | None) -> Array:
    if not storage:
        return _blocked(op, op.weights.astype(np.int16 if isinstance(op, IntConv) else np.float32))
    weights = _blocked(op, narrow_weights(op, storage)[0])
    return in_nibbles(weights.reshape(len(weights), -1), LANES) if storage.bits == 4 else weights


def _cost(site: CallSite) -> Cost:
    op = filter_of(site.node)
    storage = narrow_storage(op)
    bits = storage.bits if storage else 16 if isinstance(op, IntConv) else 32
    scratch_bytes = 4 * LANES * op.weights[0].size if storage else 0
    return Cost(site.node.macs / MACS_PER_CYCLE, op.weights.size * bits // 8, scratch_bytes)


def lower(site: CallSite) -> Call:
    op = filter_of(site.node)
    groups, storage, blocked = 1 if op.depthwise else op.groups, narrow_storage(op), partial(_blocked, op)
    fields: dict[str, Field] = {
        "weights": packed_weights(op, storage),
        "bias": blocked(folded_bias(op)),
        "width": site.node.shape[2],
        "groups": groups,
        "depth": op.weights.shape[3],
        "outputs": len(op.weights) // groups,
        "size": op.window.size,
        "strides": op.window.strides,
        "dilations": op.window.dilations,
        "pads": [before for before, _ in op.window.pads],
    }
    if storage:
        fields |= {"stored_bits": storage.bits, "scale_depth": scale_depth(op, storage)}
        if quantized := narrow_weights(op, storage)[1]:
            fields["scales"] = blocked(quantized.scales)
            if quantized.zero_points is not None:
                fields["zero_points"] = blocked(quantized.zero_points.astype(np.float32))
    if isinstance(op, IntConv):
        rescale = op.rescale
        fields["multipliers"] = blocked(np.broadcast_to(rescale.multipliers, op.bias.shape))
        if rescale.leaks is not None:
            fields["leaks"] = blocked(rescale.leaks)
        fields |= {"shift": rescale.shift, "zero_point": rescale.zero_point, "low": rescale.low, "high": rescale.high}
    else:
        assert isinstance(op, Conv)
        fields |= {"low": op.low, "high": op.high}
    function = f"ap_portable_{'depthwise' if op.depthwise else 'conv'}_{'int8' if isinstance(op, IntConv) else 'f32'}"
    return Call(function, "conv_portable.h", "ap_portable_conv_layer", fields)


KERNELS = [
    Kernel(op, one_candidate(lower, _cost), image=halo_access, honours_lengths=only_rows) for op in (Conv, IntConv)
]
