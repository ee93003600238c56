"""From a simplified graph to a plan that runs on the GPU, and on the CPU where the GPU has no kernel."""

from collections.abc import Collection

from armplan_boards.cores import Core

from ...codegen.plan import Plan
from ...ir.graph import Graph, Node
from ...schedule.aliasing import Program, assign_storage
from ...schedule.copy import Copy
from ...schedule.kernel import Kernel
from ...schedule.planner import plan_program
from ..batches import split_batches
from ..cpu.kernels import choose_kernel
from ..half_precision import in_half_precision
from .crossings import CROSSINGS, with_crossings
from .fusion import fuse
from .kernels import follows_in_half, gpu_kernel
from .placement import place
from .turns import in_turns


def make_opencl_plan(graph: Graph, core: Core) -> Plan:
    graph, on_gpu = mixed_graph(graph)
    return plan_program(graph, mixed_program(graph, on_gpu, core), core, "opencl")


def mixed_graph(graph: Graph) -> tuple[Graph, set[Node]]:
    """An equal graph with crossings and fused layers, and those of its nodes whose values the GPU holds."""
    graph = split_batches(in_half_precision(graph, follows_in_half) if graph.half_precision else graph)
    return fuse(*with_crossings(graph, place(graph)))


def mixed_program(graph: Graph, on_gpu: Collection[Node], core: Core) -> Program:
    def choose(node: Node, core: Core) -> Kernel:
        if type(node.op) in CROSSINGS:
            return CROSSINGS[type(node.op)]
        original = node.inputs[0] if isinstance(node.op, Copy) else node
        return gpu_kernel(node) if original in on_gpu else choose_kernel(node, core)

    return assign_storage(graph, core, in_turns(graph, on_gpu), choose)
