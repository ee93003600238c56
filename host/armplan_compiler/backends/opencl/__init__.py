"""The OpenCL back end: runs a graph on the GPU, and on the CPU where the GPU has no kernel."""

from collections.abc import Callable
from dataclasses import dataclass

from armplan_boards.cores import Core

from ...ir.graph import Graph, Node
from ...schedule.backend import Accelerator, KernelSelection
from ...schedule.copy import Copy
from ...schedule.kernel import Kernel
from ..batches import split_batches
from ..half_precision import choose_half_layers, in_half_precision
from ..source_paths import OPENCL_HEADER
from .dynamic_quantization import expand_fake_quantize
from .fusion import fuse
from .kernels import gpu_kernel, has_half_kernel
from .ordering import order_by_device
from .placement import place
from .transfers import TRANSFERS, insert_transfers


@dataclass(frozen=True)
class OpenclBackend:
    core: Core
    cpu_kernel_for: Callable[[Node, Core], Kernel]
    """Chooses the kernels of the nodes that stay on the CPU."""

    half_precision: bool = False
    keep_float32: frozenset[Node] = frozenset()

    name = "opencl"
    accelerator = Accelerator("ap_opencl", OPENCL_HEADER)

    def select_kernels(self, graph: Graph) -> KernelSelection:
        graph = split_batches(in_half_precision(graph, self.half_layers(graph)) if self.half_precision else graph)
        graph = expand_fake_quantize(graph)
        graph, on_gpu = fuse(*insert_transfers(graph, place(graph)))

        def kernel_for(node: Node) -> Kernel:
            if type(node.op) in TRANSFERS:
                return TRANSFERS[type(node.op)]
            original = node.inputs[0] if isinstance(node.op, Copy) else node
            return gpu_kernel(node) if original in on_gpu else self.cpu_kernel_for(node, self.core)

        # Only the graph's own order puts each measured length before the nodes that use it.
        return KernelSelection(graph, graph.nodes if graph.measured else order_by_device(graph, on_gpu), kernel_for)

    def half_layers(self, graph: Graph) -> set[Node]:
        return choose_half_layers(graph, has_half_kernel, self.keep_float32)
