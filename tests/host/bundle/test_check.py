import io
from dataclasses import replace

import numpy as np
import pytest

from armplan import CheckError
from armplan_compiler.bundle.check import Reference, Rule, Stages, check_files, prepare_check, read_check
from armplan_compiler.ir import builder, reference
from armplan_compiler.ir.graph import FLOAT16, FLOAT32, INT8, Graph, Quantization, apply, constant, placeholder
from armplan_compiler.ir.ops import ArgMax, Cast, Dequantize, IntConv, Quantize, Unary
from armplan_compiler.ir.rewrite import rewrite
from armplan_compiler.passes import simplify
from support.random_graphs import random_graph

STEPS = Quantization(0.1, 0)


def stored(stages, inputs, **options):
    """The check as a bundle gives it back."""
    (content,) = check_files(prepare_check(stages, inputs, **options)).values()
    return read_check(np.load(io.BytesIO(content)))


def graph_of(network, shape):
    x = placeholder("x", shape)
    return Graph({"x": x}, {"y": network(x)})


def requantized(x, steps=STEPS):
    return apply(Dequantize(steps), apply(Quantize(steps), x))


def test_each_output_gets_the_strictest_rule_that_holds():
    x = placeholder("a/x", (1, 4), INT8)
    real = apply(Dequantize(STEPS), x)
    curved = apply(Unary("tanh"), real)
    outputs = {
        Rule.EXACT: real,
        Rule.FLOAT32: curved,
        Rule.FLOAT16: apply(Cast(FLOAT16), curved),
        Rule.QUANTIZED: requantized(curved),
        Rule.LABELS: apply(ArgMax(1), curved),
    }
    graph = Graph({"a/x": x}, {f"imported/{rule}": node for rule, node in outputs.items()})
    check = stored(Stages(graph, graph), {"a/x": np.int8([[1, 2, 9, 4]])})
    assert list(check.expected) == [Reference.OPTIMIZED, Reference.IMPORTED]
    for expected in check.expected.values():
        assert {name: one.rule for name, one in expected.items()} == {f"imported/{rule}": rule for rule in Rule}
        assert expected["imported/labels"].values.item() == 2
    assert check.inputs["a/x"].tolist() == [[1, 2, 9, 4]]


def judge(rule, actual, expected):
    """By a file that has only the required keys."""
    check = read_check({f"{rule}/y": np.array(expected), "limit/float16": np.array(0.01)})
    return check.judge({"y": np.array(actual)}, "the board")[Reference.OPTIMIZED][0].error


@pytest.mark.parametrize(
    ("rule", "actual", "expected", "error"),
    [
        (Rule.FLOAT32, [np.nan, -np.inf, 10.001], [np.nan, -np.inf, 10.0], 1e-4),
        (Rule.FLOAT32, [0.0], [0.0], 0),
        (Rule.QUANTIZED, np.int8([-99, 101]), np.int8([-100, 100]), 0.01),
        (Rule.LABELS, [1] + [0] * 999, [0] * 1000, 0.001),
    ],
)
def test_close_results_hold(rule, actual, expected, error):
    assert judge(rule, actual, expected) == pytest.approx(error)


@pytest.mark.parametrize(
    ("rule", "actual", "expected"),
    [
        (Rule.EXACT, [1] + [0] * 999, [0] * 1000),
        (Rule.FLOAT32, [np.nan, 1.0], [1.0, 1.0]),
        (Rule.FLOAT32, [1.0, 1.0], [np.inf, 1.0]),
        (Rule.FLOAT32, [1.001], [1.0]),
        (Rule.FLOAT32, [0.1], [0.0]),
        (Rule.QUANTIZED, np.int8([127, 0]), np.int8([-128, 0])),
    ],
)
def test_wrong_results_fail(rule, actual, expected):
    with pytest.raises(CheckError, match="'y' is off by"):
        judge(rule, actual, expected)


@pytest.mark.parametrize(("half_limit", "limit"), [(0.03, 0.03), (None, 5e-4)])
def test_only_half_precision_takes_the_users_limit(half_limit, limit):
    graph = graph_of(lambda x: builder.add(x, 1), (2,))
    check = stored(Stages(graph), {"x": np.float32([0, 1])}, half_limit=half_limit)
    (agreement,) = check.judge({"y": np.float32([1, 2])}, "the board")[Reference.OPTIMIZED]
    assert agreement.limit == limit


def masked(x):
    return builder.add(builder.mul(builder.sub(1, x), -1e9), [0.5, 2, -3, 1])


def standardized(x):
    return builder.dense(builder.div(builder.sub(x, [48.8566, 2.3522]), 2e-4), constant([[0.7, -0.4]], FLOAT32))


def guarded(x):
    return builder.where(builder.binary("less", 0, log := builder.unary("log", x)), log, constant(0, FLOAT32))


UNSAFE_REWRITES = {
    "a bias erased by a mask": (masked, lambda x: builder.add(builder.mul(x, 1e9), -1e9), [1, 1, 1, 0]),
    "the same, before a softmax": (
        lambda x: builder.softmax(masked(x)),
        lambda x: builder.softmax(builder.add(builder.mul(x, 1e9), -1e9)),
        [1, 1, 1, 0],
    ),
    "a mean folded into the bias": (
        standardized,
        lambda x: builder.sub(builder.dense(x, constant([[3500, -2000]], FLOAT32)), 48.8566 * 3500 - 2.3522 * 2000),
        [48.8567, 2.3523],
    ),
    "a NaN let through": (guarded, lambda x: builder.binary("prelu", builder.unary("log", x), 0), [0.5, 3, -1]),
}


@pytest.mark.parametrize("name", UNSAFE_REWRITES)
def test_an_unsafe_rewrite_fails_on_the_host(name):
    *networks, values = UNSAFE_REWRITES[name]
    imported, rewritten = (graph_of(network, (1, len(values))) for network in networks)
    inputs = {"x": np.float32([values])}
    prepare_check(Stages(imported, imported), inputs)
    with pytest.raises(CheckError, match="differs from the model as imported: 'y' is off by"):
        prepare_check(Stages(rewritten, imported), inputs)


def test_another_order_of_a_sum_that_cancels_is_no_fault():
    terms = np.random.default_rng(0).normal(size=(1, 64)).astype(np.float32) * 1e4
    inputs, ones = {"x": np.concatenate([terms, [[1]], -terms[:, ::-1]], 1, dtype=np.float32)}, np.ones((1, 129))
    imported = graph_of(lambda x: builder.dense(x, constant(ones, FLOAT32)), (1, 129))
    other = graph_of(lambda x: builder.reduce("sum", x, [1]), (1, 129))
    assert abs(reference.run(imported, inputs)["y"] - reference.run(other, inputs)["y"]).item() > 5e-4
    prepare_check(Stages(other, imported), inputs)


@pytest.mark.parametrize("spoil", [lambda scores: 1 - scores, np.zeros_like], ids=["inverted", "zeroed"])
@pytest.mark.parametrize("kind", ["float32", "float16", "quantized"])
def test_scores_are_judged_apart_from_boxes(kind, spoil):
    def detector(x):
        x = requantized(builder.unary("tanh", x)) if kind == "quantized" else x
        return builder.concat([builder.mul(x, 4000), builder.unary("sigmoid", builder.narrow(x, 1, 0, 1))], 1)

    graph, inputs = graph_of(detector, (50, 4)), {"x": np.random.default_rng(0).normal(size=(50, 4)).astype(FLOAT32)}
    check = stored(Stages(graph, graph), inputs, half_limit=0.01 if kind == "float16" else None)
    y = reference.run(graph, inputs)["y"]
    assert check.judge({"y": y}, "the board")[Reference.OPTIMIZED][0].rule == kind
    y[:, 4] = spoil(y[:, 4])
    with pytest.raises(CheckError, match="the optimized graph: 'y' is off by"):
        check.judge({"y": y}, "the board")


def deep_int8_network(x):
    """Its scales are powers of two, so that many sums fall on a tie, which the two rounding rules break differently."""
    random, x = np.random.default_rng(0), requantized(x, Quantization(1 / 32, 0))
    for _ in range(12):
        weights = constant(random.integers(-1, 2, (24, 24)) / 4, FLOAT32, step=1 / 4)
        x = requantized(builder.dense(x, weights), Quantization(1 / 32, 0))
    return x


def test_drift_is_allowed_but_hides_no_faulty_layer():
    def faulty(graph):
        spoiled = []

        def rule(node, _):
            if not isinstance(node.op, IntConv) or spoiled:
                return None
            spoiled.append(node)
            return apply(replace(node.op, rescale=replace(node.op.rescale, zero_point=1)), *node.inputs)

        return rewrite(simplify(graph), rule)

    graph = graph_of(deep_int8_network, (16, 24))
    inputs = {"x": np.random.default_rng(1).normal(size=(16, 24)).astype(FLOAT32)}
    lowered = simplify(graph)
    verdict = stored(Stages(lowered, graph, simplify), inputs).judge(reference.run(lowered, inputs), "the board")
    assert verdict[Reference.IMPORTED][0].error > 0.01 and verdict[Reference.OPTIMIZED][0].limit == 0
    prepare_check(Stages(faulty(graph), graph), inputs)  # End to end, the fault is within the drift.
    with pytest.raises(CheckError, match=r"the optimized layer .* off by more than rounding"):
        prepare_check(Stages(faulty(graph), graph, faulty), inputs)


def test_how_a_nan_is_quantized_is_no_fault():
    imported = graph_of(lambda x: requantized(builder.clip(builder.unary("sqrt", x), 0)), (3,))
    rewritten = graph_of(lambda x: builder.clip(requantized(builder.unary("sqrt", x)), 0), (3,))
    inputs = {"x": np.float32([-1, 1, 4])}
    assert reference.run(imported, inputs)["y"][0] != reference.run(rewritten, inputs)["y"][0]
    prepare_check(Stages(rewritten, imported, simplify), inputs)


def decomposed_layer_norm(x):
    centred = builder.sub(x, builder.reduce("mean", x, [1]))
    variance = builder.reduce("mean", builder.mul(centred, centred), [1])
    return builder.mul(centred, builder.unary("rsqrt", builder.add(variance, 1e-5)))


OVERFLOWING_ROWS = {"x": np.float32([[1, 2, 3, 6], [3e30, -3e30, 3e30, -3e30]])}


def test_a_pass_may_remove_an_overflow_and_the_user_is_told():
    graph, notices = graph_of(decomposed_layer_norm, (2, 4)), []
    assert reference.run(graph, OVERFLOWING_ROWS)["y"][1].tolist() == [0, 0, 0, 0]
    check = stored(Stages(simplify(graph), graph, simplify), OVERFLOWING_ROWS, notify=notices.append)
    expected = check.expected[Reference.IMPORTED]["y"]
    np.testing.assert_allclose(expected.values[1], [1, -1, 1, -1], rtol=1e-6)
    assert expected.limits.max() < 0.01
    assert len(notices) == 1 and "overflows float32 on the way to 'y'" in notices[0]


@pytest.mark.parametrize("row", [0, 1])
def test_an_overflow_excuses_no_other_result(row):
    graph = graph_of(decomposed_layer_norm, (2, 4))
    spoiled = builder.mul(simplify(graph).outputs["y"], constant(1 + np.eye(2, 1, -row) / 10, FLOAT32))
    with pytest.raises(CheckError, match="differs from the model as imported"):
        prepare_check(Stages(replace(graph, outputs={"y": spoiled}), graph), OVERFLOWING_ROWS)


@pytest.mark.parametrize("seed", [291, 403])
def test_random_graphs_whose_squares_overflow_pass(seed):
    graph, inputs = random_graph(seed, 12)
    notices = []
    prepare_check(Stages(simplify(graph), graph, simplify), inputs, notify=notices.append)
    assert any("overflows float32" in notice for notice in notices)
