"""Writes FakeQuantize as the reductions and arithmetic that define it, all of which the GPU has kernels for."""

from ...ir import builder, ops
from ...ir.graph import FLOAT32, Graph, Node, constant
from ...ir.loops import with_bodies
from ...ir.rewrite import Uses, rewrite


def expand_fake_quantize(graph: Graph) -> Graph:
    return rewrite(with_bodies(graph, expand_fake_quantize), _expanded)


def _expanded(node: Node, uses: Uses) -> Node | None:
    op = node.op
    if not isinstance(op, ops.FakeQuantize):
        return None
    (x,) = node.inputs
    if not op.block:
        return _rounded(op, x, [x.rank - 1] if op.per_row else list(range(x.rank)))
    padded = builder.pad(x, [*[(0, 0)] * (x.rank - 1), (0, -x.shape[-1] % op.block)])
    blocks = _rounded(op, builder.reshape(padded, (padded.size // op.block, op.block)), [1])
    return builder.narrow(builder.reshape(blocks, padded.shape), -1, 0, x.shape[-1])


def _rounded(op: ops.FakeQuantize, x: Node, axes: list[int]) -> Node:
    low, high = (builder.binary(end, builder.reduce(end, x, axes), 0) for end in ("min", "max"))
    if op.symmetric:
        scale = builder.div(builder.binary("max", high, builder.unary("neg", low)), 127)
    else:
        scale = builder.div(builder.sub(high, low), 255)
    scale = builder.where(builder.binary("less", scale, op.SMALLEST_SCALE), constant(1, FLOAT32), scale)
    steps = builder.unary("round", builder.div(x, scale))
    if not op.symmetric:
        steps = builder.binary("min", steps, builder.add(builder.unary("round", builder.div(low, scale)), 255))
    return builder.mul(steps, scale)
