"""Softmax."""

import numpy as np

from ....ir import ops
from ....ir.graph import FLOAT32
from ....ir.sizes import capacity
from ....schedule.kernel import Call, CallSite, Cost, Field
from .rows import any_axis, row, split_at_axis, to_float32
from .timing import Cycles

SOFTMAX_ELEMENT, SOFTMAX_ROW = Cycles(20, 9.6, 5.7, 2.85), Cycles(150, 120, 90, 45)
INT_SOFTMAX_ELEMENT = Cycles(a9=8, a53=6, a72=4, a76=2)


def _softmax(op: ops.Softmax, site: CallSite) -> Call:
    outer, length, inner = split_at_axis(site.node.shape, op.axis)
    function = "ap_softmax_columns" if inner != 1 else "ap_softmax_pairs" if length == 2 else "ap_softmax"
    return Call(function, "softmax.h", "ap_softmax_layer", {"length": length, "inner": inner}, outer)


def _softmax_cost(op: ops.Softmax, site: CallSite) -> Cost:
    outer, length, inner = split_at_axis(site.node.shape, op.axis)
    rows = outer if inner == 1 and length != 2 else 0
    return Cost(SOFTMAX_ELEMENT.times(site.node.size, site.core) + SOFTMAX_ROW.times(rows, site.core))


def _int_softmax(op: ops.IntSoftmax, site: CallSite) -> Call:
    length = site.node.shape[-1]
    fields: dict[str, Field] = {"length": length, "zero_point": op.zero_point, "levels": to_float32(op.levels)}
    fields["powers"] = op.powers[::-1].astype(np.uint32)
    return Call("ap_int_softmax", "softmax.h", "ap_int_softmax_layer", fields, site.node.size // length)


def _int_softmax_cost(op: ops.IntSoftmax, site: CallSite) -> Cost:
    # The scratch memory holds each element's exponential, and is read sixteen at a time.
    scratch_bytes = 4 * (capacity(site.node.shape[-1]) + 15)
    return Cost(INT_SOFTMAX_ELEMENT.times(site.node.size, site.core), op.powers.size * 4, scratch_bytes)


KERNELS = [
    row(ops.Softmax, _softmax, cost=_softmax_cost, dtypes=(FLOAT32,), honours_lengths=any_axis),
    row(ops.IntSoftmax, _int_softmax, cost=_int_softmax_cost, honours_lengths=any_axis),
]
