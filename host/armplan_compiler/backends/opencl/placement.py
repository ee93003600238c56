"""Chooses the nodes that run on the GPU, so that the fewest tensors are transferred to or from it.

Convolutions and matrix products run on the GPU, and nodes that it has no kernel for run on the CPU. The rest may go
either way, which makes the choice a minimum cut. The model's own inputs and outputs do not count, and the GPU gets
every tie.
"""

import math
from collections import defaultdict, deque
from collections.abc import Hashable

from ...ir import ops
from ...ir.graph import FLOAT16, Graph, Node
from .kernels import has_kernel

CPU, GPU = "cpu", "gpu"


def place(graph: Graph) -> set[Node]:
    sides = {node: _side(node) for node in graph.nodes if node.inputs}
    network = _FlowNetwork()
    for node, side in sides.items():
        # A tensor is transferred once however many nodes read it, so its producer and readers share one edge.
        holders = list(dict.fromkeys([side, *(sides[reader] for reader in graph.consumers[node])]))
        if len(holders) > 1:
            network.add_edge((node, "in"), (node, "out"), 1)
            for holder in holders:
                network.add_edge(holder, (node, "in"), math.inf)
                network.add_edge((node, "out"), holder, math.inf)
    with_cpu = network.minimum_cut(CPU, GPU)
    return {node for node, side in sides.items() if side not in with_cpu}


def _side(node: Node) -> Hashable:
    """Returns CPU or GPU if the node must run there, and the node itself if it may run on either."""
    if node.varies or not has_kernel(node):
        return CPU
    computes_in_half = node.dtype == FLOAT16 and not (node.op.moves_data or isinstance(node.op, ops.Cast | ops.Concat))
    return GPU if node.macs or computes_in_half else node


class _FlowNetwork:
    def __init__(self) -> None:
        self._residual: dict[Hashable, dict[Hashable, float]] = defaultdict(dict)

    def add_edge(self, start: Hashable, end: Hashable, capacity: float) -> None:
        self._residual[start][end] = capacity
        self._residual[end].setdefault(start, 0)

    def minimum_cut(self, source: Hashable, sink: Hashable) -> set[Hashable]:
        """Finds the maximum flow by augmenting paths, and returns the vertices still reachable from the source.

        The source's edges are unlimited, so each of its neighbours can be drained by itself. What a failed search has
        reached can never reach the sink, so no later search enters it.
        """
        reached = {source}
        for start in [vertex for vertex, capacity in self._residual[source].items() if capacity]:
            while start not in reached and sink in (parents := self._search(start, sink, reached)):
                vertex = sink
                while vertex != start:
                    self._residual[parents[vertex]][vertex] -= 1
                    self._residual[vertex][parents[vertex]] += 1
                    vertex = parents[vertex]
            reached.update(() if start in reached else parents)
        return reached

    def _search(self, start: Hashable, sink: Hashable, avoided: set[Hashable]) -> dict[Hashable, Hashable]:
        parents, pending = {start: start}, deque([start])
        while pending and sink not in parents:
            vertex = pending.popleft()
            for neighbour, capacity in self._residual[vertex].items():
                if capacity and neighbour not in parents and neighbour not in avoided:
                    parents[neighbour] = vertex
                    pending.append(neighbour)
        return parents
