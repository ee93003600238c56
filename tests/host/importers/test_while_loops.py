"""A counted While of TFLite or TensorFlow repeats its stages, and any other is unrolled with the same results."""

import numpy as np
import pytest

from armplan_boards import CORES
from armplan_compiler.errors import ModelError
from armplan_compiler.ir import ops, reference
from armplan_compiler.ir.graph import Graph
from armplan_compiler.passes import simplify
from support import graphdefs
from support.graphdefs import const, function, library, named_function, node
from support.planning import make_plan
from support.plans import run_sequence
from support.tflite_models import Model, fed, floats, live, op, options, out
from support.tflite_streams import add

WIDTH = 4
WEIGHTS = floats(WIDTH, WIDTH) / 2


def by_slices(rows, row, index):
    """As the converter lowers TensorListSetItem."""
    after = start_at(add(index, 1), 0)
    parts = op("SLICE", rows, [0, 0], start_at(index, -1)), row, op("SLICE", rows, after, [-1, -1])
    return op("CONCATENATION", *parts, using=options("Concatenation", axis=0))


def by_update(rows, row, index):
    """As newer converters do."""
    return op("DYNAMIC_UPDATE_SLICE", rows, row, start_at(index, 0))


def start_at(index, column):
    return op("CONCATENATION", op("RESHAPE", index, [1]), [column], using=options("Concatenation", axis=0))


def counting_up(i, steps):
    return op("LOGICAL_AND", op("LESS", i, steps, to="bool"), op("GREATER", steps + 5, i, to="bool"))


def tflite_rnn(steps, write=by_slices, more=counting_up, advance=lambda i: add(i, 1), first=0, reads_rows=False):
    """As Keras's layers convert when they are not fused. The weights and the input go through the loop's state."""

    def arguments():
        return [fed(np.int32(0)), live(1, WIDTH), live(steps, WIDTH), live(steps, WIDTH), live(WIDTH, WIDTH)]

    tested, (i, hidden, rows, x, weights) = carried = arguments(), arguments()
    item = op("GATHER", add(x, rows) if reads_rows else x, i, using=options("Gather"))
    new = op("TANH", add(op("FULLY_CONNECTED", hidden, weights, None, using=options("FullyConnected")), item))
    initial = first, floats(1, WIDTH), np.zeros((steps, WIDTH), np.float32), live(steps, WIDTH), WEIGHTS
    results = [out(tensor.value.dtype, shape=tensor.value.shape) for tensor in tested]
    loop = op("WHILE", *initial, to=results, using=options("While", condSubgraphIndex=1, bodySubgraphIndex=2))
    body = [advance(i), new, write(rows, new, i), x, weights]
    return Model(loop[:3], (tested, [more(tested[0], steps)]), (carried[1], body))


COUNTDOWN = {"advance": lambda i: add(i, -1), "more": lambda i, _: op("LESS_EQUAL", 0, i, to="bool")}
ROLLED = {
    "slices": {},
    "update": {"write": by_update},
    "from the second row": {"first": 1},
    "every other row": {"advance": lambda i: add(i, 2), "write": by_update},
    "backwards": {"first": 18, **COUNTDOWN},
}
UNROLLED = {
    "doubling": {"first": 1, "advance": lambda i: add(i, i)},
    "until equal": {"more": lambda i, steps: op("NOT_EQUAL", i, steps, to="bool")},
    "reads what it writes": {"reads_rows": True},
    "fills every row, backwards": {"first": 19, **COUNTDOWN},
    "short": {"first": 15},
    "no iteration": {"first": 20},
}


def loops_in(graph):
    return [x.op for x in graph.nodes if isinstance(x.op, ops.Loop)]


def test_tflite_loops_agree_with_litert(tmp_path):
    """They are compiled side by side, into one plan."""
    inputs, outputs, feeds, expected = {}, {}, {}, {}
    for name, choices in (ROLLED | UNROLLED).items():
        model = tflite_rnn(20, **choices)
        graph = model.imported(tmp_path)
        assert bool(loops_in(graph)) == (name in ROLLED), name
        inputs[name], feeds[name] = *graph.inputs.values(), *model.feeds(graph).values()
        for (key, result), value in zip(graph.outputs.items(), model.litert(), strict=True):
            outputs[f"{name} {key}"], expected[f"{name} {key}"] = result, value
    graph = Graph(inputs, outputs)
    for results in reference.run(graph, feeds), *run_sequence(simplify(graph), "portable", [feeds]):
        for name, value in expected.items():
            np.testing.assert_allclose(results[name], value, atol=1e-5, strict=True, err_msg=name)


def cell(hidden, item, weights, in_function=True):
    """The node "new" is the next hidden state."""
    product, total = ("product:product:0", "sum:z:0") if in_function else ("product", "sum")
    return node("product", "MatMul", hidden, weights), node("sum", "AddV2", product, item), node("new", "Tanh", total)


def common_nodes(steps):
    constants = const("zero", 0), const("n", steps), const("w", WEIGHTS), const("h", np.zeros((1, WIDTH), np.float32))
    return graphdefs.placeholder("x", [steps, 1, WIDTH]), *constants


def tensorflow_2_rnn(steps):
    """As Keras writes it. One list collects every step, and another keeps only the last."""
    state = ["i", "n", "h", "items", "all", "last", "w"]
    functions = library(
        function("more", state, ["less:z:0"], node("less", "Less", "i", "n")),
        function(
            "step", state, ["next:z:0", "n", "new:y:0", "items", "set:output_handle:0", "keep:output_handle:0", "w"],
            const("one", 1), const("zero", 0), node("next", "AddV2", "i", "one:output:0"),
            node("item", "TensorListGetItem", "items", "i"),
            *cell("h", "item:item:0", "w"),
            node("set", "TensorListSetItem", "all", "i", "new:y:0"),
            node("keep", "TensorListSetItem", "last", "zero:output:0", "new:y:0"),
        ),
    )  # fmt: skip
    return [
        *common_nodes(steps), const("shape", [1, WIDTH]), const("one", 1),
        node("items", "TensorListFromTensor", "x", "shape"),
        node("all", "TensorListReserve", "shape", "n"), node("last", "TensorListReserve", "shape", "one"),
        node("loop", "While", "zero", *state[1:], cond=named_function("more"), body=named_function("step")),
        node("y", "TensorListStack", "loop:4", "shape"), node("z", "TensorListGetItem", "loop:5", "zero"),
        functions,
    ]  # fmt: skip


def tensorflow_1_rnn(steps):
    """As dynamic_rnn writes it."""
    variables = {"i": ("zero", "increment"), "hidden": ("h", "new"), "flow": ("out:1", "write")}
    return [
        *common_nodes(steps), const("all", list(range(steps))),
        node("in", "TensorArrayV3", "n"), node("out", "TensorArrayV3", "n"),
        node("items", "TensorArrayScatterV3", "in", "all", "x", "in:1"),
        *(node(f"{name}/enter", "Enter", name, frame_name="loop") for name in ("n", "w", "in", "out", "items")),
        *(graphdefs.loop_variable(name, *sources) for name, sources in variables.items()),
        node("less", "Less", "i/merge", "n/enter"), node("go", "LoopCond", "less"),
        node("index", "Identity", "i:1"), const("one", 1, "^index"), node("increment", "Add", "index", "one"),
        node("item", "TensorArrayReadV3", "in/enter", "index", "items/enter"),
        *cell("hidden:1", "item", "w/enter", in_function=False),
        node("write", "TensorArrayWriteV3", "out/enter", "index", "new", "flow:1"),
        node("y", "TensorArrayGatherV3", "out", "all", "flow/exit"), node("z", "Identity", "hidden/exit"),
    ]  # fmt: skip


@pytest.mark.parametrize("steps", [3, 12])
@pytest.mark.parametrize("nodes", [tensorflow_1_rnn, tensorflow_2_rnn])
def test_tensorflow_loops_give_every_step(nodes, steps, tmp_path):
    graph, x = graphdefs.imported(tmp_path, *nodes(steps), outputs=["y", "z"]), floats(steps, 1, WIDTH)
    assert len(loops_in(graph)) == (steps == 12)
    rows = [np.zeros((1, WIDTH), np.float32)]
    for item in x:
        rows.append(np.tanh(rows[-1] @ WEIGHTS + item))
    results = reference.run(simplify(graph), {"x": x})
    np.testing.assert_allclose(results["y"], np.stack(rows[1:]), atol=1e-5, strict=True)
    np.testing.assert_allclose(results["z"], rows[-1], atol=1e-5, strict=True)


def test_a_list_of_a_bounded_length_is_refused(tmp_path):
    choices = {"outputs": ["y"], "inputs": {"x": ("T", 1, WIDTH)}, "dims": {"T": "1..12"}}
    with pytest.raises(ModelError, match=r"a list needs a fixed length, not T\. Fix that with --dim"):
        graphdefs.imported(tmp_path, *tensorflow_2_rnn(12), **choices)


@pytest.mark.parametrize(
    "imported",
    [
        lambda steps, folder: tflite_rnn(steps).imported(folder),
        lambda steps, folder: tflite_rnn(steps, by_update).imported(folder),
        lambda steps, folder: graphdefs.imported(folder, *tensorflow_1_rnn(steps), outputs=["y", "z"]),
        lambda steps, folder: graphdefs.imported(folder, *tensorflow_2_rnn(steps), outputs=["y", "z"]),
    ],
    ids=["slices", "update", "frames", "functions"],
)
def test_a_thousand_steps_take_the_code_and_the_body_of_ten(imported, tmp_path):
    graphs = [simplify(imported(steps, tmp_path)) for steps in (10, 1000)]
    short, long = (make_plan(graph, CORES["cortex-a53"]) for graph in graphs)
    assert len(long.layers) == len(short.layers) and len(long.weights) == len(short.weights)
    (loop,) = loops_in(graphs[1])
    assert any(isinstance(x.op, ops.Conv) for x in loop.body.nodes), "the weights are constants"
    assert all(x.size <= WIDTH**2 for x in loop.body.nodes if x.inputs), "no iteration copies the sequence"
