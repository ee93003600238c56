"""The CPU back end: NEON kernels on ARM cores, and portable C elsewhere."""

from dataclasses import dataclass
from functools import partial

from armplan_boards.cores import Core

from ...errors import UsageError
from ...ir.graph import Graph, Node
from ...schedule.backend import KernelSelection
from ..batches import split_batches
from ..caches import store_caches_by_position
from ..half_precision import choose_half_layers, in_half_precision
from .dynamic_quantization import multiply_in_integers
from .fuse_attention import fuse_attention
from .fusion import fuse_passes
from .hoist_above_upsampling import hoist_above_upsampling
from .kernels import choose_kernel
from .kernels.half import has_half_kernel
from .rotary import fuse_rotary
from .strided_matmul import read_operands_in_place
from .tables import store_tables_once


@dataclass(frozen=True)
class CpuBackend:
    core: Core
    half_precision: bool = False
    keep_float32: frozenset[Node] = frozenset()

    name = "cpu"
    accelerator = None

    def select_kernels(self, graph: Graph) -> KernelSelection:
        graph = split_batches(in_half_precision(graph, self.half_layers(graph)) if self.half_precision else graph)
        graph = store_tables_once(multiply_in_integers(graph, self.core))
        graph = read_operands_in_place(fuse_attention(store_caches_by_position(fuse_rotary(graph))))
        graph = fuse_passes(graph if self.core.architecture == "native" else hoist_above_upsampling(graph))
        return KernelSelection(graph, graph.nodes, partial(choose_kernel, core=self.core))

    def half_layers(self, graph: Graph) -> set[Node]:
        if not (self.core.fp16 and self.core.architecture == "aarch64"):
            raise UsageError(
                f"--precision fp16 needs a 64-bit core with half-precision arithmetic, as on rpi5 and rk3588; "
                f"this board's {self.core.name} core has none. Leave the option out."
            )
        return choose_half_layers(graph, has_half_kernel, self.keep_float32)
