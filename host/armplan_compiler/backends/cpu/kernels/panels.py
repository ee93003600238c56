"""Packs a GEMM's weights into the panels that its tiles read, and describes them to conv.c."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ....ir.graph import Array
from ....ir.weights import QuantizedWeights
from ....schedule.kernel import Field, Routine, Strides
from ..neon.block_microkernels import BlockMicrokernel
from ..neon.conv_tile import Tile, generate
from ..neon.panel_readers import ROUNDING_BIAS
from ..neon.widen_panel import generate_widening, load_bytes
from .filters import join_bytes, padded_to
from .tiling import Tiling


@dataclass(frozen=True)
class PanelContents:
    weights: Array
    """[output channel, run, k], as they are stored."""

    bias: Array
    """For each output channel, or [set, output channel]."""

    constants: Callable[[Array], Array] = lambda channels: channels[:, :0]
    """Gives the epilogue's constants, for rows that each list one panel's output channels."""

    quantized: QuantizedWeights | None = None
    """The scales and zero points, if the panels' headers hold them."""


@dataclass(frozen=True)
class PackedPanels:
    """All the panels of one width, as bytes."""

    tile: Tile
    head: Array
    headers: Array
    """[panel, block, byte], as the weights are."""

    weights: Array
    constants: Array

    @property
    def joined(self) -> Array:
        return join_bytes([self.head, np.concatenate([self.headers, self.weights], 2), self.constants])

    @property
    def panel_bytes(self) -> int:
        return sum(part[0].nbytes for part in (self.head, self.headers, self.weights, self.constants))


def pack_panels(tiling: Tiling, contents: PanelContents, groups: int = 1) -> list[PackedPanels]:
    packed, first = [], 0
    for count, tile in tiling.panels:
        in_panel = np.minimum(np.arange(tile.padded_channels), tile.channels - 1)
        starts = np.add.outer(np.arange(groups) * tiling.outputs, first + np.arange(count) * tile.channels)
        packed.append(_pack(tiling.narrow(tile), contents, np.add.outer(starts.ravel(), in_panel)))
        first += count * tile.channels
    return packed


def weights_of(packed: Sequence[PackedPanels], groups: int = 1) -> Array:
    return np.hstack([panels.joined.reshape(groups, -1) for panels in packed])


def panel_fields(
    tiling: Tiling, contents: PanelContents, groups: int = 1, most_pixels: float = math.inf
) -> dict[str, Field]:
    """The members of an ap_conv_layer that describe its panels. No call has more than `most_pixels` pixels."""
    packed = pack_panels(tiling, contents, groups)
    fields: dict[str, Field] = {"groups": groups, "tile_pixels": tiling.tile.pixels, "full_panels": tiling.panels[0][0]}
    for member, panels, (_, tile) in zip(("full", "narrow"), packed, tiling.panels, strict=False):
        routines = {"narrow_pixel": tile_routine(panels.tile)} if tiling.storage else {}
        if most_pixels >= tiling.widen_from:
            routines |= {"tile": tile_routine(tile), "pixel": tile_routine(replace(tile, pixels=1))}
            if tiling.storage:
                routines["widen"] = Routine("widen_panel", generate_widening(panels.tile, panels.constants[0].nbytes))
        fields[member] = {**routines, "channels": tile.channels, "bytes": panels.panel_bytes}
    fields |= {"widen_from": tiling.widen_from} if tiling.storage else {}
    return fields | {"weights": weights_of(packed, groups), "element_bytes": tiling.tile.epilogue.element}


def _pack(tile: Tile, contents: PanelContents, channels: Array) -> PackedPanels:
    microkernel, count = tile.microkernel, len(channels)
    parts = microkernel.lanes // microkernel.channels_per_accumulator
    head = [padded_to(np.atleast_2d(contents.bias)[:, channels, None].swapaxes(0, 1), parts, axis=3)]
    if isinstance(microkernel, BlockMicrokernel):
        head.insert(0, np.full((count, 4), ROUNDING_BIAS, np.int32))
    headers = _headers(tile, contents.quantized, channels) if contents.quantized else np.empty((count, 1, 0), np.uint8)
    k_groups = padded_to(contents.weights[channels], microkernel.k_group, axis=3)
    weights = k_groups.reshape(*channels.shape, -1, microkernel.k_group).transpose(0, 2, 1, 3)
    weights = np.ascontiguousarray(weights).reshape(count, headers.shape[1], -1).view(np.uint8)
    if tile.storage and tile.storage.bits == 4:
        weights = in_nibbles(weights, load_bytes(tile))
    return PackedPanels(tile, join_bytes(head), headers, weights, contents.constants(channels))


def in_nibbles(values: Array, load_bytes: int) -> Array:
    """Along the last axis, the low halves of each `load_bytes` bytes come before their high halves."""
    pairs = values.view(np.uint8).reshape(-1, 2, load_bytes)
    return np.reshape(pairs[:, 0] & 15 | pairs[:, 1] << 4, (*values.shape[:-1], -1))


def _headers(tile: Tile, weights: QuantizedWeights, channels: Array) -> Array:
    def by_block(values: Array) -> Array:
        return np.ascontiguousarray(values[channels].transpose(0, 2, 1))

    parts = [by_block(weights.scales / 16 if tile.storage and tile.storage.times_16 else weights.scales)]
    if weights.zero_points is not None and isinstance(tile.microkernel, BlockMicrokernel):
        parts.append(by_block(weights.zero_points).repeat(tile.microkernel.k_group, 2))
    elif weights.zero_points is not None:
        parts.append(by_block(weights.zero_points.astype(np.int32) + ROUNDING_BIAS))
    return np.concatenate([part.view(np.uint8) for part in parts], 2)


def tile_routine(tile: Tile) -> Routine:
    return Routine(f"conv_{tile.microkernel.name}_{tile.pixels}x{tile.channels}", generate(tile))


def pixel_offsets(rows: int, width: int, source: Strides, output: Strides) -> Array:
    row, column = np.mgrid[:rows, :width]
    return np.stack([row * strides.row + column * strides.pixel for strides in (source, output)], -1).astype(np.int32)
