"""The operators of ai.onnx.ml that scikit-learn's converter puts around a network or a linear model."""

import numpy as np

from ...ir import builder
from ...ir.graph import FLOAT32, INT32, INT64, Node, constant, require
from ..core.checks import REQUIRED
from ..core.values import Blocked, Obstacle, Results
from ..lowerings import indexing, movement
from ..lowerings.reductions import p_norm
from .call import OPERATORS, OnnxCall, to_compute_type


def _features(call: OnnxCall) -> Node:
    """These operators give float32, whatever they are given."""
    return builder.cast(to_compute_type(call.raw_input(0)), FLOAT32)


@OPERATORS.add("ai.onnx.ml.Scaler")
def scaler(call: OnnxCall) -> Node:
    return builder.mul(builder.sub(_features(call), call.attribute("offset", 0)), call.attribute("scale", 1))


@OPERATORS.add("ai.onnx.ml.Normalizer")
def normalizer(call: OnnxCall) -> Node:
    """A row whose norm is 0 stays as it is. As in ONNX Runtime, MAX is the largest value, not the largest magnitude."""
    x, kind = _features(call), call.enum_attribute("norm", "MAX", "L1", "L2")
    axes = [builder.axis_of(x, -1)]
    norm = builder.reduce("max", x, axes) if kind == "MAX" else p_norm(x, axes, 1 if kind == "L1" else 2)
    return builder.div(x, builder.where(builder.binary("equal", norm, 0), constant(1, FLOAT32), norm))


@OPERATORS.add("ai.onnx.ml.Binarizer")
def binarizer(call: OnnxCall) -> Node:
    x = call.input(0)
    return builder.cast(builder.binary("less", call.attribute("threshold"), builder.cast(x, FLOAT32)), x.dtype)


@OPERATORS.add("ai.onnx.ml.Imputer", note="of floats")
def imputer(call: OnnxCall) -> Node:
    x, missing = call.input(0), call.attribute("replaced_value_float")
    values = constant(call.attribute("imputed_value_floats", REQUIRED), FLOAT32)
    if np.isnan(missing):
        return builder.where(builder.binary("equal", x, x), x, values)
    return builder.where(builder.binary("equal", x, missing), values, x)


@OPERATORS.add("ai.onnx.ml.ArrayFeatureExtractor")
def array_feature_extractor(call: OnnxCall) -> Node:
    """A classifier looks up its labels with it. A vector counts as one row."""
    require(call.raw_input(0).dtype.kind != "O", "a plan cannot hold strings; ask for the scores with --output")
    x, indices = call.input(0), call.input(1)
    return builder.gather(movement.unsqueeze(x, range(2 - x.rank)), builder.reshape(indices, [indices.size]), -1)


def _linear(call: OnnxCall) -> Node:
    x, coefficients = _features(call), constant(call.attribute("coefficients", REQUIRED), FLOAT32)
    require(x.rank in (1, 2) and x.shape[-1], f"it takes rows of features, not {list(x.shape)}")
    weights, intercepts = builder.reshape(coefficients, (-1, x.shape[-1])), call.attribute("intercepts")
    rows = movement.unsqueeze(x, range(2 - x.rank))
    return builder.dense(rows, weights, constant(intercepts, FLOAT32) if intercepts else None)


@OPERATORS.add("ai.onnx.ml.LinearRegressor", note="without a post_transform")
def linear_regressor(call: OnnxCall) -> Node:
    call.enum_attribute("post_transform", "NONE")
    scores = _linear(call)
    require(scores.shape[1] == call.attribute("targets"), "its coefficients do not fit its input and its targets")
    return scores


@OPERATORS.add("ai.onnx.ml.LinearClassifier", note="labels that are integers; NONE, LOGISTIC or SOFTMAX")
def linear_classifier(call: OnnxCall) -> Results:
    scores, labels = _linear(call), call.attribute("classlabels_ints")
    classes = len(labels or call.attribute("classlabels_strings", []))
    require(scores.shape[1] == classes > 1, "it needs one row of coefficients for each class, as skl2onnx writes it")
    transform = call.enum_attribute("post_transform", "NONE", "LOGISTIC", "SOFTMAX")
    transformed = {"NONE": scores, "LOGISTIC": builder.unary("sigmoid", scores), "SOFTMAX": builder.softmax(scores)}
    if labels:
        return [builder.gather(constant(labels, INT64), indexing.arg_max(scores, 1, INT32)), transformed[transform]]
    reason = "its labels are strings, which a plan cannot hold; ask for the scores with --output"
    return [Blocked(Obstacle(call.operation.kind, call.operation.name, reason)), transformed[transform]]


@OPERATORS.add("ai.onnx.ml.ZipMap", note="gives its input, with a column for each class")
def zip_map(call: OnnxCall) -> Node:
    labels = call.attribute("classlabels_int64s") or call.attribute("classlabels_strings", [])
    shown = ", ".join(map(repr, labels[:10])) + "..." * (len(labels) > 10)
    call.notice(
        f"{''.join(call.operation.outputs[:1])!r} is an array, not a list of maps. Its columns are the classes {shown}."
    )
    return _features(call)
