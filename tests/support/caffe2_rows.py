"""Writes small Caffe2 nets, and has one row for each operator with the values that NumPy expects."""

from collections import namedtuple

import numpy as np
from google.protobuf import text_format

from armplan_compiler.importers.caffe2.schema import SCHEMA
from support import loop_layers as loops
from support.loop_layers import conv, nchw, pool, sigmoid

Row = namedtuple("Row", "kind init predict x expected")

random = np.random.default_rng(0)


def floats(*shape):
    return random.standard_normal(shape).astype(np.float32)


class Net(str):
    """A net's text, as an argument."""


def _argument(name, value):
    if isinstance(value, list):
        field = f"{ {float: 'floats', int: 'ints', str: 'strings'}[type(value[0])] }: {value}"
    elif isinstance(value, Net):
        field = f"n {{ {value} }}"
    else:
        field = {str: f's: "{value}"', int: f"i: {value}", float: f"f: {value}"}[type(value)]
    return f'arg {{ name: "{name}" {field} }}'


def op(kind, inputs, outputs, engine="", **arguments):
    fields = [f'input: "{name}"' for name in inputs.split()] + [f'output: "{name}"' for name in outputs.split()]
    fields += [f'engine: "{engine}"'] * bool(engine)
    return f'op {{ {" ".join(fields)} type: "{kind}" {" ".join(map(_argument, arguments, arguments.values()))} }}\n'


def fill(name, array):
    kind = {"float32": "", "int32": "Int", "int64": "Int64", "bool": "Bool"}[array.dtype.name]
    return op(f"GivenTensor{kind}Fill", "", name, shape=list(array.shape), values=(array * 1).reshape(-1).tolist())


def write(folder, **nets):
    for name, text in nets.items():
        (folder / name).write_bytes(text_format.Parse(text, SCHEMA.new("NetDef")).SerializeToString())
    return [folder / name for name in nets]


def row(kind, operands, expected, **arguments):
    """The first operand is the net's input, and the others are filled. Several outputs are a list."""
    x, *weights = operands
    expected = {f"y{i}": y for i, y in enumerate(expected if isinstance(expected, list) else [expected])}
    names = [f"w{i}" for i in range(len(weights))]
    init = op("ConstantFill", "", "x", shape=[1]) + "".join(map(fill, names, weights))
    return Row(kind, init, op(kind, " ".join(["x", *names]), " ".join(expected), **arguments), x, expected)


a, b, cube, image = floats(3, 4), floats(4), floats(2, 3, 4), floats(1, 7, 8, 4)
planes, unit, positive = nchw(image), np.tanh(a) * 0.9, abs(a) + 0.1
w, halves = floats(3, 2, 4, 4), floats(3, 3, 2, 4)
oihw = w.transpose(3, 2, 0, 1)
scale, shift, mean, variance = floats(4), floats(4), floats(4), abs(floats(4))
rounded, full = np.rint(a), loops.scattered(image, w, 2)

UNARY = {
    "Abs": np.abs, "Negative": np.negative, "Sign": np.sign, "Floor": np.floor, "Ceil": np.ceil, "Exp": np.exp,
    "Sin": np.sin, "Cos": np.cos, "Tan": np.tan, "Asin": np.arcsin, "Acos": np.arccos, "Atan": np.arctan,
    "Sinh": np.sinh, "Cosh": np.cosh, "Tanh": np.tanh, "Sigmoid": sigmoid, "Swish": lambda x: x * sigmoid(x),
    "Softplus": lambda x: np.log1p(np.exp(x)), "Softsign": lambda x: x / (1 + abs(x)), "Relu": lambda x: x.clip(0),
    "Sqr": np.square, "Reciprocal": np.reciprocal, "LeakyRelu": lambda x: np.maximum(x, x / 100),
    "Elu": lambda x: np.where(x > 0, x, np.expm1(x)), "HardSigmoid": lambda x: x / 5 + 0.5, "Copy": np.copy,
    "Selu": lambda x: 1.050701 * np.where(x > 0, x, 1.673263 * np.expm1(x)), "Transpose": np.transpose,
    "Mish": lambda x: x * np.tanh(np.log1p(np.exp(x))), "FlattenToVec": np.ravel,
    "Normalize": lambda x: x / np.linalg.norm(x, axis=1, keepdims=True),
}  # fmt: skip
BINARY = {
    "Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Max": np.maximum, "Min": np.minimum, "Sum": np.add,
    "EQ": np.equal, "NE": np.not_equal, "LT": np.less, "LE": np.less_equal, "GT": np.greater, "GE": np.greater_equal,
    "Mean": lambda x, y: (x + y) / 2,
}  # fmt: skip


def recurrent_row(unit, steps, lengths=None, as_text=False, **arguments):
    """The step net adds a dense layer of the hidden state to the input, and gives that to the unit as its gates."""
    states, gates = (["h", "c"], 4) if unit == "LSTMUnit" else (["h"], 3)
    x, first = floats(steps, 2, 3 * gates), [floats(1, 2, 3), floats(3)][: len(states)]
    weights = {"w": floats(3 * gates, 3), "b": floats(3 * gates)} | ({"n": np.int32(lengths)} if lengths else {})
    old, new = (" ".join(f"{name}_{age}" for name in states) for age in ("old", "new"))
    step = Net(
        f'name: "step" external_input: {[*old.split(), "x_now", "timestep", *weights]} '
        + op("FC", "h_old w b", "gates", axis=2)
        + op("Sum", "gates x_now", "gates")
        + op(unit, f"{old} gates {'n' * bool(lengths)} timestep", new, sequence_lengths=int(bool(lengths)), **arguments)
    )
    history = [[np.broadcast_to(part, (1, 2, 3)) for part in first]]
    for time in range(steps):
        (hidden, *cell), running = history[-1], time < np.reshape(lengths or steps, (-1, 1))
        parts = np.split(x[time] + hidden @ weights["w"].T + weights["b"], gates, -1)
        if cell:
            kept = sigmoid(parts[1] + arguments.get("forget_bias", 0)) * cell[0] + sigmoid(parts[0]) * np.tanh(parts[3])
            made = [sigmoid(parts[2]) * np.tanh(kept), kept]
        else:
            made = [sigmoid(parts[1]) * hidden + (1 - sigmoid(parts[1])) * np.tanh(parts[2])]
        ended = [0, 0] if arguments.get("drop_states") else history[-1]
        history.append([np.where(running, *pair) for pair in zip(made, ended, strict=False)])
    expected = {"all": np.concatenate([entry[0] for entry in history[1:]]), "last": history[-1][-1]}
    predict = op(
        "RecurrentNetwork", " ".join(["x", *states, *weights]), "all last workspaces",
        step_net=" ".join(step.replace('"', "'").split()) if as_text else step,
        recurrent_states=[f"{name}_history" for name in states], initial_recurrent_state_ids=[1, 2][: len(states)],
        link_internal=[*old.split(), *new.split(), "x_now"], link_offset=[0] * len(states) + [1] * len(states) + [0],
        link_external=[f"{name}_history" for name in states * 2] + ["x"],
        alias_src=["h_history", f"{states[-1]}_history"], alias_dst=["all", "last"], alias_offset=[1, -1],
    )  # fmt: skip
    init = "".join(map(fill, [*states, *weights], [*first, *weights.values()]))
    return Row("RecurrentNetwork", init, predict, x, expected)


ROWS = [
    *(row(kind, [unit], function(unit)) for kind, function in UNARY.items()),
    *(row(kind, [rounded, rounded[::-1]], function(rounded, rounded[::-1])) for kind, function in BINARY.items()),
    row("Log", [positive], np.log(positive)),
    row("Sqrt", [positive], positive**0.5),
    row("Pow", [positive], positive**1.5, exponent=1.5),
    row("Scale", [a], a * 3, scale=3.0),
    row("Clip", [a], a.clip(None, 0.5), max=0.5),
    row("Div", [a, b], a / b, broadcast=1),
    row("Add", [planes, b], nchw(image + b), broadcast=1, axis=1),
    row("Mul", [planes, b], nchw(image * b), broadcast=1, axis_str="C"),
    row("Mul", [cube, a[:2, :3]], cube * a[:2, :3, None], broadcast=1, axis=0),
    row("WeightedSum", [a, b[:1], unit, b[1:2]], a * b[0] + unit * b[1]),
    row("ElementwiseLinear", [cube, scale, shift], cube * scale + shift, axis=2),
    row("PRelu", [planes, b], nchw(np.where(image < 0, image * b, image))),
    row("PRelu", [image, b[:1]], np.where(image < 0, image * b[0], image), order="NHWC"),
    row("Softmax", [cube], loops.softmax(cube.reshape(2, 12)).reshape(cube.shape)),
    row("Dropout", [a], a, is_test=1, ratio=0.5),
    row("Cast", [a * 3], (a * 3).astype(np.int32), to="int32"),
    row("ReduceMean", [cube], cube.mean(1, keepdims=True), axes=[1]),
    row("ReduceBackMax", [cube], cube.max((1, 2)), num_reduce_dim=2),
    row("ReduceFrontSum", [cube], cube.sum(0)),
    row("ArgMin", [a], a.argmin(0), axis=0, keepdims=0),
    row("TopK", [a], [-np.sort(-a)[:, :2], np.argsort(-a)[:, :2]], k=2),
    row("FC", [cube, a.reshape(1, 12), b[:1]], cube.reshape(2, 12) @ a.reshape(12, 1) + b[0]),
    row("FCTransposed", [cube, a.T, b[:3]], cube @ a.T + b[:3], axis=2),
    row("MatMul", [a, unit], a.T @ unit, trans_a=1),
    row("BatchMatMul", [cube, cube], cube @ cube.swapaxes(1, 2), trans_b=1),
    row("Shape", [cube], np.int64([2, 3, 4])),
    row("Reshape", [cube], [cube.reshape(2, 6, 2), np.int64([2, 3, 4])], shape=[0, -1, 2]),
    row("Flatten", [cube], cube.reshape(6, 4), axis=2),
    row("Squeeze", [image], image[0], dims=[0]),
    row("ExpandDims", [a], a[None, :, None], dims=[2, 0]),
    row("NHWC2NCHW", [image], planes),
    row("NCHW2NHWC", [planes], image),
    row("Concat", [cube, cube], [np.concatenate([cube, cube], 2), np.int32([4, 4])], order="NHWC"),
    row("Concat", [a, unit], np.stack([a, unit], 1), axis=1, add_axis=1),
    row("Split", [cube], np.split(cube, [1], 1), split=[1, 2]),
    row("Slice", [a], a[1:, :3], starts=[1, 0], ends=[-1, -2]),
    row("BatchGather", [a, np.int32([3, 0])], a[:, [3, 0]]),
    row("Tile", [a], np.tile(a, (1, 2)), tiles=2, axis=1),
    row("Expand", [a, np.int64([2, -1, 1])], np.stack([a, a])),
    row("ConstantFill", [a], np.full((3, 4, 2), 0.5), value=0.5, extra_shape=[2]),
    row("ChannelShuffle", [planes], planes[:, [0, 2, 1, 3]], group=2),
    row("Conv", [planes, oihw, b], nchw(conv(image, w, strides=[1, 2], pads=[(2, 0), (1, 3)]) + b),
        kernels=[3, 2], stride_h=1, stride_w=2, pads=[2, 1, 0, 3]),
    row("Conv", [image, np.moveaxis(halves, -1, 0)], conv(image, halves, dilations=[2, 2], pads=[(1, 1), (1, 1)]),
        kernel=3, dilation=2, pad=1, group=2, order="NHWC"),
    row("Conv1D", [planes[:, :, 0], oihw[:, :, 0]], nchw(conv(image[:, 0], w[0], pads=[(0, 1)])), kernels=[2],
        legacy_pad=2),
    row("ConvTranspose", [planes, oihw, b], nchw(full[:, 1:, 1:] + b), stride=2, pad=1, adj=1),
    row("ConvTranspose", [image, np.moveaxis(w, -1, 0)], full, stride=2, order="NHWC"),
    row("MaxPool", [planes], nchw(pool(np.nanmax, image, [3, 3], strides=[2, 2], pads=[(0, 0), (0, 1)])),
        kernel=3, stride=2, legacy_pad=3),
    row("MaxPool", [planes], planes.max((2, 3), keepdims=True), global_pooling=1),
    row("AveragePool", [image], pool(np.nanmean, image, [3, 3], pads=[(1, 1), (1, 1)]), kernel=3, pad=1, order="NHWC"),
    row("AveragePool", [image], loops.patches(image, [3, 3], pads=[(1, 1), (1, 1)]).mean((3, 4)),
        kernel=3, pad=1, count_include_pad=1, order="NHWC"),
    row("PadImage", [planes], np.pad(planes, [(0, 0), (0, 0), (1, 3), (2, 0)], "reflect"),
        pad_t=1, pad_l=2, pad_b=3, pad_r=0, mode="reflect"),
    row("PadImage", [image], np.pad(image, [(0, 0), (1, 1), (1, 1), (0, 0)], constant_values=2),
        pad=1, value=2.0, order="NHWC"),
    row("SpatialBN", [planes, scale, shift, mean, variance],
        nchw((image - mean) / np.sqrt(variance + 1e-5) * scale + shift), is_test=1),
    row("AffineChannel", [planes, scale, shift], nchw(image * scale + shift)),
    row("InstanceNorm", [planes, scale, shift], nchw(loops.standardized(image, (1, 2), 1e-5) * scale + shift)),
    row("GroupNorm", [planes, scale, shift],
        loops.standardized(planes.reshape(2, -1), 1, 1e-5).reshape(planes.shape) * scale[:, None, None]
        + shift[:, None, None], group=2),
    row("LayerNorm", [cube, a, unit], loops.standardized(cube, (1, 2), 1e-5) * a + unit, elementwise_affine=1),
    row("LRN", [planes], nchw(loops.local_response_norm(image, 1, 1, 0.2, 0.75)), size=3, alpha=0.6, beta=0.75),
    row("ResizeNearest", [planes], planes.repeat(2, 2)[..., np.arange(12) * 2 // 3], height_scale=2.0, width_scale=1.5),
    row("UpsampleBilinear", [planes], nchw(loops.interpolated(image, np.linspace(0, 6, 14), range(8))),
        height_scale=2.0),
    row("RoIAlign", [planes, np.float32([[0, 0, 12, 8]])],
        nchw(pool(np.nanmean, image[:, :4, :6], [2, 2], strides=[2, 2])),
        pooled_h=2, pooled_w=3, spatial_scale=0.5, aligned=1),
    row("ReversePackedSegs", [cube, np.int32([2, 1, 2])], np.where([[True], [False], [True]], cube[::-1], cube)),
    Row("Conv", fill("b", b[:1]), op("Conv", "x x b", "y", kernels=[7, 8]), planes,
        {"y": (planes**2).sum(keepdims=True) + b[0]}),
    recurrent_row("LSTMUnit", 3, forget_bias=1.0, as_text=True),
    recurrent_row("LSTMUnit", 9, [9, 4]),
    recurrent_row("GRUUnit", 9, [5, 9], drop_states=1),
]  # fmt: skip

STEP = 1 / 32
"""The scale of the 8-bit rows' inputs, and unless a row gives another, of their results."""


def int8_row(kind, expected, operands="q", weights=None, **arguments):
    """The operator stands between Int8Quantize, which makes q, and Int8Dequantize."""
    steps = {"Y_scale": STEP, "Y_zero_point": 120}
    init, result = op("ConstantFill", "", "x", shape=[1]), steps | arguments
    if weights is not None:
        content = "".join(f"\\{byte:03o}" for byte in np.uint8(weights * 128 + 130).tobytes())
        init += op(
            "Int8GivenTensorFill", "", "w", shape=list(weights.shape), values=content, Y_scale=1 / 128, Y_zero_point=130
        )
        init += op(
            "Int8GivenIntTensorFill",
            "",
            "b",
            shape=[4],
            values=np.int32(biases * 128 / STEP).tolist(),
            Y_scale=STEP / 128,
        )
    layer = op(f"Int8{kind}", operands, "r sizes" if kind == "Reshape" else "r", **result)
    predict = op("Int8Quantize", "x", "q", **steps) + layer + op("Int8Dequantize", "r", "y")
    limits = (np.array([0, 255]) - result["Y_zero_point"]) * result["Y_scale"]
    return Row(f"Int8{kind}", init, predict, pixels, {"y": np.float32(expected.clip(*limits))})


pixels, biases = np.rint(image.clip(-3, 3) / STEP) * STEP, np.float32([0.5, -1, 0, 0.25])
taps, dense = (np.rint(floats(*shape).clip(-2, 2) * 16) / 128 for shape in [(3, 3, 4, 4), (4, 224)])
NHWC, PADDED = {"order": "NHWC"}, {"strides": [2, 2], "pads": [(1, 1), (1, 1)]}
WINDOW = {"kernel": 3, "stride": 2, "pad": 1, **NHWC}
convolved, maxima = conv(pixels, taps, **PADDED) + biases, pool(np.nanmax, pixels, [3, 3], **PADDED)
INT8_ROWS = [
    int8_row("Conv", convolved, "q w b", np.moveaxis(taps, -1, 0), **WINDOW),
    int8_row("ConvRelu", convolved.clip(0), "q w b", np.moveaxis(taps, -1, 0), **WINDOW),
    int8_row("Conv", conv(pixels, taps[:, :, :1], **PADDED) + biases, "q w b", np.moveaxis(taps[:, :, :1], -1, 0),
             group=4, **WINDOW),
    int8_row("ConvTranspose", loops.scattered(pixels, taps, 2)[:, 1:-1, 1:-1] + biases, "q w b",
             np.moveaxis(taps, -1, 0), **WINDOW),
    int8_row("FC", pixels.reshape(1, -1) @ dense.T + biases, "q w b", dense, Y_zero_point=128),
    *(int8_row(kind, pixels * 2, "q q", Y_zero_point=100) for kind in ("Add", "Sum")),
    *(int8_row(kind, pixels.clip(0) * 2, "q q") for kind in ("AddRelu", "SumRelu")),
    int8_row("AveragePool", loops.patches(pixels, [3, 3], **PADDED).mean((3, 4)), **WINDOW),
    int8_row("AveragePool", pool(np.nanmean, pixels, [3, 3], **PADDED), engine="DNNLOWP", **WINDOW),
    int8_row("Concat", np.concatenate([pixels] * 2, 1), "q q", engine="DNNLOWP"),
    int8_row("AveragePoolRelu", pixels.mean((1, 2), keepdims=True).clip(0), global_pooling=1, Y_scale=1 / 256, **NHWC),
    int8_row("MaxPool", maxima, **WINDOW),
    int8_row("MaxPoolRelu", maxima.clip(0), **WINDOW),
    int8_row("Relu", pixels.clip(0)),
    int8_row("LeakyRelu", np.maximum(pixels, pixels / 4), alpha=0.25),
    int8_row("Sigmoid", sigmoid(pixels), Y_scale=1 / 256, Y_zero_point=0),
    int8_row("Softmax", loops.softmax(pixels.ravel()).reshape(pixels.shape), Y_scale=1 / 256, Y_zero_point=0),
    int8_row("Concat", np.tile(pixels, 2), "q q", **NHWC),
    int8_row("Concat", np.concatenate([pixels] * 2), "q q"),
    int8_row("ChannelShuffle", pixels[..., [0, 2, 1, 3]], group=2, kernel=1, **NHWC),
    int8_row("Flatten", pixels.reshape(1, -1)),
    int8_row("Reshape", pixels.reshape(1, 4, 56), shape=[0, 4, -1]),
    int8_row("Slice", pixels[:, 2:6], starts=[0, 2, 0, 0], ends=[-1, -2, -1, -1]),
    int8_row("Transpose", nchw(pixels), axes=[0, 3, 1, 2]),
    int8_row("ResizeNearest", pixels.repeat(2, 1).repeat(3, 2), height_scale=2.0, width_scale=3.0),
]  # fmt: skip

_in_bins = pool(np.nanmean, pixels[:, :4, :6], [2, 2], strides=[2, 2])
_pooled = int8_row("RoIAlign", _in_bins, "q box", pooled_h=2, pooled_w=3, aligned=1, Y_scale=STEP / 4, **NHWC)
ROWS.append(_pooled._replace(init=_pooled.init + fill("box", np.float32([[0, 0, 0, 6, 4]]))))
