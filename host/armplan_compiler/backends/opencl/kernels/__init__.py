"""The GPU's kernel table. The first row that accepts a node runs it."""

from typing import Any

from ....ir import ops
from ....ir.graph import Node
from ....ir.ops.spatial import Resize
from ....schedule.kernel import CallSite, ImageAccess, Kernel, one_candidate
from ..fused_op import FusedOp
from ..launch import Launch
from ..source import Source
from ..values import STORED
from . import convolution, images, movement, reductions
from .row import Row

ROWS = [*convolution.ROWS, *reductions.ROWS, *images.ROWS, *movement.ROWS]

MAY_NEED_NO_KERNEL = (ops.Reshape, ops.Slice, ops.Concat)
HALF_FUNCTIONS = {"add", "mul", "prelu", "sigmoid", "silu", "hard_swish", "tanh", "gelu", "gelu_tanh"}


def has_kernel(node: Node) -> bool:
    holdable = all(x.size and x.dtype.name in STORED for x in (node, *node.inputs))
    return holdable and (isinstance(node.op, ops.Reshape) or _row_for(node) is not None)


def takes_epilogue(node: Node) -> bool:
    row = _row_for(node)
    return row is not None and row.by_pixels and not isinstance(node.op, MAY_NEED_NO_KERNEL)


def has_half_kernel(node: Node) -> bool:
    """Whether the node is a convolution, or can follow one in float16 since it keeps near its inputs' range."""
    if isinstance(node.op, ops.Unary | ops.Binary):
        return node.op.function in HALF_FUNCTIONS
    return isinstance(node.op, ops.Conv | ops.Clip | ops.MaxPool | ops.AveragePool | Resize)


def gpu_kernel(node: Node) -> Kernel:
    row = _row_for_head(node)
    return Kernel(
        type(node.op),
        one_candidate(lambda site: launch_for(site).call(node, row.name)),
        image=(lambda node: ImageAccess(window=None)) if row.by_pixels else None,
        reads_gpu=True,
        writes_gpu=True,
    )


def launch_for(site: CallSite) -> Launch:
    source = Source(site)
    return _row_for_head(site.node).lower(source.head.op, source)


def _row_for_head(node: Node) -> Row[Any]:
    row = _row_for(FusedOp.of(node).head)
    assert row is not None, f"{node} was placed on the GPU, which has no kernel for it"
    return row


def _row_for(node: Node) -> Row[Any] | None:
    return next((row for row in ROWS if isinstance(node.op, row.op) and row.accepts(node.op, node)), None)
