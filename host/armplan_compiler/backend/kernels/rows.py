"""What the families of the kernel table share."""

import math
from collections.abc import Callable, Collection
from typing import TypeVar

import numpy as np

from ...graph import DType, Node, Op, Shape
from ...ops.rounding import Rescale
from ..kernel import Call, Field, ImageAccess, Kernel, Site

OpT = TypeVar("OpT", bound=Op)


def row(
    op: type[OpT],
    lower: Callable[[OpT, Site], Call],
    *,
    dtypes: Collection[DType] | None = None,
    accepts: Callable[[OpT, Node], bool] = lambda op, node: True,
    image: Callable[[OpT, Node], ImageAccess] | None = None,
) -> Kernel:
    """A row for every core, whose functions are handed the operator. `dtypes` are those of the first input."""

    def op_of(node: Node) -> OpT:
        assert isinstance(node.op, op)
        return node.op

    return Kernel(
        op,
        lambda site: lower(op_of(site.node), site),
        lambda node, core: (dtypes is None or node.inputs[0].dtype in dtypes) and accepts(op_of(node), node),
        (lambda node: image(op_of(node), node)) if image else None,
    )


def suffix(dtype: DType) -> str:
    """How kernels' names spell a dtype: f32, i8, bool."""
    return "bool" if dtype.kind == "b" else f"{dtype.kind}{8 * dtype.itemsize}"


def around(shape: Shape, axis: int) -> tuple[int, int, int]:
    """The number of elements before an axis, along it, and after it."""
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def int_output(rescale: Rescale) -> dict[str, Field]:
    """An `ap_int_output`. Any shift from 31 on saturates every sum but 0."""
    return {"shift": min(rescale.shift, 31), "zero_point": rescale.zero_point, "low": rescale.low, "high": rescale.high}


def single(value: float) -> float:
    """Rounded to float32, overflowing to infinity as the reference does."""
    with np.errstate(over="ignore"):
        return float(np.float32(value))
