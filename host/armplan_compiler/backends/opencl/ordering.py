"""Orders a mixed graph so that execution switches between the CPU and the GPU as seldom as it can."""

from collections.abc import Collection
from heapq import heappop, heappush

from ...ir.graph import Graph, Node
from .transfers import is_gpu_work


def order_by_device(graph: Graph, on_gpu: Collection[Node]) -> list[Node]:
    """Between switches, nodes keep the graph's order. Transfers count as CPU work, since they wait for the GPU."""
    positions = {node: position for position, node in enumerate(graph.nodes)}
    waiting = {node: len(node.inputs) for node in graph.nodes}
    ready: dict[bool, list[int]] = {False: [], True: []}

    def enqueue_if_ready(node: Node) -> None:
        if not waiting[node]:
            heappush(ready[is_gpu_work(node, on_gpu)], positions[node])

    for node in graph.nodes:
        enqueue_if_ready(node)
    order: list[Node] = []
    gpu_active = False
    while len(order) < len(positions):
        gpu_active ^= not ready[gpu_active]
        order.append(graph.nodes[heappop(ready[gpu_active])])
        for reader in graph.consumers[order[-1]]:
            waiting[reader] -= 1
            enqueue_if_ready(reader)
    return order
