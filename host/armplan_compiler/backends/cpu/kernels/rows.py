"""Helpers for writing rows of the kernel table."""

import math
from collections.abc import Callable, Collection, Sequence
from typing import TypeVar

import numpy as np

from ....ir.graph import DType, Node, Op, Shape
from ....ir.ops.rounding import Rescale
from ....ir.sizes import varies
from ....schedule.kernel import (
    Call,
    CallSite,
    Cost,
    Field,
    ImageAccess,
    InlineArray,
    Kernel,
    image_shape,
    one_candidate,
    rough_cost,
)
from ...strides import Axis

OpT = TypeVar("OpT", bound=Op)


def row(
    op: type[OpT],
    lower: Callable[[OpT, CallSite], Call],
    *,
    cost: Callable[[OpT, CallSite], Cost] = lambda op, site: rough_cost(site),
    dtypes: Collection[DType] | None = None,
    accepts: Callable[[OpT, Node], bool] = lambda op, node: True,
    image: Callable[[OpT, Node], ImageAccess] | None = None,
    honours_lengths: Callable[[Node], bool] = lambda node: False,
) -> Kernel:
    """Makes a table row that serves every core. Its callbacks get the operator; `dtypes` limits the first input."""

    def op_of(node: Node) -> OpT:
        assert isinstance(node.op, op)
        return node.op

    return Kernel(
        op,
        one_candidate(lambda site: lower(op_of(site.node), site), lambda site: cost(op_of(site.node), site)),
        lambda node, core: (dtypes is None or node.inputs[0].dtype in dtypes) and accepts(op_of(node), node),
        (lambda node: image(op_of(node), node)) if image else None,
        honours_lengths,
    )


def any_axis(node: Node) -> bool:
    """For a kernel that takes every size as a field of its layer."""
    return True


def only_rows(node: Node) -> bool:
    """For an image kernel whose code or tables depend on the width and the channels, but not on the height."""
    return not any(varies(*image_shape(x.shape)[1:]) for x in (node, *node.inputs))


def suffix(dtype: DType) -> str:
    """Returns the dtype as it appears in kernel names, such as f32, i8 or bool."""
    return "bool" if dtype.kind == "b" else f"{dtype.kind}{8 * dtype.itemsize}"


def split_at_axis(shape: Shape, axis: int) -> tuple[int, int, int]:
    """The number of elements before an axis, along it, and after it."""
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def places(axes: Sequence[Axis], operand: int) -> dict[str, Field]:
    """Returns the fields of an `ap_places`, which lists the sizes and one operand's strides for a nest of loops."""
    table = [number for axis in reversed(axes) for number in (axis.size, axis.strides[operand])] or [1, 0]
    count = math.prod(axis.size for axis in axes)
    return {"count": count, "rank": len(table) // 2, "axes": InlineArray("int32_t", table)}


def int_output(rescale: Rescale) -> dict[str, Field]:
    """Returns the fields of an `ap_int_output`. Any shift of 31 or more saturates every sum but 0."""
    return {"shift": min(rescale.shift, 31), "zero_point": rescale.zero_point, "low": rescale.low, "high": rescale.high}


def to_float32(value: float) -> float:
    """Rounds to float32, overflowing to infinity as the reference does."""
    with np.errstate(over="ignore"):
        return float(np.float32(value))
