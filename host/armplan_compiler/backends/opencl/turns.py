"""Orders a mixed graph so that the CPU and the GPU each work for as long as they can before the other's turn."""

from collections.abc import Collection
from heapq import heappop, heappush

from ...ir.graph import Graph, Node
from .crossings import is_gpu_work


def in_turns(graph: Graph, on_gpu: Collection[Node]) -> list[Node]:
    """Within a turn, the graph's own order holds. Crossings belong to the CPU's turns, since they wait for the GPU."""
    positions = {node: position for position, node in enumerate(graph.nodes)}
    waiting = {node: len(node.inputs) for node in graph.nodes}
    ready: dict[bool, list[int]] = {False: [], True: []}

    def offer(node: Node) -> None:
        if not waiting[node]:
            heappush(ready[is_gpu_work(node, on_gpu)], positions[node])

    for node in graph.nodes:
        offer(node)
    order: list[Node] = []
    gpus_turn = False
    while len(order) < len(positions):
        gpus_turn ^= not ready[gpus_turn]
        order.append(graph.nodes[heappop(ready[gpus_turn])])
        for reader in graph.consumers[order[-1]]:
            waiting[reader] -= 1
            offer(reader)
    return order
