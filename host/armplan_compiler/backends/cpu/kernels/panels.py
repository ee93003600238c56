"""Packs a GEMM's weights into the panels that its tiles read, and describes them to conv.c."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ....ir.graph import Array
from ....schedule.kernel import Field, Routine, Strides
from ..neon.conv_tile import Tile, generate
from .filters import join_bytes, padded_to
from .tiling import Tiling


def panel_fields(
    tiling: Tiling, weights: Array, bias: Array, constants: Callable[[Array], Array], groups: int
) -> dict[str, Field]:
    """The members of an ap_conv_layer that describe its panels. Weights are [output channel, run, k]."""
    fields: dict[str, Field] = {"groups": groups, "tile_pixels": tiling.tile.pixels, "full_panels": tiling.panels[0][0]}
    packed, first = [], 0
    for member, (count, tile) in zip(("full", "narrow"), tiling.panels, strict=False):
        in_panel = np.minimum(np.arange(tile.padded_channels), tile.channels - 1)
        starts = np.add.outer(np.arange(groups) * tiling.outputs, first + np.arange(count) * tile.channels)
        channels = np.add.outer(starts.ravel(), in_panel)
        panels = join_bytes([*_bias_and_weights(tile, weights[channels], bias[channels]), constants(channels)])
        packed.append(panels.reshape(groups, -1))
        first += count * tile.channels
        fields[member] = {
            "tile": _routine(tile),
            "pixel": _routine(replace(tile, pixels=1)),
            "channels": tile.channels,
            "bytes": panels.shape[1],
        }
    return fields | {"weights": np.hstack(packed), "element_bytes": tiling.tile.epilogue.element}


def _bias_and_weights(tile: Tile, weights: Array, bias: Array) -> tuple[Array, Array]:
    microkernel = tile.microkernel
    k_groups = padded_to(weights, microkernel.k_group, axis=3).reshape(*bias.shape, -1, microkernel.k_group)
    parts = microkernel.lanes // microkernel.channels_per_accumulator
    return padded_to(bias[:, :, None], parts, axis=2), k_groups.transpose(0, 2, 1, 3)


def _routine(tile: Tile) -> Routine:
    return Routine(f"conv_{tile.microkernel.name}_{tile.pixels}x{tile.channels}", generate(tile))


def pixel_offsets(rows: int, width: int, source: Strides, output: Strides) -> Array:
    row, column = np.mgrid[:rows, :width]
    return np.stack([row * strides.row + column * strides.pixel for strides in (source, output)], -1).astype(np.int32)
