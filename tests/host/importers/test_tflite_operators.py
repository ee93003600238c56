"""Every TFLite operator's reference result against LiteRT's reference kernels."""

import struct

import numpy as np
import pytest
from ai_edge_litert.interpreter import OpResolverType
from flatbuffers import flexbuffers

from armplan_compiler.errors import ModelError
from armplan_compiler.importers.tflite import OPERATORS
from armplan_compiler.ir import reference
from support.tflite_models import Model, fed, floats, kinds_in, live, op, options, out
from support.tflite_rows import FLOAT_ROWS, HYBRID_ROWS, QUANTIZED_ROWS, detections


def label(row):
    last = row[0] if isinstance(row, list) else row
    return f"{last.producer.kind}-{last.value.dtype}"


def ours(model, folder):
    graph = model.imported(folder)
    return list(reference.run(graph, model.feeds(graph)).values())


def pairs(model, folder, **oracle):
    found = list(zip(ours(model, folder), model.litert(**oracle), strict=True))
    assert [(a.dtype, a.shape) for a, _ in found] == [(e.dtype, e.shape) for _, e in found]
    return found


def assert_agrees(model, folder, **oracle):
    for actual, expected in pairs(model, folder, **oracle):
        np.testing.assert_allclose(actual, expected, rtol=2e-5, atol=1e-5)


@pytest.mark.parametrize("row", FLOAT_ROWS, ids=label)
def test_float_and_integer_operators(row, tmp_path):
    assert_agrees(Model(row), tmp_path)


@pytest.mark.parametrize("row", QUANTIZED_ROWS, ids=label)
def test_quantized_operators_are_within_one_step(row, tmp_path):
    ((actual, expected),) = pairs(Model(row), tmp_path)
    step = 1 if row.scale else 1e-6
    np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=0, atol=step)


@pytest.mark.parametrize("row", HYBRID_ROWS, ids=label)
def test_layers_that_litert_rounds_inside_and_we_do_not(row, tmp_path):
    ((actual, expected),) = pairs(Model(row), tmp_path)
    assert np.abs(actual.astype(float) - expected).max() < 0.02 * np.abs(expected).max()


@pytest.mark.parametrize("regular", [False, True])
def test_detections_beyond_the_count_are_zero(regular, tmp_path):
    *lists, (count, expected_count) = pairs(Model(detections(regular, good_boxes=1)), tmp_path)
    found = int(count.item())
    assert 0 < found == expected_count.item() < 6
    for actual, expected in lists:
        np.testing.assert_allclose(actual[:, :found], expected[:, :found], atol=1e-6)
        assert not actual[:, found:].any()


def test_local_response_normalization(tmp_path):
    """Against the default kernel: LiteRT's reference kernel leaves out the window's last channel."""
    using = options("LocalResponseNormalization", radius=1, bias=2, alpha=0.3, beta=0.75)
    row = op("LOCAL_RESPONSE_NORMALIZATION", live(1, 2, 3, 5), using=using)
    assert_agrees(Model(row), tmp_path, resolver=OpResolverType.AUTO)


def unary_subgraph(kind):
    x = live(3)
    return [x], [op(kind, x)]


@pytest.mark.parametrize("condition", [[True], [False], fed([True]), fed([False])])
def test_if(condition, tmp_path):
    choice = op("IF", condition, live(3), like=1, using=options("If", thenSubgraphIndex=1, elseSubgraphIndex=2))
    assert_agrees(Model(choice, unary_subgraph("SIN"), unary_subgraph("EXP")), tmp_path)


def counting_loop(start):
    (i, x), (j, y) = ((fed(np.int32(0)), live(3)) for _ in range(2))
    using = options("While", condSubgraphIndex=1, bodySubgraphIndex=2)
    loop = op("WHILE", start, live(3), to=["int32", out("float32", shape=[3])], using=using)
    body = [op("ADD", j, 1, using=options("Add")), op("COS", y)]
    return Model(loop, ([i, x], [op("LESS", i, 5, to="bool")]), ([j, y], body))


def test_while_is_unrolled(tmp_path):
    assert_agrees(counting_loop(1), tmp_path)


def test_while_with_a_count_from_the_data_is_refused(tmp_path):
    with pytest.raises(ModelError, match=r"WHILE .*number of iterations must be known"):
        counting_loop(fed(np.int32(1))).imported(tmp_path)


def test_a_subgraph_that_calls_itself_is_refused(tmp_path):
    x, using = live(3), options("StableHLOComposite", decompositionSubgraphIndex=1)
    call = op("STABLEHLO_COMPOSITE", x, using=using)
    with pytest.raises(ModelError, match="it calls itself"):
        Model(call, ([x], [call])).imported(tmp_path)


def test_composite_runs_its_decomposition(tmp_path):
    x, using = live(3), options("StableHLOComposite", name="odml.thing", decompositionSubgraphIndex=1)
    (actual,) = ours(Model(op("STABLEHLO_COMPOSITE", x, using=using), unary_subgraph("SIN")), tmp_path)
    np.testing.assert_allclose(actual, np.sin(x.value), rtol=1e-6)


# Of LiteRT's kernels only the XNNPACK delegate knows MediaPipe's layers, and it needs their output shapes.
@pytest.mark.parametrize(("size", "padding", "shape"), [(2, 1, (8, 12)), (4, 1, (8, 12)), (3, 2, (9, 13))])
def test_mediapipe_transposed_convolution(size, padding, shape, tmp_path):
    operands = live(1, 4, 6, 3), floats(5, size, size, 3), floats(5)
    to = out("float32", shape=(1, *shape, 5))
    row = op("Convolution2DTransposeBias", *operands, to=to, using=struct.pack("<3i", padding, 2, 2))
    assert_agrees(Model(row), tmp_path, resolver=OpResolverType.AUTO)


def test_mediapipe_pooling_and_unpooling(tmp_path):
    x, using = live(1, 4, 6, 2), struct.pack("<10i", 1, 3, 2, 3, 2, 0, 0, 0, 0, 0)
    pooled, places = op("MaxPoolingWithArgmax2D", x, to=2, using=using)
    values, indices, restored = ours(
        Model([pooled, places, op("MaxUnpooling2D", pooled, places, using=using)]), tmp_path
    )
    windows = x.value.reshape(1, 2, 2, 2, 3, 2).transpose(0, 1, 3, 5, 2, 4).reshape(1, 2, 2, 2, 6)
    np.testing.assert_array_equal(values, windows.max(-1))
    np.testing.assert_allclose(indices, windows.argmax(-1) + 0.1)
    np.testing.assert_array_equal(restored, np.where(x.value == values.repeat(2, 1).repeat(3, 2), x.value, 0))


def test_mediapipe_crop_around_landmarks(tmp_path):
    """The landmarks are the corners of a 4 by 2 box that stands on end, so the crop is the image turned a quarter."""
    box = fed(np.float32([[[3, 1, 9], [3, 5, 9], [1, 1, 9], [1, 5, 9]]]))
    size = {"output_height": 2, "output_width": 4}
    crop = {"left_rotation_idx": 0, "right_rotation_idx": 1, "subset_idxs": [1, 2, 3], "scale_x": 1.0, "scale_y": 1.0}
    matrix = op("Landmarks2TransformMatrix", box, using=flexbuffers.Dumps(crop | size))
    corners = op("TransformLandmarks", np.float32([[[0, 0, 9], [4, 0, 9], [0, 2, 9], [4, 2, 9]]]), matrix)
    image = live(1, 7, 6, 2)
    turned = op("TransformTensorBilinear", image, matrix, using=flexbuffers.Dumps(size))
    shift = np.float32([[[1, 0, 0, 2.25], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]])
    shifted = op("TransformTensorBilinear", image, shift, using=flexbuffers.Dumps(size))

    corners, turned, shifted = ours(Model([corners, turned, shifted]), tmp_path)
    np.testing.assert_allclose(corners, box.value, atol=1e-5)
    np.testing.assert_allclose(turned, np.rot90(image.value[:, 1:5, 1:3], axes=(1, 2)), atol=1e-5)
    between = 0.75 * image.value[:, :2, 2:5] + 0.25 * image.value[:, :2, 3:]
    np.testing.assert_allclose(shifted, np.pad(between, [(0, 0), (0, 0), (0, 1), (0, 0)]), atol=1e-6)


def test_a_complex_output_is_refused(tmp_path):
    with pytest.raises(ModelError, match="complex tensors are not supported"):
        Model(op("RFFT2D", live(1, 8), [1, 8], to="complex64")).imported(tmp_path)


def test_every_operator_is_tested():
    in_rows = set().union(*map(kinds_in, FLOAT_ROWS + QUANTIZED_ROWS))
    mediapipe = {kind for kind, operator in OPERATORS.table.items() if "MediaPipe" in operator.note}
    above = {"IF", "WHILE", "STABLEHLO_COMPOSITE", "LOCAL_RESPONSE_NORMALIZATION"}
    in_test_tflite_state = {"CALL_ONCE", "VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE", "SVDF", "LSTM", "RNN"}
    assert in_rows | mediapipe | above | in_test_tflite_state == set(OPERATORS.table)
