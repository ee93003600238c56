"""Inserts a transfer wherever a tensor passes between the CPU's memory and the GPU's."""

from collections.abc import Collection
from dataclasses import replace

from ...ir.graph import Graph, Node, Op
from ...schedule.copy import Copy
from ...schedule.kernel import Call, CallSite, Kernel, one_candidate
from .launch import device_call

TRANSFER_KERNEL = "mapped_copy"
"""The name that the profile shows as a transfer's kernel."""


class Upload(Copy):
    @property
    def kind(self) -> str:
        return "To GPU"


class Download(Copy):
    @property
    def kind(self) -> str:
        return "From GPU"


def _transfer(op: type[Op], action: str, to_gpu: bool) -> Kernel:
    def lower(site: CallSite) -> Call:
        return device_call(site.node, TRANSFER_KERNEL, {"action": action, "bytes": site.node.nbytes})

    return Kernel(op, one_candidate(lower), reads_gpu=not to_gpu, writes_gpu=to_gpu)


TRANSFERS: dict[type[Op], Kernel] = {
    Upload: _transfer(Upload, "AP_UPLOAD", to_gpu=True),
    Download: _transfer(Download, "AP_DOWNLOAD", to_gpu=False),
}


def is_gpu_work(node: Node, on_gpu: Collection[Node]) -> bool:
    """Whether the GPU computes the node. It also holds constants and uploads, but does not compute them."""
    return node in on_gpu and bool(node.inputs) and not isinstance(node.op, Upload)


def insert_transfers(graph: Graph, placed: Collection[Node]) -> tuple[Graph, set[Node]]:
    """Returns the new graph, and those of its nodes whose values the GPU holds."""
    on_cpu: dict[Node, Node] = {}
    on_gpu: dict[Node, Node] = {}

    def held(node: Node, here: dict[Node, Node]) -> Node:
        if node not in here:
            there, op = (on_cpu, Upload()) if here is on_gpu else (on_gpu, Download())
            # Both sides have the weights file, so a constant needs a node on each side but no transfer.
            here[node] = replace(node) if node.data is not None else replace(node, op=op, inputs=(there[node],))
        return here[node]

    for node in graph.nodes:
        side = on_gpu if node in placed else on_cpu
        side[node] = replace(node, inputs=tuple(held(source, side) for source in node.inputs)) if node.inputs else node
    return graph.with_nodes({node: held(node, on_cpu) for node in graph.results}), set(on_gpu.values())
