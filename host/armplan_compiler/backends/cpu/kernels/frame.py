"""Converting a camera's frame."""

import math

import numpy as np

from ....adapters.convert_frame import ConvertFrame, YuvGains, as_line
from ....ir.frames import Plane
from ....ir.graph import INT32, UINT8, Array
from ....schedule.kernel import Call, CallSite, Cost, Field, ImageAccess
from .rows import row, to_float32
from .timing import Cycles

FUNCTIONS = {
    (1,): "ap_frame_luma",
    (3,): "ap_frame_packed",
    (1, 2): "ap_frame_semiplanar",
    (1, 1, 1): "ap_frame_planar",
}
"""By the number of components in each plane that is read."""

LANES, WINDOW_BYTES, OUTSIDE_WINDOW = 16, 32, 255
CACHE_LINE_BYTES = 64

GATHERED_WINDOW = Cycles(a9=12, a53=7, a72=4, a76=2)
"""For each of its components."""

SAMPLED_VECTOR = Cycles(a9=8, a53=7, a72=3, a76=2)
CONVERTED_VECTOR = Cycles(a9=18, a53=11, a72=7, a76=5)
STORED_BYTE = Cycles(a9=1, a53=0.7, a72=0.4, a76=0.3)
LOOKED_UP_BYTE = Cycles(a9=3, a53=1.5, a72=1.5, a76=0.6)


def _convert_frame(op: ConvertFrame, site: CallSite) -> Call:
    columns, weights = _vectors(op)
    (width, _), (left, top, right, bottom) = op.fit.size, op.fit.target
    fields: dict[str, Field] = {
        "planes": [_plane(plane, columns) for plane in op.planes],
        "vectors": len(columns),
        "pitch": _pitch(op),
        "weights": 0 if weights is None else weights,
        "rows": np.stack(op.rows, 1).astype(INT32),
        "is_yuv": op.frame.is_yuv,
        "is_gray": op.is_gray,
        "yuv": list(YuvGains.of(op.frame)),
        "width": width,
        "channels": len(op.values),
        **{"left": left, "top": top, "right": right, "bottom": bottom},
        "black": np.tile(op.values[:, 0], width),
        "sources": op.channel_sources,
        **_mapping(op.values),
    }
    function = FUNCTIONS[tuple(len(plane.components) for plane in op.planes)]
    variant = f"frame_{op.frame.format}"
    return Call(function, "frame.h", "ap_frame_layer", fields, variant=variant, also_needs=("lookup.h",))


def _pitch(op: ConvertFrame) -> int:
    """The kernel blends two vectors at a time."""
    left, _, right, _ = op.fit.target
    return math.ceil((right - left) / (2 * LANES)) * 2 * LANES


def _vectors(op: ConvertFrame) -> tuple[Array, Array | None]:
    """The frame's column for each lane of each vector and, if any two must be blended, the lanes' weights."""

    def split(values: Array, lanes: int) -> Array:
        return np.pad(values, (0, -len(values) % lanes), "edge").reshape(-1, lanes)

    taps = op.columns
    if not taps.share.any():
        return split(taps.before, LANES), None
    # A weight of 256 does not fit in a byte, but there both neighbours are the same pixel.
    before, after, share = (split(x, LANES // 2) for x in taps._replace(share=np.where(taps.share, taps.share, 128)))
    return np.hstack([before, after]), np.hstack([256 - share, share]).astype(UINT8)


def _plane(plane: Plane, columns: Array) -> Field:
    offsets, indices = _windows(plane, columns)
    place = {"start": plane.start, "row_bytes": plane.row_bytes, "row_shift": plane.row_shift}
    return {**place, "windows": offsets.shape[1], "offsets": offsets, "indices": indices}


def _windows(plane: Plane, columns: Array) -> tuple[Array, Array]:
    """Covers each vector's bytes from the left: the offsets [vectors, windows], and their components' indices."""
    wanted = np.stack([component.offsets(columns) for component in plane.components], 1)
    missing, offsets, indices = np.ones(wanted.shape, bool), [], []
    while missing.any():
        start = np.where(missing, wanted, wanted.max((1, 2), keepdims=True)).min((1, 2), keepdims=True)
        inside = missing & (wanted < start + WINDOW_BYTES)
        offsets.append(start.ravel())
        indices.append(np.where(inside, wanted - start, OUTSIDE_WINDOW))
        missing &= ~inside
    return np.stack(offsets, 1).astype(INT32), np.stack(indices, 1).astype(UINT8)


def _mapping(values: Array) -> dict[str, Field]:
    if values.dtype.kind == "f":
        line = as_line(values)
        assert line, "float values must lie on a straight line"
        gains, offsets = ([to_float32(x) for x in numbers] for numbers in line)
        return {"mapping": "AP_SCALE_FLOAT", "gains": gains, "offsets": offsets}
    addends = values.astype(UINT8) - np.arange(256, dtype=UINT8)
    if (addends == addends[:, :1]).all():
        return {"mapping": "AP_ADD_BYTE", "addends": addends[:, 0].tolist()}
    return {"mapping": "AP_LOOK_UP", "tables": np.ascontiguousarray(values)}


def _cost(op: ConvertFrame, site: CallSite) -> Cost:
    (columns, _), rows, core = _vectors(op), np.union1d(op.rows.before, op.rows.after), site.core
    tables = [_windows(plane, columns) for plane in op.planes]
    index_bytes = sum(indices.size for _, indices in tables)
    vectors = len(columns) * sum(len(plane.components) for plane in op.planes)
    row_cycles = GATHERED_WINDOW.times(index_bytes // LANES, core) + SAMPLED_VECTOR.times(vectors, core)
    row_cycles += CONVERTED_VECTOR.times(vectors * op.frame.is_yuv, core)
    looked_up = site.node.size * ("tables" in _mapping(op.values))
    cycles = len(rows) * row_cycles + STORED_BYTE.times(site.node.nbytes, core) + LOOKED_UP_BYTE.times(looked_up, core)
    bytes_read = sum(
        len(np.unique(plane.offsets(rows))) * int(np.ptp(offsets) + CACHE_LINE_BYTES)
        for plane, (offsets, _) in zip(op.planes, tables, strict=True)
    )
    scratch_bytes = _pitch(op) * (9 + len(op.values) * op.values.itemsize)
    return Cost(cycles, index_bytes, scratch_bytes, partial_reads={0: min(bytes_read, site.node.inputs[0].nbytes)})


KERNELS = [row(ConvertFrame, _convert_frame, cost=_cost, image=lambda op, node: ImageAccess(window=None))]
