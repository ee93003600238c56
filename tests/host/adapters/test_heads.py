"""Heads are recognised by evidence, and decode to what ONNX Runtime and OpenCV's suppression give."""

import numpy as np
import pytest

from armplan import Detection, Model, ModelError, ModelOptions
from armplan_compiler.ir import reference
from support import tflite_models, tflite_rows
from support.cameras import (
    HEIGHT,
    NAMES,
    WIDTH,
    as_input,
    as_rows,
    clipped,
    expected_detections,
    scene,
    suppressed,
    yolo,
)
from support.onnx_models import model_of, noise, run_onnx_runtime, saved

INPUTS = {"images": as_input(scene(0))}
AS_ROWS = "j = Concat<axis=1>(centres, sides, scores) y = Transpose<perm=[0, 2, 1]>(j)"
END_TO_END = """best = ReduceMax<axes=[1]>(scores) index = ArgMax<axis=1>(scores) class = Cast<to=1>(index)
    j = Concat<axis=1>(first, second, best, class) top, order = TopK(best, twenty) picks = Reshape(order, row_shape)
    rows = Transpose<perm=[0, 2, 1]>(j) y = Gather<axis=1>(rows, picks)"""


def detect(file, inputs=INPUTS, **options):
    graph = Model(file, options=ModelOptions(detect=True, detection=Detection(**options))).graph()
    return as_rows(reference.run(graph, inputs))


def assert_same(found, expected):
    assert len(expected) > 3
    np.testing.assert_allclose(found, clipped(expected), atol=1e-3)


@pytest.mark.parametrize(
    "ending",
    [
        "y = Concat<axis=1>(centres, sides, scores)",
        "y = Concat<axis=1>(first, second, scores)",
        "c = Div(centres, size) s = Div(sides, size) y = Concat<axis=1>(c, s, scores)",
        AS_ROWS,
    ],
    ids=["centres", "corners", "normalized", "rows"],
)
def test_every_form_of_yolov8_gives_the_same_boxes(ending, tmp_path):
    expected = expected_detections(yolo(tmp_path), scene(0))
    assert_same(detect(yolo(tmp_path, ending)), expected)


def test_the_thresholds_and_the_limit(tmp_path):
    file = yolo(tmp_path, metadata={})
    assert_same(detect(file, min_score=0.1, max_overlap=0.2), expected_detections(file, scene(0), 0.1, 0.2))
    assert_same(detect(file, max_detections=5), expected_detections(file, scene(0))[:5])
    assert detect(file, min_score=1).shape == (0, 6)


@pytest.mark.parametrize(("anchors", "head"), [(3, None), (1, "yolov5")])
def test_objectness_multiplies_the_scores(anchors, head, tmp_path):
    file = yolo(tmp_path, AS_ROWS, columns=8, anchors=anchors, metadata={})
    rows = run_onnx_runtime(file, INPUTS)["y"][0]
    assert_same(detect(file, head=head, min_score=0.1), suppressed(rows[:, :4], rows[:, 4:5] * rows[:, 5:], 0.1))


def test_an_end_to_end_head_is_only_filtered(tmp_path):
    rows = run_onnx_runtime(yolo(tmp_path, END_TO_END), INPUTS)["y"][0]
    least = float(rows[9:11, 4].mean())
    assert_same(detect(yolo(tmp_path, END_TO_END), min_score=least), rows[:10, [5, 4, 0, 1, 2, 3]])
    assert len(detect(yolo(tmp_path, END_TO_END, metadata={}), head="end-to-end", min_score=least)) == 10


def decoded_ssd(folder, order, background=3.0):
    text = f"""(float[1, 3, {HEIGHT}, {WIDTH}] images) => (float[1, 96, 4] scores, float[1, 96, 4] boxes) {{
        c = Conv<strides=[8, 8]>(images, w) t = Transpose<perm=[0, 2, 3, 1]>(c) r = Reshape(t, rows)
        logits = Add(r, prior) scores = Softmax(logits) shift = Mul(r, small) boxes = Add(shift, anchors)
    }}"""
    centres = (np.indices((8, 12))[::-1].reshape(2, -1).T + 0.5) / (12, 8)
    anchors = np.hstack([centres - 0.15, centres + 0.15])[:, order]
    floats = {"w": noise(4, 3, 8, 8) / 8, "prior": [background, 0, 0, 0], "small": 0.01, "anchors": anchors}
    return saved(model_of(text, rows=np.int64([1, 96, 4]), **{k: np.float32(x) for k, x in floats.items()}), folder)


@pytest.mark.parametrize("order", [[0, 1, 2, 3], [1, 0, 3, 2]], ids=["xyxy", "yxyx"])
def test_an_ssd_without_suppression(order, tmp_path):
    file = decoded_ssd(tmp_path, order)
    outputs = run_onnx_runtime(file, INPUTS)
    first, second = np.split(outputs["boxes"][0][:, order] * np.tile([WIDTH, HEIGHT], 2), 2, 1)
    expected = suppressed(np.hstack([(first + second) / 2, second - first]), outputs["scores"][0, :, 1:], 0.05)
    assert_same(detect(file, min_score=0.05), expected)


def test_the_results_of_tensorflows_object_detection_api(tmp_path):
    text = """(float[1, 3, 64, 96] images) => (float[1, 3, 4] detection_boxes, float[1, 3] detection_scores,
                                               float[1, 3] detection_classes) {
        mean = ReduceMean<keepdims=0>(images) one = Div(mean, mean) detection_boxes = Mul(boxes, one)
        detection_scores = Mul(scores, one) detection_classes = Mul(classes, one)
    }"""
    boxes = np.float32([[[0, 0.5, 0.25, 1], [0, 0.5, 0.25, 1], [0, 0, 0, 0]]])
    file = saved(
        model_of(text, boxes=boxes, scores=np.float32([[1, 0.5, 0]]), classes=np.float32([[3, 3, 1]])), tmp_path
    )
    np.testing.assert_array_equal(detect(file, min_score=0), [[2, 1, 48, 0, 96, 16], [2, 0.5, 48, 0, 96, 16]])
    assert len(detect(file, min_score=0, max_overlap=0.9)) == 1
    assert Model(file, options=ModelOptions(detect=True, labels=["background", *NAMES])).graph().labels == tuple(NAMES)


def test_tflites_suppression_operator(tmp_path):
    results = tflite_rows.detections(regular=False, good_boxes=4)
    image = tflite_models.live(1, 10, 16, 1)
    results[0].producer.inputs[0] = tflite_models.op("RESHAPE", image, np.int32([1, 40, 4]))
    results[0].producer.inputs[1].is_input = False
    model = tflite_models.Model(results)
    inputs, (boxes, classes, scores, (count,)) = model.feeds(model.imported(tmp_path)), model.litert()
    corners = boxes[0][:, [1, 0, 3, 2]] * [16, 10, 16, 10]
    expected = clipped(np.column_stack([classes[0], scores[0], corners]), (16, 10))[: int(count)]
    assert 1 < count < 6
    np.testing.assert_allclose(detect(tmp_path / "model.tflite", inputs, min_score=0), expected, atol=1e-3)


@pytest.mark.parametrize(
    ("model", "head", "reason"),
    [
        ({"ending": "y = Concat<axis=1>(centres, sides, logits)"}, None, "not all scores"),
        ({"ending": "y = Concat<axis=1>(centres, sides, logits)"}, "yolov8", "not all scores"),
        ({"ending": "y = Concat<axis=1>(before, after, scores)"}, None, "follow the image's grid"),
        ({"ending": "y = Concat<axis=1>(centres, sides, scores, first)", "metadata": {}}, None, "not all scores"),
        (
            {"ending": "point = Div(centres, size) y = Concat<axis=1>(centres, sides, scores, point)", "metadata": {}},
            None,
            "not all scores",
        ),
        ({"metadata": {"task": "pose", "names": "{0: 'person'}"}}, None, "its task is 'pose'"),
        ({"ending": AS_ROWS, "metadata": {}}, None, "whether the fifth column is objectness"),
        ({"ending": AS_ROWS, "anchors": 3}, "yolov8", "it is yolov5, not yolov8"),
        ({"ending": END_TO_END, "metadata": {}}, None, "give --head end-to-end"),
        ({"ending": END_TO_END.replace("twenty", "one_grid"), "metadata": {}}, None, "give --head end-to-end"),
        ({"ending": END_TO_END.replace("first, second", "centres, sides")}, None, "not two corners"),
        ({"ending": "y = Identity(scores)"}, None, "fit none of"),
    ],
)
def test_what_only_looks_like_a_head_is_not_guessed(model, head, reason, tmp_path):
    with pytest.raises(ModelError, match=f"are not recognised as a detector's head: .*{reason}"):
        detect(yolo(tmp_path, **model), head=head)


def test_a_background_class_is_not_guessed(tmp_path):
    with pytest.raises(ModelError, match="If it is, give --head ssd"):
        detect(decoded_ssd(tmp_path, [0, 1, 2, 3], background=-3))
