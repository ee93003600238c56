"""State lives in the arena from run to run, and is updated in place where that is safe."""

import numpy as np
import pytest

from armplan_boards import CORES, load_board
from armplan_compiler.ir import builder, reference
from armplan_compiler.ir.graph import Graph, State, constant, placeholder
from armplan_compiler.ir.sizes import Length
from armplan_compiler.passes import simplify
from armplan_runtime import Model, StateFullError
from support.planning import make_bundle, make_plan
from support.plans import run_sequence

RNG = np.random.default_rng(0)
X, A, B = (placeholder(name, (6, 8)) for name in "xab")
WEIGHTS = constant(RNG.normal(size=(8, 8)) / 3, np.float32)


def noise(*shape):
    return RNG.normal(size=shape).astype(np.float32)


def with_state(y, a, b=B):
    return Graph({"x": X}, {"y": y}, state={"a": State(A, a, noise(6, 8)), "b": State(B, b, noise(6, 8))})


TOTAL = builder.add(A, X)
UPDATES = {
    "accumulated": with_state(builder.unary("tanh", TOTAL), TOTAL),
    "given out": with_state(TOTAL, TOTAL),
    "old value given out": with_state(A, TOTAL),
    "read after its update": with_state(builder.mul(builder.unary("tanh", TOTAL), A), TOTAL),
    "swapped": with_state(builder.add(TOTAL, B), B, A),
    "passed on": with_state(B, TOTAL, A),
    "shared next value": with_state(builder.sub(A, B), TOTAL, TOTAL),
    "from the input": with_state(TOTAL, X),
    "multiplied": with_state(TOTAL, builder.dense(A, WEIGHTS)),
    "through a chain": with_state(
        builder.sub(B, X), builder.dense(builder.unary("tanh", builder.dense(TOTAL, WEIGHTS)), WEIGHTS)
    ),
    "shifted": with_state(TOTAL, builder.concat([builder.narrow(A, 0, 1, None), builder.narrow(X, 0, 0, 1)], 0)),
    "reversed": with_state(TOTAL, builder.narrow(A, 0, None, None, -1)),
    "own row added": with_state(builder.sub(B, X), builder.add(A, builder.narrow(A, 0, 0, 1)), TOTAL),
}


@pytest.mark.parametrize("name", UPDATES)
def test_each_run_sees_the_state_that_the_one_before_left(name, shrink_cache):
    shrink_cache("portable", 300)
    graph, steps = UPDATES[name], [{"x": noise(6, 8)} for _ in range(4)]
    results = run_sequence(graph, "portable", steps, threads=2)
    for actual, expected in zip(results, reference.run_sequence(graph, steps), strict=True):
        np.testing.assert_allclose(actual["y"], expected["y"], atol=1e-5)


def kinds(graph):
    return [layer.kind for layer in make_plan(simplify(graph), CORES["cortex-a53"]).layers]


def test_an_elementwise_update_needs_no_copy():
    assert kinds(UPDATES["accumulated"]) == ["add", "tanh"]


def cache():
    rows, past = placeholder("rows", (Length("new", 1, 3).size, 8)), placeholder("past", (Length("past", 0, 5).size, 8))
    present = builder.concat([past, builder.mul(rows, 2)], 0)
    return Graph({"rows": rows}, {"sum": builder.reduce("sum", present, [0])}, state={"past": State(past, present)})


def test_a_cache_grows_in_place():
    assert kinds(cache()) == ["mul", "reduce_sum"]


def test_a_full_cache_is_an_error_that_changes_nothing(tmp_path):
    folder = make_bundle(cache(), load_board("local"), tmp_path / "bundle").folder
    model, other = Model(folder), Model(folder)

    def total(model, count):
        return model.run({"rows": np.ones((count, 8), np.float32)})["sum"][0, 0]

    assert [total(model, 3), total(other, 1)] == [6, 2]
    with pytest.raises(StateFullError, match=r"to 6, but the plan has past=0\.\.5"):
        total(model, 3)
    assert (model.state_length("past"), total(model, 2)) == (3, 10)
    model.reset()
    assert (total(model, 1), total(other, 1)) == (2, 4)
