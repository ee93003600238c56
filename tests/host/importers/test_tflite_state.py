"""TFLite's variables and stateful layers against LiteRT, over several runs."""

from dataclasses import replace

import numpy as np
import pytest

from armplan_boards import CORES, load_board
from armplan_compiler.errors import ModelError, UsageError
from armplan_compiler.importers import ImportOptions, import_model
from armplan_compiler.ir import ops, reference
from armplan_compiler.ir.graph import INT8, Graph
from armplan_compiler.ir.serialize import write_model
from armplan_compiler.passes import simplify
from armplan_runtime import Model as RuntimeModel
from support import looping_models, tflite_streams
from support.onnx_models import saved
from support.planning import make_bundle, make_plan
from support.tflite_models import Model, floats, handle, integers, live, op, options, out, resource, step
from support.tflite_streams import MODELS, add, assign, initialized, read

RUNS = 8


def stream(model):
    def noise(value):
        return floats(*value.shape) if value.dtype.kind == "f" else integers(*value.shape, dtype=value.dtype)

    return [[noise(tensor.value) for tensor in model.inputs] for _ in range(RUNS)]


def ours(graph, steps):
    named = [dict(zip(graph.inputs, arrays, strict=True)) for arrays in steps]
    return [list(outputs.values()) for outputs in reference.run_sequence(graph, named)]


def assert_agrees(actual, expected, name=""):
    """LiteRT rounds inside its hybrid and integer layers, where we do not."""
    for ours_, theirs in zip(zip(*actual, strict=True), zip(*expected, strict=True), strict=True):
        ours_, theirs = np.array(ours_), np.array(theirs)
        assert (ours_.dtype, ours_.shape) == (theirs.dtype, theirs.shape), name
        limit = 0.02 * np.abs(theirs).max() if "hybrid" in name else 2e-5 if theirs.dtype.kind == "f" else 1
        np.testing.assert_allclose(ours_.astype(float), theirs.astype(float), rtol=1e-5, atol=limit, err_msg=name)


def imported_with_notices(model, folder, **choices):
    (path := folder / "model.tflite").write_bytes(model.content)
    notices = []
    return import_model([path], ImportOptions(**choices), notices.append), " ".join(notices)


@pytest.mark.parametrize("name", MODELS)
def test_every_run_agrees_with_litert(name, tmp_path):
    model = MODELS[name]()
    (graph, notices), steps = imported_with_notices(model, tmp_path), stream(model)
    expected = model.litert_sequence(steps)
    assert_agrees(ours(graph, steps), expected, name)
    write_model(simplify(graph), tmp_path / "model.armplan")
    assert_agrees(ours(import_model([tmp_path / "model.armplan"]), steps), expected, name)
    assert ("keeps state" in notices) == bool(graph.state) and "zero state" not in notices


def test_a_plan_agrees_with_litert_before_and_after_a_reset(tmp_path):
    """All the models are compiled side by side, into one plan."""
    models = {name: make() for name, make in MODELS.items()}
    graphs = {name: model.imported(tmp_path) for name, model in models.items()}
    parts = {
        role: {f"{name}:{key}": x for name, graph in graphs.items() for key, x in getattr(graph, role).items()}
        for role in ("inputs", "outputs", "state")
    }
    running = RuntimeModel(make_bundle(simplify(Graph(**parts)), load_board("local"), tmp_path / "bundle").folder)
    for _ in range(2):
        streams = {name: stream(model) for name, model in models.items()}
        feeds = [[array for steps in streams.values() for array in steps[run]] for run in range(RUNS)]
        results = [running.run(dict(zip(parts["inputs"], arrays, strict=True))) for arrays in feeds]
        for name, model in models.items():
            actual = [[result[f"{name}:{key}"] for key in graphs[name].outputs] for result in results]
            assert_agrees(actual, model.litert_sequence(streams[name]), name)
        running.reset()


@pytest.mark.parametrize("steps", [3, 9])
@pytest.mark.parametrize("layer", ["sequence_lstm", "bidirectional_lstm", "sequence_rnn"])
def test_a_whole_sequence_starts_from_zero_unless_asked(layer, steps, tmp_path):
    model = getattr(tflite_streams, layer)(steps)
    (fresh, notices), inputs = imported_with_notices(model, tmp_path), stream(model)
    assert not fresh.state and "zero state" in notices and "--carry-state" in notices
    assert_agrees(ours(fresh, inputs), [model.litert_sequence([arrays])[0] for arrays in inputs])
    carried, notices = imported_with_notices(model, tmp_path, carry_state=True)
    assert "keeps state" in notices and "zero state" not in notices
    assert_agrees(ours(carried, inputs), model.litert_sequence(inputs))


def test_one_step_at_another_batch_size_starts_from_zero_and_says_so(tmp_path):
    model = tflite_streams.sequence_lstm()
    (name,), (x,) = model.imported(tmp_path).inputs, stream(model)[0]
    graph, notices = imported_with_notices(model, tmp_path, inputs={name: (4, 1, 3)})
    assert not graph.state and "zero state" in notices and "the file's own batch size for that" in notices
    (expected,) = model.litert_sequence([[x]])[0]
    assert_agrees(ours(graph, [[np.tile(x, (2, 1, 1))]]), [[np.tile(expected, (2, 1, 1))]])
    with pytest.raises(ModelError, match="does not fit a batch of 4"):
        model.imported(tmp_path, inputs={name: (4, 1, 3)}, carry_state=True)


@pytest.mark.parametrize("name", [name for name in MODELS if "ring" in name and "RNN" not in name])
def test_a_quantized_ring_buffer_stays_int8(name, tmp_path):
    graph = simplify(MODELS[name]().imported(tmp_path))
    (ring,) = graph.state.values()
    conversions = [x for x in graph.nodes if isinstance(x.op, ops.Lookup | ops.Quantize | ops.Dequantize)]
    assert ring.value.dtype == INT8 and len(conversions) == (2 if "uint8" in name else 0)
    kinds = [layer.kind for layer in make_plan(graph, CORES["cortex-a53"]).layers]
    assert len(kinds) <= 4 + ("uint8" in name), f"expected the join, the layer and one copy back, not {kinds}"


def test_float_state_that_no_byte_stands_for_stays_float(tmp_path):
    graph = MODELS["int8 ring in a float variable"]().imported(tmp_path)
    ring = replace(graph.state["ring"], initial=np.full((1, 4, 1, 8), 0.013, np.float32))
    assert simplify(replace(graph, state={"ring": ring})).state["ring"].value.dtype == np.float32


def test_integer_layers_keep_their_state_as_stored(tmp_path):
    graphs = [simplify(MODELS[name]().imported(tmp_path)) for name in ("integer LSTM", "integer SVDF")]
    assert [x.value.dtype.name for graph in graphs for x in graph.state.values()] == ["int8", "int16", "int16"]


def test_a_variable_that_no_run_writes_is_a_constant(tmp_path):
    y = op("FULLY_CONNECTED", live(1, 3), read(handle("w"), (2, 3)), None, using=options("FullyConnected"))
    model = initialized([y], w=floats(2, 3))
    graph, steps = model.imported(tmp_path), stream(model)
    assert not graph.state and any(isinstance(node.op, ops.Conv) for node in graph.nodes)
    assert_agrees(ours(graph, steps), model.litert_sequence(steps))


def test_a_cut_keeps_only_the_state_that_it_needs(tmp_path):
    a, b, x = handle("a"), handle("b"), live(3)
    first = op("ADD", read(a), x, to=out("float32", name="first"), using=options("Add"))
    model = initialized([assign(a, first), y := add(read(b), first), assign(b, y)], a=floats(3), b=floats(3))
    assert list(model.imported(tmp_path, outputs=["first"]).state) == ["a"]
    assert list(model.imported(tmp_path, inputs={"first": None}).state) == ["b"]


def refusals():
    def v():
        return handle("v")

    once = step("CALL_ONCE", using=options("CallOnce", initSubgraphIndex=1))
    grown = op("CONCATENATION", read(v()), live(3), using=options("Concatenation"))
    yield "read before anything is assigned", Model([y := add(read(v()), live(3)), assign(v(), y)])
    yield (
        r"starts as float32\[3\], but a run leaves float32\[6\]",
        initialized([grown, assign(v(), grown)], v=floats(3)),
    )
    yield "unsupported operator Scramble", initialized([read(v()), step("Scramble", v())], v=floats(3))
    yield "operator Odd", initialized([read(v()), assign(v(), op("Odd", live(3)))], v=floats(3))
    yield (
        "no VAR_HANDLE names",
        initialized([read(v()), assign(op("Odd", live(3), to=resource()), live(3))], v=floats(3)),
    )
    yield "earlier operator has used", Model([assign(v(), live(3)), once, read(v())], ([], [assign(v(), floats(3))]))
    yield "may write to them", initialized([step("CALL"), read(v())], v=floats(3))


@pytest.mark.parametrize(("message", "model"), list(refusals()), ids=lambda x: x if isinstance(x, str) else "")
def test_a_write_is_never_dropped_silently(message, model, tmp_path):
    with pytest.raises(ModelError, match=message):
        model.imported(tmp_path)


@pytest.mark.parametrize("choice", [{"carry_state": True}, {"signature": "encode"}])
def test_other_formats_refuse_tflites_options(choice, tmp_path):
    with pytest.raises(UsageError, match=r"is for TFLite.*is ONNX"):
        import_model([saved(looping_models.onnx_loop(3), tmp_path)], ImportOptions(**choice))


def test_state_has_the_variables_name_unless_a_port_does(tmp_path):
    inner = op("READ_VARIABLE", handle("a"), to=out("float32", name="a"))
    y = add(add(inner, read(handle("b"))), live(3, name="b"))
    model = initialized([y, assign(handle("a"), y), assign(handle("b"), y)], a=floats(3), b=floats(3))
    first, second = sorted(model.imported(tmp_path).state)
    assert first == "a" and second.startswith("b#")
