"""Depthwise convolution on NEON."""

import numpy as np

from armplan_boards.cores import Core

from ...graph import Array, Node
from ...ops import Conv, IntConv
from ..assembly.depthwise_row import Form, Row, generate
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


def lower(site: Site) -> Call:
    node, op, strides = site.node, filter_of(site.node), site.inputs[0]
    window = op.window
    # Taps a whole stride apart follow each other, because they share their inputs.
    taps = sorted(np.ndindex(window.size), key=lambda tap: (tap[0], tap[1] * window.dilations[1] % window.strides[1]))
    offsets = tuple(y * window.dilations[0] * strides.row + x * window.dilations[1] * strides.pixel for y, x in taps)
    weights = np.stack([op.weights[:, y, x, 0] for y, x in taps], axis=1)
    bias, chains = folded_bias(op), [slice(None)]
    if isinstance(op, Conv):
        form, weights, bias = Form.FLOAT, weights.astype(node.dtype), bias.astype(node.dtype)
    elif weights.min() >= -128 and weights.max() <= 127:
        form, chains, weights = Form.BYTES, safe_chains(weights), weights.astype(np.int8)
    else:
        form = Form.SHORTS
    row = Row(
        site.core,
        form,
        finish_of(node),
        *node.shape[2:],
        chains=tuple(offsets[chain] for chain in chains),
        input_step=window.strides[1] * strides.pixel,
        output_step=site.output.pixel,
    )
    blocks = padded_to(np.arange(row.channels), row.block).reshape(-1, row.block)
    fields: dict[str, Field] = {
        "row": Routine(f"depthwise_{window.size[0]}x{window.size[1]}_{node.dtype}", generate(row)),
        "weights": join_bytes([bias[blocks], weights[blocks].transpose(0, 2, 1), finish_constants(node, blocks)]),
        "row_step": window.strides[0],
        "pad_top": window.pads[0][0],
        "pad_left": window.pads[1][0],
    }
    variant = f"{form.value} {row.tile_pixels}x{row.block}"
    return Call("ap_depthwise", "depthwise.h", "ap_depthwise_layer", fields, variant=variant)


def accepts(node: Node, core: Core) -> bool:
    return core.architecture != "native" and filter_of(node).depthwise


KERNELS = [Kernel(op, lower, accepts, halo_access) for op in (Conv, IntConv)]
