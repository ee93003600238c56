"""Reductions, cumulative sums, argmax and top-k."""

import math
from dataclasses import replace

from ....ir import ops
from ....ir.graph import BOOL, FLOAT32, INT8, INT32, INT64, UINT8
from ....ir.sizes import capacity
from ....schedule.kernel import Call, CallSite, Cost, Field
from ...strides import Axis, axes_of, dense_strides, merged
from .rows import any_axis, places, row, split_at_axis, suffix
from .timing import Cycles

ARITHMETIC = (FLOAT32, INT32, INT64)
ORDERED = (*ARITHMETIC, INT8, UINT8, BOOL)

REDUCED_ELEMENT, RANKED_ELEMENT = Cycles(a9=2, a53=1.5, a72=0.8, a76=0.35), Cycles(a9=7.2, a53=7.9, a72=4.2, a76=4.2)


def _reduce(op: ops.Reduce, site: CallSite) -> Call:
    node, (source,) = site.node, site.node.inputs
    axes = merged(axes_of(source.shape, dense_strides(node.shape, 1), dense_strides(source.shape, 1)))
    inner = axes.pop().size if axes and axes[-1].strides[0] else 1
    last = axes.pop() if axes else Axis(1, (0, 0))
    fields: dict[str, Field] = {
        "kept": places([axis for axis in axes if axis.strides[0]], operand=1),
        "reduced": places([axis for axis in axes if not axis.strides[0]], operand=1),
        "length": last.size,
        "inner": inner,
    }
    name = f"ap_reduce_{op.function}_{suffix(node.dtype)}"
    return Call(name, "reduce.h", "ap_reduce_layer", fields, node.size // inner)


def _cumulative_sum(op: ops.CumSum, site: CallSite) -> Call:
    outer, length, inner = split_at_axis(site.node.shape, op.axis)
    name = f"ap_cumulative_sum_{suffix(site.node.dtype)}"
    return Call(name, "reduce.h", "ap_cumulative_sum_layer", {"length": length, "inner": inner}, outer)


def _ordered_suffix(site: CallSite) -> str:
    dtype = site.node.inputs[0].dtype
    return suffix(UINT8 if dtype == BOOL else dtype)


def _arg_max(op: ops.ArgMax, site: CallSite) -> Call:
    outer, length, inner = split_at_axis(site.node.inputs[0].shape, op.axis)
    fields = {"length": length, "inner": inner, "smallest": op.smallest}
    return Call(f"ap_arg_max_{_ordered_suffix(site)}", "ranking.h", "ap_arg_max_layer", fields, outer)


def _top_k(op: ops.TopK, site: CallSite) -> Call:
    fields = {"length": site.node.inputs[0].shape[-1], "count": op.count, "smallest": op.smallest}
    name, work = f"ap_top_k_{_ordered_suffix(site)}", math.prod(site.node.shape[:-1])
    return Call(name, "ranking.h", "ap_top_k_layer", fields, work)


def _reduce_cost(op: ops.Reduce | ops.CumSum, site: CallSite) -> Cost:
    return Cost(REDUCED_ELEMENT.times(site.node.inputs[0].size, site.core))


def _ranking_cost(op: ops.ArgMax | ops.TopK, site: CallSite) -> Cost:
    return Cost(RANKED_ELEMENT.times(site.node.inputs[0].size, site.core))


def _top_k_cost(op: ops.TopK, site: CallSite) -> Cost:
    return replace(_ranking_cost(op, site), scratch_bytes=16 * capacity(op.count))


KERNELS = [
    row(ops.Reduce, _reduce, cost=_reduce_cost, dtypes=ARITHMETIC, honours_lengths=any_axis),
    row(ops.CumSum, _cumulative_sum, cost=_reduce_cost, dtypes=ARITHMETIC, honours_lengths=any_axis),
    row(ops.ArgMax, _arg_max, cost=_ranking_cost, dtypes=ORDERED, honours_lengths=any_axis),
    row(ops.TopK, _top_k, cost=_top_k_cost, dtypes=ORDERED, honours_lengths=any_axis),
]
