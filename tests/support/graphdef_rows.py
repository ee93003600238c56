"""One row for each of TensorFlow's operators: its operands, its attributes and the values that NumPy expects."""

import math
from dataclasses import dataclass

import numpy as np

from support import loop_layers as loops
from support.graphdefs import const, node, placeholder
from support.loop_layers import conv, nchw, pool, sigmoid

random = np.random.default_rng(0)


def floats(*shape):
    return random.standard_normal(shape).astype(np.float32)


def ints(values):
    return np.array(values, np.int32)


@dataclass
class Fixed:
    """An array that is a constant. Other arrays are inputs; numbers and lists are constants."""

    value: np.ndarray


class Row:
    def __init__(self, op, operands, expected, **attributes):
        """Several outputs are a list, with None for those that are not read."""
        self.op, self.operands, self.attributes = op, operands, attributes
        self.expected = expected if isinstance(expected, list) else [expected]

    def written(self, name):
        """The nodes in text format, the inputs' values and the outputs' expected values."""
        operands = {f"{name}/in{index}": operand for index, operand in enumerate(self.operands)}
        inputs = {key: operand for key, operand in operands.items() if isinstance(operand, np.ndarray)}
        nodes = [
            placeholder(key, item.shape, item.dtype) if key in inputs else const(key, getattr(item, "value", item))
            for key, item in operands.items()
        ]
        outputs = {f"{name}:{index}": value for index, value in enumerate(self.expected) if value is not None}
        return "".join(nodes) + node(name, self.op, *operands, **self.attributes), inputs, outputs


a, b, cube, image, volume = floats(3, 4), floats(4), floats(2, 3, 4), floats(1, 7, 8, 4), floats(1, 4, 5, 4, 2)
unit, positive, sparse = np.tanh(a) * 0.9, np.abs(a) + 0.1, np.maximum(a, 0)
odd = np.float32([1, np.nan, np.inf, -np.inf])
m, n = ints([[7, -7, 5, 0], [-3, 2, 9, -8]]), ints([2, 2, -3, 5])
p, q = a > 0, b > 0
erf = np.vectorize(math.erf)

BLOCKS = {"ksize": [1, 2, 2, 1], "strides": [1, 2, 2, 1], "padding": "VALID"}
pair = np.random.default_rng(1).standard_normal((2, 4, 6, 3), np.float32)
pair_maxima = pool(np.nanmax, pair, [2, 2], strides=[2, 2])
batch_offsets = np.equal.outer(pair_maxima, pair.ravel()).argmax(-1)
pair_offsets, unpooled = batch_offsets % pair[0].size, pair * np.isin(pair, pair_maxima)

UNARY = {
    "Abs": np.abs, "Neg": np.negative, "Sign": np.sign, "Ceil": np.ceil, "Floor": np.floor, "Rint": np.rint,
    "Round": np.rint, "Exp": np.exp, "Expm1": np.expm1, "Log1p": np.log1p, "Erf": erf, "Erfc": lambda x: 1 - erf(x),
    "Sin": np.sin, "Cos": np.cos, "Tan": np.tan, "Asin": np.arcsin, "Acos": np.arccos, "Atan": np.arctan,
    "Sinh": np.sinh, "Cosh": np.cosh, "Tanh": np.tanh, "Asinh": np.arcsinh, "Atanh": np.arctanh, "Sigmoid": sigmoid,
    "Softplus": lambda x: np.log1p(np.exp(x)), "Softsign": lambda x: x / (1 + abs(x)), "Square": np.square,
    "Reciprocal": np.reciprocal, "Inv": np.reciprocal, "Relu": lambda x: x.clip(0), "Softmax": loops.softmax,
    "LogSoftmax": lambda x: np.log(loops.softmax(x)), "Elu": lambda x: np.where(x > 0, x, np.expm1(x)),
    "Selu": lambda x: 1.050701 * np.where(x > 0, x, 1.673263 * np.expm1(x)), "L2Loss": lambda x: (x**2).sum() / 2,
    "LeakyRelu": lambda x: np.maximum(x, x / 5), "ZerosLike": np.zeros_like, "OnesLike": np.ones_like,
    **dict.fromkeys(["Identity", "StopGradient", "PreventGradient", "Snapshot"], np.copy),
}  # fmt: skip
BINARY = {
    "Add": np.add, "AddV2": np.add, "Sub": np.subtract, "Mul": np.multiply, "RealDiv": np.divide,
    "Maximum": np.maximum, "Minimum": np.minimum, "Atan2": np.arctan2, "FloorDiv": np.floor_divide,
    "FloorMod": np.mod, "SquaredDifference": lambda x, y: (x - y) ** 2, "Prelu": lambda x, y: np.where(x < 0, x * y, x),
}  # fmt: skip
INTEGER_BINARY = {
    "Equal": np.equal, "NotEqual": np.not_equal, "Less": np.less, "LessEqual": np.less_equal, "Greater": np.greater,
    "GreaterEqual": np.greater_equal, "FloorDiv": np.floor_divide, "FloorMod": np.mod, "Mod": np.fmod,
    "TruncateMod": np.fmod, "BitwiseAnd": np.bitwise_and, "BitwiseOr": np.bitwise_or, "BitwiseXor": np.bitwise_xor,
    **dict.fromkeys(["Div", "TruncateDiv"], lambda x, y: ints(np.trunc(x / y))),
}  # fmt: skip
REDUCTIONS = {"Sum": np.sum, "Prod": np.prod, "Max": np.max, "Min": np.min, "Mean": np.mean}

MATHS = [
    *(Row(op, [unit], function(unit)) for op, function in UNARY.items()),
    *(Row(op, [a, b], function(a, b)) for op, function in BINARY.items()),
    *(Row(op, [m, n], function(m, n)) for op, function in INTEGER_BINARY.items()),
    *(Row(op, [cube, [0, -1]], function(cube, (0, 2))) for op, function in REDUCTIONS.items()),
    Row("Log", [positive], np.log(positive)),
    Row("Sqrt", [positive], positive**0.5),
    Row("Rsqrt", [positive], positive**-0.5),
    Row("Acosh", [positive + 1], np.arccosh(positive + 1)),
    Row("Relu6", [a * 6], (a * 6).clip(0, 6)),
    Row("IsNan", [odd], np.isnan(odd)),
    Row("IsInf", [odd], np.isinf(odd)),
    Row("IsFinite", [odd], np.isfinite(odd)),
    Row("LogicalNot", [p], ~p),
    Row("Invert", [m], ~m),
    Row("LogicalAnd", [p, q], p & q),
    Row("LogicalOr", [p, q], p | q),
    Row("Pow", [positive, b], positive**b),
    Row("Pow", [m, 3], m**3),
    Row("DivNoNan", [a, sparse], np.sign(sparse)),
    Row("MulNoNan", [odd, [2.0, 0, 0, 0]], np.float32([2, 0, 0, 0])),
    Row("Xdivy", [sparse, sparse], np.sign(sparse)),
    Row("Xlogy", [sparse, sparse], sparse * np.log(abs(a))),
    Row("AddN", [a, unit, positive], a + unit + positive, N=3),
    Row("ClipByValue", [a, -0.5, 0.25], a.clip(-0.5, 0.25)),
    Row("Cast", [a * 3], ints(a * 3), DstT=np.int32),
    Row("Select", [p[:, 0], a, unit], np.where(p[:, :1], a, unit)),
    Row("SelectV2", [q, a, 2.0], np.where(q, a, 2)),
    Row("SelectV2", [[[True]] * 3, b, a], np.tile(b, (3, 1))),
    Row("Mean", [m, 1], ints([[1], [0]]), keep_dims=True),
    Row("Sum", [a, Fixed(ints([]))], a),
    Row("Any", [p, 0], p.any(0)),
    Row("All", [p, 1], p.all(1)),
    Row("EuclideanNorm", [a, 1], np.linalg.norm(a, axis=1)),
    Row("ArgMax", [a, -1], a.argmax(1)),
    Row("ArgMin", [a, 0], ints(a.argmin(0)), output_type=np.int32),
    Row("TopKV2", [a, 2], [-np.sort(-a)[:, :2], ints(np.argsort(-a)[:, :2])]),
    Row("Cumsum", [n, 0], ints([4, 2, 5, 0]), exclusive=True, reverse=True),
    Row("MatMul", [a, Fixed(unit)], a @ unit.T, transpose_b=True),
    Row("MatMul", [a, unit], a.T @ unit, transpose_a=True),
    Row("BatchMatMulV2", [cube, a], cube @ a.T, adj_y=True),
    Row("Einsum", [cube, Fixed(a)], cube @ a.T, equation="...c,dc->...d", N=2),
    Row("Einsum", [cube, cube], np.einsum("abc,adc->dab", cube, cube), equation="abc,adc->dab", N=2),
    Row("Einsum", [Fixed(a), cube], np.einsum("bc,abd->a", a, cube), equation="bc,abd->a", N=2),
    Row("Einsum", [a[:, :3]], a.diagonal(), equation="ii->i", N=1),
]

blocks = floats(1, 2, 4, 4)
spread = blocks.reshape(1, 2, 4, 2, 2, 1).transpose(0, 1, 3, 2, 4, 5).reshape(1, 4, 8, 1)
batched = np.concatenate([spread[:, row::2, column::2] for row, column in np.ndindex(2, 2)])
MOVEMENT = [
    Row("Shape", [cube], np.int64([2, 3, 4]), out_type=np.int64),
    Row("ShapeN", [a, b], [ints([3, 4]), ints([4])], N=2),
    Row("Size", [cube], ints(24)),
    Row("Rank", [cube], ints(3)),
    Row("Fill", [[2, 3], np.array(b[0])], np.full((2, 3), b[0])),
    Row("Range", [7, 0, -3], ints([7, 4, 1])),
    Row("LinSpace", [1.0, 2.0, 3], np.float32([1, 1.5, 2])),
    Row("BroadcastArgs", [[3, 1], [2, 1, 4]], ints([2, 3, 4])),
    Row("InvertPermutation", [[2, 0, 1]], ints([1, 2, 0])),
    Row("Where", [[False, True, True]], np.int64([[1], [2]])),
    Row("ListDiff", [[5, 6, 7], [6]], [ints([5, 7]), ints([0, 2])]),
    Row("DynamicStitch", [[0, 1, 2, 3], 1, n, 9], ints([2, 9, -3, 5]), N=2),
    Row("Reshape", [cube, [-1, 6]], cube.reshape(4, 6)),
    Row("Squeeze", [a[None, :, None]], a, squeeze_dims=[]),
    Row("Squeeze", [a[None, :, None]], a[None], squeeze_dims=[-2]),
    Row("ExpandDims", [a, -1], a[..., None]),
    Row("Transpose", [cube, [2, 0, 1]], cube.transpose(2, 0, 1)),
    Row("BroadcastTo", [b, [2, 4]], np.stack([b, b])),
    Row("Tile", [a, [2, 3]], np.tile(a, (2, 3))),
    Row("Concat", [1, a, unit], np.hstack([a, unit]), N=2),
    Row("ConcatV2", [a, unit, -2], np.vstack([a, unit]), N=2),
    Row("Pack", [a, unit], np.stack([a, unit], -1), axis=-1, N=2),
    Row("Unpack", [a], list(a), num=3),
    Row("Split", [1, a], np.split(a, 2, 1), num_split=2),
    Row("SplitV", [a, [-1, 1], 1], np.split(a, [3], 1), num_split=2),
    Row("Slice", [a, [1, 1], [-1, 2]], a[1:, 1:3]),
    Row("StridedSlice", [cube, [1, 0, 0], [2, 0, 0], [1, 1, -2]], cube[1, ..., :0:-2],
        shrink_axis_mask=1, ellipsis_mask=2, begin_mask=4),
    Row("ReverseV2", [a, [-1]], a[:, ::-1]),
    Row("ReverseSequence", [m, ints([3, 2])], ints([[5, -7, 7, 0], [2, -3, 9, -8]]), seq_dim=1),
    Row("Roll", [a, [1, -5], [0, 1]], np.roll(a, (1, -5), (0, 1))),
    Row("Pad", [a, [[1, 0], [0, 2]]], np.pad(a, [(1, 0), (0, 2)])),
    Row("PadV2", [a, Fixed(np.int64([[1, 1], [1, 1]])), 0.5], np.pad(a, 1, constant_values=0.5)),
    Row("MirrorPad", [a, [[2, 2], [2, 2]]], np.pad(a, 2, "reflect"), mode="REFLECT"),
    Row("MirrorPad", [a, [[2, 2], [2, 2]]], np.pad(a, 2, "symmetric"), mode="SYMMETRIC"),
    Row("Gather", [a, ints([2, 0])], a[[2, 0]]),
    Row("GatherV2", [m, ints([[3], [1]]), 1], ints([[0], [2]]), batch_dims=1),
    Row("GatherNd", [cube, ints([[1, 2], [0, 1]])], cube[[1, 0], [2, 1]]),
    Row("OneHot", [ints([1, -1]), 3, 5.0, 1.0], np.float32([[1, 5, 1], [1, 1, 1]])),
    Row("MatrixBandPart", [cube, -1, 0], np.tril(cube)),
    Row("DepthToSpace", [blocks], spread, block_size=2),
    Row("SpaceToDepth", [nchw(spread)], nchw(blocks), block_size=2, data_format="NCHW"),
    Row("SpaceToBatchND", [spread, [2, 2], [[0, 0], [0, 0]]], batched),
    Row("BatchToSpaceND", [batched, [2, 2], [[1, 0], [0, 2]]], spread[:, 1:, :-2]),
]  # fmt: skip

w, w3, halves = floats(3, 2, 4, 4), floats(2, 2, 3, 2, 3), floats(3, 2, 2, 6)
scale, shift, mean, variance = floats(4), floats(4), floats(4), abs(floats(4))
statistics = [Fixed(part) for part in (scale, shift, mean, variance)]
PLAIN, HALVING = {"strides": [1, 1, 1, 1], "padding": "VALID"}, {"strides": [1, 2, 2, 1], "padding": "SAME"}
normalized = (image - mean) / np.sqrt(variance + 1e-4) * scale + shift
depthwise = conv(image, w.reshape(3, 2, 1, 16))
LAYERS = [
    Row("Conv2D", [image, Fixed(w)], conv(image, w, strides=[2, 2], pads=[(1, 1), (0, 0)]), **HALVING),
    Row("Conv2D", [image, Fixed(halves)], conv(image, halves), **PLAIN),
    Row("Conv2D", [nchw(image), Fixed(w)], nchw(conv(image, w, dilations=[2, 3], pads=[(0, 1), (2, 3)])),
        strides=[1, 1, 1, 1], dilations=[1, 1, 2, 3], padding="EXPLICIT", explicit_paddings=[0, 0, 0, 0, 0, 1, 2, 3],
        data_format="NCHW"),
    Row("Conv3D", [volume, Fixed(w3)], conv(volume, w3, pads=[(0, 1), (0, 1), (1, 1)]), strides=[1] * 5,
        padding="SAME"),
    Row("DepthwiseConv2dNative", [image, Fixed(w)], depthwise, **PLAIN),
    Row("_FusedConv2D", [image, Fixed(w), Fixed(b)], (conv(image, w) + b).clip(0, 6),
        fused_ops=["BiasAdd", "Relu6"], **PLAIN),
    Row("_FusedConv2D", [image, Fixed(w), *statistics],
        (conv(image, w) - mean) / np.sqrt(variance + 0.5) * scale + shift,
        fused_ops=["FusedBatchNorm"], epsilon=0.5, **PLAIN),
    Row("FusedDepthwiseConv2dNative", [image, Fixed(w), [1.0] * 16, [0.5] * 16],
        np.maximum(depthwise + 1, (depthwise + 1) / 2), fused_ops=["BiasAdd", "Prelu"], **PLAIN),
    Row("_FusedMatMul", [a, Fixed(w[0, 0]), Fixed(b)], np.tanh(a @ w[0, 0] + b), fused_ops=["BiasAdd", "Tanh"]),
    Row("FusedPadConv2D", [image, [[0, 0], [1, 1], [1, 1], [0, 0]], Fixed(w)],
        conv(np.pad(image, [(0, 0), (1, 1), (1, 1), (0, 0)], "reflect"), w), mode="REFLECT", **PLAIN),
    Row("FusedResizeAndPadConv2D", [image, [14, 4], [[0, 0]] * 4, Fixed(w)],
        conv(loops.interpolated(image, np.arange(14) / 2, [0, 2, 4, 6]), w), mode="REFLECT", **PLAIN),
    Row("Conv2DBackpropInput", [[1, 13, 16, 4], Fixed(w), image], loops.scattered(image, w, 2)[:, 1:14], **HALVING),
    Row("Conv2DBackpropInput", [[1, 4, 15, 16], Fixed(w), nchw(image)], nchw(loops.scattered(image, w, 2)),
        strides=[1, 1, 2, 2], padding="VALID", data_format="NCHW"),
    Row("BiasAdd", [cube, b], cube + b),
    Row("BiasAdd", [nchw(image), b], nchw(image + b), data_format="NCHW"),
    Row("MaxPool", [image], pool(np.nanmax, image, [3, 3], strides=[2, 2], pads=[(1, 1), (0, 1)]),
        ksize=[1, 3, 3, 1], **HALVING),
    Row("Conv2D", [image, halves], conv(image, halves), **PLAIN),
    Row("MaxPoolWithArgmax", [pair], [pair_maxima, pair_offsets], **BLOCKS),
    Row("MaxPoolWithArgmax", [pair], [None, ints(batch_offsets)], include_batch_in_index=True,
        Targmax=np.dtype("int32"), **BLOCKS),
    Row("MaxPoolGradWithArgmax", [pair, pair_maxima, pair_offsets], unpooled, **BLOCKS),
    Row("MaxPoolGrad", [pair, pair_maxima, pair_maxima], unpooled, **BLOCKS),
    Row("MaxPoolGradV2", [pair, pair_maxima, pair_maxima, [1, 2, 2, 1], [1, 2, 2, 1]], unpooled, padding="VALID"),
    Row("ScatterNd", [batch_offsets[..., None], pair_maxima, [pair.size]], unpooled.ravel()),
    Row("ScatterNd", [ints([[2], [0], [2]]), a, [3, 4]], np.stack([a[1], 0 * b, a[0] + a[2]])),
    Row("MaxPoolV2", [image, [1, 2, 3, 1], [1, 1, 2, 1]], pool(np.nanmax, image, [2, 3], strides=[1, 2]),
        padding="VALID"),
    Row("AvgPool", [nchw(image)], nchw(pool(np.nanmean, image, [2, 3], pads=[(0, 1), (1, 1)])),
        ksize=[1, 1, 2, 3], strides=[1, 1, 1, 1], padding="SAME", data_format="NCHW"),
    Row("AvgPool3D", [volume], pool(np.nanmean, volume, [2, 2, 2]), ksize=[1, 2, 2, 2, 1], strides=[1] * 5,
        padding="VALID"),
    Row("ExtractImagePatches", [image],
        loops.patches(image, [3, 2], [2, 2], [(2, 2), (0, 0)], [2, 1]).reshape(1, 4, 4, 24),
        ksizes=[1, 3, 2, 1], rates=[1, 2, 1, 1], **HALVING),
    Row("FusedBatchNorm", [image, *statistics], normalized, is_training=False),
    Row("FusedBatchNormV3", [nchw(image), *statistics], nchw(loops.standardized(image, (1, 2), 0.1) * scale + shift),
        epsilon=0.1, data_format="NCHW"),
    Row("BatchNormWithGlobalNormalization", [image, *statistics[2:], Fixed(shift), Fixed(scale)], normalized,
        variance_epsilon=1e-4, scale_after_normalization=True),
    Row("LRN", [image], loops.local_response_norm(image, 1, 1, 1, 0.5), depth_radius=1),
    Row("ResizeBilinear", [image, [5, 11]], loops.interpolated(image, np.linspace(0, 6, 5), np.linspace(0, 7, 11)),
        align_corners=True),
    Row("ResizeBilinear", [image, [14, 4]], loops.interpolated(image, np.arange(14) / 2 - 0.25, np.arange(4) * 2 + 0.5),
        half_pixel_centers=True),
    Row("ResizeNearestNeighbor", [image, [14, 4]], image.repeat(2, 1)[:, :, 1::2], half_pixel_centers=True),
    Row("ResizeBicubic", [np.float32([0, 32, 0]).reshape(1, 1, 3, 1), [1, 6]],
        np.float32([0, 19, 32, 19, 0, -3]).reshape(1, 1, 6, 1)),
]  # fmt: skip


def _lstm_steps(steps, order, forget_bias):
    cell, hidden, cells, outputs = state, state, [], []
    for step in steps:
        gates = dict(zip(order, np.split(np.hstack([step, hidden]) @ gate_weights + gate_bias, 4, 1), strict=True))
        cell = sigmoid(gates["f"] + forget_bias) * cell + sigmoid(gates["i"]) * np.tanh(gates["c"])
        hidden = sigmoid(gates["o"]) * np.tanh(cell)
        cells.append(cell)
        outputs.append(hidden)
    return np.stack(cells), np.stack(outputs)


def _lstm_outputs(cells, outputs):
    return [None, cells, None, None, None, None, outputs]


state, gate_weights, gate_bias = floats(3, 2) / 2, floats(6, 8), floats(8)
lstm = [state, state, Fixed(gate_weights), *[[1.0, 1.0]] * 3, Fixed(gate_bias)]
reset, update = np.split(sigmoid(np.hstack([a, state]) @ gate_weights[:, :4] + b), 2, 1)
candidate = np.tanh(np.hstack([a, reset * state]) @ gate_weights[:, 4:6] + 1)
sound, stored = floats(20, 1), np.uint8([0, 3, 255])
spectra = np.fft.rfft([sound[at : at + 6, 0] * np.sin(np.arange(6) * np.pi / 6) ** 2 for at in (0, 5, 10)], 8)
SIGNALS = [
    Row("LSTMBlockCell", [a, *lstm], _lstm_outputs(*(part[0] for part in _lstm_steps([a], "icfo", 1)))),
    Row("BlockLSTM", [Fixed(np.int64(2)), cube, *lstm], _lstm_outputs(*_lstm_steps(cube, "icfo", 0.5)),
        forget_bias=0.5),
    Row("BlockLSTMV2", [Fixed(np.int64(2)), cube, *lstm], _lstm_outputs(*_lstm_steps(cube, "ifco", 0))),
    Row("GRUBlockCell", [a, state, Fixed(gate_weights[:, :4]), Fixed(gate_weights[:, 4:6]), Fixed(b), [1.0, 1.0]],
        [reset, update, candidate, update * state + (1 - update) * candidate]),
    Row("AudioSpectrogram", [sound], abs(spectra)[None], window_size=6, stride=5),
    Row("FakeQuantWithMinMaxArgs", [a], np.rint(a.clip(-1, 1.55) * 100) / 100, min=-1.002, max=1.548),
    Row("FakeQuantWithMinMaxVars", [a, -0.7, 0.7], np.rint(a.clip(-0.7, 0.7) * 10) / 10, num_bits=4, narrow_range=True),
    Row("FakeQuantWithMinMaxVarsPerChannel", [Fixed(a[:, :2]), [0.0, -25.5], [2.55, 0.0]],
        np.rint(a[:, :2].clip([0, -9], [9, 0]) * [100, 10]) / [100, 10]),
    Row("Dequantize", [stored, -1.04, 24.46], stored / 10 - 1.04),
    Row("Dequantize", [Fixed(stored), -1.04, 24.46], stored / 10 - 1, mode="MIN_FIRST"),
    Row("Dequantize", [stored, 0.0, 25.5], stored / 10, mode="SCALED"),
]  # fmt: skip

ROWS = [*MATHS, *MOVEMENT, *LAYERS, *SIGNALS]
