import pytest

from armplan_compiler.ir import builder, ops
from armplan_compiler.ir.graph import FLOAT32, apply, constant
from support.passes import SAME_3X3, VALID_3X3, conv_first, image, noise, rounded, simplified


def rearranged(x, split, order, joined):
    return builder.reshape(builder.transpose(builder.reshape(x, split), order), joined)


def shuffle(x):
    return rearranged(x, (1, 2, 4, 6, 4), (0, 2, 1, 3, 4), x.shape)


def instance_norm(x):
    return builder.reshape(apply(ops.Normalize(1e-5), builder.reshape(x, (1, 8, 24))), x.shape)


def between_convolutions(function):
    return simplified(conv_first(function(conv_first(image(1, 3, 6, 4), 8))))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: builder.unary("tanh", x),
        lambda x: builder.binary("prelu", x, noise(8, 1, 1)),
        lambda x: builder.add(x, noise(4)),
        lambda x: builder.add(x, conv_first(x, 8, SAME_3X3)),
        lambda x: builder.mul(x, builder.unary("sigmoid", conv_first(builder.reduce("mean", x, (2, 3)), 8))),
        lambda x: builder.mul(x, conv_first(x, 1)),
        lambda x: builder.where(builder.binary("less", x, 0.5), x, builder.unary("exp", x)),
        lambda x: builder.pad(x, ((0, 0), (1, 0), (0, 2), (3, 0)), 0.5),
        lambda x: builder.concat([x, conv_first(x, 1), constant(noise(1, 2, 6, 4))], 1),
        lambda x: builder.select(x, slice(None), slice(1, 7, 2), slice(None, None, -1)),
        lambda x: builder.reduce("max", x, (2,)),
        lambda x: builder.broadcast(builder.reduce("sum", x, (3,)), x.shape),
        lambda x: builder.softmax(x, 1),
        lambda x: builder.softmax(x, 3),
        lambda x: apply(ops.CumSum(2), x),
        lambda x: builder.cast(apply(ops.ArgMax(2), x), FLOAT32),
        lambda x: builder.gather(x, constant([5, 0, -1]), 2),
        lambda x: builder.reshape(builder.gather(x, constant([[5, 0], [1, 2]]), 1), (1, 4, 6, 4)),
        lambda x: builder.reshape(builder.unary("exp", builder.reshape(x, (8, 24))), (1, 8, 4, 6)),
        rounded,
        instance_norm,
        shuffle,
    ],
)
def test_transposes_cancel_around(function):
    assert between_convolutions(function)["Transpose"] == 2


@pytest.mark.parametrize(
    "function",
    [
        lambda x: builder.narrow(shuffle(x), 1, 0, 4),
        lambda x: builder.add(shuffle(x), x),
        lambda x: rearranged(x, (1, 2, 2, 2, 6, 4), (0, 3, 4, 1, 5, 2), (1, 2, 12, 8)),
        lambda x: builder.unary("exp", rearranged(x, (1, 2, 2, 2, 6, 4), (0, 1, 4, 2, 5, 3), (1, 2, 12, 8))),
        lambda x: rearranged(x, (1, 8, 3, 2, 2, 2), (0, 3, 5, 1, 2, 4), (1, 32, 3, 2)),
    ],
)
def test_shuffles_and_depth_to_space_keep_only_their_own_transpose(function):
    assert between_convolutions(function)["Transpose"] == 3


def test_residual_of_the_input_shares_its_transpose():
    x = image(1, 4, 6, 5)
    assert simplified(conv_first(builder.add(conv_first(x), x))) == {"Conv": 2, "add": 1, "Transpose": 2}


@pytest.mark.parametrize(("channels", "transposes"), [(3, 2), (1, 1)])
def test_preprocessing_of_a_channels_first_input_folds(channels, transposes):
    x = builder.pad(builder.mul(image(1, channels, 6, 5), noise(channels, 1, 1)), ((0, 0), (0, 0), (1, 1), (0, 2)))
    assert simplified(conv_first(x, 4, VALID_3X3)) == {"Conv": 1, "Transpose": transposes}


def test_flatten_folds_into_the_dense_weights():
    flat = builder.clip(builder.reshape(conv_first(image(2, 3, 6, 5)), (2, -1)), 0)
    assert simplified(builder.dense(flat, constant(noise(7, 120)))) == {"Conv": 2, "Transpose": 1}


def test_transpose_of_unit_axes_is_a_reshape():
    assert simplified(builder.transpose(image(1, 5, 1, 3), (2, 1, 3, 0))) == {}


def test_transpose_is_not_sunk_where_that_adds_more():
    y = builder.add(builder.transpose(image(4, 6), (1, 0)), image(6, 4, name="b"))
    assert simplified(y) == {"Transpose": 1, "add": 1}
