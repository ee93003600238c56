import math

import numpy as np
import pytest

from armplan_compiler.ir import builder, ops
from armplan_compiler.ir.builder import add, binary, clip, div, mul, sub, unary
from armplan_compiler.ir.graph import FLOAT16, FLOAT32, INT8, INT32, apply, constant, placeholder
from armplan_compiler.passes import simplify
from support.passes import POINTWISE, SAME_3X3, VALID_3X3, conv, graph_of, image, layers, noise, simplified

BORDER = ((0, 0), (1, 2), (0, 1), (0, 0))
SLOPES = noise(4, seed=5)


def batch_norm(x):
    channels = x.shape[-1]
    return add(mul(div(sub(x, noise(channels, seed=1)), 3), noise(channels, seed=2)), noise(channels, seed=3))


@pytest.mark.parametrize("groups", [1, 2, 4])
def test_pad_batch_norm_and_relu_fold_into_the_convolution(groups):
    y = conv(builder.pad(mul(image(), noise(4)), BORDER), 8, SAME_3X3, groups)
    assert simplified(clip(clip(sub(1, batch_norm(y)), 0), high=1)) == {"Conv": 1}


@pytest.mark.parametrize("groups", [1, 2, 4])
def test_shift_of_the_input_folds_only_without_padding(groups):
    x = batch_norm(image())
    assert simplified(conv(x, 8, VALID_3X3, groups)) == {"Conv": 1}
    assert simplified(conv(x, 8, SAME_3X3, groups))["add"] == 1
    assert simplified(conv(builder.pad(x, BORDER), 8, VALID_3X3, groups))["add"] == 1


@pytest.mark.parametrize(
    ("after", "left"),
    [
        (lambda y: add(clip(y, 0), noise(4)), "add"),
        (lambda y: add(y, noise(5, 1)), "add"),
        (lambda y: add(y, noise(2, 1, 1, 4)), "add"),
        (lambda y: div(1, y), "div"),
        (lambda y: clip(add(y, [0, 0, -np.inf, 0]), -9), "add"),
    ],
)
def test_what_is_no_scale_or_shift_per_channel_stays(after, left):
    assert simplified(after(conv(image())))[left] == 1


def test_convolution_with_two_readers_is_not_computed_twice():
    y = conv(image())
    assert simplified(clip(y, 0), mul(y, 2)) == {"Conv": 1, "Clip": 1, "mul": 1}


def test_dense_layer_absorbs_its_neighbours_through_reshapes():
    y = builder.dense(batch_norm(image(3, 10)), constant(noise(7, 10)))
    assert simplified(clip(add(y, noise(7)), 0)) == {"Conv": 1}


@pytest.mark.parametrize(("pads", "value"), [(BORDER, 1), (((0, 0), (1, 1), (0, 0), (0, 2)), 0)])
def test_pad_of_another_value_or_of_channels_stays(pads, value):
    assert simplified(conv(builder.pad(image(), pads, value))) == {"Conv": 1, "Pad": 1}


def test_pad_of_a_sequence_folds():
    x = builder.reshape(builder.pad(image(1, 9, 4), ((0, 0), (2, 0), (0, 0))), (1, 1, 11, 4))
    assert simplified(conv(x, 4, ops.Window((1, 3)))) == {"Conv": 1}


@pytest.mark.parametrize(
    ("pool", "low", "value", "folds"),
    [
        (ops.MaxPool(VALID_3X3), 0, 0, True),
        (ops.MaxPool(VALID_3X3), -1, -np.inf, True),
        (ops.MaxPool(VALID_3X3), -1, np.finfo(FLOAT32).min, True),
        (ops.MaxPool(VALID_3X3), -np.inf, np.finfo(FLOAT32).min, False),
        (ops.MaxPool(VALID_3X3), -1, 0, False),
        (ops.MaxPool(POINTWISE), 0, 0, False),
        (ops.AveragePool(VALID_3X3), -1, 0, True),
        (ops.AveragePool(SAME_3X3, count_pads=True), -1, 0, True),
        (ops.AveragePool(SAME_3X3), -1, 0, False),
    ],
)
def test_pad_folds_into_a_pool_where_that_is_exact(pool, low, value, folds):
    assert ("Pad" not in simplified(apply(pool, builder.pad(clip(image(), low), BORDER, value)))) == folds


def gelu_tanh(x):
    inner = mul(add(x, mul(binary("pow", x, 3), 0.044715)), math.sqrt(2 / math.pi))
    return mul(mul(x, 0.5), add(unary("tanh", inner), 1))


@pytest.mark.parametrize(
    ("formula", "name"),
    [
        (lambda x: mul(unary("sigmoid", x), x), "silu"),
        (lambda x: div(x, add(unary("exp", unary("neg", x)), 1)), "silu"),
        (lambda x: div(mul(x, clip(add(x, 3), 0, 6)), 6), "hard_swish"),
        (lambda x: mul(x, clip(add(mul(x, 1 / 6), 0.5), 0, 1)), "hard_swish"),
        (lambda x: mul(mul(x, add(unary("erf", div(x, math.sqrt(2))), 1)), 0.5), "gelu"),
        (lambda x: mul(mul(0.5, x), add(1, unary("erf", mul(x, math.sqrt(0.5))))), "gelu"),
        (gelu_tanh, "gelu_tanh"),
        (lambda x: add(clip(x, 0), mul(mul(SLOPES, sub(x, unary("abs", x))), 0.5)), "prelu"),
        (lambda x: add(clip(x, 0), mul(-SLOPES, clip(unary("neg", x), 0))), "prelu"),
        (lambda x: binary("max", mul(x, 0.1), x), "prelu"),
        (lambda x: builder.where(binary("less", x, 0), mul(x, SLOPES), x), "prelu"),
    ],
)
def test_spelled_out_activation_is_recognised(formula, name):
    assert simplified(formula(unary("sin", image()))) == {"sin": 1, name: 1}
    assert simplified(formula(formula(mul(image(), 3)))) == {"mul": 1, name: 2}


@pytest.mark.parametrize(
    "formula",
    [
        lambda x: mul(unary("sigmoid", mul(x, 1.702)), x),
        lambda x: mul(unary("sigmoid", x), clip(x, high=1e6)),
        lambda x: mul(x, clip(add(mul(x, 0.2), 0.5), 0, 1)),
        lambda x: binary("max", mul(x, 1.5), x),
        lambda x: builder.where(binary("less", x, 1e-3), mul(x, 0.1), x),
    ],
)
def test_formula_that_only_resembles_an_activation_stays(formula):
    assert not simplified(formula(image())).keys() & {"silu", "hard_swish", "gelu", "gelu_tanh", "prelu"}


def moments(x, axis=-1):
    mean = builder.reduce("mean", x, [axis])
    return mean, add(builder.reduce("mean", binary("pow", sub(x, mean), 2), [axis]), 1e-3)


def test_layer_norm_as_pytorch_exports_it():
    x = image(2, 5, 8)
    mean, variance = moments(x)
    assert simplified(div(sub(x, mean), unary("sqrt", variance))) == {"Normalize": 1}


def test_layer_norm_as_keras_exports_it():
    x = image(2, 5, 8)
    mean, variance = moments(x)
    factor = mul(unary("rsqrt", variance), noise(8))
    y = add(mul(x, factor), sub(noise(8, seed=1), mul(mean, factor)))
    assert simplified(y) == {"Normalize": 1, "mul": 1, "add": 1}


def test_norm_along_another_axis_is_no_layer_norm():
    x = image(2, 8, 8)
    mean, variance = moments(x, 1)
    assert "Normalize" not in simplified(div(sub(x, mean), unary("sqrt", variance)))


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        (lambda x: binary("min", 1, binary("max", x, 0)), {"Clip": 1}),
        (lambda x: clip(clip(x, 0, 1), 2, 3), {"Clip": 1}),
        (lambda x: binary("max", x, noise(4)), {"max": 1}),
        (lambda x: apply(ops.AveragePool(ops.Window((6, 5))), x), {"Reduce": 1}),
        (lambda x: add(mul(add(mul(x, 2), noise(4)), noise(4, seed=1)), 1), {"mul": 1, "add": 1}),
        (lambda x: add(mul(x, 1), 0), {}),
        (lambda x: add(unary("exp", mul(x, 0.5)), unary("exp", mul(x, 0.5))), {"mul": 1, "exp": 1, "add": 1}),
        (lambda x: builder.cast(builder.cast(x, FLOAT16), FLOAT32), {"Cast": 2}),
        (lambda x: builder.pad(builder.pad(x, BORDER), BORDER), {"Pad": 1}),
        (lambda x: builder.pad(builder.pad(x, BORDER, 1), BORDER), {"Pad": 2}),
        (lambda x: builder.narrow(builder.narrow(x, 1, None, None, -1), 1, 1, None, 2), {"Slice": 1}),
        (lambda x: builder.concat([builder.narrow(x, 3, 0, 1), builder.narrow(x, 3, 1, 4)], 3), {}),
        (lambda x: builder.concat([builder.narrow(x, 3, 0, 1), builder.narrow(x, 3, 1, 4), x], 3), {"Concat": 1}),
        (
            lambda x: builder.concat([builder.narrow(x, 3, 2, 4), builder.narrow(x, 3, 0, 2)], 3),
            {"Concat": 1, "Slice": 2},
        ),
        (lambda x: builder.narrow(builder.concat([unary("exp", x), x], 3), 3, 4, 8), {}),
    ],
)
def test_cheapest_spelling(formula, expected):
    assert simplified(formula(image())) == expected


def test_cast_that_loses_nothing_cancels():
    assert simplified(builder.cast(builder.cast(placeholder("x", (9,), INT8), INT32), INT8)) == {}


def test_division_before_floor_keeps_whole_quotients():
    x = builder.cast(placeholder("x", (2000,), INT8), FLOAT32)
    assert simplified(unary("floor", div(mul(x, 3), 123)))["div"] == 1


def test_thousands_of_layers_need_no_recursion():
    x = image(1, 4, 2, 2)
    for _ in range(700):
        x = clip(builder.transpose(conv(builder.transpose(x, (0, 2, 3, 1))), (0, 3, 1, 2)), 0)
    assert layers(simplify(graph_of(x))) == {"Conv": 700, "Transpose": 2}
