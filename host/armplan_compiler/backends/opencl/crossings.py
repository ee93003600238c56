"""Puts a copy wherever a tensor passes between the CPU's memory and the GPU's."""

from collections.abc import Collection
from dataclasses import replace

from ...ir.graph import Graph, Node, Op
from ...schedule.copy import Copy
from ...schedule.kernel import Call, Kernel, Site
from .launch import device_call

CROSSING = "mapped_copy"
"""What the profile gives as their kernel."""


class Upload(Copy):
    @property
    def kind(self) -> str:
        return "To GPU"


class Download(Copy):
    @property
    def kind(self) -> str:
        return "From GPU"


def _crossing(op: type[Op], action: str, to_gpu: bool) -> Kernel:
    def lower(site: Site) -> Call:
        return device_call(site.node, CROSSING, {"action": action, "bytes": site.node.nbytes})

    return Kernel(op, lower, reads_gpu=not to_gpu, writes_gpu=to_gpu)


CROSSINGS: dict[type[Op], Kernel] = {
    Upload: _crossing(Upload, "AP_UPLOAD", to_gpu=True),
    Download: _crossing(Download, "AP_DOWNLOAD", to_gpu=False),
}


def is_gpu_work(node: Node, on_gpu: Collection[Node]) -> bool:
    """The GPU also holds constants and uploads, which it does not make."""
    return node in on_gpu and bool(node.inputs) and not isinstance(node.op, Upload)


def with_crossings(graph: Graph, placed: Collection[Node]) -> tuple[Graph, set[Node]]:
    """The new graph, and those of its nodes whose values the GPU holds."""
    on_cpu: dict[Node, Node] = {}
    on_gpu: dict[Node, Node] = {}

    def held(node: Node, here: dict[Node, Node]) -> Node:
        if node not in here:
            there, op = (on_cpu, Upload()) if here is on_gpu else (on_gpu, Download())
            # Both sides have the weights file, so a constant needs only a node of its own.
            here[node] = replace(node) if node.data is not None else replace(node, op=op, inputs=(there[node],))
        return here[node]

    for node in graph.nodes:
        side = on_gpu if node in placed else on_cpu
        side[node] = replace(node, inputs=tuple(held(source, side) for source in node.inputs)) if node.inputs else node
    return graph.with_nodes({node: held(node, on_cpu) for node in graph.outputs.values()}), set(on_gpu.values())
