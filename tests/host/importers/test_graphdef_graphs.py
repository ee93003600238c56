"""Whole graphs: the file's forms, training parts, functions, loops and patterns of several nodes."""

import numpy as np
import pytest
from google.protobuf import text_format

from armplan_compiler.errors import ModelError
from armplan_compiler.importers import import_model
from armplan_compiler.importers.graphdef.schema import SCHEMA
from armplan_compiler.ir import ops, reference
from armplan_compiler.passes import simplify
from support import loop_layers as loops
from support.graphdefs import Raw, const, function, imported, library, loop_variable, named_function, node, placeholder
from support.loop_layers import assert_matches

random = np.random.default_rng(0)
X = random.standard_normal((3, 2)).astype(np.float32)
INPUT = placeholder("x", X.shape)
RELU = node("y", "Relu", "x:0") + INPUT


def result(graph, x=X):
    (value,) = reference.run(graph, {"x": x}).values()
    return value


def binary_form(text):
    return text_format.Parse(text, SCHEMA.new("GraphDef")).SerializeToString()


@pytest.mark.parametrize("content", [binary_form(RELU), f"\ufeff# note\n{RELU}".replace("\n", "\r\n").encode()])
def test_unsorted_nodes_are_read_from_binary_or_text(content, tmp_path):
    (tmp_path / "model").write_bytes(content)
    assert_matches(result(import_model([tmp_path / "model"])), X.clip(0))


@pytest.mark.parametrize(
    ("content", "message"), [(binary_form(RELU)[:-3], "cut short"), (f"{RELU}node {{ op: 7 }}".encode(), "line 3")]
)
def test_a_damaged_file_is_named(content, message, tmp_path):
    (tmp_path / "model").write_bytes(content)
    with pytest.raises(ModelError, match=message):
        import_model([tmp_path / "model"])


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ("dtype: DT_FLOAT float_val: 2", np.float32([2, 2, 2])),
        ("dtype: DT_INT64 int64_val: [1, 5]", np.int64([1, 5, 5])),
        ("dtype: DT_HALF half_val: 15360", np.float16([1, 1, 1])),
        ("dtype: DT_BOOL", np.zeros(3, bool)),
    ],
)
def test_short_constants_repeat_their_last_value(values, expected, tmp_path):
    text = node("c", "Const", value=Raw(f"tensor {{ {values} tensor_shape {{ dim {{ size: 3 }} }} }}"))
    assert_matches(result(imported(tmp_path, text, outputs=["c"])), expected)


def test_an_old_empty_shape_is_an_unknown_one(tmp_path):
    text = placeholder("x", ()) + node("y", "Relu", "x") + "versions { producer: 21 }"
    assert imported(tmp_path, text, inputs={"x": (3, 2)}).outputs["y"].shape == (3, 2)


def test_a_graph_with_variables_is_told_to_be_frozen(tmp_path):
    with pytest.raises(ModelError, match="convert_variables_to_constants"):
        imported(tmp_path, INPUT, node("w", "VariableV2"), node("y", "Mul", "x", "w"))


def test_a_cut_after_an_unsupported_node_takes_its_type(tmp_path):
    text = node("x", "DecodeJpeg") + node("y", "Cast", "x", DstT=np.float32)
    assert imported(tmp_path, text, inputs={"x": (4, 4, 3)}).inputs["x"].dtype == np.uint8


BRANCHES = (
    INPUT,
    node("pivot", "Switch", "mode", "mode"),
    node("pivot_true", "Identity", "pivot:1"),
    node("side", "Switch", "x", "mode"),
    const("average", 1.0),
    node("average/side", "RefSwitch", "average", "mode"),
    node("update", "AssignSub", "average/side:1", "side:1"),
    const("training", X * 2, "^pivot_true", "^update"),
    node("inference", "Neg", "side", "^side"),
    node("y", "Merge", "training", "inference"),
)
DEFAULT_TRUE = const("yes", True) + node("mode", "PlaceholderWithDefault", "yes", dtype=bool)


@pytest.mark.parametrize(
    ("flag", "constants", "expected", "notice"),
    [
        (placeholder("mode", None, bool), {}, -X, "taken as false"),
        (placeholder("mode", None, bool), {"mode": "true"}, X * 2, ""),
        (DEFAULT_TRUE, {}, X * 2, "default value, true"),
        (DEFAULT_TRUE, {"mode": "false"}, -X, ""),
    ],
)
def test_a_flag_selects_its_branch(flag, constants, expected, notice, tmp_path):
    notices = []
    graph = imported(tmp_path, flag, *BRANCHES, notify=notices.append, outputs=["y"], constants=constants)
    assert "mode" not in graph.inputs
    assert_matches(result(graph), expected)
    assert [notice in text for text in notices] == [True] * bool(notice)


def test_a_boolean_that_is_also_data_is_not_assumed(tmp_path):
    data = node("number", "Cast", "mode", DstT=np.float32) + node("z", "Mul", "y", "number")
    with pytest.raises(ModelError, match="--set"):
        imported(tmp_path, placeholder("mode", (), bool), *BRANCHES, data, outputs=["z"])


def conditional(name, *inputs, then, otherwise):
    return node(name, "If", *inputs, then_branch=named_function(then), else_branch=named_function(otherwise))


def test_nested_conditions_and_calls_fold_away(tmp_path):
    functions = library(
        function("noisy", ["v", "flag"], ["r:output:0"], node("r", "RandomUniform", "v")),
        function("best", ["v", "flag"], ["k:indices:0"], const("one", 1), node("k", "TopKV2", "v", "one:output:0")),
        function("inner", ["v", "flag"], ["c:output:0"],
            conditional("c", "flag", "v", "flag", then="noisy", otherwise="best")),
        function("model", ["v", "flag"], ["unused:optional:0", "c:output:0"], node("unused", "OptionalNone"),
                 conditional("c", "flag", "v", "flag", then="noisy", otherwise="inner")),
    )  # fmt: skip
    call = node("call", "StatefulPartitionedCall", "x", "mode", f=named_function("model"))
    graph = imported(tmp_path, INPUT, placeholder("mode", (), bool), call, node("y", "Identity", "call:1"), functions)
    assert_matches(result(graph), X.argmax(1, keepdims=True).astype(np.int32))


def test_a_function_that_calls_itself_is_refused(tmp_path):
    again = library(function("again", ["v"], ["r:out0:0"], node("r", "again", "v")))
    with pytest.raises(ModelError, match="calls itself"):
        imported(tmp_path, INPUT, node("y", "again", "x"), again)


def test_a_while_loop_over_tensor_lists_is_unrolled(tmp_path):
    state = ["i", "total", "rows", "sums"]
    functions = library(
        function("more", state, ["less:z:0"], const("n", 3), node("less", "Less", "i", "n:output:0")),
        function(
            "step", state, ["next:z:0", "add:z:0", "rows", "set:output_handle:0"],
            const("one", 1),
            node("next", "AddV2", "i", "one:output:0"),
            node("row", "TensorListGetItem", "rows", "i"),
            node("add", "AddV2", "total", "row:item:0"),
            node("set", "TensorListSetItem", "sums", "i", "add:z:0"),
        ),
    )  # fmt: skip
    graph = imported(
        tmp_path, INPUT, const("i", 0), const("n", 3), const("shape", [2]), const("total", [0.0, 0.0]),
        node("rows", "TensorListFromTensor", "x", "shape"),
        node("sums", "TensorListReserve", "shape", "n"),
        node("loop", "While", *state, cond=named_function("more"), body=named_function("step")),
        node("y", "TensorListStack", "loop:3", "shape"),
        functions,
    )  # fmt: skip
    assert_matches(result(graph), X.cumsum(0))


FRAMED_LOOP = (
    INPUT, const("zero", 0), const("size", 3), const("all", [0, 1, 2]),
    node("in", "TensorArrayV3", "size"),
    node("out", "TensorArrayV3", "size"),
    node("rows", "TensorArrayScatterV3", "in", "all", "x", "in:1"),
    *(node(f"{name}/enter", "Enter", name, frame_name="loop") for name in ("n", "in", "out", "rows")),
    loop_variable("i", "zero", "increment"),
    loop_variable("flow", "out:1", "write"),
    node("less", "Less", "i/merge", "n/enter"),
    node("go", "LoopCond", "less"),
    node("index", "Identity", "i:1"),
    const("one", 1, "^index"),
    node("increment", "Add", "index", "one"),
    node("row", "TensorArrayReadV3", "in/enter", "index", "rows/enter"),
    node("square", "Square", "row"),
    node("write", "TensorArrayWriteV3", "out/enter", "index", "square", "flow:1"),
    node("y", "TensorArrayGatherV3", "out", "all", "flow/exit"),
)  # fmt: skip


def test_a_loop_of_frames_over_tensor_arrays_is_unrolled(tmp_path):
    assert_matches(result(imported(tmp_path, const("n", 3), *FRAMED_LOOP, outputs=["y"])), X**2)


def test_a_tensor_inside_a_loop_of_frames_can_be_pinned(tmp_path):
    graph = imported(tmp_path, const("n", 3), *FRAMED_LOOP, outputs=["y"], constants={"row": "2,3"})
    assert_matches(result(graph), np.tile(np.float32([4, 9]), (3, 1)))


def test_a_loop_whose_length_is_data_is_refused(tmp_path):
    with pytest.raises(ModelError, match="number of iterations"):
        imported(tmp_path, placeholder("n", (), "int32"), *FRAMED_LOOP, outputs=["y"])


@pytest.mark.parametrize(
    "mask",
    [
        node("sum", "Add", "keep", "uniform") + node("mask", "Floor", "sum"),
        node("rate", "Sub", "one", "keep")
        + node("kept", "GreaterEqual", "uniform", "rate")
        + node("mask", "Cast", "kept", DstT=np.float32),
    ],
)
def test_unguarded_dropout_needs_its_rate_pinned(mask, tmp_path):
    text = "".join([
        INPUT, placeholder("keep", None), const("zero", 0.0), const("one", 1.0), mask,
        node("shape", "Shape", "x"),
        node("noise", "RandomUniform", "shape"),
        node("scaled", "Mul", "noise", "one"),
        node("uniform", "Add", "scaled", "zero"),
        node("y", "Mul", "x", "mask"),
    ])  # fmt: skip
    assert_matches(result(imported(tmp_path, text, constants={"keep": "1"})), X)
    with pytest.raises(ModelError, match="dropout that is still on"):
        imported(tmp_path, text, constants={"keep": "0.5"})


def atrous(blocks, pads, crops, weights, *middle):
    return "".join([
        const("blocks", blocks), const("pads", pads), const("crops", crops), const("w", weights),
        node("spread", "SpaceToBatchND", "x", "blocks", "pads"), *middle,
        node("y", "BatchToSpaceND", "middle", "blocks", "crops"),
    ])  # fmt: skip


def dilations(graph):
    return [item.op.window.dilations for item in graph.nodes if isinstance(item.op, ops.Conv)]


IMAGE, FILTER = (random.standard_normal(shape).astype(np.float32) for shape in [(1, 7, 8, 2), (3, 3, 2, 2)])
UNIT = {"strides": [1, 1, 1, 1], "padding": "VALID"}


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_an_atrous_sandwich_becomes_a_dilated_convolution(layout, tmp_path):
    skipped, arrange = (1, loops.nchw) if layout == "NCHW" else (0, np.copy)
    margins = [[[0, 0]] * skipped + pairs for pairs in ([[2, 3], [3, 4]], [[3, 1], [0, 1]])]
    middle = node("middle", "Conv2D", "spread", "w", data_format=layout, **UNIT)
    graph = imported(
        tmp_path, placeholder("x", arrange(IMAGE).shape), atrous([1] * skipped + [2, 3], *margins, FILTER, middle)
    )
    expected = loops.conv(IMAGE, FILTER, dilations=[2, 3], pads=[(2, 2), (3, 3)])[:, 3:]
    assert_matches(result(graph, arrange(IMAGE)), arrange(expected))
    assert dilations(graph) == [(2, 3)]


def test_a_one_dimensional_sandwich_is_dilated_too(tmp_path):
    middle = (
        const("axis", -3),
        node("row", "ExpandDims", "spread", "axis"),
        node("conv", "Conv2D", "row", "w", **UNIT),
        node("middle", "Squeeze", "conv", squeeze_dims=[-3]),
    )
    graph = imported(tmp_path, placeholder("x", (1, 8, 2)), atrous([2], [[4, 0]], [[0, 0]], FILTER[:1], *middle))
    assert_matches(result(graph, IMAGE[:, 0]), loops.conv(IMAGE[:, 0], FILTER[0], dilations=[2], pads=[(4, 0)]))
    assert dilations(graph) == [(1, 2)]


def test_a_layer_between_fake_quant_nodes_runs_on_integers(tmp_path):
    graph = imported(
        tmp_path, placeholder("x", IMAGE.shape), const("w", FILTER), const("b", [0.5, -1.0]),
        node("x/levels", "FakeQuantWithMinMaxArgs", "x", min=-3.0, max=2.1),
        node("w/levels", "FakeQuantWithMinMaxArgs", "w", min=-2.54, max=2.54, narrow_range=True),
        node("conv", "Conv2D", "x/levels", "w/levels", **UNIT),
        node("biased", "BiasAdd", "conv", "b"),
        node("relu", "Relu6", "biased"),
        node("y", "FakeQuantWithMinMaxArgs", "relu", min=0.0, max=5.1),
    )  # fmt: skip
    x, weights = (np.rint(part * 50) / 50 for part in (IMAGE.clip(-3, 2.1), FILTER.clip(-2.54, 2.54)))
    expected = np.rint((loops.conv(x, weights) + np.array([0.5, -1])).clip(0, 5.1) * 50) / 50
    simplified = simplify(graph)
    assert any(isinstance(item.op, ops.IntConv) for item in simplified.nodes)
    assert_matches(result(simplified, IMAGE), expected)


@pytest.mark.parametrize(("op", "part"), [("ComplexAbs", np.abs), ("Real", np.real), ("Imag", np.imag)])
def test_a_fourier_transform_is_read_through_its_real_parts(op, part, tmp_path):
    graph = imported(tmp_path, INPUT, const("n", [8]), node("f", "RFFT", "x", "n"), node("y", op, "f", Tout=np.float32))
    assert_matches(result(graph), part(np.fft.rfft(X, 8)))


def test_complex_numbers_can_be_sliced_and_multiplied_but_not_summed(tmp_path):
    text = "".join([
        INPUT, const("n", [8]), const("begin", [0, 1]), const("size", [-1, 2]), const("half", 0.5),
        node("two", "Const", value=Raw("tensor { dtype: DT_COMPLEX64 scomplex_val: [2, 1] }")),
        node("f", "RFFT", "x", "n"),
        node("low", "Slice", "f", "begin", "size"),
        node("angle", "Complex", "half", "x"),
        node("turn", "Exp", "angle"),
        node("scale", "Mul", "two", "turn"),
        node("turned", "Mul", "low", "scale"),
        node("y", "Real", "turned"),
        node("sum", "Add", "low", "low"),
        node("z", "Real", "sum"),
    ])  # fmt: skip
    expected = np.fft.rfft(X, 8)[:, 1:3] * (2 + 1j) * np.exp(0.5 + 1j * X)
    assert_matches(result(imported(tmp_path, text, outputs=["y"])), expected.real)
    with pytest.raises(ModelError, match="Add 'sum': it is not supported on complex numbers"):
        imported(tmp_path, text, outputs=["z"])


def test_mfcc_is_the_cosine_transform_of_log_mel_energies(tmp_path):
    power = random.random((1, 1, 33), np.float32)
    mfcc = node("y", "Mfcc", "x", "rate", filterbank_channel_count=4, dct_coefficient_count=3)
    graph = imported(tmp_path, placeholder("x", power.shape), const("rate", 16000), mfcc)
    centres = np.linspace(*np.log(1 + np.array([20, 4000]) / 700), 6)
    mels = np.log(1 + np.arange(1, 17) * 250 / 700)
    energies = [np.interp(mels, centres[i : i + 3], [0, 1, 0]) @ power[0, 0, 1:17] ** 0.5 for i in range(4)]
    expected = [sum(np.log(energies[j]) * np.cos(np.pi * i * (j + 0.5) / 4) for j in range(4)) for i in range(3)]
    assert_matches(result(graph, power), np.reshape(expected, (1, 1, 3)) * 0.5**0.5)


@pytest.mark.parametrize("stored", [r'tensor_content: "\300\077\020\301"', "half_val: [16320, 49424]"])
def test_bfloat16_weights(stored, tmp_path):
    value = Raw(f"tensor {{ dtype: DT_BFLOAT16 tensor_shape {{ dim {{ size: 2 }} }} {stored} }}")
    parts = node("w", "Const", value=value), node("wide", "Cast", "w", DstT=np.dtype("float32"))
    graph = imported(tmp_path, placeholder("x", [2]), *parts, node("y", "Mul", "x", "wide"))
    assert reference.run(graph, {"x": np.float32([2, 1])})["y"].tolist() == [3, -9]
