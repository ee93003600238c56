"""Boxes in pixels beside scores, and selections among near ties."""

import numpy as np
import pytest

from armplan_compiler.importers.lowerings.indexing import top_k
from armplan_compiler.ir import builder, ops, reference
from armplan_compiler.ir.graph import Graph, apply, constant, placeholder
from armplan_compiler.quantizer import Recipe, quantize
from support.float_networks import SHAPE, Noise, conv, relu

(UNSEEN,) = Noise().read([1000])
CORNERS = np.array([[1, 0, 1, 0], [0, 1, 0, 1], [-0.5, 0, 0.5, 0], [0, -0.5, 0, 0.5]], "f")
HARSH = {"ranges": "percentile", "percentile": 70}


def graph_of(head):
    x = placeholder("x", SHAPE)
    return Graph({"x": x}, head(relu(conv(x))))


def run(head, **recipe):
    result = quantize(graph_of(head), Noise(), Recipe(**recipe))
    graph, report = result.graph, result.report
    return graph, report, {output.name: output.error for output in report.outputs}


def level(x, name=""):
    boxes, scores = conv(x, 4, f"boxes{name}", gain=300), builder.unary("sigmoid", conv(x, 2, f"scores{name}"))
    return builder.reshape(builder.concat([boxes, scores], 3), (64, 6))


def one_convolution(x):
    return builder.reshape(conv(x, 6, "head", gain=[300] * 4 + [0.5] * 2), (64, 6))


def apart(rows):
    return {
        "boxes": builder.matmul(builder.narrow(rows, 1, 0, 4), constant(CORNERS)),
        "scores": builder.narrow(rows, 1, 4, 6),
    }


def gathered(x):
    columns = builder.transpose(level(x), (1, 0))
    boxes, scores = (builder.gather(columns, constant(picks, "i")) for picks in ([1, 0, 3, 2], [5, 4]))
    return {"boxes": builder.matmul(builder.transpose(boxes, (1, 0)), constant(CORNERS)), "scores": scores}


def one_matrix(x):
    matrix = np.eye(6, dtype="f")
    matrix[:4, :4] = CORNERS
    return apart(builder.matmul(level(x), constant(matrix)))


def matrix_over_the_rows(x):
    mixed = builder.matmul(builder.transpose(level(x), (1, 0)), constant(np.eye(64, dtype="f")[::-1]))
    return {"boxes": builder.narrow(mixed, 0, 0, 4), "scores": builder.narrow(mixed, 0, 4, 6)}


def scattered(x):
    rows = conv(x, 7, "head", gain=[300, 0.5, 300, 300, 0.5, 300, 0.5])
    boxes, scores = (builder.gather(rows, constant(picks, "i"), 3) for picks in ([0, 2, 3, 5], [1, 4, 6]))
    return {"boxes": boxes, "scores": builder.unary("sigmoid", scores)}


HEADS = {
    "sliced": lambda x: apart(level(x)),
    "nested": lambda x: apart(builder.concat([level(x, "a"), level(x, "b")], 0)),
    "offset": lambda x: apart(builder.add(level(x), np.array([9, 9, 0, 0, 0, 0], "f"))),
    "gathered": gathered,
    "one matrix": one_matrix,
    "matrix over the rows": matrix_over_the_rows,
    "one convolution": lambda x: apart(one_convolution(x)),
    "bounded convolution": lambda x: apart(builder.clip(one_convolution(x), -500, 500)),
    "scattered": scattered,
}


@pytest.mark.parametrize("name", HEADS)
def test_scores_keep_a_scale_of_their_own(name):
    graph, report, _ = run(HEADS[name])
    expected, actual = (reference.run(one, UNSEEN) for one in (graph_of(HEADS[name]), graph))
    for output, wanted in expected.items():
        assert np.sqrt(np.mean((actual[output] - wanted) ** 2)) < 0.04 * wanted.std(), output
    assert (report.integer_macs_share == 1) == (not report.kept_float) == (name != "matrix over the rows")


def test_one_convolution_for_both_gives_no_8_bit_output():
    graph, _, errors = run(lambda x: {"y": one_convolution(x)}, output_type="int8")
    assert graph.outputs["y"].dtype.kind == "f" and errors["y"] < 0.04


def test_unlike_ranges_that_do_no_harm_stay_in_integers():
    _, report, errors = run(lambda x: {"y": conv(builder.concat([conv(x, gain=50), conv(x, name="weak")], 3))})
    assert report.float_operators == () and errors["y"] < 0.04


def fragile_scores(x):
    scores = builder.unary("sin", conv(x, 2, "offset", bias=100))
    return {"y": builder.concat([conv(x, 4, "boxes", gain=300), scores], 3)}


def test_the_report_and_auto_float_see_scores_beside_boxes():
    assert run(fragile_scores)[2]["y"] > 0.15
    _, report, errors = run(fragile_scores, auto_float=True, max_error=0.05)
    assert report.kept_float == ("offset",) and errors["y"] <= 0.05


def best(x):
    scores, indices = top_k(builder.reshape(conv(x, 4, "scores"), (256,)), 60)
    return {
        "scores": scores,
        "indices": indices,
        "boxes": builder.gather(builder.reshape(conv(x, 16), (256, 4)), indices),
    }


def suppressed(x):
    corners = builder.reshape(conv(x, 2, "corners"), (64, 2))
    boxes = builder.concat([corners, builder.add(corners, 0.5)], 1)
    scores = builder.unary("sigmoid", builder.reshape(conv(x, 1, "scores"), (1, 64)))
    indices = apply(ops.SelectDetections(20, 0.3, 0.4), boxes, scores)
    return {"indices": indices, "boxes": builder.gather(boxes, indices)}


def labels(x):
    return {"indices": apply(ops.ArgMax(3), conv(x, 40))}


@pytest.mark.parametrize("head", [best, suppressed, labels])
def test_near_ties_are_no_error_but_wrong_choices_are(head):
    graph, _, errors = run(head)
    samples = list(Noise().read(range(1000, 1005)))
    indices = [[reference.run(one, sample)["indices"] for sample in samples] for one in (graph_of(head), graph)]
    assert not np.array_equal(*indices)
    assert max(errors.values()) < 0.03 and errors["indices"] == 0
    assert run(head, **HARSH)[2]["indices"] > 0.2
