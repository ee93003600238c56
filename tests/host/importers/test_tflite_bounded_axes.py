"""TFLite's open sizes as bounded axes, against LiteRT with its inputs resized."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from armplan_boards import CORES
from armplan_compiler.errors import ModelError
from armplan_compiler.ir import reference
from armplan_compiler.passes import simplify
from support.planning import make_plan
from support.plans import run_sequence
from support.tflite_models import Model, floats, live, op, options, out
from support.tflite_rows import FLOAT_ROWS, HYBRID_ROWS, QUANTIZED_ROWS, layer, quantized, weights
from support.tflite_streams import sequence_lstm

ROWS = FLOAT_ROWS + QUANTIZED_ROWS + HYBRID_ROWS


def with_open_axis(model, axis, folder, low, high):
    """That axis of the first input is bounded, and so is the same axis of any other input that has its size there."""
    size, main = model.inputs[0].value.shape[axis], model.record.subgraphs[0]
    is_open = [tensor.value.shape[axis:][:1] == (size,) for tensor in model.inputs]
    shapes = {}
    for index, tensor, opened in zip(main.inputs, model.inputs, is_open, strict=True):
        main.tensors[index].name = name = f"input_{index}"
        shapes[name] = ["T" if opened and i == axis else n for i, n in enumerate(tensor.value.shape)]
        main.tensors[index].shapeSignature = [-1 if n == "T" else n for n in shapes[name]]

    def inputs_at(length):
        return [
            x.value.take(np.arange(length) % size, axis) if opened else x.value
            for x, opened in zip(model.inputs, is_open, strict=True)
        ]

    return model.imported(folder, inputs=shapes, dims={"T": f"{low}..{high}"}), inputs_at


def outcome(row, axis, folder):
    model = Model(row)
    size = model.inputs[0].value.shape[axis]
    try:
        graph, inputs_at = with_open_axis(model, axis, folder, size, size + 3)
        make_plan(graph := simplify(graph), CORES["cortex-a53"])
    except ModelError as error:
        assert "--dim" in str(error)
        return str(error)
    for arrays in map(inputs_at, (size, size + 1, size + 3)):
        try:
            (expected,) = model.litert_sequence([arrays])
        except RuntimeError:  # The row's other operands suit only some lengths.
            continue
        for actual, wanted in zip(
            reference.run(graph, dict(zip(graph.inputs, arrays, strict=True))).values(), expected, strict=True
        ):
            assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape)
            is_rounded = any(row is other for other in HYBRID_ROWS)
            step = 1 if model.outputs[0].scale else 0.03 * np.abs(wanted).max() if is_rounded else 2e-5
            np.testing.assert_allclose(actual.astype(float), wanted.astype(float), rtol=2e-5, atol=step)
    return None


def each_axis(rows):
    for row in rows:
        model = Model(row)
        for axis in range(model.inputs[0].value.ndim if model.inputs else 0):
            yield pytest.param(row, axis, id=f"{model.outputs[0].producer.kind}-{axis}")


@pytest.mark.slow
@pytest.mark.parametrize(("row", "axis"), list(each_axis(ROWS)))
def test_every_operator_follows_a_length_or_refuses(row, axis, tmp_path):
    outcome(row, axis, tmp_path)


def item(vector, index):
    return op("STRIDED_SLICE", vector, [index], [index + 1], [1], using=options("StridedSlice", shrinkAxisMask=1))


def packed(*sizes):
    return op("PACK", *sizes, to="int32", using=options("Pack", valuesCount=len(sizes)))


def encoder():
    """The shape arithmetic that Keras's Dense, Reshape and attention layers convert to."""
    x, reducer = live(1, 5, 8), options("Reducer", keepDims=False)
    shape = op("SHAPE", x, to="int32", using=options("Shape", outType=schema.TensorType.INT32))
    batch, time = item(shape, 0), item(shape, 1)
    leading = op("GATHER", shape, [0, 1], using=options("Gather"))
    rows = op("RESHAPE", x, packed(op("REDUCE_PROD", leading, [0], using=reducer), 8))
    dense = op("FULLY_CONNECTED", rows, floats(6, 8) / 3, floats(6), using=options("FullyConnected"))
    y = op("RESHAPE", dense, op("CONCATENATION", leading, [6], using=options("Concatenation")))
    heads = op("TRANSPOSE", op("RESHAPE", y, packed(batch, time, 2, 3)), [0, 2, 1, 3])
    scores = op("BATCH_MATMUL", heads, heads, using=options("BatchMatMul", adjY=True))
    shares = op("SOFTMAX", scores, using=options("Softmax", beta=1.0))
    from_end = options("StridedSlice", beginMask=5, endMask=5, shrinkAxisMask=2)
    return [
        op("MEAN", op("BATCH_MATMUL", shares, heads, using=options("BatchMatMul")), [2], using=reducer),
        op("STRIDED_SLICE", y, [0, -1, 0], [0, 0, 0], [1, 1, 1], using=from_end),
        op("STRIDED_SLICE", floats(9, 2), [0], packed(time), [1], using=options("StridedSlice")),
        op("SLICE", floats(9, 2), [0, 0], packed(time, -1)),
        op("GATHER", floats(9, 2), op("RANGE", 0, time, 1), using=options("Gather")),
        op("FILL", packed(time, 2), 1.5, like=1),
        op("TILE", floats(1, 2), packed(time, 1)),
        op("BROADCAST_TO", floats(1, 2), packed(time, 2)),
        op("PAD", y, op("RESHAPE", packed(0, 0, 1, op("SUB", 9, time, using=options("Sub")), 0, 0), [3, 2])),
        op("DIV", y, op("CAST", time, to="float32"), using=options("Div")),
        op("ZEROS_LIKE", y),
        op("RESHAPE", y, [1, -1]),
        shape,
    ]


def quantized_encoder():
    x, to = quantized(1, 5, 9), out("int8", 0.04)
    y = layer("FULLY_CONNECTED", x, weights(5, 9, axis=0), to, options("FullyConnected", keepNumDims=True), 5)
    return [
        op("MEAN", x, [1], to=out("int8", 0.02, 2), using=options("Reducer")),
        op("REDUCE_MAX", x, [1], using=options("Reducer")),
        op("ADD", x, x, to=out("int8", 0.05, -3), using=options("Add")),
        op("SOFTMAX", x, to=out("int8", 1 / 256, -128), using=options("Softmax", beta=1.0)),
        y,
        op("BATCH_MATMUL", x, x, to=out("int8", 0.2, 3), using=options("BatchMatMul", adjY=True)),
    ]


@pytest.mark.parametrize(
    "outputs", [encoder, quantized_encoder, lambda: sequence_lstm(5).outputs], ids=["float", "int8", "LSTM"]
)
def test_one_plan_serves_every_length(outputs, tmp_path):
    model = Model(outputs())
    graph, inputs_at = with_open_axis(model, 1, tmp_path, 1, 9)
    steps = [inputs_at(length) for length in (9, 1, 4)]
    results = run_sequence(simplify(graph), "portable", [dict(zip(graph.inputs, x, strict=True)) for x in steps])
    for arrays, result in zip(steps, results, strict=True):
        (expected,) = model.litert_sequence([arrays])
        for actual, wanted in zip(result.values(), expected, strict=True):
            assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape)
            np.testing.assert_allclose(
                actual.astype(float), wanted, rtol=2e-5, atol=1 if wanted.dtype == np.int8 else 2e-5
            )
