"""Folds elementwise operators into the GPU kernel before them, so that what lies between is never stored.

conv -> add -> clip     becomes     (conv + add + clip)
"""

from collections.abc import Collection
from dataclasses import replace

from ...ir.graph import Graph, Node
from .chain import Chain
from .crossings import is_gpu_work
from .kernels import takes_epilogue

LONGEST_CHAIN = 12


def fuse(graph: Graph, on_gpu: Collection[Node]) -> tuple[Graph, set[Node]]:
    """The new graph, and those of its nodes whose values the GPU holds."""
    rebuilt: dict[Node, Node] = {}
    for node, links in _chains(graph, on_gpu).items():
        if len(links) > 1:
            chain = Chain(links)
            sources = tuple(rebuilt[source] for source in chain.sources)
            rebuilt[node] = replace(node, op=chain, inputs=sources, name=chain.head.name)
        else:
            rebuilt[node] = replace(node, inputs=tuple(rebuilt[x] for x in node.inputs)) if node.inputs else node
    return graph.with_nodes(rebuilt), {new for old, new in rebuilt.items() if old in on_gpu}


def _chains(graph: Graph, on_gpu: Collection[Node]) -> dict[Node, tuple[Node, ...]]:
    """By their last links, producers first."""
    chains: dict[Node, tuple[Node, ...]] = {}

    def leads_into(source: Node, node: Node) -> bool:
        links = chains[source]
        private = source.shape == node.shape and all(reader is node for reader in graph.consumers[source])
        return private and len(links) < LONGEST_CHAIN and takes_epilogue(links[0]) and is_gpu_work(links[0], on_gpu)

    for node in graph.nodes:
        follows = node.op.elementwise and is_gpu_work(node, on_gpu)
        leaders = [source for source in node.inputs if follows and leads_into(source, node)]
        chains[node] = (*chains.pop(leaders[-1]), node) if leaders else (node,)
    return chains
