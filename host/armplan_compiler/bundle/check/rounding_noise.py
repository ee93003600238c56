"""Makes a graph round differently, as another correct implementation might (Monte Carlo arithmetic).

How far that moves an output shows how much of a difference rounding can explain. The noise is a hash of the value, so
equal values stay equal: ties, and rows that a mask has made uniform, survive as they would on a board.
"""

from dataclasses import dataclass, replace

import numpy as np

from ...ir import ops
from ...ir.graph import FLOAT16, FLOAT32, Array, Graph, Node, Op, TensorType, apply
from ...ir.rewrite import rewrite

FLOAT32_NOISE = 2.0**-20
"""About eight units in the last place."""

FLOAT16_NOISE, INT8_NOISE = 2.0**-11, 2.0**-9
TIE_BREAK = 2.0**-10
"""Of a quantization step."""

EXACT_FUNCTIONS = {"abs", "neg", "sign", "floor", "ceil", "round", "max", "min"}
SUMS = (
    ops.Conv, ops.DepthwiseCorrelation, ops.MatMul, ops.Reduce, ops.CumSum, ops.AveragePool, ops.Normalize,
    ops.ResizeLinear,
)  # fmt: skip


def with_float_noise(graph: Graph, seed: int, size: float = FLOAT32_NOISE) -> Graph:
    """As a board may run it: sums in another order, and functions by other approximations."""
    return rewrite(graph, lambda node, _: _noisy_arithmetic(node, seed, size))


def with_all_noise(graph: Graph, seed: int) -> Graph:
    """As the passes may leave it, which may also move a rounding to 8 or 16 bits, or replace it by the integer rule.

    With seed 0, quantization only takes ties upwards as that rule does, since noise without a bias would not show it.
    """

    def rule(node: Node, _: object) -> Node | None:
        if isinstance(node.op, ops.Quantize):
            step = node.op.quantization.scale
            noise = _Noise(seed, absolute=step / 2) if seed else _Noise(seed, offset=step * TIE_BREAK)
            return apply(node.op, apply(noise, *node.inputs))
        if isinstance(node.op, ops.FakeQuantize):
            return apply(node.op, apply(_Noise(seed, relative=INT8_NOISE), *node.inputs))
        if node.op == ops.Cast(FLOAT16) and node.inputs[0].dtype == FLOAT32:
            return apply(node.op, apply(_Noise(seed, relative=FLOAT16_NOISE), *node.inputs))
        return _noisy_arithmetic(node, seed, FLOAT32_NOISE)

    return rewrite(graph, rule)


def _noisy_arithmetic(node: Node, seed: int, size: float) -> Node | None:
    op = node.op
    if isinstance(op, ops.Loop):
        return apply(replace(op, body=with_float_noise(op.body, seed, size)), *node.inputs)
    if node.dtype != FLOAT32 or getattr(op, "function", None) in EXACT_FUNCTIONS:
        return None
    if isinstance(op, SUMS):
        # A sum's error follows the size of its terms, which may cancel. Weights make even whole numbers inexact.
        noise = _Noise(seed, size, spares_short=not isinstance(op, ops.Conv))
        node = apply(op, *(x if x.data is not None else apply(noise, x) for x in node.inputs))
    elif not isinstance(op, ops.Unary | ops.Binary | ops.Softmax | ops.DecodeBoxes):
        return None
    return apply(_Noise(seed, size, spares_short=True), node)


@dataclass(frozen=True)
class _Noise(Op):
    """x * (1 + relative * u) + absolute * u + offset, for a u between -1 and 1."""

    seed: int
    relative: float = 0
    absolute: float = 0
    offset: float = 0
    spares_short: bool = False
    """Leaves the values whose last eight bits are zero, such as indices: they were hardly rounded."""

    def infer(self, *inputs: Node) -> TensorType:
        return inputs[0].shape, FLOAT32

    def evaluate(self, *arrays: Array) -> Array:
        x = np.ascontiguousarray(arrays[0]).reshape(-1)
        bits = x.view(np.uint32)
        mixed = (bits + np.uint32((self.seed + 1) * 0x9E3779B9 % 2**32)) * np.uint32(0x85EBCA6B)
        mixed ^= mixed >> 15
        mixed *= np.uint32(0xC2B2AE35)
        u = mixed.view(np.int32).astype(FLOAT32) * 2.0**-31
        if self.spares_short:
            u *= bits.astype(np.uint8) != 0
        noisy = x * (1 + self.relative * u) if self.relative else x + (self.absolute * u + self.offset)
        if self.absolute:  # No format says how to quantize a NaN, so it may become either end of the range.
            noisy = np.where(np.isnan(x), u * np.inf, noisy)
        return np.asarray(noisy.reshape(arrays[0].shape))
