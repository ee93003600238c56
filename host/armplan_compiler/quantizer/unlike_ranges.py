"""Keeps values of unlike ranges, such as boxes in pixels and scores, from sharing one 8-bit scale.

A tensor that joins them stays in float, and so do the operators that move it or compute on it. A convolution that
makes or reads such a tensor still runs in integers, with a gain that brings each channel to the same range:

Conv -> x -> Conv      =>      Conv times gain -> mul(1 / gain) -> x -> mul(gain) -> Conv over gain

Float costs time, so this is done only where sharing a scale measurably harms the outputs.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ..ir import builder, ops, reference
from ..ir.graph import FLOAT32, Array, Graph, Node, named
from ..ir.range_groups import UNLIKE_RATIO, GroupFinder
from ..ir.rewrite import rebuilt
from .equalization import with_input_gains, with_output_gains
from .placement import Placement, passthrough_inputs
from .ranges import covering, fake_quantize
from .samples import Sample
from .sensitivity import Sensitivity, Values

HARMFUL_ERROR = 0.015
"""A shared scale is harmful if it alone gives the outputs this error, and separate scales give less than half of it."""


def survey(
    graph: Graph, placement: Placement, judged: Collection[Node], samples: Iterable[Sample]
) -> tuple[dict[Node, Array], dict[Node, Array]]:
    """Returns the groups of like values of the `judged` tensors, and of those 8-bit tensors that have several."""
    eight_bit = [node for node in graph.nodes if node in placement.eight_bit]
    finder = GroupFinder([*eight_bit, *judged])
    peaks = {node: np.zeros(node.shape[3]) for node in eight_bit if _is_head(node, graph, placement)}
    for sample in samples:
        for node, value in reference.trace(graph, sample):
            finder.add(node, value)
            if node in peaks:
                peaks[node] = np.fmax(peaks[node], np.abs(value).max((0, 1, 2), initial=0))
    groups = {node: finder.groups(node) for node in eight_bit}
    groups |= {node: _bands(peak) for node, peak in peaks.items() if not groups[node].any()}
    return {node: finder.groups(node) for node in judged}, {node: x for node, x in groups.items() if x.any()}


def _is_head(node: Node, graph: Graph, placement: Placement) -> bool:
    """Whether this is a linear convolution whose channels may go separate ways, in whatever order they lie."""
    linear = isinstance(node.op, ops.Conv) and (node.op.low, node.op.high) == (-np.inf, np.inf)
    return linear and all(x not in placement.readers or passthrough_inputs(x) for x in graph.consumers[node])


def _bands(peaks: Array) -> Array:
    with np.errstate(all="ignore"):
        powers = np.nan_to_num(np.log(peaks.max() / peaks) // np.log(UNLIKE_RATIO), posinf=0, neginf=0)
    return np.unique(powers, return_inverse=True)[1].astype(np.uint8).reshape(1, 1, 1, -1)


def harmful(groups: Values, sensitivity: Sensitivity, samples: Sequence[Sample]) -> dict[Node, Array]:
    """Returns the entries of `groups` whose tensors need separate scales."""
    errors = sensitivity.errors([{node: partial(_quantize_groups, np.zeros(()))} for node in groups], samples)
    shared = {node: error for node, error in zip(groups, errors, strict=True) if error > HARMFUL_ERROR}
    errors = sensitivity.errors([{node: partial(_quantize_groups, groups[node])} for node in shared], samples)
    return {node: groups[node] for node, error in zip(shared, errors, strict=True) if error < shared[node] / 2}


def _quantize_groups(groups: Array, value: Array, _: Values) -> Array:
    result = value.copy()
    for group in np.unique(groups):
        members = np.isfinite(value) & (groups == group)
        part = value[members]
        result[members] = fake_quantize(part, covering(float(part.min(initial=0)), float(part.max(initial=0))))
    return result


def group_widths(graph: Graph, groups: Values, samples: Iterable[Sample]) -> dict[Node, Array]:
    """Returns the width of the range, zero included, of each group of each tensor."""
    lows, highs = ({node: np.zeros(int(x.max()) + 1) for node, x in groups.items()} for _ in range(2))
    for sample in samples if groups else ():
        for node, value in reference.trace(graph, sample):
            for group in range(len(lows.get(node, ()))):
                part = value[np.isfinite(value) & (groups[node] == group)]
                lows[node][group] = part.min(initial=lows[node][group])
                highs[node][group] = part.max(initial=highs[node][group])
    return {node: highs[node] - lows[node] for node in groups}


def separated(
    graph: Graph, groups: Values, widths: Values, kept: Collection[Node]
) -> tuple[dict[Node, Node], set[Node]]:
    """Maps each node to its replacement, and returns the new nodes that must stay in float."""
    gains = {node: _channel_gains(node, groups[node], widths[node]) for node in groups}
    made: dict[Node, Node] = {}
    balanced: dict[Node, Node] = {}
    in_float: set[Node] = set()

    def float_node(node: Node) -> Node:
        in_float.add(node)
        return node

    for node in graph.nodes:
        op, inputs = node.op, [made[x] for x in node.inputs]
        touched = [x for x in (*node.inputs, node) if x in gains]
        if not isinstance(op, ops.Conv) or node in kept or any(gains[x] is None for x in touched):
            made[node] = rebuilt(node, op, *inputs) if inputs else node
            in_float.update([made[node]] if touched and inputs else [])
            continue
        with named(node.name):
            if (gain := gains.get(source := node.inputs[0])) is not None:
                if source not in balanced:
                    balanced[source] = float_node(builder.mul(made[source], gain))
                op, inputs = with_input_gains(op, gain), [balanced[source]]
            if (gain := gains.get(node)) is None:
                made[node] = rebuilt(node, op, *inputs)
            elif op.low in (0, -np.inf) and op.high == np.inf:
                balanced[node] = rebuilt(node, with_output_gains(op, gain), *inputs)
                made[node] = float_node(builder.mul(balanced[node], 1 / gain))
            else:
                linear = rebuilt(node, with_output_gains(replace(op, low=-np.inf, high=np.inf), gain), *inputs)
                made[node] = float_node(builder.clip(float_node(builder.mul(linear, 1 / gain)), op.low, op.high))
    return made, in_float


def _channel_gains(node: Node, groups: Array, widths: Array) -> Array | None:
    """Returns None where the groups are not sets of channels, since a convolution's weights cannot follow those."""
    if node.rank != 4 or groups.shape != (1, 1, 1, node.shape[3]):
        return None
    widest = widths.max() or 1
    return np.asarray(widest / np.where(widths > 0, widths, widest), FLOAT32)[groups.ravel()]
