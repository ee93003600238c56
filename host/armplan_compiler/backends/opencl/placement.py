"""Chooses the nodes that run on the GPU, so that the fewest tensors cross between it and the CPU.

Multiplications run on the GPU, and what it has no kernel for on the CPU. The rest may go either way, which makes the
choice a minimum cut. The model's own inputs and outputs do not count, and the GPU gets every tie.
"""

import math
from collections import defaultdict
from collections.abc import Hashable

from ...ir import ops
from ...ir.graph import FLOAT16, Graph, Node
from .kernels import has_kernel

CPU, GPU = "cpu", "gpu"


def place(graph: Graph) -> set[Node]:
    sides = {node: _side(node) for node in graph.nodes if node.inputs}
    network = _Network()
    for node, side in sides.items():
        # A tensor crosses once, however many read it, so all who hold it meet at one edge.
        holders = list(dict.fromkeys([side, *(sides[reader] for reader in graph.consumers[node])]))
        if len(holders) > 1:
            network.join((node, "in"), (node, "out"), 1)
            for holder in holders:
                network.join(holder, (node, "in"), math.inf)
                network.join((node, "out"), holder, math.inf)
    with_cpu = network.smallest_side_of(CPU, GPU)
    return {node for node, side in sides.items() if side not in with_cpu}


def _side(node: Node) -> Hashable:
    """The node itself, where it is free to go either way."""
    if not has_kernel(node):
        return CPU
    computes_in_half = node.dtype == FLOAT16 and not (node.op.moves_data or isinstance(node.op, ops.Cast | ops.Concat))
    return GPU if node.op.macs(node) or computes_in_half else node


class _Network:
    def __init__(self) -> None:
        self._room: dict[Hashable, dict[Hashable, float]] = defaultdict(dict)

    def join(self, start: Hashable, end: Hashable, capacity: float) -> None:
        self._room[start][end] = capacity
        self._room[end].setdefault(start, 0)

    def smallest_side_of(self, source: Hashable, sink: Hashable) -> set[Hashable]:
        """Sends a unit of flow along each path that has room. What can still be reached is the source's side."""
        while sink in (parents := self._search(source, sink)):
            vertex = sink
            while vertex != source:
                self._room[parents[vertex]][vertex] -= 1
                self._room[vertex][parents[vertex]] += 1
                vertex = parents[vertex]
        return set(parents)

    def _search(self, source: Hashable, sink: Hashable) -> dict[Hashable, Hashable]:
        parents, pending = {source: source}, [source]
        while pending and sink not in parents:
            vertex = pending.pop()
            for neighbour, room in self._room[vertex].items():
                if room and neighbour not in parents:
                    parents[neighbour] = vertex
                    pending.append(neighbour)
        return parents
