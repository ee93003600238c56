"""Elementwise float16 kernels, which run between half-precision convolutions on cores with fp16 arithmetic."""

from dataclasses import replace

from armplan_boards.cores import Core

from ....ir import ops
from ....ir.graph import FLOAT16, FLOAT32, Node
from ....schedule.kernel import Kernel
from .rows import to_float32
from .walk import Elementwise, elementwise_rows

MOST_TERMS, MOST_TERMS_OF_ONE_SIGN = 8192, 512
"""A convolution sums in float16, which rounds away the terms that are small beside the sum so far."""


def has_half_kernel(node: Node) -> bool:
    op = node.op
    if isinstance(op, ops.Conv):
        one_sign = op.weights.min() >= 0 or op.weights.max() <= 0
        return op.weights.size // len(op.weights) <= (MOST_TERMS_OF_ONE_SIGN if one_sign else MOST_TERMS)
    return isinstance(op, ops.Clip) or (isinstance(op, ops.Binary) and op.function in ("add", "mul", "prelu"))


def _arithmetic(op: ops.Binary | ops.Clip, node: Node) -> Elementwise | None:
    if node.dtype != FLOAT16 or not has_half_kernel(node):
        return None
    if isinstance(op, ops.Clip):
        return Elementwise("clip_f16", "half.h", {"low": to_float32(op.low), "high": to_float32(op.high)})
    return Elementwise(f"{op.function}_f16", "half.h")


def _cast(op: ops.Cast, node: Node) -> Elementwise | None:
    if {node.dtype, node.inputs[0].dtype} != {FLOAT16, FLOAT32}:
        return None
    return Elementwise("to_half" if node.dtype == FLOAT16 else "from_half", "half.h")


def _on_half_cores(kernel: Kernel) -> Kernel:
    def accepts(node: Node, core: Core) -> bool:
        return core.fp16 and core.architecture == "aarch64" and kernel.accepts(node, core)

    return replace(kernel, accepts=accepts)


KERNELS = [
    *map(_on_half_cores, elementwise_rows(ops.Binary, _arithmetic)),
    *map(_on_half_cores, elementwise_rows(ops.Clip, _arithmetic)),
    *map(_on_half_cores, elementwise_rows(ops.Cast, _cast)),
]
