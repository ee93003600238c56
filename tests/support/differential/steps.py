"""The steps that a random model is made of: single operators, and the patterns that exporters write.

A step takes the model and a float32 tensor, and returns a float32 tensor. It may add inputs and outputs of its own.
An operator that is new here needs a rule in bounds.py.
"""

import math

import numpy as np
from onnx import TensorProto

from support.differential.model import RandomModel

MAX_ELEMENTS = 1500
STEPS = []


def random_model(seed):
    m = RandomModel(seed)
    x = fresh_input(m)
    earlier = [x]
    for _ in range(m.between(3, 7)):
        x = m.pick(*(function for function, ranks in STEPS if x.rank in ranks))(m, x)
        is_spent = not 4 <= x.value.size <= MAX_ELEMENTS or _informative_share(x) < 0.7
        if is_spent or m.chance(0.25):
            m.output(x)
        if is_spent:
            x = m.pick(fresh_input, lambda m: m.pick(*earlier))(m)
        twins = [other for other in earlier if other.shape == x.shape and other is not x]
        if twins and m.chance(0.2):
            x = m.op(m.pick("Add", "Add", "Mul", "Sub", "Max", "Min"), x, m.pick(*twins))
        earlier.append(x)
    m.output(x)
    return m


def _informative_share(x):
    """Past a tensor that is mostly NaN, or mostly rounding error, further steps would test little."""
    return np.mean(np.isfinite(x.value) & (x.bounded.error <= 1e-3 * x.bounded.size))


def fresh_input(m):
    image = m.pick(1, 1, 2), m.pick(1, 3, 4, 8), m.between(3, 7), m.between(3, 7)
    sequence = m.pick(1, 2), m.between(2, 6), m.pick(4, 7, 16, 21)
    return m.input(m.data(*m.pick(image, image, image, sequence, sequence, sequence[1:])))


def step(weight=1, ranks=range(1, 6)):
    def register(function):
        STEPS.extend([(function, ranks)] * weight)
        return function

    return register


def _axis(m, x):
    return m.between(0, x.rank - 1)


def _parameter_shape(m, x):
    """A scalar, or one value for each channel."""
    return m.pick((), x.shape[-1:], *[(x.shape[1], 1, 1)] * 3 if x.rank == 4 else [x.shape[-1:]])


def _scale(m, shape):
    scale = np.exp(m.noise(*shape) / 2) * np.sign(m.noise(*shape) + 1)
    unusual = scale * m.pick(1e-4, 1e4, -1e9, 1e-12, 1e-25, 1e25), scale * m.mask(*shape), np.ones(shape), 0.5, -1.0
    return m.pick(*unusual) if m.chance(0.3) else scale


def _shift(m, shape):
    shift = m.noise(*shape)
    masks = np.where(m.mask(*shape), 0, m.pick(-1e4, -1e9, -np.inf))
    unusual = shift * m.pick(1e-8, 100, 1e4, 1e7), masks, m.with_special_values(shift) if shape else 0.0, 1.0
    return m.pick(*unusual) if m.chance(0.3) else shift


def _commuted(m, kind, a, b):
    return m.op(kind, *m.pick((a, b), (b, a)))


def _weights(m, *shape, fan_in):
    weights = m.noise(*shape) / np.float32(math.sqrt(fan_in))
    return m.pick(weights * m.mask(*shape), weights * 1e-12, weights * 1e3) if m.chance(0.15) else weights


# Arithmetic with constants


@step(4)
def scales_and_shifts(m, x):
    shape = _parameter_shape(m, x)
    for _ in range(m.between(1, 4)):
        x = m.pick(
            lambda x: _commuted(m, "Mul", x, _scale(m, shape)),
            lambda x: _commuted(m, m.pick("Add", "Sub"), x, _shift(m, shape)),
            lambda x: _commuted(m, "Add", x, _shift(m, shape)),
            lambda x: m.op("Div", x, _scale(m, shape)),
        )(x)
    return x


@step(2)
def additive_mask(m, x):
    keep, large = m.input(m.mask(*x.shape[-1:])), m.pick(1e4, 1e9, 1e30, float(np.finfo(np.float32).max))
    mask = m.pick(
        lambda: m.op("Mul", m.op("Sub", 1.0, keep), -large),
        lambda: m.op("Mul", m.op("Sub", keep, 1.0), large),
        lambda: m.op("Sub", m.op("Mul", keep, large), large),
        lambda: m.op("Where", m.op("Cast", keep, to=TensorProto.BOOL), 0.0, m.pick(-large, -np.inf)),
    )()
    if m.chance(0.7):
        mask = m.op("Add", mask, m.noise(*keep.shape))
    return m.op("Softmax", m.op("Add", x, mask), axis=-1)


@step(2)
def standardized_input(m, x):
    """Its data has the mean and the spread that its constants say."""
    m.output(x)
    is_image = m.chance(0.5)
    shape, channels = ((1, 3, 5, 6), (3, 1, 1)) if is_image else ((3, 6), (6,))
    centre, spread = m.pick((0.45, 0.22), (120, 60), (48.8, 2e-4), (1e5, 10), (1.7e9, 3e3), (1, 1e-4), (0, 1e-20))
    mean, std = (np.float32(size) * np.exp(m.noise(*channels) / 10) for size in (centre, spread))
    x = m.op("Sub", m.input(mean + std * m.noise(*shape)), mean)
    x = m.pick(lambda: m.op("Div", x, std), lambda: m.op("Mul", x, 1 / std), lambda: x)()
    x = scales_and_shifts(m, x) if m.chance(0.3) else x
    return convolution(m, x) if is_image else dense(m, x)


@step()
def guarded_by_epsilon(m, x):
    probability = m.op("Clip", x, 0.0, 1.0) if m.chance(0.5) else m.input(m.mask(*x.shape))
    guarded = m.op("Add", m.op("Sub", 1.0, probability), m.pick(1e-12, 1e-8, 1e-5))
    return m.op("Add", m.op("Log", guarded), x) if m.chance(0.5) else m.op("Div", x, guarded)


@step()
def rounded_by_adding(m, x):
    return m.op("Sub", m.op("Add", x, 1.5 * 2**23), 1.5 * 2**23)


# Elementwise functions


@step(2)
def function(m, x):
    kinds = "Abs Neg Sign Floor Ceil Round Exp Log Sqrt Reciprocal Sin Cos Atan Erf Tanh Softplus Softsign Identity"
    kind = m.pick(*kinds.split())
    return m.op(kind, m.op("Abs", x) if kind in ("Log", "Sqrt") and m.chance(0.7) else x)


@step()
def power(m, x):
    exponent = m.pick(2.0, 2.0, 3.0, 0.5, -1.0, 1.5)
    return m.op("Pow", m.op("Abs", x) if exponent % 1 else x, exponent)


@step(3)
def activation(m, x):
    return m.pick(
        lambda: m.op("Relu", x),
        lambda: m.op("Clip", x, *m.pick((0.0, 6.0), (None, 1.0), (-1.0, None), (2.0, 1.0), (-np.inf, 0.5))),
        lambda: m.op("Min", _commuted(m, "Max", x, m.pick(0.0, -1.0, -np.inf)), m.pick(6.0, 0.0, np.inf)),
        lambda: m.op("LeakyRelu", x, alpha=m.pick(0.01, 0.2, 1.5)),
        lambda: m.op("PRelu", x, m.noise(*_parameter_shape(m, x))),
        lambda: m.op("Gelu", x, approximate=m.pick("none", "tanh")),
        lambda: m.op(m.pick("Sigmoid", "HardSigmoid", "HardSwish", "Elu", "Selu", "Celu", "Mish"), x),
    )()


@step(2)
def decomposed_gate(m, x):
    """SiLU, GELU and hard swish as exporters write them, and formulas that only resemble those."""

    def near(value):
        return value * m.pick(1, 1, 1, 1, 1.0002, 1.2)

    def gelu_tanh():
        cubic = m.op("Add", x, m.op("Mul", m.op("Pow", x, 3.0), near(0.044715)))
        return m.op("Mul", m.op("Add", m.op("Tanh", m.op("Mul", cubic, near(math.sqrt(2 / math.pi)))), 1.0), 0.5)

    gate = m.pick(
        lambda: m.op("Sigmoid", x),
        lambda: m.op("Sigmoid", m.op("Mul", x, near(1.0))),
        lambda: m.op("HardSigmoid", x, alpha=near(1 / 6), beta=0.5),
        lambda: m.op("Div", m.op("Clip", m.op("Add", x, near(3.0)), 0.0, 6.0), 6.0),
        lambda: m.op("Mul", m.op("Add", m.op("Erf", m.op("Div", x, near(math.sqrt(2)))), 1.0), 0.5),
        gelu_tanh,
    )()
    return _commuted(m, "Mul", x, gate)


@step(2)
def decomposed_rectifier(m, x):
    if m.chance(0.4):
        x = m.op(m.pick("Log", "Sqrt"), x)
    slope = m.pick(0.1, 0.0, 1.5, m.noise(*_parameter_shape(m, x)))
    return m.pick(
        lambda: m.op("Where", m.op(m.pick("Greater", "GreaterOrEqual"), x, 0.0), x, 0.0),
        lambda: m.op("Where", m.op(m.pick("Less", "LessOrEqual"), x, 0.0), 0.0, x),
        lambda: m.op("Where", m.op("Greater", x, 0.0), x, m.op("Mul", x, slope)),
        lambda: _commuted(m, "Max", x, m.op("Mul", x, slope)),
        lambda: m.op("Sub", m.op("Relu", x), m.op("Mul", m.op("Relu", m.op("Neg", x)), slope)),
        lambda: m.op("Add", m.op("Max", x, 0.0), m.op("Mul", m.op("Min", x, 0.0), slope)),
    )()


@step()
def selection(m, x):
    other = m.input(m.data(*x.shape))
    condition = m.pick(
        lambda: m.op("IsNaN", x),
        lambda: m.op("Or", m.op("IsInf", x), m.op("IsNaN", x)),
        lambda: m.op("Not", m.op("Equal", x, m.pick(x, 0.0))),
        lambda: m.op(m.pick("And", "Xor"), m.op("Less", x, other), m.op("Greater", x, -1.0)),
    )()
    return m.op("Where", condition, m.pick(other, 0.0), x)


@step()
def with_another_input(m, x):
    shape = [m.pick(size, size, 1) for size in x.shape[_axis(m, x) :]]
    return _commuted(m, m.pick("Add", "Sub", "Mul", "Div", "Max", "Min"), x, m.input(m.data(*shape)))


@step()
def casts(m, x):
    integers = TensorProto.INT32, m.pick(TensorProto.INT8, TensorProto.UINT8, TensorProto.INT16, TensorProto.INT64)
    for dtype in m.pick([TensorProto.FLOAT16], [TensorProto.BOOL], integers, [*integers, TensorProto.INT32]):
        x = m.op("Cast", x, to=dtype)
    return m.op("Cast", x, to=TensorProto.FLOAT)


@step()
def integer_arithmetic(m, x):
    """Sums and products wrap around."""
    dtype = m.pick(np.int32, np.int64, np.int8, np.uint8)
    limits = np.iinfo(dtype)
    y = m.input(m.rng.integers(limits.min, limits.max, x.shape, dtype) >> m.pick(0, 0, limits.bits // 2))
    for _ in range(m.between(1, 3)):
        y = m.op(m.pick("Add", "Sub", "Mul", "Div", "Mod", "Max"), y, dtype(m.pick(2, 3, 100, limits.max)))
    m.output(y)
    return x


# Layers with weights


def random_window(m, x):
    size = [m.between(1, min(3, length)) for length in x.shape[2:]]
    pads = [m.between(0, length - 1) for length in size * 2] if m.chance(0.5) else [0] * 2 * len(size)
    return {"kernel_shape": size, "pads": pads, "strides": [m.pick(1, 1, 2)] * len(size)}


def _padded(m, x, value):
    before, after = ([0, 0, *(m.between(0, 2) for _ in x.shape[2:])] for _ in range(2))
    return m.op("Pad", x, before + after, value)


@step(6, ranks=(3, 4))
def convolution(m, x):
    if m.chance(0.25):
        x = _padded(m, x, m.pick(0.0, 0.0, 0.0, 1.0))
    channels, window = x.shape[1], random_window(m, x)
    groups = m.pick(1, 1, channels, math.gcd(channels, 2))
    outputs = groups * m.pick(1, 1, 2) if groups > 1 else m.pick(1, 4, 5, 8)
    shape = outputs, channels // groups, *window["kernel_shape"]
    bias = [np.resize(_shift(m, (outputs,)), outputs)] if m.chance(0.7) else []
    x = m.op("Conv", x, _weights(m, *shape, fan_in=math.prod(shape[1:])), *bias, group=groups, **window)
    x = m.pick(batch_norm, batch_norm, scales_and_shifts, lambda m, x: x)(m, x)
    return activation(m, x) if m.chance(0.4) else x


@step()
def wide_convolution(m, x):
    """It has enough channels for the kernels that real networks use."""
    m.output(x)
    channels, size = m.pick(16, 24), m.pick(1, 3, 3)
    weights = _weights(m, 16, channels, size, size, fan_in=channels * size**2)
    y = m.op("Conv", m.input(m.data(1, channels, 6, 6)), weights, m.noise(16), pads=[size // 2] * 4)
    return activation(m, batch_norm(m, y))


@step(ranks=(4,))
def transposed_convolution(m, x):
    size, outputs = m.between(2, 3), m.pick(1, 4)
    weights = _weights(m, x.shape[1], outputs, size, size, fan_in=x.shape[1])
    bias, stride, pad = m.noise(outputs), m.pick(1, 2), m.pick(0, size - 2)
    return m.op("ConvTranspose", x, weights, bias, strides=[stride] * 2, pads=[pad] * 4)


@step(4, ranks=(2, 3, 4))
def dense(m, x):
    if x.rank == 4 and x.value.size < 300:
        x = m.op("Flatten", x, axis=1)
    depth, outputs = x.shape[-1], m.pick(1, 4, 9, 16)
    weights = _weights(m, depth, outputs, fan_in=depth)
    if x.rank == 2 and m.chance(0.5):
        factors = {"alpha": m.pick(1.0, 1.0, 0.3), "beta": m.pick(1.0, 1.0, -2.0)}
        return m.op("Gemm", x, weights.T, m.noise(outputs), transB=1, **factors)
    x = m.op("MatMul", x, weights)
    return m.op("Add", x, _shift(m, (outputs,))) if m.chance(0.7) else x


@step(ranks=(3,))
def attention(m, x):
    keys = m.input(m.data(*x.shape))
    scores = m.pick(
        lambda: m.op("MatMul", x, m.op("Transpose", keys, perm=[0, 2, 1])),
        lambda: m.op("Einsum", x, keys, equation="bqd,bkd->bqk"),
    )()
    return m.op("MatMul", additive_mask(m, m.op("Div", scores, math.sqrt(x.shape[2]))), keys)


# Normalization


@step(ranks=(2, 3, 4))
def batch_norm(m, x):
    """Channels may be dead, as in trained networks."""
    channels = x.shape[1]
    scale, variance = m.noise(channels), np.exp(m.noise(channels))
    if m.chance(0.2):
        scale[0], variance[-1] = m.pick(0, 1e-30), 0
    mean = m.noise(channels) * m.pick(1, 1, 1, 1e3)
    return m.op("BatchNormalization", x, scale, m.noise(channels), mean, variance, epsilon=m.pick(1e-5, 1e-3))


@step(2, ranks=(2, 3, 4))
def layer_norm(m, x):
    epsilon, gain, shift = m.pick(1e-5, 1e-12, 1e-3), m.noise(x.shape[-1]), m.noise(x.shape[-1])
    if m.chance(0.3):
        return m.op("LayerNormalization", x, gain, shift, epsilon=epsilon)
    axes = [m.pick(-1, -1, -1, 1)]
    mean = m.op("ReduceMean", x, axes)
    centred = m.op("Sub", x, mean) if m.chance(0.8) else x
    spread = m.op("Sqrt", m.op("Add", m.op("ReduceMean", m.op("Pow", centred, 2.0), axes), epsilon))
    if m.chance(0.25):  # Keras writes it as a batch norm.
        factor = m.op("Mul", m.op("Reciprocal", spread), gain)
        return m.op("Add", m.op("Mul", x, factor), m.op("Sub", shift, m.op("Mul", mean, factor)))
    return m.op("Add", m.op("Mul", m.op("Div", centred, spread), gain), shift)


@step(ranks=(3, 4))
def instance_or_group_norm(m, x):
    gain, shift = m.noise(2, x.shape[1])
    if m.chance(0.3):
        return m.op("GroupNormalization", x, gain, shift, epsilon=1e-5, num_groups=math.gcd(x.shape[1], 2))
    return m.op("InstanceNormalization", x, gain, shift, epsilon=1e-5)


@step()
def softmax(m, x):
    return m.op(m.pick("Softmax", "Softmax", "LogSoftmax"), x, axis=m.pick(-1, _axis(m, x)))


# Pools and reductions


@step(2, ranks=(3, 4))
def pool(m, x):
    if m.chance(0.15):
        return m.op(m.pick("GlobalAveragePool", "GlobalMaxPool"), x)
    if m.chance(0.4):
        x = _padded(m, m.op("Relu", x) if m.chance(0.4) else x, m.pick(0.0, 0.0, -np.inf, np.finfo(np.float32).min))
    if m.chance(0.5):
        return m.op("MaxPool", x, **random_window(m, x))
    return m.op("AveragePool", x, count_include_pad=m.pick(0, 1), **random_window(m, x))


@step()
def reduction(m, x):
    if m.chance(0.15):
        return m.op("CumSum", x, _axis(m, x), reverse=m.pick(0, 1), exclusive=m.pick(0, 1))
    kind = m.pick("Sum", "Mean", "Max", "Min", "L1", "L2", "SumSquare", "LogSumExp")
    axes = sorted({_axis(m, x), _axis(m, x)})
    return m.op(f"Reduce{kind}", x, axes, keepdims=1 if len(axes) == x.rank else m.pick(0, 1))


@step()
def arg_max(m, x):
    m.output(m.op(m.pick("ArgMax", "ArgMin"), x, axis=_axis(m, x), keepdims=1))
    return x


# Data movement


@step(2)
def layout(m, x):
    axis = _axis(m, x)
    return m.pick(
        lambda: m.op("Transpose", x, perm=m.rng.permutation(x.rank).tolist()),
        lambda: m.op("Transpose", x, perm=m.rng.permutation(x.rank).tolist()),
        lambda: m.op("Reshape", x, [*x.shape[:axis], -1]),
        lambda: m.op("Reshape", x, [1, -1, 1, x.shape[-1]]),
        lambda: m.op("Squeeze", m.op("Unsqueeze", x, [axis]), [axis]),
    )()


@step(2)
def selected_elements(m, x):
    axis = _axis(m, x)
    length = x.shape[axis]
    cut = m.between(1, length)

    def part(start, stop, stride=1):
        return m.op("Slice", x, [start], [stop], [axis], [stride])

    return m.pick(
        lambda: part(*m.pick((0, cut), (cut - 1, length, 2), (-1, -length - 1, -1))),
        lambda: m.op("Concat", part(0, cut), m.pick(activation, lambda m, x: x)(m, part(cut - 1, length)), axis=axis),
        lambda: m.op("Slice", m.op("Concat", x, activation(m, x), axis=axis), [cut], [2 * length], [axis]),
        lambda: m.op("Gather", x, m.pick(m.constant, m.input)(m.rng.integers(-length, length, 3)), axis=axis),
        lambda: m.op("GatherElements", x, m.input(m.rng.integers(0, length, x.shape)), axis=axis),
        lambda: m.op("Trilu", x, upper=m.pick(0, 1)) if x.rank > 1 else x,
        lambda: m.op("Tile", x, [1 + (index == axis) for index in range(x.rank)]),
        lambda: m.op("Expand", x, [2, *[1] * x.rank] if x.rank < 4 else [1]),
    )()


@step(ranks=(3, 4))
def padding(m, x):
    if m.chance(0.6):
        return _padded(m, _padded(m, x, 0.0) if m.chance(0.5) else x, m.pick(0.0, 0.0, 1.0, -np.inf))
    pads = [0, 0, *(min(length - 1, 1) for length in x.shape[2:])] * 2
    return m.op("Pad", x, pads, mode=m.pick("reflect", "edge"))


@step(2, ranks=(4,))
def image_movement(m, x):
    batch, channels, height, width = x.shape
    if channels % 4 == 0 and m.chance(0.3):
        return m.op("DepthToSpace", x, blocksize=2, mode=m.pick("DCR", "CRD"))
    if height % 2 == width % 2 == 0 and m.chance(0.5):
        return m.op("SpaceToDepth", x, blocksize=2)
    if channels % 2 == 0 and m.chance(0.4):
        groups = m.op("Reshape", x, [batch, 2, channels // 2, height, width])
        return m.op("Reshape", m.op("Transpose", groups, perm=[0, 2, 1, 3, 4]), x.shape)
    if m.chance(0.5):
        rule = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        return m.op("Resize", x, None, [1.0, 1.0, 2.0, 2.0], mode="nearest", **rule)
    rule = {"coordinate_transformation_mode": m.pick("half_pixel", "align_corners", "asymmetric")}
    return m.op("Resize", x, None, None, [batch, channels, m.between(2, 9), m.between(2, 9)], mode="linear", **rule)


# Quantized layers


def random_zero_point(m):
    return m.pick(np.int8(0), np.int8(m.between(-128, 127)), np.uint8(m.between(0, 255)))


def _quantized_input(m, shape):
    zero = random_zero_point(m)
    stored = m.input(m.rng.integers(0, 256, shape).astype(zero.dtype))
    return m.op("DequantizeLinear", stored, m.pick(0.02, 0.05, 0.05, 1e-6, 30.0), zero)


def random_quantized_weights(m, *shape, axis):
    """Some channels are dead, with a scale that is too small to count a bias in."""
    scales = np.exp(m.noise(shape[axis]) / 2) / 300
    scales[0] *= m.pick(1, 1, 1e-9)
    stored = m.rng.integers(-127, 128, shape).astype(np.int8)
    return m.op("DequantizeLinear", stored, scales, np.zeros(shape[axis], np.int8), axis=axis)


@step(3)
def quantized_layer(m, x):
    """A QDQ group. It starts from exact bytes, since one step of error in its input would hide much."""
    original, x = x, _quantized_input(m, (1, m.pick(3, 4, 8), m.between(3, 6), m.between(3, 6)))
    channels, window = x.shape[1], random_window(m, x)

    def quantized_convolution():
        groups = m.pick(1, 1, channels)
        weights = random_quantized_weights(m, channels, channels // groups, *window["kernel_shape"], axis=0)
        image = _padded(m, x, 0.0) if m.chance(0.3) else x
        return m.op("Conv", image, weights, m.noise(channels) * m.pick(1, 1, 1e4), group=groups, **window)

    y = m.pick(
        quantized_convolution,
        quantized_convolution,
        lambda: m.op("Add", m.op("MatMul", x, random_quantized_weights(m, x.shape[3], 5, axis=1)), m.noise(5)),
        lambda: m.op(m.pick("Add", "Sub", "Mul"), x, _quantized_input(m, x.shape)),
        lambda: m.op("Concat", x, _quantized_input(m, x.shape), axis=1),
        lambda: m.pick(pool, softmax, image_movement, decomposed_gate, layout, reduction, arg_max)(m, x),
    )()
    y = activation(m, y) if m.chance(0.3) else y
    scale = np.clip(y.bounded.size.max(), 1e-6, 1e30) / 127 * m.pick(1, 1, 0.3, 1e-6)
    m.output(m.op("QuantizeLinear", y, scale, random_zero_point(m)))
    return original
