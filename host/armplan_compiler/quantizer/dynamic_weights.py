"""Rounds the weights of dynamic layers and embedding tables, to int8 by row or to int4 by block.

Tied weights are rounded once, to the nearest level, so they stay equal. Other layers compensate for their rounding
errors by the statistics of their float inputs, where there are enough samples.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from ..ir import ops
from ..ir.graph import FLOAT32, Array, Constant, Node
from ..ir.weights import QuantizedWeights, integer_limits, scales_of, spread
from .dynamic_layers import BLOCK, suits_int4
from .embeddings import tied_groups, weights_of
from .weight_rounding import INT8_LEVELS, block_scales, compensated_spans, round_with_compensation, row_scales

RoundedWeights: TypeAlias = Mapping[Node, ops.Conv | Constant]
"""For each dynamic layer its operator, and for each lookup its table."""

FEWEST_ROWS = 32
"""With fewer rows of input than this, their mean and covariance are too uncertain to use."""

ROWS_PER_BATCH = 512


class InputMoments:
    """The mean of a dense layer's input rows, and their covariance within each span that is compensated together."""

    def __init__(self, depth: int) -> None:
        self.count, self._pending, self._spans = 0, list[Array](), compensated_spans(depth)
        self._origin: Array | None = None
        self._sums = np.zeros(depth, FLOAT32)
        self._products: list[Array | float] = [0.0] * len(self._spans)

    def add(self, x: Array) -> None:
        rows = x.reshape(-1, x.shape[-1])
        self._pending.append(rows[np.isfinite(rows).all(1)])
        self.count += len(self._pending[-1])
        if sum(map(len, self._pending)) >= ROWS_PER_BATCH:
            self._flush()

    def result(self) -> tuple[Array, list[Array]] | None:
        self._flush()
        if self.count < FEWEST_ROWS or self._origin is None:
            return None
        shift = self._sums.astype(np.float64) / self.count
        pairs = zip(self._products, self._spans, strict=True)
        covariances = [products / self.count - np.outer(shift[span], shift[span]) for products, span in pairs]
        return (self._origin + shift, covariances) if all(np.isfinite(x).all() for x in covariances) else None

    def _flush(self) -> None:
        """Measuring from the first batch's mean keeps a large offset from cancelling the sums' digits."""
        if any(map(len, self._pending)):
            rows = np.concatenate(self._pending)
            with np.errstate(all="ignore"):
                self._origin = rows.mean(0) if self._origin is None else self._origin
                rows -= self._origin
                self._sums += rows.sum(0)
                for index, span in enumerate(self._spans):
                    self._products[index] += rows[:, span].T @ rows[:, span]
        self._pending.clear()


def moments_for(layers: Iterable[Node]) -> dict[Node, InputMoments]:
    """By the layers' inputs, which several may share."""
    inputs = {layer.inputs[0] for layer in layers if isinstance(layer.op, ops.Conv)}
    return {x: InputMoments(x.shape[3]) for x in inputs}


def round_dynamic_layers(layers: Collection[Node], bits: int, moments: Mapping[Node, InputMoments]) -> RoundedWeights:
    rounded: dict[Node, ops.Conv | Constant] = {}
    for group in tied_groups(layers):
        exact = weights_of(next(iter(group)))
        group_bits = bits if suits_int4(exact) else 8
        if all(_is_narrow(layer, group_bits) for layer in group):
            rounded |= {layer: _holder(layer) for layer in group}
            continue
        dense = [layer for layer in group if isinstance(layer.op, ops.Conv)]
        # Layers that share weights would be packed apart if their biases differed.
        statistics = moments[dense[0].inputs[0]].result() if len(dense) == 1 and moments else None
        if statistics and len(group) == 1:
            weights, scales = _compensated(exact, group_bits, statistics[1], moments[dense[0].inputs[0]].count)
        else:
            weights, scales = _nearest(exact, group_bits)
        table = Constant(weights, np.broadcast_to(_steps(scales, exact), exact.shape)) if group - {*dense} else None
        for layer in group:
            if isinstance(conv := layer.op, ops.Conv):
                bias = conv.bias + (exact - weights) @ statistics[0].astype(FLOAT32) if statistics else conv.bias
                rounded[layer] = replace(
                    conv, weights=weights.reshape(conv.weights.shape), bias=bias, weight_scales=scales
                )
            elif table:
                rounded[layer] = table
    return rounded


def input_rounding(conv: ops.Conv) -> ops.FakeQuantize:
    """The form of input that the integer kernels multiply by these weights."""
    assert conv.weight_scales is not None
    return ops.FakeQuantize(True, True, BLOCK) if conv.weight_scales.ndim > 1 else ops.FakeQuantize(per_row=True)


def bits_of(holder: ops.Conv | Constant) -> int | None:
    narrow = _narrow_form(holder)
    return narrow.bits if narrow else None


def _holder(layer: Node) -> ops.Conv | Constant:
    holder = layer.op if isinstance(layer.op, ops.Conv) else layer.inputs[0].op
    assert isinstance(holder, ops.Conv | Constant)
    return holder


def _narrow_form(holder: ops.Conv | Constant) -> QuantizedWeights | None:
    if isinstance(holder, ops.Conv):
        return holder.quantized_weights
    return None if holder.step is None else QuantizedWeights.of(holder.data, scales_of(holder.step))


def _is_narrow(layer: Node, bits: int) -> bool:
    """Whether the file's own weights serve. Most cores have no integer kernel for 8-bit blocks, nor for short ones."""
    narrow = _narrow_form(_holder(layer))
    if not narrow or narrow.bits > bits:
        return False
    return narrow.scales.shape[1] == 1 or (narrow.bits == 4 and narrow.block >= BLOCK)


def _scales_and_levels(exact: Array, bits: int, importance: Array | None = None) -> tuple[Array, tuple[int, int]]:
    if bits == 8:
        return row_scales(exact), INT8_LEVELS
    scales = block_scales(exact, BLOCK, integer_limits(bits), importance)
    return scales if scales.shape[1] > 1 else scales[:, 0], integer_limits(bits)


def _steps(scales: Array, exact: Array) -> Array:
    return spread(scales.reshape(len(exact), -1), BLOCK, exact.shape[1])


def _nearest(exact: Array, bits: int) -> tuple[Array, Array]:
    scales, levels = _scales_and_levels(exact, bits)
    steps = _steps(scales, exact)
    return np.rint(exact / steps).clip(*levels) * steps, scales


def _compensated(exact: Array, bits: int, covariances: list[Array], count: int) -> tuple[Array, Array]:
    """The inputs that vary most count most in choosing the scales, and are rounded first."""
    variances = np.concatenate([np.diagonal(x) for x in covariances]).clip(0)
    largest = variances.max() or 1
    scales, levels = _scales_and_levels(exact, bits, (variances + variances.mean()) / largest + 1e-6)
    steps, weights = np.broadcast_to(_steps(scales, exact), exact.shape), np.empty_like(exact)
    for span, covariance in zip(compensated_spans(exact.shape[1]), covariances, strict=True):
        order = np.argsort(-variances[span], kind="stable")
        ordered, columns = covariance[np.ix_(order, order)] / largest, span.start + order
        weights[:, columns] = round_with_compensation(
            exact[None, :, columns], steps[None, :, columns], levels, ordered[None], count
        )[0]
    return weights, scales
