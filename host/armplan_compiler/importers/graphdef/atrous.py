"""Moves between space and the batch, which TensorFlow puts around a convolution to dilate it.

SpaceToBatchND -> [ExpandDims] -> convolution -> [Squeeze] -> BatchToSpaceND    becomes    dilated convolution
"""

from dataclasses import replace

import numpy as np

from ...ir import build
from ...ir.graph import Node, require
from ..core.checks import require_same_length
from ..lowerings import movement
from ..lowerings.windows import Slide, channels_last
from .call import OPERATORS, GraphCall
from .layers import CONVOLUTIONS, convolve, window_of

SPREADS = ("SpaceToBatchND", "SpaceToBatch")


def _blocks_and_margins(call: GraphCall) -> tuple[list[int], list[list[int]]]:
    if call.kind.endswith("ND"):
        return call.integers(1, "block shape"), call.pairs(2, "margins")
    return [call.attribute("block_size", int)] * 2, call.pairs(1, "margins")


@OPERATORS.add(*SPREADS)
def space_to_batch(call: GraphCall) -> Node:
    return movement.space_to_batch(call.input(0), *_blocks_and_margins(call))


@OPERATORS.add("BatchToSpaceND", "BatchToSpace", note="Around a convolution, the pair becomes its dilation.")
def batch_to_space(call: GraphCall) -> Node:
    return _dilated(call) or movement.batch_to_space(call.input(0), *_blocks_and_margins(call))


def _dilated(call: GraphCall) -> Node | None:
    squeeze = call.made_by(0, "Squeeze")
    conv = (squeeze or call).made_by(0, *CONVOLUTIONS)
    expand = conv and conv.made_by(0, "ExpandDims")
    spread = conv and (expand or conv).made_by(0, *SPREADS)
    if not (conv and spread) or bool(squeeze) != bool(expand):
        return None
    (blocks, pads), (same_blocks, crops) = _blocks_and_margins(spread), _blocks_and_margins(call)
    x, weights = spread.input(0), conv.input(1)
    window = window_of(conv, conv.image(), weights.shape[:-2])
    if blocks != same_blocks or any(slide != Slide(slide.size) for slide in window):
        return None
    require_same_length("blocks, paddings and crops", blocks, pads, crops)
    untouched = (1, 0, 0)
    axes: list[tuple[int, ...]] = [untouched] * x.rank
    axes[1 : 1 + len(blocks)] = [
        (block, *margin) for block, margin in zip(blocks, np.subtract(pads, crops), strict=True)
    ]
    added = [build.axis_of(conv.input(0), expand.integer(1, "axis"))] if expand else []
    for axis in added:
        if (
            squeeze
            and [build.axis_of(conv.input(0), i) for i in squeeze.attribute("squeeze_dims", list[int], [])] != added
        ):
            return None
        axes.insert(axis, untouched)
    require(len(axes) == conv.input(0).rank, f"blocks {blocks} do not fit {list(x.shape)}")
    if 0 in added or axes[1 if conv.is_channels_first else -1] != untouched:
        return None

    x = build.pad(movement.unsqueeze(x, added), [(min(before, 0), min(after, 0)) for _, before, after in axes])
    window = [
        replace(slide, dilation=block, before=max(int(before), 0), after=max(int(after), 0))
        for slide, (block, before, after) in zip(window, conv.spatial(axes), strict=True)
    ]
    result = convolve(conv, channels_last(x) if conv.is_channels_first else x, weights, window)
    return movement.squeeze(conv.in_own_layout(result), added)
