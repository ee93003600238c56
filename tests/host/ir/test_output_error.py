import numpy as np
import pytest

from armplan_compiler.importers.lowerings.indexing import top_k
from armplan_compiler.ir import builder, ops, reference
from armplan_compiler.ir.graph import Graph, Quantization, apply, constant
from armplan_compiler.ir.output_error import RelativeError
from armplan_compiler.ir.range_groups import ONE_GROUP, GroupFinder
from armplan_compiler.ir.selections import near_tie_slack
from support.float_networks import Noise, conv, graph_of, quantized, relu

(SAMPLE,) = Noise().read([1000])


def boxes(x, name="boxes"):
    return conv(x, 4, name, gain=100, bias=300)


def scores(x, name="scores", bias=0):
    return builder.unary("sigmoid", conv(x, 3, name, bias=bias))


def joined(x, level="", bias=0):
    return builder.concat([boxes(x, f"boxes{level}"), scores(x, f"scores{level}", bias)], 3)


def levels(x):
    rows = [builder.reshape(joined(x, level, bias=-6 * level), (1, 64, 7)) for level in range(2)]
    return builder.transpose(builder.concat(rows, 1), (0, 2, 1))


def best_rows(x):
    rows = builder.reshape(joined(x), (64, 7))
    return builder.gather(rows, top_k(builder.reshape(builder.narrow(rows, 1, 4, 5), (64,)), 20)[1])


def through_qdq(x):
    steps = Quantization(0.004, -128)
    return builder.concat([boxes(x), apply(ops.Dequantize(steps), apply(ops.Quantize(steps), conv(x, 3)))], 3)


# Each network, and where its scores are.
DETECTORS = {
    "concat": (joined, np.s_[..., 4:]),
    "levels": (levels, np.s_[:, 4:]),
    "flattened": (lambda x: builder.reshape(joined(x), (-1,)), np.arange(448) % 7 >= 4),
    "gathered": (lambda x: builder.gather(joined(x), constant([4, 0, 5, 1], "i"), 3), np.s_[..., ::2]),
    "best rows": (best_rows, np.s_[:, 4:]),
    "qdq": (through_qdq, np.s_[..., 4:]),
    "one convolution": (lambda x: conv(x, 5, gain=[100] * 4 + [0.2], bias=[300] * 4 + [0.5]), np.s_[..., 4:]),
    "three anchors": (lambda x: conv(x, 18, gain=([100] * 4 + [0.2] * 2) * 3), np.s_[..., np.arange(18) % 6 >= 4]),
    "scaled sigmoid": (lambda x: builder.mul(scores(x), np.array([640, 640, 1], "f")), np.s_[..., 2:]),
}


def values_and_groups(graph):
    expected = reference.run(graph, SAMPLE)["y"]
    finder = GroupFinder([output := graph.outputs["y"]])
    finder.add(output, expected)
    return expected, finder.groups(output)


def rms_error(expected, actual, groups=ONE_GROUP):
    error = RelativeError(groups)
    error.add(expected, actual)
    return error.error


@pytest.mark.parametrize("fault", [lambda x: 1 - x, np.zeros_like])
@pytest.mark.parametrize("name", DETECTORS)
def test_ruined_scores_beside_boxes_are_a_large_error(name, fault):
    network, where = DETECTORS[name]
    expected, groups = values_and_groups(graph_of(network))
    actual = expected.copy()
    actual[where] = fault(actual[where])
    assert rms_error(expected, actual) < 0.03
    assert rms_error(expected, actual, groups) > 0.9


def test_the_groups_are_a_small_array_and_a_level_without_objects_is_no_group():
    _, groups = values_and_groups(graph_of(levels))
    assert groups.dtype == np.uint8 and groups.tolist() == [[[1]] * 4 + [[0]] * 3]


def test_a_lowered_graph_has_the_same_groups():
    assert values_and_groups(quantized(joined)[0])[1].ravel().tolist() == [1] * 4 + [0] * 3


ORDINARY = {
    "logits": lambda x: conv(builder.reduce("mean", x, (1, 2)), 100),
    "probabilities": lambda x: builder.softmax(conv(x, bias=[8] + [0] * 7)),
    "features": lambda x: relu(conv(x, bias=[0] * 5 + [-1.2, -1.2, -100])),
    "scattered weak channels": lambda x: conv(x, gain=[1, 0.01, 1, 1, 0.01, 1, 0.01, 1], bias=0),
    "branches": lambda x: builder.concat([relu(conv(x)), relu(conv(x, name="other", gain=2))], 3),
    "padded": lambda x: builder.pad(conv(x), [(0, 0), (1, 1), (1, 1), (0, 0)]),
}


@pytest.mark.parametrize("name", ORDINARY)
def test_an_ordinary_output_is_measured_as_a_whole(name):
    expected, groups = values_and_groups(graph_of(ORDINARY[name]))
    noise = np.random.default_rng(0).normal(0, 0.01, expected.shape)
    assert rms_error(expected, expected + noise, groups) == pytest.approx(np.sqrt(np.mean(noise**2)) / expected.std())


def test_values_that_are_not_finite():
    expected = np.array([1, 2, np.inf, np.nan])
    assert rms_error(expected, expected) == 0
    assert rms_error(expected, np.array([1, np.nan, np.inf, np.nan])) == np.inf


def test_only_near_ties_get_slack():
    x = graph_of(relu, (5,)).inputs["x"]
    values, indices = top_k(x, 3)
    rows = builder.gather(constant([10, 20, 30, 40, 50], "f"), indices)
    graph = Graph({"x": x}, {"values": values, "indices": indices, "rows": rows, "plain": relu(x)})
    exact, tied, wrong = (
        {"x": np.array(row, "f")} for row in ([1, 0.701, 0.7, 0, 0], [1, 0.7, 0.701, 0, 0], [0.7, 1, 0.701, 0, 0])
    )
    slack, expected = near_tie_slack(graph, exact, 0.01), reference.run(graph, exact)
    assert set(slack) == {"values", "indices", "rows"} and slack["values"].max() < 0.01
    for name in "indices", "rows":
        near, far = (np.abs(reference.run(graph, inputs)[name] - expected[name]) for inputs in (tied, wrong))
        assert near.any() and (near <= slack[name]).all() and (far > slack[name]).any()
