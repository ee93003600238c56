"""The steps by which a random graph grows. Each takes the graph so far, `g`, and the node `x` to build on.

A step that does not fit its operand raises ModelError, and another is drawn.
"""

import math
from dataclasses import replace

import numpy as np

from armplan_compiler.importers.lowerings.quantization import dequantized_constant
from armplan_compiler.ir import builder, ops
from armplan_compiler.ir.graph import BOOL, FLOAT32, INT8, INT32, INT64, UINT8, Quantization, apply, constant, require
from armplan_compiler.ir.ops.elementwise import BINARY, COMPARISONS, INTEGER_UNARY, UNARY
from armplan_compiler.ir.ops.reduction import REDUCTIONS
from armplan_compiler.ir.ops.rounding import Rescale
from support import convolutions
from support.passes import POINTWISE, SAME_3X3, TO_FIRST, TO_LAST, VALID_3X3

RARE_DTYPES = ["int16", "uint16", "uint32", "float16", "float64"]


def _window(g, x):
    require(x.rank == 4, "not an image")
    if g.chance(0.6):
        return g.pick([POINTWISE, POINTWISE, SAME_3X3, SAME_3X3, SAME_3X3, VALID_3X3, convolutions.window(3, 2)])
    size, strides, dilations = ((g.pick(sizes), g.pick(sizes)) for sizes in ([1, 2, 3, 5], [1, 1, 2, 3], [1, 1, 2]))
    return ops.Window(size, strides, dilations, tuple((g.pick(range(4)), g.pick(range(4))) for _ in range(2)))


def _filter(g, x):
    """Output channels, window and groups."""
    window, depth = _window(g, x), x.shape[-1]
    require(depth <= 96, "too deep")
    groups = g.pick([count for count in (1, 2, 3) if depth % count == 0])
    other = g.pick([1, 3, 5, 8, 13, 16, 24, 32, 37])
    outputs, groups = g.pick([(depth, depth), (depth, 1), (other, 1), (other, 1), (groups * g.pick([2, 5, 8]), groups)])
    return outputs, window, groups


def _places(g, x):
    require(x.rank == 4, "not an image")
    return [
        np.sort(g.rng.uniform(0, size - 1, g.pick([1, size // 2 + 1, size + 2, 2 * size]))) for size in x.shape[1:3]
    ]


def _real(g, x):
    if x.dtype in (INT8, UINT8):
        return apply(ops.Dequantize(Quantization(g.pick([0.02, 0.05]), g.zero_point(x.dtype))), x)
    return builder.cast(x, FLOAT32)


def transpose(g, x):
    usual = [TO_FIRST, TO_LAST, (0, 2, 1, 3)] if x.rank == 4 else []
    return builder.transpose(x, g.pick([*usual, g.rng.permutation(x.rank)]))


def reshape(g, x):
    if x.rank == 4 and g.chance(0.5):
        batch, height, width, channels = x.shape
        shapes = [(batch, width, height, channels), (1, batch * height, width, channels), (batch, -1, 1, channels)]
        return builder.reshape(x, g.pick([*shapes, (batch, -1)]))
    shape, size = [1] * g.pick([1, 2, 3, 4, 4, 5, 6]), x.size
    for prime in range(2, size + 1):
        while size % prime == 0:
            size //= prime
            shape[g.pick(range(len(shape)))] *= prime
    return builder.reshape(x, shape)


def narrow(g, x):
    axis = g.axis(x)
    start = g.pick(range(x.shape[axis] // 2 + 1))
    half = builder.narrow(x, axis, start, start + (x.shape[axis] + 1) // 2, g.pick([1, 1, 1, 1, 2]))
    return builder.narrow(x, axis, None, None, g.pick([-1, -2])) if g.chance(0.15) else half


def concat(g, x):
    axis = g.axis(x)
    rest = x.dtype, x.rank, x.shape[:axis], x.shape[axis + 1 :]
    others = [node for node in g.nodes if (node.dtype, node.rank, node.shape[:axis], node.shape[axis + 1 :]) == rest]
    others = [*others, *others, x, g.known(x.shape, x.dtype)]
    parts = [x, *(g.pick(others) for _ in range(g.pick([1, 1, 2])))]
    return builder.concat(parts[:: g.pick([1, -1])], axis)


def split_and_join(g, x):
    axis, cut = g.axis(x), g.pick([1, 2, 8])
    parts = [builder.narrow(x, axis, 0, cut), builder.narrow(x, axis, g.pick([cut, cut, 1]), None)]
    return builder.concat(parts[:: g.pick([1, 1, -1])], axis)


def pad(g, x):
    require(x.rank, "a scalar")
    pads = [(g.pick(range(2)), g.pick(range(3))) if g.chance(0.4) else (0, 0) for _ in x.shape]
    spatial = [((0, 0), (1, 0), (1, 1), (0, 0))] if x.rank == 4 else []
    return builder.pad(x, g.pick([pads, *spatial]), g.pick([0, 0, 0, 1, 3]))


def broadcast(g, x):
    return builder.broadcast(x, [size if size > 1 else g.pick([1, 2, 5]) for size in x.shape])


def gather(g, x):
    axis, shape = g.axis(x), g.pick([(), (3,), (2, 2), (7,)])
    inside = constant(g.rng.integers(-x.shape[axis], x.shape[axis], shape))
    computed = [node for node in g.nodes if node.dtype in (INT32, INT64) and node.size < 40 and node.data is None]
    return builder.gather(x, g.pick([inside, g.given(shape, g.pick([INT32, INT64])), *computed]), axis)


def resize_nearest(g, x):
    return apply(ops.ResizeNearest(*(np.rint(places).astype(int) for places in _places(g, x))), x)


def max_pool(g, x):
    require(x.dtype in (FLOAT32, INT8, UINT8, INT32), "no such pooling")
    return apply(ops.MaxPool(_window(g, x)), x)


def unary(g, x):
    return builder.unary(g.pick(sorted(INTEGER_UNARY)), x)


def function(g, x):
    return builder.unary(g.pick(sorted(UNARY)), _real(g, x))


def binary(g, x):
    return builder.binary(g.pick(sorted(BINARY)), *g.pair(x))


def cast(g, x):
    return builder.cast(x, g.pick([FLOAT32, FLOAT32, INT32, INT64, INT8, UINT8, BOOL, g.pick(RARE_DTYPES)]))


def where(g, x):
    compared = builder.binary(g.pick(sorted(COMPARISONS)), *g.pair(x))
    return builder.where(g.pick([compared, g.given(x.shape[-1:], BOOL)]), *g.pair(x))


def logic(g, x):
    return builder.binary(g.pick(["and", "or", "xor"]), *g.pair(x))


def reduce(g, x):
    axes = (1, 2) if x.rank == 4 and g.chance(0.4) else (g.axis(x), g.axis(x))
    return builder.reduce(g.pick(sorted(REDUCTIONS)), x, axes, g.chance(0.8))


def cumulative_sum(g, x):
    return apply(ops.CumSum(g.axis(x)), builder.widened(x))


def matmul(g, x):
    require(x.rank >= 2 and x.shape[-1] <= 200, "no matrix")
    shape = (*x.shape[:-2], x.shape[-1], g.pick([1, 3, 8, 19]))
    return builder.matmul(
        x, g.pick([builder.move_axis(x, -1, -2), g.given(shape, x.dtype), g.known(shape[-2:], x.dtype)])
    )


def _ordered(x):
    return x if x.dtype in (INT8, UINT8, BOOL) else builder.widened(x)


def arg_max(g, x):
    return apply(ops.ArgMax(g.axis(x), g.chance(0.3)), _ordered(x))


def top_k(g, x):
    require(x.rank, "a scalar")
    indices = apply(ops.TopK(g.pick(range(1, x.shape[-1] + 1)), g.chance(0.3)), _ordered(x))
    return builder.gather(x, indices, -1) if indices.size < 20 else indices


def select_detections(g, x):
    count, classes = min(x.size, g.pick([1, 7, 60])), g.pick([1, 3])
    scores = builder.reshape(
        builder.narrow(builder.reshape(_real(g, x), [-1]), 0, 0, classes * count), (classes, count)
    )
    boxes = g.given((count, 4), FLOAT32, offset=[-1, -1, 1, 1])
    op = ops.SelectDetections(g.pick([1, 5, 70]), g.pick([-math.inf, 0, 0.5]), g.pick([0, 0.3, 0.6]))
    picks = apply(op, boxes, scores)
    if g.chance(0.3):
        listed = apply(ops.ListDetections(g.pick([1, 9])), builder.reshape(picks, (1, *picks.shape)))
        return g.pick([listed, apply(ops.CountDetections(), picks)])
    return builder.gather(boxes, picks) if g.chance(0.5) else picks


def decode_boxes(g, x):
    offsets = builder.reshape(
        builder.narrow(builder.reshape(_real(g, x), [-1]), 0, 0, x.size // 4 * 4), (x.size // 4, 4)
    )
    require(offsets.size, "too small")
    return apply(ops.DecodeBoxes((10.0, 9.0, 5.0, 4.0)), offsets, g.known(offsets.shape, FLOAT32))


def pack_detections(g, x):
    scores = builder.reshape(_real(g, x), (x.shape[0] if x.rank else 1, -1))
    picks, classes = (constant(g.rng.integers(-1, 9, (scores.shape[0], *row)), INT32) for row in ((), (2,)))
    return apply(ops.PackDetections(classes.size + 1), picks, g.given((6, 4), FLOAT32), classes, scores)


def non_zero(g, x):
    mask = builder.cast(x, BOOL)
    return apply(g.pick([ops.CountNonZero(), ops.NonZero(g.pick([1, 5, 40]))]), mask)


def scatter(g, x):
    require(x.rank, "a scalar")
    indices = constant(g.rng.integers(-1, x.shape[0] + 1, 3), INT32)
    op = ops.Scatter(accumulate=x.dtype in (FLOAT32, INT32) and bool(indices.data[0] % 2))
    return apply(op, x, indices, g.given((3, *x.shape[1:]), x.dtype))


def conv(g, x):
    x, (outputs, window, groups) = _real(g, x), _filter(g, x)
    weights = g.rng.normal(size=(outputs, *window.size, x.shape[3] // groups))
    weights /= np.sqrt(weights[0].size)
    step, largest = None, np.abs(weights).max((1, 2, 3), keepdims=True)
    if isinstance(x.op, ops.Dequantize) or g.chance(0.2):
        step = g.pick([largest / 127, largest / 127, largest.max() / 150])
        weights = np.rint(weights / step) * step
    return builder.conv(x, constant(weights, FLOAT32, step), g.known((outputs,), FLOAT32), window, groups)


def depthwise_correlation(g, x):
    window = replace(_window(g, x), pads=((0, 0), (0, 0)))
    return apply(ops.DepthwiseCorrelation(window), _real(g, x), g.given((*window.size, x.shape[3]), FLOAT32))


def dense(g, x):
    flat = builder.reshape(_real(g, x), (x.shape[0] if x.rank else 1, -1))
    return builder.reshape(conv(g, builder.reshape(flat, (len(g.value(flat)), 1, 1, -1))), (flat.shape[0], -1))


def arithmetic(g, x):
    return builder.binary(g.pick(["add", "add", "sub", "mul", "max"]), *g.pair(_real(g, x)))


def scale_and_shift(g, x):
    shape = g.pick([(), x.shape[-1:], x.shape[-1:]])
    return builder.add(builder.mul(_real(g, x), g.known(shape, FLOAT32)), g.known(shape, FLOAT32))


def activation(g, x):
    x = _real(g, x)
    slopes = g.pick([0.1, g.rng.uniform(0, 1, x.shape[-1:])])
    spellings = [
        lambda: builder.clip(x, 0),
        lambda: builder.clip(x, g.pick([0, -1]), g.pick([1, 6])),
        lambda: builder.binary("max", x, 0),
        lambda: builder.binary("prelu", x, slopes),
        lambda: builder.binary("max", x, builder.mul(x, 0.2)),
        lambda: builder.unary(g.pick(["sigmoid", "tanh", "hard_swish", "gelu"]), x),
        lambda: builder.mul(x, builder.unary(g.pick(["sigmoid", "tanh"]), x)),
        lambda: builder.div(builder.mul(x, builder.clip(builder.add(x, 3), 0, 6)), 6),
    ]
    return g.pick(spellings)()


def average_pool(g, x):
    return apply(ops.AveragePool(_window(g, x), g.chance(0.5)), _real(g, x))


def mean(g, x):
    return builder.reduce("mean", _real(g, x), (1, 2) if x.rank == 4 else [g.axis(x)])


def resize_linear(g, x):
    return apply(ops.ResizeLinear(*_places(g, x)), _real(g, x))


def softmax(g, x):
    return builder.softmax(_real(g, x), g.axis(x))


def normalize(g, x):
    x = _real(g, x)
    if g.chance(0.5):
        return apply(ops.Normalize(1e-3, centred=x.size % 2 == 0), x)
    centred = builder.sub(x, builder.reduce("mean", x, [-1]))
    variance = builder.reduce("mean", builder.mul(centred, centred), [-1])
    return builder.mul(centred, builder.unary("rsqrt", builder.add(variance, 1e-3)))


def quantize(g, x):
    x, dtype = _real(g, x), g.pick([INT8, INT8, UINT8])
    sizes = np.abs(g.value(x))
    largest = sizes[sizes < 1e3].max(initial=0.1)
    return apply(ops.Quantize(Quantization(float(np.float32(largest / 127)), g.zero_point(dtype)), dtype), x)


def requantize(g, x):
    stored = quantize(g, x)
    return apply(ops.Dequantize(stored.op.quantization), stored)


def quantized_layer(g, x):
    """As importers write one."""
    x = x if isinstance(x.op, ops.Dequantize) else _real(g, x) if x.dtype in (INT8, UINT8) else requantize(g, x)
    x = g.pick([conv] * 6 + [arithmetic] * 3 + [activation, average_pool, dense, mean, resize_linear, softmax])(g, x)
    return requantize(g, activation(g, x) if g.chance(0.3) else x)


def channels_first(g, x):
    """As importers write a layer of an NCHW model."""
    layer = g.pick([conv, conv, quantized_layer, max_pool, average_pool])
    return builder.transpose(layer(g, builder.transpose(x, TO_LAST)), TO_FIRST)


def int_conv(g, x):
    limits = g.pick([(-127, 127), (-127, 127), (-128, 127), (-100, 155), (-255, 255), (-20, 20)])
    return convolutions.int_conv(g.rng, x, *_filter(g, x), limits, g.pick([1] * 9 + [300]))


def deep_convs(g, x):
    """With enough channels for Winograd to pay."""
    require(x.rank == 4, "not an image")
    layer = convolutions.int_conv if x.dtype == INT8 else convolutions.float_conv
    wide = layer(g.rng, x if x.dtype == INT8 else _real(g, x), g.pick([32, 45, 64]), POINTWISE)
    return layer(g.rng, wide, g.pick([16, 32, 48]), g.pick([SAME_3X3, SAME_3X3, VALID_3X3]))


def dynamic_dense(g, x):
    require(x.rank and x.shape[-1] <= 200, "no matrix")
    rounding = g.pick([(False, False, 0), (True, False, 0), (True, True, 0), (True, True, 32)])
    values = g.rng.integers(*g.pick([(-8, 8), (-127, 128), (0, 256)]), (g.pick([1, 5, 16, 37]), x.shape[-1]))
    weights = dequantized_constant(values, g.rng.uniform(0.001, 0.01, len(values)))
    return builder.dense(apply(ops.FakeQuantize(*rounding), _real(g, x)), weights)


def int_add(g, x):
    factors = tuple(int(g.rng.integers(-(2**14), 2**14)) for _ in range(2))
    op = ops.IntAdd((g.zero_point(), g.zero_point()), factors, 14, g.zero_point(), g.pick([-128, -100]))
    return apply(op, *g.pair(x))


def int_mul(g, x):
    return apply(ops.IntMul((g.zero_point(), g.zero_point()), Rescale.by(0.009, g.zero_point())), *g.pair(x))


def int_prelu(g, x):
    op = ops.IntPRelu((g.zero_point(), g.zero_point()), 100, 9000, Rescale.by(1e-4, g.zero_point()))
    return apply(op, *g.pair(x))


def lookup(g, x):
    return apply(ops.Lookup(g.rng.permutation(256).astype(INT8)), x)


def int_average_pool(g, x):
    window = _window(g, x)
    rescale = Rescale.by(1.5 / g.pick([np.maximum(window.counts(x.shape), 1), math.prod(window.size)]), g.zero_point())
    return apply(ops.IntAveragePool(window, g.zero_point(), rescale), x)


def int_resize(g, x):
    require(x.dtype == INT8, "not int8")
    return apply(ops.IntResize(*_places(g, x)), x)


def int_softmax(g, x):
    require(x.rank, "a scalar")
    return apply(ops.IntSoftmax(np.rint(np.exp(-0.03 * np.arange(256)) * 2**24).astype(np.uint32), 256, -128), x)


VIEWS = [narrow, narrow, concat, concat, reshape, transpose]
MOVEMENTS = [*VIEWS, split_and_join, pad, pad, broadcast, gather, resize_nearest, max_pool, transpose]
ANY_DTYPE = [unary, function, function, function, binary, binary, cast, where, logic, reduce, cumulative_sum, matmul]
RANKINGS = [arg_max, top_k, select_detections, gather, non_zero, scatter, decode_boxes, pack_detections]
FLOAT_LAYERS = [
    *[conv] * 6, *[activation] * 3, arithmetic, arithmetic, scale_and_shift, scale_and_shift,
    average_pool, dense, depthwise_correlation, mean, resize_linear, softmax, normalize,
]  # fmt: skip
QUANTIZED_LAYERS = [*[quantized_layer] * 8, requantize, quantize, dynamic_dense]
FLOAT_CHAINS = [*[conv] * 6, deep_convs, activation, activation, arithmetic, average_pool, quantized_layer]
INTEGER_CHAINS = [*[int_conv] * 6, deep_convs, lookup, lookup, int_add, int_add, int_mul, int_average_pool]
INTEGER_LAYERS = [*INTEGER_CHAINS, int_prelu, int_resize, int_softmax]
