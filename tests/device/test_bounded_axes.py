"""One plan serves every length of its bounded axes."""

import numpy as np
import pytest

from armplan_boards import CORES, load_board
from armplan_compiler.errors import ModelError
from armplan_compiler.ir import builder, ops, reference
from armplan_compiler.ir.graph import FLOAT32, INT32, INT64, Graph, apply, constant, placeholder
from armplan_compiler.ir.lengths import measure, with_measured_lengths
from armplan_compiler.ir.sizes import Length
from armplan_compiler.passes import simplify
from armplan_runtime import InputError, Model
from support.convolutions import window
from support.planning import make_bundle, make_plan
from support.plans import run_sequence

CORE_NAMES = ["portable", "cortex-a9", "cortex-a76"]
RNG = np.random.default_rng(0)


def noise(*shape):
    return RNG.normal(size=shape).astype(np.float32)


def attention(tokens):
    x, mask = placeholder("x", (1, tokens, 24)), placeholder("mask", (1, tokens))
    placed = builder.add(x, builder.narrow(constant(noise(1, 50, 24)), 1, 0, tokens))
    q, k, v = (
        builder.transpose(
            builder.reshape(builder.dense(placed, constant(noise(24, 24) / 5)), (1, -1, 3, 8)), (0, 2, 1, 3)
        )
        for _ in range(3)
    )
    scores = builder.add(builder.matmul(q, builder.transpose(k, (0, 1, 3, 2))), builder.reshape(mask, (1, 1, 1, -1)))
    joined = builder.reshape(
        builder.transpose(builder.matmul(builder.softmax(scores), v), (0, 2, 1, 3)), (1, tokens, 24)
    )
    y = apply(
        ops.Normalize(1e-5), builder.add(builder.unary("gelu", builder.dense(joined, constant(noise(24, 24)))), x)
    )
    outputs = {
        "y": y,
        "mean": builder.reduce("mean", y, [1]),
        "last": builder.narrow(y, 1, -1, None),
        "shape": constant(y.shape, INT64),
        "padded": builder.pad(y, [(0, 0), (1, 45 - tokens), (0, 0)], 7),
        "stacked": builder.concat([scores, builder.transpose(scores, (0, 1, 3, 2))], 2),
        "shuffled": builder.transpose(builder.reshape(scores, (3, tokens, 1, tokens)), (3, 2, 1, 0)),
    }
    return Graph({"x": x, "mask": mask}, outputs)


def assert_like_the_reference(graph, core, steps):
    results = run_sequence(simplify(graph), core, steps, threads=3)
    for actual, expected in zip(results, reference.run_sequence(graph, steps), strict=True):
        for name, array in expected.items():
            np.testing.assert_allclose(actual[name], array, rtol=1e-4, atol=1e-4, strict=True, err_msg=name)


@pytest.mark.parametrize("core", CORE_NAMES)
def test_attention_at_every_kind_of_length(core, shrink_cache):
    shrink_cache(core, 8000)
    steps = [{"x": noise(1, n, 24), "mask": noise(1, n)} for n in (40, 1, 2, 7, 33)]
    assert_like_the_reference(attention(Length("tokens", 1, 40).size), core, steps)


@pytest.mark.parametrize("core", CORE_NAMES)
def test_padded_convolutions_over_a_varying_height(core, shrink_cache):
    shrink_cache(core, 8000)
    x = image = placeholder("image", (1, Length("height", 1, 30).size, 9, 4))
    for weights, stride, groups in (noise(16, 3, 3, 4), 1, 1), (noise(16, 3, 3, 1), 2, 16), (noise(5, 3, 3, 16), 1, 1):
        x = builder.unary("tanh", builder.conv(x, constant(weights / 4), None, window(3, stride), groups))
    steps = [{"image": noise(1, n, 9, 4)} for n in (30, 1, 2, 11, 12)]
    assert_like_the_reference(Graph({"image": image}, {"y": x}), core, steps)


@pytest.mark.parametrize("core", CORE_NAMES)
def test_a_length_that_the_data_decides_may_be_zero(core):
    x, count = placeholder("x", (9, 6)), placeholder("count", (1,), INT32)
    early = builder.mul(count, 1)
    kept = builder.narrow(x, 0, 0, size := measure(builder.add(early, 0), 9))
    outputs = {
        "kept": builder.softmax(builder.dense(kept, constant(noise(5, 6))), 0),
        "sum": builder.reduce("sum", kept, [0]),
        "gram": builder.matmul(builder.transpose(kept, (1, 0)), kept),
        "late place": builder.concat([builder.broadcast(count, (size,)), early], 0),
        "empty": builder.unary("exp", builder.narrow(kept, 1, 0, 0)),
        "ones": builder.broadcast(constant(1, FLOAT32), (2, size)),
        "joined": builder.concat([builder.transpose(kept, (1, 0)), constant(noise(6, 1))], 1),
    }
    steps = [{"x": noise(9, 6), "count": np.int32([n])} for n in (9, 0, 4, 1)]
    assert_like_the_reference(with_measured_lengths(Graph({"x": x, "count": count}, outputs)), core, steps)


def test_python_takes_true_lengths_and_refuses_others(tmp_path):
    graph = attention(Length("tokens", 2, 40).size)
    model = Model(make_bundle(graph, load_board("local"), tmp_path / "bundle").folder)
    for x, mask, words in (41, 41, "tokens=2..40"), (1, 1, "tokens=2..40"), (5, 6, "'mask' has the length 6, but must"):
        with pytest.raises(InputError, match=words):
            model.run({"x": noise(1, x, 24), "mask": noise(1, mask)})
    with pytest.raises(InputError, match=r"must have shape \(1, 'tokens', 24\)"):
        model.run({"x": noise(1, 5, 23), "mask": noise(1, 5)})
    inputs = {"x": noise(1, 5, 24), "mask": noise(1, 5)}
    outputs = model.run(inputs)
    assert outputs["shape"].tolist() == [1, 5, 24] and outputs["stacked"].shape == (1, 3, 10, 5)
    for name, array in inputs.items():
        model.set_input_shape(name, array[:, :3].shape)
        model.input_views[name][...] = array[:, :3]
    model.invoke()
    expected = reference.run(graph, {name: array[:, :3] for name, array in inputs.items()})["y"]
    np.testing.assert_allclose(model.output_views["y"], expected, atol=1e-4, strict=True)


def test_a_kernel_that_cannot_honour_a_length_refuses_the_model():
    image = placeholder("image", (1, Length("height", 3, 9).size, Length("width", 3, 9).size, 2))
    graph = Graph({"image": image}, {"y": builder.conv(image, constant(noise(4, 3, 3, 2)), None, window(3))})
    with pytest.raises(ModelError, match=r"float32\[1, height, width, 2\], since a window .* --dim"):
        make_plan(graph, CORES["cortex-a53"])


def test_a_tensor_that_is_always_empty_may_have_a_bounded_axis():
    x = placeholder("x", (Length("rows", 1, 5).size, 3))
    nothing = builder.unary("tanh", builder.narrow(builder.transpose(x, (1, 0)), 0, 0, 0))
    outputs = {"nothing": nothing, "sum": builder.reduce("sum", nothing, [0])}
    assert_like_the_reference(Graph({"x": x}, outputs), "portable", [{"x": noise(n, 3)} for n in (5, 2)])


@pytest.mark.parametrize("core", ["portable", "cortex-a76"])
def test_fixed_channels_beside_a_varying_number_of_them(core):
    x = placeholder("x", (5, Length("channels", 32, 40).size))
    y = builder.dense(builder.narrow(x, 1, 0, 32), constant(noise(32, 32)))
    graph = Graph({"x": x}, {"joined": builder.concat([y, builder.unary("tanh", x)], 1)})
    assert_like_the_reference(graph, core, [{"x": noise(5, n)} for n in (40, 33)])
