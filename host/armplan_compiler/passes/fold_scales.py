"""Folds per-channel scales and shifts, such as batch norm, into a convolution's weights and bias.

    Conv -> mul -> add      =>      Conv              mul -> add -> Conv      =>      Conv

A shift of the input folds only where the window has no padding, since the padding would be shifted too.
"""

import math
from dataclasses import replace

import numpy as np

from ..ir import build, ops
from ..ir.graph import FLOAT32, Array, Node
from ..ir.rewrite import Uses, as_pass, rebuilt
from .helpers.patterns import Affine, as_affine, before_reshape, fits_float32


@as_pass
def fold_scales(node: Node, uses: Uses) -> Node | None:
    if isinstance(node.op, ops.Conv):
        return _absorb_inputs(node, node.op, uses)
    step = _per_channel(node, node.shape[3]) if node.rank == 4 else None
    if step is None or uses(step.source) > 1 or not isinstance(conv := step.source.op, ops.Conv):
        return None
    folded = _followed_by(conv, step)
    return rebuilt(step.source, folded, *step.source.inputs) if folded else None


def _absorb_inputs(node: Node, conv: ops.Conv, uses: Uses) -> Node | None:
    (image,) = node.inputs
    x = before_reshape(image)
    if uses(image) > 1:
        return None
    while uses(x) == 1 and (step := _per_channel(x, image.shape[3])) and (folded := _preceded_by(conv, step)):
        x, conv = step.source, folded
    return None if conv is node.op else rebuilt(node, conv, build.reshape(x, image.shape))


def _per_channel(node: Node, channels: int) -> Affine | None:
    if not (step := as_affine(node)):
        return None
    parts = step.scale, step.shift
    if not all(part.size == 1 or part.size == part.shape[-1] == channels for part in parts):
        return None
    return Affine(step.source, *(np.broadcast_to(part.reshape(-1), channels) for part in parts))


def _followed_by(conv: ops.Conv, step: Affine) -> ops.Conv | None:
    if (conv.low, conv.high) != (-math.inf, math.inf):
        return None
    scales = None if conv.weight_scales is None else conv.weight_scales * np.abs(step.scale)
    return _with(conv, conv.weights * step.scale[:, None, None, None], conv.bias * step.scale + step.shift, scales)


def _preceded_by(conv: ops.Conv, step: Affine) -> ops.Conv | None:
    if step.shift.any() and any(map(any, conv.window.pads)):
        return None
    outputs, _, _, depth = conv.weights.shape
    scale, shift = (
        array.reshape(conv.groups, 1, 1, depth).repeat(outputs // conv.groups, 0) for array in (step.scale, step.shift)
    )
    keeps_steps = conv.weight_scales is not None and (scale == scale[..., :1]).all()
    scales = conv.weight_scales * np.abs(scale[:, 0, 0, 0]) if keeps_steps else None
    return _with(conv, conv.weights * scale, conv.bias + (conv.weights * shift).sum((1, 2, 3)), scales)


def _with(conv: ops.Conv, weights: Array, bias: Array, scales: Array | None) -> ops.Conv | None:
    if not fits_float32(weights, bias):
        return None
    scales = None if scales is None else scales.astype(FLOAT32)
    return replace(conv, weights=weights.astype(FLOAT32), bias=bias.astype(FLOAT32), weight_scales=scales)
