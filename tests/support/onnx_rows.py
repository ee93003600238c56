"""What ONNX's node tests leave out: older opsets, combined attributes and ONNX Runtime's own operators."""

import numpy as np

from support.onnx_models import model_of, noise

IMAGE = (2, 4, 7, 6)
TOKENS = (2, 5, 6)


def floats(*values):
    return np.array(values, np.float32)


def integers(*values):
    return np.array(values, np.int64)


def norm(*shape):
    return {"s": noise(*shape), "b": noise(*shape)[::-1], "m": noise(*shape) / 2, "v": noise(*shape) ** 2}


def cell(gates, directions):
    weights = {"w": noise(directions, gates * 5, 4), "r": noise(directions, gates * 5, 5) / 2}
    states = {"h": noise(directions, 3, 5), "c": -noise(directions, 3, 5), "p": noise(directions, 15)}
    return weights | states | {"b": noise(directions, gates * 10), "n": np.array([6, 2, 4], np.int32)}


BOXES = {
    "r": floats([1, 2, 9, 11], [-5, -3, 30, 8], [3.3, 4.1, 3.4, 4.3], [20, 30, 25, 40], [0, 0, 12, 14], [8, 9, 2, 13]),
    "i": integers(1, 0, 0, 1, 1, 0),
}
"""Boxes that overhang, lie outside, are smaller than a pixel, or run backwards."""

ROI_ALIGN = "m = ReduceMean<keepdims=0>(x) b = Add(r, m) y = RoiAlign<output_height=2, output_width=3, {}>(x, b, i)"
LINEAR = "coefficients=[0.5, -1.0, 2.0, 0.1, -0.3, 0.7], intercepts=[0.2, -0.4]"
SKIP = norm(6) | {"r": noise(1, 5, 6)}
ROWS = [
    (7, IMAGE, "y = Softmax(x)", {}),
    (11, IMAGE, "y = LogSoftmax<axis=2>(x)", {}),
    (11, IMAGE, "y = Hardmax<axis=-2>(x)", {}),
    (7, IMAGE, "y = Clip<min=-0.5>(x)", {}),
    (7, IMAGE, "y = Slice<starts=[1,-3], ends=[99,-1], axes=[1,3]>(x)", {}),
    (13, IMAGE, "y = Slice(x, s, e, a, t)", {"s": [-99, 5], "e": [-100, 0], "a": [2, 3], "t": [-1, -2]}),
    (7, IMAGE, "y = Pad<pads=[0,0,1,-2,0,1,0,3], value=1.5>(x)", {}),
    (7, IMAGE, 'y = Pad<pads=[0,0,1,2,0,0,0,3], mode="reflect">(x)', {}),
    (7, IMAGE, "a, y = Split<axis=2, split=[3,4]>(x)", {}),
    (7, IMAGE, "y, i = TopK<k=3, axis=2>(x)", {}),
    (7, IMAGE, "u = Unsqueeze<axes=[0,3]>(x) s = Squeeze<axes=[3]>(u) y = ReduceSum<axes=[1], keepdims=0>(s)", {}),
    (7, IMAGE, "y = BatchNormalization<spatial=0>(x, s, b, m, v)", norm(4, 7, 6)),
    (9, (3, 4), "y = BatchNormalization(x, s, b, m, v)", norm(4)),
    (7, IMAGE, "y = Upsample<scales=[1.0,1.0,2.0,1.5]>(x)", {}),
    (9, IMAGE, 'y = Upsample<mode="linear">(x, s)', {"s": floats(1, 1, 3, 2)}),
    (10, IMAGE, "y = Resize(x, s)", {"s": floats(1, 1, 0.6, 1.7)}),
    (10, IMAGE, 'y = Resize<mode="linear">(x, s)', {"s": floats(1, 1, 0.6, 2)}),
    (11, IMAGE, "y = Resize(x, e, e, n)", {"e": floats(), "n": integers(2, 4, 14, 9)}),
    (13, (1, 7, 6, 3), 'y = Resize<mode="linear">(x, , s)', {"s": floats(1, 2, 2, 1)}),
    (13, (1, 2, 9), 'y = Resize<mode="linear">(x, , s)', {"s": floats(1, 1, 2.5)}),
    (13, IMAGE, "y = MaxPool<kernel_shape=[2,3], strides=[2,2], pads=[1,0,1,1], ceil_mode=1>(x)", {}),
    (19, IMAGE, "y = AveragePool<kernel_shape=[3,3], strides=[3,2], pads=[0,1,0,1], ceil_mode=1, "
     "count_include_pad=1>(x)", {}),
    *((13, IMAGE, f"p, i = MaxPool<{window}>(x) y = Cast<to=1>(i)", {}) for window in [
        "kernel_shape=[2,3], strides=[2,2], pads=[1,0,1,1], ceil_mode=1",
        "kernel_shape=[2,3], dilations=[3,2], pads=[1,2,1,1], storage_order=1",
    ]),
    (13, IMAGE, "r = Floor(x) p, i = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>(r) y = Cast<to=1>(i)", {}),
    (13, (2, 2, 5, 4, 6), "p, i = MaxPool<kernel_shape=[2,2,3], storage_order=1>(x) y = Cast<to=1>(i)", {}),
    (13, IMAGE, "p, i = MaxPool<kernel_shape=[3,2], strides=[2,2], pads=[1,0,1,0]>(x) "
     "y = MaxUnpool<kernel_shape=[3,2], strides=[2,2], pads=[1,0,1,0]>(p, i)", {}),
    (13, IMAGE, "p, i = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x) s = Shape(x) "
     "y = MaxUnpool<kernel_shape=[2,2], strides=[2,2]>(p, i, s)", {}),
    (10, IMAGE, ROI_ALIGN.format("spatial_scale=0.5"), BOXES),
    (16, IMAGE, ROI_ALIGN.format("spatial_scale=0.7"), {name: part[:5] for name, part in BOXES.items()}),
    (16, IMAGE, ROI_ALIGN.format("spatial_scale=0.5, sampling_ratio=3"), BOXES),
    (10, IMAGE, ROI_ALIGN.format('spatial_scale=0.5, sampling_ratio=2, mode="max"'), BOXES),
    (19, IMAGE, "y = DeformConv<group=2, offset_group=2, strides=[2,1], dilations=[1,2], pads=[1,0,1,0]>"
     "(x, w, o, b, m)", {"w": noise(6, 2, 3, 2), "o": noise(2, 24, 4, 4) * 2, "b": noise(6), "m": noise(2, 12, 4, 4)}),
    (7, IMAGE, "s = ImageScaler<scale=0.5, bias=[1.0, 2.0, 3.0, 4.0]>(x) y = Affine<alpha=2.0, beta=0.5>(s)", {}),
    (7, IMAGE, "t = ScaledTanh<alpha=2.0, beta=0.5>(x) y = ParametricSoftplus<alpha=0.3, beta=3.0>(t)", {}),
    (7, IMAGE, "c = Crop<border=[1,2,0,1]>(x) y = Crop<border=[2,1,0,0], scale=[2,3]>(c)", {}),
    (13, (4, 3), "y = ai.onnx.ml.Scaler<offset=[1.0, 2.0, 3.0], scale=[0.5, 2.0, -1.0]>(x)", {}),
    *((13, (9, 2), f'r = Round(x) y = ai.onnx.ml.Normalizer<norm="{norm}">(r)', {}) for norm in ("MAX", "L1", "L2")),
    (13, (4, 3), "y = ai.onnx.ml.Binarizer<threshold=0.3>(x)", {}),
    (13, (4, 2), "r = Sqrt(x) y = ai.onnx.ml.Imputer<imputed_value_floats=[7.0, 8.0], replaced_value_float=nan>(r)",
     {}),
    (13, (4, 3), "y = ai.onnx.ml.ArrayFeatureExtractor(x, i)", {"i": [2, 0]}),
    (13, (4, 3), f"y = ai.onnx.ml.LinearRegressor<{LINEAR}, targets=2>(x)", {}),
    *((13, (9, 3), f'l, s = ai.onnx.ml.LinearClassifier<{LINEAR}, classlabels_ints=[7, 3], post_transform="{name}">(x) '
       "f = Cast<to=1>(l) t = Transpose(s) y = Add(t, f)", {}) for name in ("NONE", "LOGISTIC", "SOFTMAX")),
    (13, IMAGE, "y = LRN<size=3, alpha=0.5>(x)", {}),
    (13, (2, 4, 9), "y = Conv<group=2, dilations=[2], pads=[3,1]>(x, w, b)", {"w": noise(6, 2, 3), "b": noise(6)}),
    (13, (2, 2, 5, 4, 6), "y = Conv<strides=[2,1,2], dilations=[2,1,1], pads=[1,0,1,2,1,0]>(x, w, b)",
     {"w": noise(3, 2, 2, 3, 2), "b": noise(3)}),
    (13, IMAGE, "y = Conv<group=4, strides=[2,2], dilations=[1,2], pads=[1,2,0,1]>(x, w, b)",
     {"w": noise(8, 1, 3, 2), "b": noise(8)}),
    (13, (2, 16, 6, 7), "y = Conv<group=2, dilations=[2,1], pads=[1,0,0,1]>(x, w)", {"w": noise(4, 8, 2, 3)}),
    (13, IMAGE, "y = Conv<group=2, strides=[2,3], dilations=[2,1]>(x, w)", {"w": noise(6, 2, 3, 1)}),
    (13, IMAGE, 'y = Conv<auto_pad="SAME_LOWER", strides=[2,1]>(x, w)', {"w": noise(3, 4, 2, 4)}),
    (13, IMAGE, "y = ConvTranspose<group=2, strides=[3,2], dilations=[2,1], pads=[4,0,1,3], output_padding=[2,1]>"
     "(x, w, b)", {"w": noise(4, 3, 3, 4), "b": noise(6)}),
    (13, IMAGE, "y = ConvTranspose<strides=[3,3], output_padding=[1,2]>(x, w, b)",
     {"w": noise(4, 3, 1, 2), "b": noise(3)}),
    (13, IMAGE, 'y = ConvTranspose<strides=[2,2], auto_pad="SAME_LOWER">(x, w)', {"w": noise(4, 3, 3, 4)}),
    (13, IMAGE, "y = ConvTranspose<strides=[2,2], output_shape=[14,11]>(x, w)", {"w": noise(4, 3, 3, 4)}),
    (14, (6, 3, 4), 'a, f, g = LSTM<hidden_size=5, direction="bidirectional", clip=1.5>(x, w, r, b, n, h, c, p) '
     "s = Add(a, f) y = Add(s, g)", cell(4, 2)),
    (14, (6, 3, 4), "y = LSTM<hidden_size=5, input_forget=1>(x, w, r, b)", cell(4, 1)),
    (14, (6, 3, 4), 'y = GRU<hidden_size=5, direction="reverse", linear_before_reset=1>(x, w, r, b, n, h)', cell(3, 1)),
    (14, (6, 3, 4), 'y = GRU<hidden_size=5, activations=["HardSigmoid", "LeakyRelu"], activation_alpha=[0.3, 0.1], '
     "activation_beta=[0.4]>(x, w, r, b)", cell(3, 1)),
    (14, (6, 3, 4), 'y = RNN<hidden_size=5, direction="bidirectional">(x, w, r, b, n, h)', cell(1, 2)),
    (13, IMAGE, "y = ScatterND(x, i, u)", {"i": [[1, -1], [0, 2]], "u": noise(2, 7, 6)}),
    (13, IMAGE, "s = SplitToSequence<axis=1, keepdims=0>(x) a = SequenceAt(s, i) e = SequenceErase(s) "
     "n = SequenceInsert(e, a, i) y = ConcatFromSequence<axis=-1, new_axis=1>(n)", {"i": 1}),
    (13, IMAGE, "m = ReduceMean<keepdims=0>(x) c = Less(m, z) y = If<then_branch = t() => (float a) {a = Abs(x)}, "
     "else_branch = e() => (float b) {b = Neg(x)}>(c)", {"z": np.float32(9)}),
    (13, IMAGE, "g = com.microsoft.BiasGelu(x, b) f = com.microsoft.FastGelu(g) y = com.microsoft.QuickGelu(f)",
     {"b": noise(6)}),
    (13, IMAGE, "y = SimplifiedLayerNormalization<epsilon=0.1>(x, s)", {"s": noise(6)}),
    (13, IMAGE, "n, r = SimplifiedLayerNormalization<axis=2>(x, s) y = Add(n, r)", {"s": noise(7, 6)}),
    (23, IMAGE, "y = RMSNormalization<axis=-2, epsilon=0.1>(x, s)", {"s": noise(6)}),
    (13, IMAGE, "g = com.microsoft.Gelu(x) f = com.microsoft.FastGelu(g, b) y = com.microsoft.QuickGelu<alpha=1.0>(f)",
     {"b": noise(6)}),
    (13, TOKENS, "y = com.microsoft.SkipLayerNormalization(x, r, s)", SKIP),
    (13, TOKENS, "n, , , t = com.microsoft.SkipLayerNormalization<epsilon=0.1>(x, r, s, b, m) y = Mul(n, t)", SKIP),
    (13, TOKENS, "n, a, f = com.microsoft.SkipLayerNormalization<epsilon=0.1>(x, r, s, b) y = Sum(n, a, f)", SKIP),
    (13, TOKENS, "y = com.microsoft.SkipSimplifiedLayerNormalization(x, x, s)", SKIP),
    (13, TOKENS, "n, a, f, t = com.microsoft.SkipSimplifiedLayerNormalization<epsilon=0.1>(x, r, s, m) "
     "y = Sum(n, a, f, t)", SKIP),
    (13, IMAGE, "y = com.microsoft.FusedMatMul<alpha=0.5, transB=1>(x, x)", {}),
    (13, IMAGE, "y = com.microsoft.FusedMatMul<transA=1>(x, w)", {"w": noise(7, 3)}),
    (13, IMAGE, "y = com.microsoft.FusedMatMul<transBatchA=1, transBatchB=1, transB=1>(x, x)", {}),
    (13, IMAGE, "y = com.microsoft.FusedMatMul<transBatchA=1, transA=1>(x, w)", {"w": noise(4, 7, 2, 3)}),
    (13, (5, 9), "q, s, z = DynamicQuantizeLinear(x) p = MatMulInteger(q, w, z, o) y = Cast<to=1>(p)",
     {"w": noise(9, 4, dtype=np.uint8), "o": noise(4, dtype=np.uint8)}),
]  # fmt: skip


EARLY_CONSTANTS = norm(4) | {
    "p": noise(4, 7), "column": noise(4, 1, 1), "plane": noise(4, 7)[..., None], "dense": noise(3, 4, 7, 6),
    "two": np.float32(2), "one": np.float32(1), "sizes": integers(0, -1), "repeats": integers(1, 2, 1, 1),
    "w": noise(1, 15, 6), "r": noise(1, 15, 5), "c": noise(3),
}  # fmt: skip
EARLY_ROWS = [
    (6, "y = Add<broadcast=1, axis=1>(x, p)", "y = Add(x, plane)"),
    (1, "a = Abs<consumed_inputs=[0]>(x) y = Pow<broadcast=1, axis=1>(a, p)", "a = Abs(x) y = Pow(a, plane)"),
    (1, 'g = Greater<broadcast=1, axis=1>(x, p) y = Cast<to="FLOAT">(g)', "g = Greater(x, plane) y = Cast<to=1>(g)"),
    (6, "y = Mul<broadcast=1>(x, two)", "y = Mul(x, two)"),
    (6, "f = Flatten(column) t = Squeeze<axes=[1]>(f) y = PRelu(x, t)", "y = PRelu(x, column)"),
    (4, "y = Reshape<shape=[0, -1]>(x)", "y = Reshape(x, sizes)"),
    (3, "y = Concat(x, x)", "y = Concat<axis=1>(x, x)"),
    (1, "a, y = Split(x)", "a, y = Split<axis=0>(x)"),
    (1, "y = Tile(x, two, one)", "y = Tile(x, repeats)"),
    (6, "y = Gemm<broadcast=1, transB=1>(x, dense, c)",
     "f = Flatten(x) d = Flatten(dense) y = Gemm<transB=1>(f, d, c)"),
    (6, "y = Upsample<height_scale=2.0, width_scale=3.0>(x)", "y = Upsample<scales=[1.0, 1.0, 2.0, 3.0]>(x)"),
    (3, "n = BatchNormalization<is_test=1, consumed_inputs=[0, 0, 0, 1, 1]>(x, s, b, m, v) "
     "y, k = Dropout<is_test=1>(n)",
     "y = BatchNormalization(x, s, b, m, v)"),
    (1, "y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(x)",
     "y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(x)"),
    (2, "t = ReduceMax<axes=[0], keepdims=0>(x) h = ConstantFill<shape=[1, 7], extra_shape=[5]>() "
     "y = GRU<hidden_size=5, output_sequence=1>(t, w, r, , , h)",
     "t = ReduceMax<axes=[0], keepdims=0>(x) y = GRU<hidden_size=5>(t, w, r)"),
]  # fmt: skip
"""ONNX Runtime starts at opset 7, so each row has the same model in that opset beside it."""

QUANTIZED = {
    "s": np.float32(0.02), "z": np.uint8(120), "t": np.float32(0.05), "o": np.uint8(100),
    "fine": np.float32(1 / 256), "none": np.uint8(0),
    "w": noise(4, 4, 3, 3, dtype=np.int8) // 2, "m": noise(4, 168, dtype=np.int8) // 2,
    "ws": floats(1, 2, 3, 4) / 2000, "wz": np.zeros(4, np.int8), "b": np.arange(4, dtype=np.int32) * 9000,
    "bs": floats(1, 2, 3, 4) / 2000 * np.float32(0.02), "k": noise(4, 1, 1, dtype=np.uint8),
    "u": noise(*IMAGE, dtype=np.uint8)[::-1],
}  # fmt: skip
QUANTIZED_ROWS = [
    ("y = QLinearConv<pads=[1,1,1,1]>(x, s, z, w, ws, wz, t, o, b)", "IntConv"),
    ("r = DequantizeLinear(x, s, z) f = DequantizeLinear<axis=0>(w, ws, wz) c = DequantizeLinear<axis=0>(b, bs) "
     "p = Conv(r, f, c) a = Relu(p) y = QuantizeLinear(a, t, o)", "IntConv"),
    ("f = Flatten(x) y = com.microsoft.QGemm<transB=1>(f, s, z, m, ws, wz, b, t, o)", "IntConv"),
    ("y = com.microsoft.QLinearAdd(x, s, z, k, s, o, t, o)", "IntAdd"),
    ("y = com.microsoft.QLinearMul(x, s, z, u, s, o, t, o)", "IntMul"),
    ("y = com.microsoft.QLinearSigmoid(x, s, z, fine, none)", "Lookup"),
    ("y = com.microsoft.QLinearLeakyRelu<alpha=0.2>(x, s, z, t, o)", "Lookup"),
    ("y = com.microsoft.QLinearSoftmax<axis=-1, opset=13>(x, s, z, fine, none)", "IntSoftmax"),
    ("y = com.microsoft.QLinearGlobalAveragePool<channels_last=0>(x, s, z, s, o)", "IntAveragePool"),
    ("y = com.microsoft.QLinearAveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(x, s, z, s, o)", "IntAveragePool"),
    ("y = com.microsoft.QLinearConcat<axis=1>(t, o, x, s, z, x, t, o)", "Concat"),
]  # fmt: skip


def float_model(opset, shape, nodes, constants):
    return model_of(f"(float{list(shape)} x) => (float[] y) {{{nodes}}}", opset, **constants)


def quantized_model(nodes):
    return model_of(f"(uint8{list(IMAGE)} x) => (uint8[] y) {{{nodes}}}", **QUANTIZED)
