"""The kernel table. The first row that accepts a node runs it, so tuned families come before portable ones."""

from armplan_boards.cores import Core

from ....errors import ModelError
from ....ir import ops
from ....ir.graph import Node
from ....ir.ops.spatial import Filter
from ....schedule.kernel import Kernel
from . import (
    attention,
    conv,
    conv_portable,
    correlation,
    depthwise,
    dynamic_conv,
    elementwise,
    frame,
    gather_weights,
    half,
    matmul,
    movement,
    normalize,
    pooling,
    quantized,
    reduction,
    resize,
    selection,
    softmax,
)

KERNELS: list[Kernel] = [
    *dynamic_conv.KERNELS,
    *depthwise.KERNELS,
    *conv.KERNELS,
    *conv_portable.KERNELS,
    *correlation.KERNELS,
    *gather_weights.KERNELS,
    *half.KERNELS,
    *elementwise.KERNELS,
    *frame.KERNELS,
    *matmul.KERNELS,
    *attention.KERNELS,
    *movement.KERNELS,
    *normalize.KERNELS,
    *pooling.KERNELS,
    *quantized.KERNELS,
    *reduction.KERNELS,
    *resize.KERNELS,
    *selection.KERNELS,
    *softmax.KERNELS,
]


def choose_kernel(node: Node, core: Core) -> Kernel:
    varying = node.varies
    for kernel in KERNELS:
        if (
            isinstance(node.op, kernel.op)
            and (not varying or kernel.honours_lengths(node))
            and kernel.accepts(node, core)
        ):
            return kernel
    operands = ", ".join(f"{source.dtype}{list(source.shape)}" for source in node.inputs)
    if varying and isinstance(node.op, Filter | ops.MaxPool | ops.AveragePool):
        operands += ", since a window can slide over only one bounded axis"
    raise ModelError(
        f"node {node.name!r}: there is no {core.name} kernel for {node.op.kind} of {operands}. "
        f"{'Fix those lengths with --dim, or cut' if varying else 'Cut'} the model before it with --output."
    )
