"""Depthwise convolution on NEON."""

from dataclasses import replace

import numpy as np

from armplan_boards.cores import Core

from ...graph import Array, Node
from ...ops import Conv, IntConv
from ...ops.spatial import Filter
from ..assembly.depthwise_row import Form, Row, generate
from ..assembly.finishes import batched
from ..kernel import Call, Field, Kernel, Routine, Site
from .filters import filter_of, finish_constants, finish_of, folded_bias, halo_access, join_bytes, padded_to


def safe_chains(weights: Array) -> list[slice]:
    """Cuts the taps of [channel, tap] weights into runs whose products with any int8 add up within int16."""
    chains, start = [], 0
    for tap in range(1, weights.shape[1]):
        if 128 * np.abs(weights[:, start : tap + 1]).sum(1).max() > 32767:
            chains.append(slice(start, tap))
            start = tap
    return [*chains, slice(start, None)]


def _form(op: Filter, core: Core) -> Form:
    if isinstance(op, Conv):
        return Form.FLOAT
    if op.weights.min() < -128 or op.weights.max() > 127:
        return Form.SHORTS
    height, width = op.window.size
    return Form.DOT if core.dot_product and core.architecture == "aarch64" and height > 2 and width < 6 else Form.BYTES


def lower(site: Site) -> Call:
    node, op, strides = site.node, filter_of(site.node), site.inputs[0]
    window, form = op.window, _form(op, site.core)
    rows = [y * window.dilations[0] * strides.row for y in range(window.size[0])]
    columns = [x * window.dilations[1] * strides.pixel for x in range(window.size[1])]
    _, _, width, channels = node.shape
    row = Row(
        site.core, form, finish_of(node), width, channels, (), window.strides[1] * strides.pixel, site.output.pixel
    )
    blocks = padded_to(np.arange(row.channels), row.block).reshape(-1, row.block)
    weights = op.weights[..., 0].astype(np.int16 if form == Form.SHORTS else node.dtype)
    if form == Form.DOT:
        row = replace(row, chains=tuple(map(tuple, batched(rows, 4))), columns=tuple(columns))
        packed = (
            padded_to(weights, 4, axis=1).reshape(row.channels, -1, 4, len(columns))[blocks].transpose(0, 2, 4, 1, 3)
        )
    else:
        # Taps a whole stride apart follow each other, because they share their inputs.
        taps = sorted(np.ndindex(window.size), key=lambda tap: (tap[0], columns[tap[1]] % row.input_step))
        offsets = tuple(rows[y] + columns[x] for y, x in taps)
        weights = np.stack([weights[:, y, x] for y, x in taps], axis=1)
        chains = safe_chains(weights.astype(np.int32)) if form == Form.BYTES else [slice(None)]
        row = replace(row, chains=tuple(offsets[chain] for chain in chains))
        packed = weights[blocks].transpose(0, 2, 1)
    bias = folded_bias(op).astype(node.dtype if form == Form.FLOAT else np.int32)
    fields: dict[str, Field] = {
        "row": Routine(f"depthwise_{window.size[0]}x{window.size[1]}_{node.dtype}", generate(row)),
        "weights": join_bytes([bias[blocks], packed, finish_constants(node, blocks)]),
        "row_step": window.strides[0],
        "pad_top": window.pads[0][0],
        "pad_left": window.pads[1][0],
    }
    variant = f"{form.value} {row.tile_pixels}x{row.block}"
    return Call("ap_depthwise", "depthwise.h", "ap_depthwise_layer", fields, variant=variant)


def accepts(node: Node, core: Core) -> bool:
    return core.architecture != "native" and filter_of(node).depthwise


KERNELS = [Kernel(op, lower, accepts, halo_access) for op in (Conv, IntConv)]
