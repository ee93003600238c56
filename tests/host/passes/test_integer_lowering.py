import numpy as np
import pytest

from armplan_compiler.ir import builder, ops, reference
from armplan_compiler.ir.graph import FLOAT32, INT8, UINT8, apply, constant, named, placeholder
from armplan_compiler.passes import lower_to_integers, simplify, simplify_float
from support.passes import (
    POINTWISE,
    SAME_3X3,
    VALID_3X3,
    assert_same_values,
    conv,
    conv_first,
    dequantize,
    graph_of,
    image,
    layers,
    noise,
    quantize,
    random_inputs,
    rounded,
    simplified,
    stored,
)

BORDER = ((0, 0), (1, 2), (0, 1), (0, 0))


@pytest.mark.parametrize(("window", "groups"), [(POINTWISE, 1), (SAME_3X3, 1), (SAME_3X3, 2), (SAME_3X3, 4)])
def test_convolution_and_its_activation_become_one_layer(window, groups):
    y = builder.clip(conv(stored(), 8, window, groups, quantized=True), 0, 1.5)
    assert simplified(quantize(y), steps=1) == {"IntConv": 1}


@pytest.mark.parametrize("slopes", [0.1, -0.5, np.linspace(-1, 1, 8)])
def test_leaky_relu_joins_the_convolution(slopes):
    y = builder.binary("prelu", conv(stored(), 8, SAME_3X3, quantized=True), slopes)
    assert simplified(quantize(y), steps=1) == {"IntConv": 1}


@pytest.mark.parametrize("slope", [-1.5, 2])
def test_other_slopes_keep_the_convolution_in_float(slope):
    y = builder.binary("prelu", conv(stored(), 8, SAME_3X3, quantized=True), slope)
    assert "IntConv" not in simplified(quantize(y), steps=1)


@pytest.mark.parametrize("step", [1 / 4096, 1 / 100, 1 / 16])
def test_prelu_with_quantized_slopes(step):
    slopes = constant(np.array([-128, 0, 5, 127]) * step, FLOAT32, step=step)
    y = builder.clip(builder.binary("prelu", stored(), slopes), -1, 2)
    assert simplified(quantize(y), steps=1) == {"IntPRelu": 1}


def test_dense_layer_with_a_separate_bias():
    weights = constant(np.rint(noise(7, 10) * 30) / 64, FLOAT32, step=1 / 64)
    y = builder.clip(builder.add(builder.dense(stored(3, 10), weights), noise(7)), 0)
    assert simplified(quantize(y), steps=1) == {"IntConv": 1}


def test_float_weights_stay_in_float():
    assert simplified(quantize(conv(stored()))) == {"Dequantize": 1, "Conv": 1, "Quantize": 1}


@pytest.mark.parametrize("dead_step", [0, 1e-30, 1e-12, 1e-8, 1e-6])
def test_dead_channels_keep_their_bias_within_int32(dead_step):
    steps = np.array([0.004, *[dead_step] * 4, 1, 0.004], np.float32).reshape(-1, 1, 1, 1)
    levels = np.rint(noise(7, 3, 3, 4) * 30)
    levels[5] = 0
    bias = constant([0.1, 4.01, -5.99, 1e9, -1e30, 1.26, 1e12], FLOAT32)
    graph = graph_of(quantize(builder.conv(stored(), constant(levels * steps, FLOAT32, steps), bias, SAME_3X3)))
    result = simplify(graph)
    assert_same_values(graph, result, steps=1)
    assert layers(result) == {"IntConv": 1}
    op = result.outputs["y0"].op
    assert (np.abs(op.weights).sum((1, 2, 3)) * 255 + np.abs(op.bias.astype(np.int64))).max() < 2**31
    assert op.rescale.shift == 0


def test_convolution_that_could_overflow_stays_in_float():
    weights = constant(np.full((1, 70000), 127 / 2**14), FLOAT32, step=2**-14)
    assert simplified(quantize(builder.dense(stored(1, 70000), weights), 1.0), steps=1)["Conv"] == 1


def test_factor_above_one():
    weights = constant(np.eye(4), FLOAT32, step=1)
    assert simplified(quantize(builder.dense(stored(9, 4), weights), 0.013), steps=1) == {"IntConv": 1}


@pytest.mark.parametrize(("function", "kind"), [("add", "IntAdd"), ("sub", "IntAdd"), ("mul", "IntMul")])
@pytest.mark.parametrize(
    "other",
    [
        stored(name="b", scale=0.013, zero=20),
        stored(1, 1, 1, 4, name="b"),
        constant(np.array([-128, 0, 5, 127]) / 64, FLOAT32, step=1 / 64),
        constant(np.array([1, 100, 200, 255]) / 128, FLOAT32, step=1 / 128),
    ],
)
def test_arithmetic_of_two_tensors(function, kind, other):
    x = stored()
    for pair in (x, other), (other, x):
        assert simplified(quantize(builder.clip(builder.binary(function, *pair), -1, 2)), steps=1) == {kind: 1}


def test_sum_whose_factors_would_be_coarse_stays_in_float():
    y = builder.add(stored(scale=10.0), stored(name="b", scale=0.00013))
    assert simplified(quantize(y, 0.001))["add"] == 1


@pytest.mark.parametrize("count_pads", [False, True])
def test_average_pool(count_pads):
    y = apply(ops.AveragePool(SAME_3X3, count_pads), stored())
    assert simplified(quantize(y, 0.01), steps=1) == {"IntAveragePool": 1}


@pytest.mark.parametrize("axes", [(1, 2), (3,), (0, 1), (1, 2, 3), (2,)])
@pytest.mark.parametrize("function", ["mean", "sum"])
def test_reduction_of_adjacent_axes(function, axes):
    y = builder.reduce(function, stored(2, 6, 5, 4), axes, keep_axes=False)
    assert simplified(quantize(y, 0.03), steps=1) == {"IntAveragePool": 1}


def test_mean_of_separate_axes_stays_in_float():
    assert simplified(quantize(builder.reduce("mean", stored(), (1, 3))))["Reduce"] == 1


@pytest.mark.parametrize(
    ("scale", "expected"),
    [
        (0.02, {"IntResize": 1}),
        (0.03, {"IntResize": 1, "Lookup": 1}),
        (0.002, {"Dequantize": 1, "ResizeLinear": 1, "Quantize": 1}),
    ],
)
def test_linear_resize(scale, expected):
    y = apply(ops.ResizeLinear(np.linspace(0, 5, 11), np.linspace(0, 4, 7)), stored())
    assert simplified(quantize(y, scale, -7), steps=1) == expected


@pytest.mark.parametrize(("axis", "transposes"), [(-1, {}), (1, {"Transpose": 2})])
def test_softmax(axis, transposes):
    y = builder.softmax(builder.mul(stored(), 1.7), axis)
    assert simplified(quantize(y, 1 / 256, -128), steps=1) == {"IntSoftmax": 1, **transposes}


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x,
        lambda x: builder.unary("hard_swish", x),
        lambda x: builder.mul(x, rounded(builder.unary("sigmoid", x), 1 / 256, -128)),
        lambda x: builder.mul(
            rounded(builder.mul(rounded(builder.clip(builder.add(x, 3), 0, 6)), 1 / 6), 0.004, -128), x
        ),
        lambda x: builder.where(builder.binary("less", x, 0.3), builder.unary("exp", x), x),
        lambda x: builder.unary("tanh", builder.reshape(rounded(builder.add(x, x)), (-1,))),
    ],
)
def test_any_function_of_one_tensor_is_one_exact_table(function):
    assert simplified(quantize(function(stored(16, 128)))) == {"Lookup": 1}


def test_function_with_a_constant_per_channel_is_no_table():
    assert "Lookup" not in simplified(quantize(builder.binary("prelu", stored(), noise(4))))


def test_identity_table_vanishes():
    assert simplified(quantize(stored(), 0.02, -7)) == {}


def test_clamp_folds_only_into_a_layer_with_no_other_reader():
    y = quantize(conv(stored(), quantized=True))
    clamped = quantize(builder.clip(dequantize(y), 0, 1))
    assert simplified(clamped, steps=1) == {"IntConv": 1}
    assert simplified(clamped, y, steps=1) == {"IntConv": 1, "Lookup": 1}


@pytest.mark.parametrize(
    ("function", "kind"),
    [
        (lambda x: builder.transpose(x, (0, 2, 1, 3)), "Transpose"),
        (lambda x: builder.narrow(x, 3, 1, 3), "Slice"),
        (lambda x: builder.pad(x, BORDER), "Pad"),
        (lambda x: builder.pad(x, BORDER, 0.333), "Pad"),
        (lambda x: builder.pad(x, BORDER, -np.inf), "Pad"),
        (lambda x: builder.concat([x, x, constant(noise(1, 6, 5, 2))], 3), "Concat"),
        (lambda x: builder.gather(x, constant([2, 0, 2]), 1), "Gather"),
        (lambda x: apply(ops.MaxPool(SAME_3X3), x), "MaxPool"),
        (lambda x: builder.reduce("max", x, (1, 2)), "MaxPool"),
        (lambda x: apply(ops.ResizeNearest(np.arange(12) // 2, np.arange(10) // 2), x), "ResizeNearest"),
    ],
)
def test_picking_works_on_bytes(function, kind):
    assert simplified(quantize(function(stored()), 0.02, -7)) == {kind: 1}
    assert simplified(quantize(function(stored()))) == {kind: 1, "Lookup": 1}
    unsigned = quantize(function(stored(zero=121, dtype=UINT8)), 0.02, 121, UINT8)
    assert simplified(unsigned) == {kind: 1, "Lookup": 2}


def test_concat_requantizes_only_the_parts_that_differ():
    y = builder.concat([stored(), stored(name="b", scale=0.05, zero=3)], 3)
    assert simplified(quantize(y)) == {"Concat": 1, "Lookup": 1}


def test_argmax_reads_bytes():
    assert simplified(apply(ops.ArgMax(3), stored())) == {"ArgMax": 1}
    unsigned = quantize(stored(), 0.02, 121, UINT8)
    assert simplified(apply(ops.ArgMax(1), builder.reshape(builder.widened(unsigned), (6, -1)))) == {"ArgMax": 1}


def test_uint8_is_flipped_only_at_the_ends():
    x = dequantize(builder.pad(placeholder("x", (1, 6, 5, 4), UINT8), BORDER, 130), 0.02, 130)
    x = quantize(conv(x, 4, VALID_3X3, quantized=True), 0.05, 100, UINT8)
    x = dequantize(apply(ops.MaxPool(ops.Window((2, 2))), x), 0.05, 100)
    y = quantize(conv(x, quantized=True), 0.2, 140, UINT8)
    assert simplified(y, steps=1) == {"Lookup": 2, "IntConv": 2, "MaxPool": 1}


@pytest.mark.parametrize(("value", "expected"), [(0, {"IntConv": 1}), (1, {"IntConv": 1, "Pad": 1})])
def test_only_a_pad_of_zero_folds_into_the_convolution(value, expected):
    x = rounded(builder.pad(stored(), BORDER, value), 0.02, -7)
    assert simplified(quantize(conv(x, 4, SAME_3X3, quantized=True)), steps=1) == expected


@pytest.mark.parametrize(("low", "pads"), [(0, {}), (-1, {"Pad": 1})])
def test_pad_folds_into_max_pool_only_after_relu(low, pads):
    x = rounded(builder.clip(conv(stored(), quantized=True), low))
    y = apply(ops.MaxPool(VALID_3X3), rounded(builder.pad(x, BORDER)))
    assert simplified(quantize(y), steps=1) == {"IntConv": 1, "MaxPool": 1, **pads}


def test_a_maximum_of_padding_alone_stays_minus_infinity():
    graph = graph_of(apply(ops.MaxPool(ops.Window(pads=((1, 0), (0, 0)))), stored()))
    assert np.isneginf(reference.run(simplify(graph), random_inputs(graph))["y0"][:, 0]).all()


def test_concat_of_requantized_neighbours_uses_their_tensor():
    x = stored()
    parts = [rounded(builder.narrow(x, 3, start, start + 2), 0.02, -7) for start in (0, 2)]
    assert simplified(quantize(builder.concat(parts, 3), 0.02, -7)) == {}


def test_channels_first_model_keeps_a_transpose_at_each_end():
    x = rounded(image(1, 4, 6, 5))
    y = rounded(builder.clip(conv_first(x, 4, SAME_3X3, quantized=True), 0))
    y = quantize(builder.add(rounded(conv_first(y, quantized=True)), x), 0.2)
    assert simplified(y, steps=1) == {"Quantize": 1, "Transpose": 2, "IntConv": 2, "IntAdd": 1}


def test_quantization_can_be_added_between_the_two_stages():
    layer = simplify_float(graph_of(builder.clip(builder.mul(conv(image(), quantized=True), noise(4)), 0))).outputs[
        "y0"
    ]
    graph = graph_of(quantize(apply(layer.op, rounded(*layer.inputs))))
    result = lower_to_integers(graph)
    assert_same_values(graph, result, steps=1)
    assert layers(result) == {"Quantize": 1, "IntConv": 1}


def test_layer_keeps_the_name_of_its_convolution():
    with named("stem"):
        y = conv(stored(), quantized=True)
    with named("relu"):
        y = quantize(builder.clip(y, 0), dtype=INT8)
    assert simplify(graph_of(y)).outputs["y0"].name == "stem"
