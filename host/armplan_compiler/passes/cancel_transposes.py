"""Sinks each transpose towards the outputs until it meets its inverse.

    Conv -> Transpose -> Clip -> Pad -> Transpose -> Conv      =>      Conv -> Clip -> Pad -> Conv

Speculative rewrites add a transpose that may cancel later, as it does in a channels-first network. The graph is
rewritten with and without those, and the result that transposes fewer elements is kept.

An operator is passed only if it can do the same work along other axes, so every element keeps its value. A sum may
run in another order, and a Normalize that would leave the last axis becomes its defining formula.
"""

from functools import partial

from ..ir import builder, ops
from ..ir.graph import Graph, Node, apply
from ..ir.rewrite import Uses, rewrite, run_passes
from ..ir.sizes import capacity
from .eliminate_common_subexpressions import eliminate_common_subexpressions
from .helpers.layout import inverse, is_costly, is_free, reshape_first, transpose_first, transposed, transposed_op
from .merge_movements import merge_movements

CHANNELS_LAST = (0, 2, 3, 1)


def cancel_transposes(graph: Graph) -> Graph:
    if not any(isinstance(node.op, ops.Transpose) for node in graph.nodes):
        return graph
    sweeps = (rewrite(graph, partial(_sink, speculative=speculative)) for speculative in (False, True))
    return min(
        (run_passes(swept, eliminate_common_subexpressions, merge_movements) for swept in sweeps),
        key=_elements_transposed,
    )


def _elements_transposed(graph: Graph) -> int:
    return sum(capacity(node.size) for node in graph.nodes if is_costly(node))


def _sink(node: Node, uses: Uses, speculative: bool) -> Node | None:
    if not any(isinstance(source.op, ops.Transpose) for source in node.inputs):
        return None
    x = node.inputs[0]
    match node.op:
        case ops.Transpose(order):
            return transposed(x, order)
        case ops.Reshape():
            return _past_reshape(node, speculative)
        case ops.Gather(axis):
            return _past_gather(node, axis)
        case ops.Normalize() if speculative and is_costly(x):
            return _past_operator(node, speculative) or _past_normalize(x, node.op)
        case ops.Softmax(axis) if not speculative and axis == node.rank - 1:
            return None  # Softmax is fastest along the last axis.
    return _past_operator(node, speculative)


def _past_operator(node: Node, speculative: bool) -> Node | None:
    candidates = [x for x in node.inputs if isinstance(x.op, ops.Transpose) and x.rank == node.rank]
    leader = max(candidates, key=lambda x: (is_costly(x), capacity(x.size)), default=None)
    if leader is None or not isinstance(leader.op, ops.Transpose):
        return None
    back = inverse(leader.op.order)
    if (op := transposed_op(node.op, back)) is None:
        return None
    inputs = [leader.inputs[0] if x is leader else transposed(x, back) for x in node.inputs]
    added = any(is_costly(new) and new not in old.inputs for old, new in zip(node.inputs, inputs, strict=True))
    if added and not (speculative and is_costly(leader)):
        return None
    return builder.transpose(apply(op, *inputs), leader.op.order)


def _past_reshape(node: Node, speculative: bool) -> Node | None:
    x = node.inputs[0]
    if not isinstance(x.op, ops.Transpose):
        return None
    if swapped := reshape_first(x.inputs[0].shape, x.op.order, node.shape):
        shape, order = swapped
        return transposed(builder.reshape(x.inputs[0], shape), order)
    # A channel shuffle or depth-to-space keeps a transpose of its own, but that can give a channels-last image.
    if speculative and node.rank == 4 and not is_free(node.shape, CHANNELS_LAST):
        image = transpose_first(x, node.shape, CHANNELS_LAST)
        return image and builder.transpose(image, inverse(CHANNELS_LAST))
    return None


def _past_normalize(x: Node, op: ops.Normalize) -> Node:
    """Instance norm of a channels-last image runs along another axis than the last, so it is decomposed."""
    assert isinstance(x.op, ops.Transpose)
    (source,), axes = x.inputs, x.op.order[-1:]
    centred = builder.sub(source, builder.reduce("mean", source, axes)) if op.centred else source
    variance = builder.reduce("mean", builder.mul(centred, centred), axes)
    factor = builder.unary("rsqrt", builder.add(variance, op.epsilon))
    return builder.transpose(builder.mul(centred, factor), x.op.order)


def _past_gather(node: Node, axis: int) -> Node | None:
    x, indices = node.inputs
    if not isinstance(x.op, ops.Transpose):
        return None
    picked = apply(ops.Gather(x.op.order[axis]), x.inputs[0], builder.reshape(indices, (-1,)))
    result = builder.reshape(builder.transpose(picked, x.op.order), node.shape)
    return _past_reshape(result, speculative=False) or result if isinstance(result.op, ops.Reshape) else result
