"""Gathers rows of an embedding table from the packed weights of the dense layer that is tied to it."""

from armplan_boards.cores import Core

from ....ir.graph import FLOAT32, INT64
from ....schedule.kernel import Call, CallSite, Cost, Field, Strides
from ..gemm_ops import DynamicConv, GatherWeights, SharedConv
from ..neon.widen_panel import load_bytes
from . import conv_portable
from .conv import products
from .dynamic_conv import dynamic_product
from .narrow_weights import narrow_storage
from .panels import pack_panels, weights_of
from .rows import any_axis, row
from .tiling import fixed_layout
from .timing import Cycles

ELEMENT = Cycles(a9=18, a53=16, a72=8, a76=5)


def _neon_layout(op: SharedConv, core: Core) -> dict[str, Field]:
    """The weights file stores equal arrays once, so packing them again here adds nothing to it."""
    product = (
        dynamic_product(op, core) if isinstance(op, DynamicConv) else next(products(op, FLOAT32, core, Strides(0, 0)))
    )
    tiling = fixed_layout(product.gemm, core)
    packed = pack_panels(tiling, product.contents())
    tile, blocks = packed[0].tile, packed[0].headers.shape[1]
    fields: dict[str, Field] = {
        "weights": weights_of(packed),
        "block": tile.depth // blocks,
        "k_group": tile.microkernel.k_group,
        "bits": tile.storage.bits if tile.storage else 8 * tile.microkernel.weight_element,
        "load_bytes": load_bytes(tile),
        "panel_rows": tile.channels,
        "panel_bytes": packed[0].panel_bytes,
        "full_panels": tiling.panels[0][0],
    }
    for member, panels in zip(("full", "narrow"), packed, strict=False):
        header_bytes = panels.headers.shape[2]
        fields[member] = {
            "channels": panels.tile.padded_channels,
            "start": panels.head.shape[1] + header_bytes,
            "block_bytes": header_bytes + panels.weights.shape[2],
        }
    return fields


def _portable_layout(op: SharedConv) -> dict[str, Field]:
    storage, lanes = narrow_storage(op), conv_portable.LANES
    weights = conv_portable.packed_weights(op, storage)
    return {
        "weights": weights,
        "block": op.weights.shape[3],
        "k_group": 1,
        "bits": storage.bits if storage else 32,
        "load_bytes": lanes,
        "panel_rows": lanes,
        "panel_bytes": weights[0].nbytes,
        "full_panels": len(weights),
        "full": {"channels": lanes},
    }


def _gather(op: GatherWeights, site: CallSite) -> Call:
    (indices,), (rows, _, _, depth) = site.node.inputs, op.layer.weights.shape
    fields = _portable_layout(op.layer) if site.core.architecture == "native" else _neon_layout(op.layer, site.core)
    fields |= {"rows": rows, "depth": depth, "offset": op.offset, "wide_indices": indices.dtype == INT64}
    return Call("ap_gather_weights", "gather_weights.h", "ap_gather_weights_layer", fields, indices.size)


def _cost(op: GatherWeights, site: CallSite) -> Cost:
    return Cost(ELEMENT.times(site.node.size, site.core))


KERNELS = [row(GatherWeights, _gather, cost=_cost, honours_lengths=any_axis)]
