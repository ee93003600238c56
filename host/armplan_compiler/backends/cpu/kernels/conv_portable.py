"""Convolution in portable C, for the `local` board."""

import numpy as np

from ....ir.graph import Array
from ....ir.ops import Conv, IntConv
from ....schedule.kernel import Call, CallSite, Field, Kernel, one_candidate
from .filters import filter_of, folded_bias, halo_access, padded_to
from .rows import only_rows

LANES = 16


def lower(site: CallSite) -> Call:
    op = filter_of(site.node)
    groups = 1 if op.depthwise else op.groups

    def blocked(array: Array) -> Array:
        rows = padded_to(array.reshape(groups, len(array) // groups, -1), LANES, axis=1)
        return np.ascontiguousarray(rows.reshape(-1, LANES, rows.shape[2]).transpose(0, 2, 1))

    fields: dict[str, Field] = {
        "weights": blocked(op.weights.astype(np.int16 if isinstance(op, IntConv) else np.float32)),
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


KERNELS = [Kernel(op, one_candidate(lower), image=halo_access, honours_lengths=only_rows) for op in (Conv, IntConv)]
