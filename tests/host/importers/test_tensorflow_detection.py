"""Suppression and masks in GraphDefs and TFLite files.

TensorFlow is no test dependency. Its operators are judged by their equivalents in LiteRT and ONNX Runtime.
"""

import numpy as np
import pytest

from armplan_compiler.errors import ModelError
from armplan_compiler.ir import reference
from armplan_compiler.passes import simplify
from support.graphdefs import const, function, imported, library, named_function, node, placeholder
from support.onnx_models import model_of, run_onnx_runtime, saved
from support.tflite_models import Model, fed, op, options, out

RANDOM = np.random.default_rng(0)
BOXES, SCORES = np.float32(RANDOM.uniform(0, 1, (30, 4))), np.float32(RANDOM.permutation(30) / 30)
OPERANDS = [placeholder("boxes", (30, 4)), placeholder("scores", (30,)), const("most", 25), const("overlap", 0.2)]


def results(graph, **inputs):
    return list(reference.run(simplify(graph), inputs).values())


def assert_same(actual, expected):
    for pair in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(*pair, strict=True)


def litert_suppression(least):
    """Indices, scores and their count. LiteRT pads the first two with zeros."""
    to = ["int32", "float32", "int32"]
    return Model(op("NON_MAX_SUPPRESSION_V5", fed(BOXES), fed(SCORES), 25, 0.2, least, 0.0, to=to)).litert()


@pytest.mark.parametrize("least", [0.5, 2.0])
@pytest.mark.parametrize("padded", [False, True])
def test_suppression_v4_and_v5(least, padded, tmp_path):
    names = ["boxes", "scores", "most", "overlap", "least"]
    parts = [
        node("v4", "NonMaxSuppressionV4", *names, pad_to_max_output_size=padded),
        node("v5", "NonMaxSuppressionV5", *names, "sigma", pad_to_max_output_size=padded),
    ]
    outputs = ["v4:0", "v4:1", "v5:0", "v5:1", "v5:2"]
    graph = imported(tmp_path, *OPERANDS, const("least", least), const("sigma", 0.0), *parts, outputs=outputs)
    indices, scores, count = litert_suppression(least)
    kept = slice(None if padded else int(count))
    assert_same(results(graph, boxes=BOXES, scores=SCORES), [indices[kept], count, indices[kept], scores[kept], count])


def test_suppression_v1_to_v3(tmp_path):
    parts = [
        node("v1", "NonMaxSuppression", "boxes", "scores", "most", iou_threshold=0.2),
        node("v2", "NonMaxSuppressionV2", "boxes", "scores", "most", "overlap"),
        node("v3", "NonMaxSuppressionV3", "boxes", "scores", "most", "overlap", "least"),
    ]
    graph = imported(tmp_path, *OPERANDS, placeholder("least", ()), *parts, outputs=["v1", "v2", "v3"])
    expected = [indices[:count] for indices, _, count in map(litert_suppression, (-1.0, -1.0, 0.5))]
    assert_same(results(graph, boxes=BOXES, scores=SCORES, least=np.float32(0.5)), expected)


def test_soft_suppression_is_refused(tmp_path):
    soft = node("y", "NonMaxSuppressionV5", "boxes", "scores", "most", "overlap", "overlap", "overlap")
    with pytest.raises(ModelError, match=r"soft suppression is not supported\. Export it with soft_nms_sigma=0"):
        imported(tmp_path, *OPERANDS, soft)


def combined_by_onnx_runtime(boxes, scores, per_class, rows, folder):
    """Suppresses each class of each image apart, and keeps the best of each image."""
    text = "(float[1, 30, 4] b, float[1, 1, 30] s) => (int64[] y) { y = NonMaxSuppression(b, s, most, overlap, least) }"
    path = saved(model_of(text, most=[per_class], overlap=np.float32([0.2]), least=np.float32([0.6])), folder)
    table, counts = np.zeros((len(boxes), rows, 6), np.float32), []
    for image, (corners, by_box) in enumerate(zip(np.broadcast_to(boxes, (2, 30, 3, 4)), scores, strict=True)):
        found = []
        for label in range(3):
            picks = run_onnx_runtime(path, {"b": corners[None, :, label], "s": by_box[None, None, :, label]})["y"][:, 2]
            found += [(by_box[box, label], label, *corners[box, label]) for box in picks]
        counts.append(min(len(found), rows))
        table[image, : counts[-1]] = np.reshape(sorted(found, reverse=True)[:rows], (-1, 6))
    return [table[..., 2:], table[..., 0], table[..., 1], np.int32(counts)]


@pytest.mark.parametrize(
    ("sets", "per_class", "total", "pad_per_class", "clips", "rows"),
    [(1, 4, 9, False, True, 9), (3, 50, 100, False, False, 100), (3, 2, 20, True, True, 6)],
)
def test_combined_suppression(sets, per_class, total, pad_per_class, clips, rows, tmp_path):
    boxes = np.float32(RANDOM.uniform(-0.2, 1.2, (2, 30, sets, 4)))
    scores = np.float32(RANDOM.permutation(180).reshape(2, 30, 3) / [[[180]], [[290]]])
    operands = {"per_class": per_class, "total": total, "overlap": 0.2, "least": 0.6}
    graph = imported(
        tmp_path,
        placeholder("boxes", boxes.shape),
        placeholder("scores", scores.shape),
        *(const(*pair) for pair in operands.items()),
        node(
            "y",
            "CombinedNonMaxSuppression",
            "boxes",
            "scores",
            *operands,
            pad_per_class=pad_per_class,
            clip_boxes=clips,
        ),
        outputs=[f"y:{index}" for index in range(4)],
    )
    corners, *others = combined_by_onnx_runtime(boxes, scores, per_class, rows, tmp_path)
    assert_same(results(graph, boxes=boxes, scores=scores), [corners.clip(0, 1) if clips else corners, *others])


def test_where_gives_what_tensorflow_documents(tmp_path):
    graph = imported(tmp_path, placeholder("x", (3, 2, 2)), node("y", "Where", "x"))
    x = np.float32([[[1.5, 0], [-0.5, 0]], [[0, 0.25], [0, 0.75]], [[0, 0], [0, 0.01]]])
    assert_same(results(graph, x=x), [np.int64([[0, 0, 0], [0, 1, 0], [1, 0, 1], [1, 1, 1], [2, 1, 1]])])


MASKED = [
    placeholder("x", (6, 2)), placeholder("mask", (6,), "bool"), const("zero", 0),
    node("places", "Where", "mask"), node("rows", "GatherNd", "x", "places"),
    node("size", "Size", "rows"), node("any", "Greater", "size", "zero"),
]  # fmt: skip
X = np.float32(RANDOM.normal(size=(6, 2)))
MASKS = [np.arange(6) % 5 < count for count in (0, 1, 5)] + [np.arange(6) == 3]


@pytest.mark.parametrize("form", ["Switch", "If"])
def test_a_condition_on_emptiness(form, tmp_path):
    filler = np.float32([[7, 8]])
    parts = {
        "Switch": [
            node("pivot", "Switch", "any", "any"), node("if_false", "Identity", "pivot:0"),
            const("filler", filler, "^if_false"),
            node("gate", "Switch", "rows", "any"), node("negated", "Neg", "gate:1"),
            node("y", "Merge", "filler", "negated"),
        ],
        "If": [
            node("y", "If", "any", "rows", then_branch=named_function("a"), else_branch=named_function("b")),
            library(
                function("a", ["r"], ["n:y:0"], node("n", "Neg", "r")),
                function("b", ["r"], ["c:output:0"], const("c", filler)),
            ),
        ],
    }  # fmt: skip
    graph = imported(tmp_path, *MASKED, *parts[form], outputs=["y"])
    for mask in MASKS:
        assert_same(results(graph, x=X, mask=mask), [-X[mask] if mask.any() else filler])


def test_clipping_and_padding_to_a_number_of_rows(tmp_path):
    """As the Object Detection API's pad_or_clip_nd does it."""
    parts = [
        const("wanted", [3, 2]), const("all", [-1, -1]), const("zeros", [0, 0]),
        node("shape", "Shape", "rows"), node("over", "Greater", "shape", "wanted"),
        node("sizes", "Select", "over", "wanted", "all"), node("clipped", "Slice", "rows", "zeros", "sizes"),
        node("now", "Shape", "clipped"), node("missing", "Sub", "wanted", "now"),
        node("pads", "Pack", "zeros", "missing", axis=1), node("y", "Pad", "clipped", "pads"),
    ]  # fmt: skip
    graph = imported(tmp_path, *MASKED, *parts, outputs=["y"])
    assert graph.outputs["y"].shape == (3, 2)
    for mask in MASKS:
        assert_same(results(graph, x=X, mask=mask), [np.concatenate([X[mask], np.zeros_like(X)])[:3]])


@pytest.mark.parametrize("least", [0.5, 0.95, 2.0])
def test_tflite_masks_and_counts(least, tmp_path):
    boxes, scores = fed(BOXES), fed(SCORES)
    places = op("WHERE", op("GREATER", boxes, least, to="bool"), to="int64")
    indices, count = op("NON_MAX_SUPPRESSION_V4", boxes, scores, 25, 0.2, least, to=["int32", "int32"])
    counts = op("RESHAPE", count, [1])
    model = Model(
        [
            places,
            op("GATHER_ND", boxes, places),
            op("GATHER", boxes, op("SLICE", indices, [0], counts), using=options("Gather")),
            op("STRIDED_SLICE", boxes, [0], counts, [1], using=options("StridedSlice")),
            op("TOPK_V2", scores, count, to=[out("float32"), out("int32")])[0],
        ]
    )
    graph = model.imported(tmp_path)
    assert_same(results(graph, **model.feeds(graph)), model.litert())
