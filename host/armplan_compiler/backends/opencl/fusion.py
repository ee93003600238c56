"""Fuses elementwise operators into the GPU kernel before them, so that intermediate values are never stored.

conv -> add -> clip     becomes     (conv + add + clip)
"""

from collections.abc import Collection
from dataclasses import replace

from ...ir.graph import Graph, Node
from .fused_op import FusedOp
from .kernels import takes_epilogue
from .transfers import is_gpu_work

MAX_FUSED_NODES = 12


def fuse(graph: Graph, on_gpu: Collection[Node]) -> tuple[Graph, set[Node]]:
    """Returns the new graph, and those of its nodes whose values the GPU holds."""
    rebuilt: dict[Node, Node] = {}
    for node, group in _fusion_groups(graph, on_gpu).items():
        if len(group) > 1:
            fused = FusedOp(group)
            sources = tuple(rebuilt[source] for source in fused.sources)
            rebuilt[node] = replace(node, op=fused, inputs=sources, name=fused.head.name)
        else:
            rebuilt[node] = replace(node, inputs=tuple(rebuilt[x] for x in node.inputs)) if node.inputs else node
    return graph.with_nodes(rebuilt), {new for old, new in rebuilt.items() if old in on_gpu}


def _fusion_groups(graph: Graph, on_gpu: Collection[Node]) -> dict[Node, tuple[Node, ...]]:
    """The groups of nodes to fuse, keyed by their last node, in topological order."""
    groups: dict[Node, tuple[Node, ...]] = {}

    def can_fuse(source: Node, node: Node) -> bool:
        group = groups[source]
        single_use = source.shape == node.shape and all(reader is node for reader in graph.consumers[source])
        has_room = len(group) < MAX_FUSED_NODES
        return single_use and has_room and takes_epilogue(group[0]) and is_gpu_work(group[0], on_gpu)

    for node in graph.nodes:
        fusible = node.op.elementwise and is_gpu_work(node, on_gpu)
        producers = [source for source in node.inputs if fusible and can_fuse(source, node)]
        groups[node] = (*groups.pop(producers[-1]), node) if producers else (node,)
    return groups
