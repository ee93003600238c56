"""MediaPipe's attention operators, in their second version: crop around landmarks, and map results back.

They pass each other a 4x4 matrix, of which only the affine map from (x, y) in the crop to (x, y) in the image is used.
"""

import functools
import itertools

import numpy as np

from ... import limits
from ...ir import builder
from ...ir.graph import FLOAT32, INT32, INT64, Node, constant, require
from ..core.checks import with_rank
from ..lowerings import movement
from .call import OPERATORS, TfliteCall

NOTE = "MediaPipe, version 2"


@OPERATORS.add("Landmarks2TransformMatrix", note=NOTE)
def landmarks_2_transform_matrix(call: TfliteCall) -> Node:
    """The crop is rotated so that two landmarks lie at a given angle, and it covers a subset of the landmarks."""
    subset = call.custom_option("subset_idxs", list[int], None)
    require(subset is not None, "only its second version is supported")
    points = builder.narrow(builder.reshape(call.dequantized(0), (-1, 3)), 1, 0, 2)
    ends = (call.custom_option(f"{side}_rotation_idx", int) for side in ("left", "right"))
    left, right = (builder.gather(points, constant(index)) for index in ends)
    run, rise = movement.unstack(builder.sub(right, left), 0)
    angle = builder.sub(builder.binary("atan2", rise, run), call.custom_option("target_rotation_radians", float, 0))
    rotation = builder.add(
        builder.mul(builder.unary("cos", angle), np.eye(2)), builder.mul(builder.unary("sin", angle), [[0, -1], [1, 0]])
    )
    upright = builder.matmul(builder.gather(points, constant(subset, INT64)), rotation)
    low, high = (builder.reduce(bound, upright, [0], keep_axes=False) for bound in ("min", "max"))
    extent = builder.mul(builder.sub(high, low), [call.custom_option(f"scale_{axis}", float) for axis in "xy"])
    corner = builder.matmul(rotation, builder.mul(builder.sub(builder.add(low, high), extent), 0.5))
    crop_size = [call.custom_option(f"output_{side}", float) for side in ("width", "height")]
    linear = builder.mul(rotation, builder.div(extent, crop_size))
    top = builder.concat([builder.pad(linear, [(0, 0), (0, 1)]), builder.reshape(corner, (2, 1))], 1)
    return builder.reshape(builder.concat([top, constant(np.eye(4)[2:], FLOAT32)], 0), (1, 4, 4))


def _affine_transform(points: Node, matrix: Node) -> Node:
    linear, _, shift = movement.split(builder.narrow(builder.reshape(matrix, (4, 4)), 0, 0, 2), 1, [2, 1, 1])
    return builder.add(builder.matmul(points, builder.transpose(linear, (1, 0))), builder.reshape(shift, [2]))


@OPERATORS.add("TransformLandmarks", note=NOTE)
def transform_landmarks(call: TfliteCall) -> Node:
    require(call.input(0).rank == 3, "only its second version is supported")
    points, depths = movement.split(call.dequantized(0), -1, [2, -1])
    return builder.concat([_affine_transform(points, call.dequantized(1)), depths], -1)


@OPERATORS.add("TransformTensorBilinear", note=NOTE)
def transform_tensor_bilinear(call: TfliteCall) -> Node:
    """Pixel centres map to pixel centres. Coordinates outside the image give zero."""
    image = movement.squeeze(with_rank(call.dequantized(0), 4), [0])
    size = [call.custom_option(f"output_{side}", int, None) for side in ("height", "width")]
    require(None not in size, "only its second version is supported")
    height, width, channels = image.shape
    limits.require_tensor(size, itemsize=16)
    rows, columns = np.indices(size)
    coordinates = builder.sub(
        _affine_transform(constant(np.stack([columns, rows], -1) + 0.5, FLOAT32), call.dequantized(1)), 0.5
    )
    last = [width - 1, height - 1]
    clamped = builder.binary("min", builder.clip(coordinates, 0), last)
    terms = []
    for offset in itertools.product((0, 1), repeat=2):
        corner = builder.add(builder.unary("floor", clamped), offset)
        weight = builder.reduce("prod", builder.sub(1, builder.unary("abs", builder.sub(corner, clamped))), [-1])
        pixel = builder.mul(builder.cast(builder.binary("min", corner, last), INT32), [1, width])
        index = builder.reduce("sum", pixel, [-1], keep_axes=False)
        terms.append(builder.mul(builder.gather(builder.reshape(image, (-1, channels)), index), weight))
    inside = builder.reduce("min", builder.binary("equal", coordinates, clamped), [-1])
    return movement.unsqueeze(builder.where(inside, functools.reduce(builder.add, terms), constant(0, FLOAT32)), [0])
