"""Splits the batch of each convolution, pooling and resize, since their kernels take one image at a time.

conv(x)  ->  concat(conv(x[0:1]), conv(x[1:2]), ...)
"""

from .. import limits
from ..errors import LimitError
from ..ir import build, ops
from ..ir.graph import Graph, Node, apply
from ..ir.loops import with_bodies
from ..ir.ops.spatial import Filter, Resize
from ..ir.rewrite import Uses, rewrite


def split_batches(graph: Graph) -> Graph:
    nodes = len(graph.nodes)
    for node in filter(_is_windowed, graph.nodes):
        try:
            limits.require_batch(node.shape[0])
            limits.require_nodes(nodes := nodes + 2 * (node.shape[0] - 1))
        except LimitError as error:
            raise LimitError(f"node {node.name!r}, with a batch of {node.shape[0]:,}: {error}.") from None
    return rewrite(with_bodies(graph, split_batches), _split)


def _split(node: Node, uses: Uses) -> Node | None:
    if not _is_windowed(node) or node.shape[0] == 1:
        return None
    return build.concat([apply(node.op, image) for image in _images(node.inputs[0])], axis=0)


def _is_windowed(node: Node) -> bool:
    if isinstance(node.op, Filter):
        return node.op.window != ops.Window()
    return isinstance(node.op, ops.MaxPool | ops.AveragePool | ops.IntAveragePool | Resize)


def _images(batch: Node) -> list[Node]:
    if batch.op == ops.Concat(0) and all(part.shape[0] == 1 for part in batch.inputs):
        return list(batch.inputs)
    return [build.narrow(batch, 0, index, index + 1) for index in range(batch.shape[0])]
