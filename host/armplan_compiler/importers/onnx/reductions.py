"""Operators that combine elements along axes."""

import math

from ...ir import builder
from ...ir.graph import FLOAT32, INT32, INT64, Node, constant
from ...ir.sizes import least, maximum, varies
from ..lowerings import activations, indexing, reductions
from ..lowerings.movement import squeeze
from .call import OPERATORS, OnnxCall

KINDS = ("Sum", "Mean", "Prod", "Max", "Min", "L1", "L2", "SumSquare", "LogSum", "LogSumExp")


def _reduced(kind: str, x: Node, axes: list[int]) -> Node:
    if kind in ("Sum", "Prod", "Max", "Min"):
        return reductions.reduce_any_size(kind.lower(), x, axes)
    if kind in ("L1", "SumSquare"):
        return _reduced("Sum", builder.unary("abs", x) if kind == "L1" else builder.mul(x, x), axes)
    if kind == "Mean":
        count = math.prod(x.shape[axis] for axis in axes)
        if x.dtype.kind == "f" and x.size and least(count):
            return builder.reduce("mean", x, axes)
        total = _reduced("Sum", x if x.dtype.kind == "f" else builder.cast(x, INT64), axes)
        # In a run where the length is 0, ONNX Runtime gives 0.
        return builder.cast(builder.div(total, maximum(count, 1) if varies(count) else count), x.dtype)
    real = builder.cast(x, FLOAT32)
    if kind == "L2":
        return builder.cast(builder.unary("sqrt", _reduced("SumSquare", real, axes)), x.dtype)
    if kind == "LogSumExp" and x.size:
        return builder.cast(activations.log_sum_exp(real, axes), x.dtype)
    return builder.cast(builder.unary("log", _reduced("Sum", real, axes)), x.dtype)


@OPERATORS.add(*(f"Reduce{kind}" for kind in KINDS))
def reduce(call: OnnxCall) -> Node:
    x = call.input(0)
    listed = call.input_or_attribute(1, "axes") or ([] if call.attribute("noop_with_empty_axes") else range(x.rank))
    axes = sorted({builder.axis_of(x, axis) for axis in listed})
    result = _reduced(call.kind.removeprefix("Reduce"), x, axes)
    return result if call.attribute("keepdims") else squeeze(result, axes)


@OPERATORS.add("CumSum")
def cumulative_sum(call: OnnxCall) -> Node:
    exclusive, backwards = bool(call.attribute("exclusive")), bool(call.attribute("reverse"))
    return indexing.cumulative_sum(call.input(0), call.integer(1, "axis"), exclusive, backwards)


@OPERATORS.add("CumProd")
def cumulative_product(call: OnnxCall) -> Node:
    exclusive, backwards = bool(call.attribute("exclusive")), bool(call.attribute("reverse"))
    return reductions.cumulative_product(call.input(0), call.integer(1, "axis"), exclusive, backwards)


@OPERATORS.add("Softmax", "LogSoftmax", "Hardmax")
def softmax(call: OnnxCall) -> Node:
    """Before opset 13, the axes from `axis` on are flattened into one."""
    x = call.input(0)
    if not x.size:
        return x
    axis = builder.axis_of(x, call.attribute("axis"))
    joined = call.opset < 13 and math.prod(x.shape[axis + 1 :]) != 1
    rows = builder.reshape(x, (*x.shape[:axis], -1)) if joined else x
    function = {"Softmax": builder.softmax, "LogSoftmax": activations.log_softmax, "Hardmax": _hardmax}[call.kind]
    return builder.reshape(function(rows, axis), x.shape)


def _hardmax(x: Node, axis: int = -1) -> Node:
    best = indexing.arg_max(x, axis, INT32)
    return indexing.one_hot(best, x.shape[axis], constant(1, x.dtype), constant(0, x.dtype), axis)
