"""Splits the batch of each convolution, pooling and resize, since their kernels take one image at a time.

conv(x)  ->  concat(conv(x[0:1]), conv(x[1:2]), ...)

A batch whose size varies becomes a loop over its images.
"""

from collections.abc import Sequence

from .. import limits
from ..errors import LimitError
from ..ir import builder, ops
from ..ir.graph import Graph, Node, apply
from ..ir.loops import rolled_loop, with_bodies
from ..ir.ops.movement import indices_from
from ..ir.ops.spatial import Filter, Resize
from ..ir.rewrite import Uses, rewrite
from ..ir.sizes import capacity, least, varies


def split_batches(graph: Graph) -> Graph:
    nodes = len(graph.nodes)
    for node in filter(_is_windowed, graph.nodes):
        try:
            limits.require_batch(capacity(node.shape[0]))
            limits.require_nodes(nodes := nodes + 2 * (least(node.shape[0]) - 1))
        except LimitError as error:
            raise LimitError(f"node {node.name!r}, with a batch of {node.shape[0]:,}: {error}.") from None
    return rewrite(with_bodies(graph, split_batches), _split)


def _split(node: Node, uses: Uses) -> Node | None:
    if not _is_windowed(node) or node.shape[0] == 1:
        return None
    if varies(node.shape[0]):
        return _looped(node)
    return builder.concat([apply(node.op, image) for image in _images(node.inputs[0])], axis=0)


def _looped(node: Node) -> Node:
    (batch,) = node.inputs

    def iterate(index: int, carried: Sequence[Node]) -> tuple[list[Node], list[Node]]:
        ranges = (indices_from(index, 1), *(indices_from(0, size) for size in batch.shape[1:]))
        return [], [apply(node.op, apply(ops.Slice(ranges), batch))]

    loop = rolled_loop(node.shape[0], [], iterate)
    assert loop, f"the images of {node} are all alike"
    return builder.reshape(loop[1][0], node.shape)


def _is_windowed(node: Node) -> bool:
    if isinstance(node.op, Filter):
        return node.op.window != ops.Window()
    return isinstance(node.op, ops.MaxPool | ops.AveragePool | ops.IntAveragePool | Resize)


def _images(batch: Node) -> list[Node]:
    if batch.op == ops.Concat(0) and all(part.shape[0] == 1 for part in batch.inputs):
        return list(batch.inputs)
    return [builder.narrow(batch, 0, index, index + 1) for index in range(batch.shape[0])]
