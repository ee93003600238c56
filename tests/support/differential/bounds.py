"""Runs one ONNX operator in ONNX Runtime, and bounds how far a right answer may lie from each element.

This is a running error analysis of the model as written. It uses nothing from the compiler. A bound of 0 asks for the
same value, NaN and infinity included. A bound is infinite only where rounding decides the result, where float32
overflows on the way, or where ONNX leaves the result undefined.
"""

from dataclasses import dataclass, replace
from functools import cache
from itertools import product

import numpy as np
import onnxruntime
from onnx import helper

OPSET = 21
ROUNDING = 2.0**-20
"""Eight units in the last place of float32, shared between ONNX Runtime and the plan."""

FLUSHED = 2.0**-125
"""NEON on ARMv7 takes subnormal numbers for 0."""

LARGEST = float(np.finfo(np.float32).max)

MOVABLE_SHIFT, MOVABLE_RATIO = 256, 1024
"""docs/architecture.md lets a rewrite move an added constant of this size, past one that is this much smaller."""

WINOGRAD_CHANNELS = 12
"""With fewer input channels, the transforms cost more than they save."""


@dataclass(frozen=True, eq=False)
class Bounded:
    value: np.ndarray
    error: np.ndarray
    shift: np.ndarray
    """The size of the constants that were added in the run of scales and shifts that made this value."""

    is_constant: bool = False
    terms: int = 0
    """How many products a layer with weights summed, where only scales and shifts have followed."""

    @property
    def size(self):
        """The magnitudes, with 0 for NaN and infinity."""
        return np.abs(_finite_part(self.value))


def exact(value, is_constant=True):
    value = np.asarray(value)
    return Bounded(value, _flushed(value), np.zeros(value.shape), is_constant)


def evaluate(kind, *operands, **attributes):
    """An operand may be a plain number, which is a float32 constant, or None for an optional one that is left out."""
    operands = [x if x is None or isinstance(x, Bounded) else exact(np.float32(x)) for x in operands]
    call = Call(kind, operands, attributes)
    with np.errstate(all="ignore"):
        value = call.run(*(x and x.value for x in operands))
        bound = RULES[kind](call, value) if value.size else 0
        error, shift = bound if isinstance(bound, tuple) else (bound, 0)
        error = np.where(np.isnan(error), np.inf, error) + _flushed(value)
    is_constant = all(x is None or x.is_constant for x in operands)
    return Bounded(value, *(np.broadcast_to(part, value.shape) for part in (error, shift)), is_constant, call.terms)


@dataclass
class Call:
    kind: str
    operands: list
    attributes: dict

    @property
    def terms(self):
        if self.kind in ("Conv", "ConvTranspose"):
            return self.operands[1].value[0].size if self.kind == "Conv" else self.operands[1].value[:, 0].size
        if self.kind in ("MatMul", "Gemm"):
            return self.operands[0].value.shape[-1]
        keeps_terms = self.kind in ("Add", "Sub", "Mul", "Div", "BatchNormalization")
        return max(x.terms for x in self.operands) if keeps_terms else 0

    def bias_error(self, size):
        """A sum that starts from its bias rounds at that size once for each term, and the errors add at random."""
        return ROUNDING * size * np.sqrt(self.terms) / 8

    def run(self, *arrays):
        """The operator on other data. The operands that are not given keep their values."""
        arrays = [*arrays, *(x and x.value for x in self.operands[len(arrays) :])]
        feed = {f"x{index}": np.asarray(array, order="C") for index, array in enumerate(arrays) if array is not None}
        types = tuple(None if array is None else array.dtype for array in arrays)
        attributes = tuple((name, tuple(x) if isinstance(x, list) else x) for name, x in self.attributes.items())
        return _single_operator(self.kind, types, attributes).run(None, feed)[0]

    def run_on_floats(self, *arrays):
        return self.run(*(None if x is None else np.asarray(x, np.float32) for x in arrays)).astype(float)


def model_of(nodes, inputs, outputs, initializers=()):
    graph = helper.make_graph(nodes, "random", inputs, outputs, initializers)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", OPSET)])


def session_of(model):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads, options.enable_cpu_mem_arena = 4, 1, False
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


@cache
def _single_operator(kind, types, attributes):
    names = ["" if dtype is None else f"x{index}" for index, dtype in enumerate(types)]
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), None)
        for name, dtype in zip(names, types, strict=True)
        if name
    ]
    node = helper.make_node(kind, names, ["y"], **dict(attributes))
    return session_of(model_of([node], inputs, [helper.make_empty_tensor_value_info("y")]))


def _finite_part(value):
    return np.nan_to_num(value.astype(float), posinf=0, neginf=0)


def _flushed(value):
    size = np.abs(value.astype(float))
    return np.where((size > 0) & (size < FLUSHED), FLUSHED, 0)


def _unknown(where):
    return np.where(where, np.inf, 0)


def _distance(a, b):
    """NaN is at no distance from NaN, nor an infinity from itself."""
    same = (a == b) | (np.isnan(a) & np.isnan(b))
    return np.where(same, 0, np.nan_to_num(np.abs(a.astype(float) - b.astype(float)), nan=np.inf, posinf=np.inf))


def _ends(x):
    """The least and the greatest value that an operand may have."""
    if not x.error.any() or x.value.dtype.kind != "f":
        return [x.value]
    largest, movable = np.finfo(x.value.dtype).max, (x.error > 0) & np.isfinite(x.value)
    ends = [np.nextafter((x.value + side * x.error).astype(x.value.dtype), side * np.inf) for side in (-1, 1)]
    return [np.where(movable, np.clip(end, -largest, largest), x.value).astype(x.value.dtype) for end in ends]


RULES = {}


def rule(kinds):
    """Registers a function that gives the error of these operators' result, or its error and its shift."""

    def register(function):
        RULES.update(dict.fromkeys(kinds.split(), function))
        return function

    return register


@rule("Concat DepthToSpace Expand Flatten Gather GatherElements Identity Pad Reshape Slice SpaceToDepth Squeeze")
@rule("Compress Tile Transpose Trilu Unsqueeze")
def _movement(call, value):
    """Errors move as the elements do."""

    def moved(field):
        parts = [getattr(x, field).astype(np.float32) if x and x.value.dtype == value.dtype else x and x.value
                 for x in call.operands]  # fmt: skip
        return call.run(*parts).astype(float) if any(x and getattr(x, field).any() for x in call.operands) else 0

    return moved("error"), moved("shift")


@rule("Abs And Ceil Clip Floor Greater GreaterOrEqual Less LessOrEqual Max Min Neg Not Or Relu Round Sign Xor")
@rule("IsInf IsNaN")
def _exact_elementwise(call, value):
    """The furthest that the result moves with its operands at the ends of their ranges."""
    operands = [x for x in call.operands if x]
    error = _unknown(sum(np.isinf(x.error) if x.value.dtype.kind == "f" else x.error for x in operands) > 0)
    if any(x.error.any() for x in operands):
        for corner in product(*(_ends(x) if x else [None] for x in call.operands)):
            error = np.maximum(error, _distance(call.run(*corner), value))
    return error if value.dtype.kind == "f" else _unknown(error > 0)


@rule("NonZero Range Shape Size")
def _indices(call, value):
    """A step may use NonZero and Range only on exact operands, since no bound could say how a shape differs."""
    assert call.kind in ("Shape", "Size") or not any(x.error.any() for x in call.operands)
    return 0


@rule("Equal")
def _equal(call, value):
    a, b = call.operands
    reach = a.error + b.error
    return _unknown((reach > 0) & (_distance(a.value, b.value) <= reach))


@rule("Where")
def _where(call, value):
    condition, chosen, otherwise = call.operands
    return np.where(condition.value, chosen.error, otherwise.error) + _unknown(condition.error > 0)


@rule("Cast")
def _cast(call, value):
    (x,) = call.operands
    error = _exact_elementwise(call, value)
    if x.value.dtype.kind == "f" and value.dtype.kind in "iu":
        limits = np.iinfo(value.dtype)
        return error + _unknown(~((x.value >= limits.min) & (x.value < limits.max)))
    return error + _unknown((x.error > 0) & (x.size <= x.error) & (value.dtype.kind == "b"))


@rule("Atan Exp LeakyRelu Log PRelu Softsign Sqrt")
def _rounded_elementwise(call, value, floor=0):
    """`floor` is the magnitude whose rounding remains where the result is near 0."""
    error = _exact_elementwise(call, value)
    return error + np.where(np.isfinite(value), ROUNDING * (np.abs(_finite_part(value)) + floor) + FLUSHED, 0)


@rule("Celu Elu Erf HardSigmoid Selu Sigmoid Softplus Tanh")
def _saturating(call, value):
    """ONNX Runtime's approximations of these have an absolute error."""
    return _rounded_elementwise(call, value, floor=1)


@rule("Cos Sin")
def _periodic(call, value):
    return _rounded_elementwise(call, value, floor=1) + call.operands[0].error


@rule("Gelu HardSwish Mish")
def _gated(call, value):
    """Each is x times a gate that has an absolute error. At minus infinity that is 0 times infinity."""
    (x,) = call.operands
    overflows = x.size > LARGEST / 8
    return _rounded_elementwise(call, value, floor=x.size) + x.error + _unknown(overflows | np.isneginf(x.value))


@rule("Pow Reciprocal")
def _power(call, value):
    x = call.operands[0]
    has_pole = call.kind == "Reciprocal" or (call.operands[1].value < 0).any()
    overflows = np.isfinite(x.value) & np.isinf(value)
    return _rounded_elementwise(call, value) + _unknown(overflows | (has_pole & (x.size <= x.error)))


@rule("Mod")
def _modulo(call, value):
    return _unknown(sum(x.error for x in call.operands) > 0)


@rule("Add Div Mul Sub")
def _arithmetic(call, value):
    """A result that needs no rounding gets none, so masks of 0 and 1 stay exact however they are scaled.

    Nor does the addition of a constant that is too large to move, since IEEE 754 then fixes every bit.
    """
    a, b = call.operands
    error = _exact_elementwise(call, value)
    if value.dtype.kind != "f":
        return error
    function = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide}[call.kind]
    unrounded = function(a.value.astype(float), b.value.astype(float))
    rounds = (unrounded != value) | (a.error + b.error > 0)
    if call.kind in ("Add", "Sub"):
        smaller = np.minimum(a.size, b.size)
        rounds = rounds | ((smaller > 0) & (smaller < 2.0**-28 * np.abs(value)))  # Even float64 drops such a term.
        for x in call.operands:
            rounds = rounds & ~(x.is_constant & (x.error == 0) & (x.size > MOVABLE_SHIFT))
    error = error + np.where(rounds & np.isfinite(value), ROUNDING * np.abs(unrounded) + FLUSHED, 0)
    error = error + _unknown(np.isfinite(unrounded) & np.isinf(value))
    if call.kind == "Div":  # The sign of a computed zero is not kept.
        error = error + _unknown((b.size <= b.error) & np.isfinite(b.value) & (a.value != 0) & (not b.is_constant))
    if a.is_constant == b.is_constant or (call.kind == "Div" and a.is_constant):
        return error
    x, constant = (b, a) if a.is_constant else (a, b)
    if call.kind in ("Add", "Sub"):
        moved, shift = np.where(x.shift <= MOVABLE_RATIO * constant.size, x.shift, 0), x.shift + constant.size
        error = error + np.where(np.isfinite(value), call.bias_error(_if_movable(constant.size)), 0)
    else:
        shift = np.nan_to_num(function(x.shift, constant.size), posinf=LARGEST)
        moved = shift if call.kind == "Mul" else 0
    return error + np.where(np.isfinite(value), ROUNDING * _if_movable(moved), 0), shift


def _if_movable(shift):
    return np.where(shift <= MOVABLE_SHIFT, shift, 0)


@rule("AveragePool CumSum GlobalAveragePool ReduceMean ReduceSum")
def _sum(call, value):
    x = call.operands[0]
    error = call.run_on_floats(_finite_part(x.error) + ROUNDING * x.size + FLUSHED)
    is_open = call.run_on_floats(np.isinf(x.error) | (x.size > LARGEST / 1024)) > 0
    return np.where(np.isfinite(value), error + FLUSHED, 0) + _unknown(is_open)


@rule("Resize")
def _resize(call, value):
    """ONNX does not say whether a neighbour with a weight of 0 takes part, nor how exact the weights are."""
    x = call.operands[0]
    if call.attributes["mode"] == "nearest":
        return call.run_on_floats(x.error)
    nearby = (x.error + 4 * ROUNDING * np.abs(x.value.astype(float))).max((2, 3), keepdims=True)
    return nearby + FLUSHED


@rule("Conv ConvTranspose Einsum MatMul")
def _product(call, value):
    """Sums of products, in any order, with an optional bias."""
    a, b, *bias = call.operands
    if call.kind == "Conv" and b.value.shape[2:] == (3, 3) and b.value.shape[1] >= WINOGRAD_CHANNELS:
        a = _mixed_by_winograd(a)

    def combined(left, right, addend=0):
        return call.run_on_floats(left, right, *(np.broadcast_to(addend, x.value.shape) for x in bias))

    a_error, b_error = _finite_part(a.error), _finite_part(b.error)
    rounded = a_error + ROUNDING * (a.size + _if_movable(a.shift)) + FLUSHED
    addend = sum(x.error + ROUNDING * x.size + call.bias_error(x.size) for x in bias)
    error = combined(rounded, b.size + b_error, addend) + combined(a.size, b_error + FLUSHED) + 64 * FLUSHED
    is_open = combined(a.size, b.size) > LARGEST / 2
    for x, y, order in (a, b, 1), (b, a, -1):
        has_open_sign = (y.error > 0) & (y.size <= y.error)
        for pair in (np.isinf(x.error), np.ones(y.value.shape)), (np.isinf(x.value), has_open_sign):
            if pair[0].any():
                is_open = is_open | (combined(*pair[::order]) > 0)
    return np.where(np.isfinite(value), error, 0) + _unknown(is_open)


def _mixed_by_winograd(x):
    """Winograd's algorithm rounds at the size of a patch's largest pixel, and spreads a NaN or infinity over it."""
    largest = np.abs(x.value.astype(float)).max((2, 3), keepdims=True)
    return replace(x, error=x.error + np.nan_to_num(2 * ROUNDING * largest, nan=np.inf, posinf=np.inf))


@rule("GlobalMaxPool MaxPool ReduceMax ReduceMin")
def _extreme(call, value):
    """ONNX Runtime's result for NaN depends on its place, and its pools give the lowest float for minus infinity."""
    x = call.operands[0]
    largest = replace(call, kind=call.kind.replace("Min", "Max"))
    is_open = largest.run_on_floats(np.isnan(x.value) | np.isinf(x.error)) > 0
    error = np.max([_distance(call.run(end), value) for end in _ends(x)], 0)
    return error + _unknown(is_open | ((value <= -LARGEST) & ("Pool" in call.kind)))


@rule("ArgMax ArgMin")
def _arg_max(call, value):
    (x,), axis = call.operands, call.attributes["axis"]
    keys = x.value.astype(float) * (1 if call.kind == "ArgMax" else -1)
    best = keys.argmax(axis, keepdims=True)
    reach = x.error + np.take_along_axis(x.error, best, axis)
    rivals = (reach > 0) & ~(np.take_along_axis(keys, best, axis) - keys > reach)
    np.put_along_axis(rivals, best, False, axis)
    return _unknown((rivals | np.isnan(keys)).any(axis).reshape(value.shape))


@rule("LogSoftmax Softmax")
def _softmax(call, value):
    """Each share is greatest with its own element at its highest and the others at their lowest."""
    (x,), axis = call.operands, call.attributes["axis"]
    below = x.value.astype(float) - x.value.max(axis, keepdims=True)
    reach = x.error + 2 * ROUNDING * (1 + np.abs(_finite_part(below)))
    logs = [below + side * reach - np.logaddexp.reduce(below - side * reach, axis, keepdims=True) for side in (-1, 1)]
    error = np.max([_distance(np.exp(np.minimum(log, 0)) if call.kind == "Softmax" else log, value) for log in logs], 0)
    floor = np.where(np.isfinite(value), 2 * FLUSHED, 0)
    undefined = np.isinf(x.error) | np.isnan(below)
    return error + floor + _unknown(undefined.any(axis, keepdims=True))


@rule("QuantizeLinear")
def _quantize(call, value):
    """An integer operator may land one step from its float form. ONNX does not say what NaN becomes."""
    x, scale, _ = call.operands
    return 1 + np.ceil(x.error / scale.value - 0.01) + _unknown(np.isnan(x.value))


@rule("DequantizeLinear")
def _dequantize(call, value):
    x, scale, *_ = call.operands
    return x.error * scale.value.max() + np.where(x.error > 0, ROUNDING * np.abs(value), 0)


def formula(kinds):
    """Registers an operator whose error is that of its formula in ONNX's specification."""

    def register(function):
        def bound(call, value):
            result = function(*call.operands, **call.attributes)
            error, reached = result.error.reshape(value.shape), result.value.reshape(value.shape)
            return error + _distance(reached, value), result.shift.reshape(value.shape)

        rule(kinds)(bound)
        return function

    return register


def _integers(*values):
    return exact(np.array(values, np.int64))


def _per_channel(parameter, x):
    return evaluate("Reshape", parameter, _integers(-1, *[1] * (x.value.ndim - 2)))


def _standardized(x, axes, epsilon):
    centred = evaluate("Sub", x, evaluate("ReduceMean", x, _integers(*axes)))
    variance = evaluate("ReduceMean", evaluate("Mul", centred, centred), _integers(*axes))
    return evaluate("Div", centred, evaluate("Sqrt", evaluate("Add", variance, epsilon)))


@formula("Gemm")
def _gemm(a, b, c, alpha, beta, transB):
    result = evaluate("MatMul", a, evaluate("Transpose", b) if transB else b)
    return evaluate("Add", evaluate("Mul", result, alpha), evaluate("Mul", c, beta))


@formula("BatchNormalization")
def _batch_norm(x, scale, shift, mean, variance, epsilon):
    """Runtimes multiply first, and so round at the size of x and not of x - mean."""
    factor = evaluate("Div", scale, evaluate("Sqrt", evaluate("Add", variance, epsilon)))
    offset = evaluate("Sub", shift, evaluate("Mul", mean, factor))
    return evaluate("Add", evaluate("Mul", x, _per_channel(factor, x)), _per_channel(offset, x))


@formula("LayerNormalization")
def _layer_norm(x, scale, shift, epsilon):
    return evaluate("Add", evaluate("Mul", _standardized(x, [-1], epsilon), scale), shift)


@formula("InstanceNormalization")
def _instance_norm(x, scale, shift, epsilon):
    result = _standardized(x, range(2, x.value.ndim), epsilon)
    return evaluate("Add", evaluate("Mul", result, _per_channel(scale, x)), _per_channel(shift, x))


@formula("GroupNormalization")
def _group_norm(x, scale, shift, epsilon, num_groups):
    groups = _standardized(evaluate("Reshape", x, _integers(len(x.value), num_groups, -1)), [-1], epsilon)
    result = evaluate("Reshape", groups, _integers(*x.value.shape))
    return evaluate("Add", evaluate("Mul", result, _per_channel(scale, x)), _per_channel(shift, x))


@formula("ReduceLogSumExp")
def _log_sum_exp(x, axes, keepdims):
    largest = evaluate("ReduceMax", x, axes)
    total = evaluate("ReduceSum", evaluate("Exp", evaluate("Sub", x, largest)), axes)
    return evaluate("Add", evaluate("Log", total), largest)


@formula("ReduceL1")
def _l1_norm(x, axes, keepdims):
    return evaluate("ReduceSum", evaluate("Abs", x), axes, keepdims=keepdims)


@formula("ReduceSumSquare")
def _sum_of_squares(x, axes, keepdims):
    return evaluate("ReduceSum", evaluate("Mul", x, x), axes, keepdims=keepdims)


@formula("ReduceL2")
def _l2_norm(x, axes, keepdims):
    return evaluate("Sqrt", _sum_of_squares(x, axes, keepdims))
