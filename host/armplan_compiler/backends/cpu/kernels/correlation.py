"""Depthwise convolution whose weights a run computes."""

from ....ir import ops
from ....ir.sizes import capacity
from ....schedule.kernel import Call, CallSite, Cost, Field, Reread
from .rows import any_axis, row
from .timing import Cycles

MULTIPLY_ADD = Cycles(a9=1.8, a53=1, a72=0.36, a76=0.18)


def _call(op: ops.DepthwiseCorrelation, site: CallSite) -> Call:
    (batch, height, width, channels), (_, input_height, input_width, _) = site.node.shape, site.node.inputs[0].shape
    size, strides, dilations, line = op.window.size, op.window.strides, op.window.dilations, input_width * channels
    fields: dict[str, Field] = {"height": height, "width": width, "channels": channels}
    fields |= {"rows": size[0], "columns": size[1], "image_step": input_height * line}
    # A step past the input is never taken, and must not overflow its field.
    down, across = capacity(input_height), capacity(input_width)
    fields |= {"row_step": min(strides[0], down) * line, "pixel_step": min(strides[1], across) * channels}
    fields |= {"tap_row_step": min(dilations[0], down) * line, "tap_step": min(dilations[1], across) * channels}
    return Call("ap_correlation", "correlation.h", "ap_correlation_layer", fields, batch * height)


def _cost(op: ops.DepthwiseCorrelation, site: CallSite) -> Cost:
    """Each output row reads all the weights, and as many input rows as the window has."""
    (x, weights), rows = site.node.inputs, capacity(site.node.shape[0] * site.node.shape[1])
    working_set = capacity(weights.nbytes + 4 * op.window.size[0] * x.shape[2] * x.shape[3])
    return Cost(MULTIPLY_ADD.times(op.macs(site.node), site.core), rereads=[Reread(rows * working_set, working_set)])


KERNELS = [row(ops.DepthwiseCorrelation, _call, cost=_cost, honours_lengths=any_axis)]
