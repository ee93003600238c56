"""Dynamic quantization: finding a range, packing rows of int8, and multiplying them by quantized weights."""

from collections.abc import Iterator
from functools import lru_cache, partial

import numpy as np

from armplan_boards.cores import Core

from ....ir import ops
from ....ir.graph import FLOAT32, INT32, Array, Node
from ....ir.sizes import capacity
from ....ir.weights import QuantizedWeights
from ....schedule.kernel import Call, CallSite, Candidate, Cost, Field, ImageAccess, Kernel, image_shape
from ..gemm_ops import DynamicConv, QuantizeRows, TensorRange
from ..neon.block_microkernels import BLOCK_TRAILER_BYTES
from ..neon.conv_tile import Runs, round_up
from ..neon.epilogues import Clamp, Dequantize
from ..neon.panel_readers import Storage
from .conv import Product, direct_candidates
from .filters import epilogue_constants, epilogue_of, halo_access, join_bytes, padded_to
from .gemm import Element, Gemm
from .panels import PanelContents
from .rows import any_axis, only_rows, row, to_float32
from .timing import Cycles, once_per_node

ROW_MULTIPLE = 32
HEADER, LAYER = "dynamic_quantize.h", "ap_dynamic_quantize_layer"

RANGE_ELEMENT = Cycles(a9=1.8, a53=1.2, a72=0.55, a76=0.3)
QUANTIZE_ELEMENT = Cycles(a9=2.8, a53=1.8, a72=0.9, a76=0.45)
SUM_ELEMENT = Cycles(a9=0.5, a53=0.5, a72=0.15, a76=0.1)
RUN = Cycles(a9=70, a53=70, a72=35, a76=25)
BLOCK = Cycles(a9=90, a53=60, a72=25, a76=15)


def padded_depth(weights: QuantizedWeights, block: int) -> int:
    """The length of a row of the input, which is a whole number of steps and of the weights' blocks."""
    return round_up(weights.block, block or ROW_MULTIPLE) * len(weights.scales[0])


def dynamic_product(op: DynamicConv, core: Core) -> Product:
    weights, clamp = op.quantized_weights, epilogue_of(op, FLOAT32)
    assert weights and isinstance(clamp, Clamp)
    outputs, blocks, depth = len(weights.values), weights.scales.shape[1], padded_depth(weights, op.block)
    has_zero_points, length = weights.zero_points is not None, depth // blocks
    bounds = partial(epilogue_constants, op, FLOAT32)

    def values() -> Array:
        return padded_to(weights.values, depth, axis=1).reshape(outputs, blocks, length)

    if op.block:
        times_16 = core.dot_product and core.architecture == "aarch64" and not has_zero_points
        storage = Storage(4, has_zero_points, True, times_16) if weights.bits == 4 else None
        runs = Runs(((blocks, length // op.block * (op.block + BLOCK_TRAILER_BYTES)),), length)
        gemm = Gemm(Element.INT8, Element.INT8, runs, outputs, clamp, storage, op.block, has_fixed_layout=True)
        return Product(gemm, lambda: PanelContents(values(), op.bias, bounds, weights))

    def constants(channels: Array) -> Array:
        zero_points = (
            np.zeros(outputs, INT32) if weights.zero_points is None else weights.zero_points[:, 0].astype(INT32)
        )
        sums = weights.values.sum(1, INT32) - zero_points * weights.block
        tables = [sums, -zero_points][: 1 + has_zero_points], [weights.scales[:, 0], op.bias]
        # The epilogue skips any column that is only padding.
        columns = channels[:, : round_up(len(set(channels[0])), 4)].reshape(len(channels), -1, 4)
        return join_bytes([*(np.stack([table[columns] for table in pair], 2) for pair in tables), bounds(channels)])

    epilogue, storage = Dequantize(has_zero_points, clamp.bounds), Storage(4) if weights.bits == 4 else None
    gemm = Gemm(Element.INT8, _element_of(weights), Runs((), depth), outputs, epilogue, storage, has_fixed_layout=True)
    return Product(gemm, lambda: PanelContents(values(), np.zeros(outputs, INT32), constants))


@lru_cache(maxsize=8)
def _element_of(weights: QuantizedWeights) -> Element:
    """Finds how many of the weights' products with any bytes add up within int16."""
    magnitudes = np.abs(padded_to(weights.values, ROW_MULTIPLE, axis=1)).view(np.uint8)
    if magnitudes.reshape(-1, 4, 8).sum(1, np.uint16).max() * 128 < 2**15:
        return Element.REDUCED_RANGE_INT8
    places = np.flatnonzero(magnitudes == 128)
    return Element.NARROW_RANGE_INT8 if np.diff(places // 16).all() else Element.INT8


@once_per_node
def _product(node: Node, core: Core) -> Product:
    assert isinstance(node.op, DynamicConv)
    return dynamic_product(node.op, core)


def _product_candidates(site: CallSite) -> Iterator[Candidate]:
    return direct_candidates(site, _product(site.node, site.core))


def _tensor_range(op: TensorRange, site: CallSite) -> Call:
    fields = {"count": site.node.inputs[0].size, "parts": op.parts}
    return Call("ap_tensor_range", HEADER, "ap_tensor_range_layer", fields, op.parts)


def _tensor_range_cost(op: TensorRange, site: CallSite) -> Cost:
    return Cost(RANGE_ELEMENT.times(site.node.inputs[0].size, site.core) + RUN.times(op.parts, site.core))


def _common_fields(op: QuantizeRows | ops.FakeQuantize, node: Node) -> dict[str, Field]:
    return {
        "width": image_shape(node.shape)[1],
        "channels": image_shape(node.inputs[0].shape)[2],
        "block": op.block,
        "symmetric": op.symmetric,
        "range_parts": node.inputs[1].shape[0] if node.inputs[1:] else 0,
    }


def _quantize_rows(op: QuantizeRows, site: CallSite) -> Call:
    height, width, _ = image_shape(site.node.inputs[0].shape)
    fields: dict[str, Field] = {
        **_common_fields(op, site.node),
        "input_height": height,
        "input_width": width,
        "size": op.window.size,
        "strides": op.window.strides,
        "dilations": op.window.dilations,
        "pads": [before for before, _ in op.window.pads],
        "depth": op.depth,
        "needs_sum": op.needs_sum,
    }
    if op.given:
        fields |= {"scale": to_float32(op.given.scale), "zero_point": op.given.zero_point}
    name = "ap_quantize_blocks" if op.block else "ap_copy_rows" if op.given else "ap_quantize_rows"
    return Call(name, HEADER, LAYER, fields)


def _quantize_rows_cost(op: QuantizeRows, site: CallSite) -> Cost:
    node, core = site.node, site.core
    pixels = capacity(node.size) // node.shape[3]
    elements = [SUM_ELEMENT if op.given else QUANTIZE_ELEMENT, *[SUM_ELEMENT] * op.needs_sum]
    if op.block:
        return Cost(BLOCK.times(pixels * op.depth // op.block, core) + QUANTIZE_ELEMENT.times(pixels * op.depth, core))
    is_per_row = not (op.given or node.inputs[1:])
    cycles = sum(part.times(pixels * op.depth, core) for part in elements + [RANGE_ELEMENT] * is_per_row)
    return Cost(cycles + RUN.times(pixels * (op.window.size[0] + is_per_row), core))


def _fake_quantize(op: ops.FakeQuantize, site: CallSite) -> Call:
    return Call("ap_fake_quantize", HEADER, LAYER, _common_fields(op, site.node))


def _fake_quantize_cost(op: ops.FakeQuantize, site: CallSite) -> Cost:
    rows, width, _ = image_shape(site.node.shape)
    passes = [QUANTIZE_ELEMENT] * 2 + [RANGE_ELEMENT] * op.per_row
    return Cost(sum(part.times(site.node.size, site.core) for part in passes) + RUN.times(rows * width, site.core))


KERNELS = [
    Kernel(DynamicConv, _product_candidates, image=halo_access, honours_lengths=only_rows),
    row(TensorRange, _tensor_range, cost=_tensor_range_cost, honours_lengths=any_axis),
    row(
        QuantizeRows,
        _quantize_rows,
        cost=_quantize_rows_cost,
        image=lambda op, node: ImageAccess(op.window),
        honours_lengths=any_axis,
    ),
    row(
        ops.FakeQuantize,
        _fake_quantize,
        cost=_fake_quantize_cost,
        image=lambda op, node: ImageAccess(),
        honours_lengths=any_axis,
    ),
]
