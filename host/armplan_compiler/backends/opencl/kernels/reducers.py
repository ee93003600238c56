"""Defines the IDENTITY, COMBINE and RESULT macros with which pooling and reduction kernels accumulate."""

import math
from typing import TypeAlias

import numpy as np

from ....ir import ops
from ....ir.graph import INT32
from ..expressions import rescaled
from ..source import Source
from ..values import number, vector

Pool: TypeAlias = ops.MaxPool | ops.AveragePool | ops.IntAveragePool

FLOAT_REDUCERS = {
    "sum": ("add", 0),
    "prod": ("multiply", 1),
    "max": ("larger", -math.inf),
    "min": ("smaller", math.inf),
}


def define_reducer(source: Source, function: str, result: str = "total") -> None:
    """`result` may use the `total`, the output's `pixel`, and the number of `taps` that were inside the input."""
    dtype = source.head.dtype
    if dtype.kind == "f":
        combine, identity = FLOAT_REDUCERS[function]
    else:
        lowest, highest = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        reducers = {
            "sum": ("wrapping_add", 0),
            "prod": ("wrapping_mul", 1),
            "max": ("max", lowest),
            "min": ("min", highest),
        }
        combine, identity = reducers[function]
    source.define(COMBINE=combine, IDENTITY=vector(identity, dtype))
    source.define_with("RESULT", "at, total, pixel, taps", result)


def define_pooling(op: Pool, source: Source) -> None:
    if isinstance(op, ops.MaxPool):
        define_reducer(source, "max")
    elif isinstance(op, ops.AveragePool):
        define_reducer(source, "sum", f"total / {math.prod(op.window.size) if op.count_pads else 'max(taps, 1)'}")
    else:
        multipliers = op.rescale.multipliers.astype(INT32)
        multiplier = f"at->{source.constant('multipliers', multipliers)}[{'pixel' if multipliers.size > 1 else 0}]"
        define_reducer(source, "sum", rescaled(f"total - taps * {number(op.input_zero)}", multiplier, op.rescale))
