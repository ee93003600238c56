"""SpaceToBatch and BatchToSpace, which TensorFlow puts around a convolution to dilate it.

SpaceToBatchND -> [ExpandDims] -> convolution -> [Squeeze] -> BatchToSpaceND    becomes    dilated convolution
"""

from dataclasses import replace

import numpy as np

from ...ir import builder
from ...ir.graph import Node, require
from ..core.checks import require_same_length
from ..lowerings import movement
from ..lowerings.windows import WindowDimension, channels_last
from .call import OPERATORS, GraphDefCall
from .layers import CONVOLUTIONS, convolve, window_of

SPACE_TO_BATCH = ("SpaceToBatchND", "SpaceToBatch")


def _blocks_and_pads(call: GraphDefCall) -> tuple[list[int], list[list[int]]]:
    if call.kind.endswith("ND"):
        return call.integers(1, "block shape"), call.pairs(2, "margins")
    return [call.attribute("block_size", int)] * 2, call.pairs(1, "margins")


@OPERATORS.add(*SPACE_TO_BATCH)
def space_to_batch(call: GraphDefCall) -> Node:
    return movement.space_to_batch(call.input(0), *_blocks_and_pads(call))


@OPERATORS.add("BatchToSpaceND", "BatchToSpace", note="Around a convolution, the pair becomes its dilation.")
def batch_to_space(call: GraphDefCall) -> Node:
    return _dilated(call) or movement.batch_to_space(call.input(0), *_blocks_and_pads(call))


def _dilated(call: GraphDefCall) -> Node | None:
    squeeze = call.produced_by(0, "Squeeze")
    conv = (squeeze or call).produced_by(0, *CONVOLUTIONS)
    expand = conv and conv.produced_by(0, "ExpandDims")
    to_batch = conv and (expand or conv).produced_by(0, *SPACE_TO_BATCH)
    if not (conv and to_batch) or bool(squeeze) != bool(expand):
        return None
    (blocks, pads), (same_blocks, crops) = _blocks_and_pads(to_batch), _blocks_and_pads(call)
    x, weights = to_batch.input(0), conv.input(1)
    window = window_of(conv, conv.image(), weights.shape[:-2])
    if blocks != same_blocks or any(dim != WindowDimension(dim.size) for dim in window):
        return None
    require_same_length("blocks, paddings and crops", blocks, pads, crops)
    no_dilation = (1, 0, 0)
    axes: list[tuple[int, ...]] = [no_dilation] * x.rank
    axes[1 : 1 + len(blocks)] = [
        (block, *margin) for block, margin in zip(blocks, np.subtract(pads, crops), strict=True)
    ]
    added = [builder.axis_of(conv.input(0), expand.integer(1, "axis"))] if expand else []
    for axis in added:
        if (
            squeeze
            and [builder.axis_of(conv.input(0), i) for i in squeeze.attribute("squeeze_dims", list[int], [])] != added
        ):
            return None
        axes.insert(axis, no_dilation)
    require(len(axes) == conv.input(0).rank, f"blocks {blocks} do not fit {list(x.shape)}")
    if 0 in added or axes[1 if conv.is_channels_first else -1] != no_dilation:
        return None

    x = builder.pad(movement.unsqueeze(x, added), [(min(before, 0), min(after, 0)) for _, before, after in axes])
    window = [
        replace(dim, dilation=block, before=max(int(before), 0), after=max(int(after), 0))
        for dim, (block, before, after) in zip(window, conv.spatial(axes), strict=True)
    ]
    result = convolve(conv, channels_last(x) if conv.is_channels_first else x, weights, window)
    return movement.squeeze(conv.to_source_layout(result), added)
