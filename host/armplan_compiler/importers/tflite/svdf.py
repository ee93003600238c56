"""SVDF: a dense layer whose recent results are filtered over time. It runs in float, but keeps its state as stored."""

from ...ir import builder
from ...ir.graph import Node, require
from ..core.checks import positive, with_rank
from ..lowerings import normalization
from .call import OPERATORS, TfliteCall, activate

FEATURE_WEIGHTS, TIME_WEIGHTS, BIAS, STATE = 1, 2, 3, 4


@OPERATORS.add("SVDF")
def svdf(call: TfliteCall) -> Node:
    options, x, time_weights = call.options("SVDF"), call.dequantized(0), call.weights(TIME_WEIGHTS)
    (batch, _), (filters, memory) = with_rank(x, 2).shape, with_rank(time_weights, 2).shape
    units, rest = divmod(filters, positive(options.Rank(), "rank"))
    require(units and memory and not rest, f"its time weights {[filters, memory]} do not fit rank {options.Rank()}")
    features = call.stored_like(STATE, builder.dense(x, call.weights(FEATURE_WEIGHTS)))
    older = builder.narrow(builder.reshape(call.input(STATE), (batch, filters, memory)), 2, 1, None)
    history = builder.concat([older, builder.reshape(features, (batch, filters, 1))], 2)
    call.update(STATE, history)
    products = builder.reshape(builder.mul(call.real_values(STATE, history), time_weights), (batch, units, -1))
    bias = call.bias(BIAS, data=STATE, weights=TIME_WEIGHTS)
    y = normalization.affine(builder.reduce("sum", products, [2], keep_axes=False), None, bias)
    # LiteRT's integer kernel leaves the activation to the range of its output.
    return activate(y, options) if call.input(0).dtype.kind == "f" else y
