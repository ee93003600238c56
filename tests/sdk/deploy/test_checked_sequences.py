"""The check runs several steps, so that it sees the state and more than one length."""

import re
from dataclasses import replace

import pytest

from armplan.data.inputs import write_arrays
from armplan.data.sequences import join_steps
from armplan.deploy.check_inputs import stored_check
from armplan_compiler import pipeline
from armplan_compiler.bundle import write
from armplan_compiler.bundle.manifest import Bundle
from armplan_compiler.ir import builder
from support.onnx_models import model_of, noise, saved
from support.opencl_drivers import offering
from support.sdk_command import refusal, report, sdk
from support.stateful_models import CACHE_FLAGS, RECURRENT, RECURRENT_FLAGS, rows, save_model

LOCAL = "--board", "local"


def with_stale_state(graph):
    return replace(graph, state={name: replace(x, next=builder.mul(x.next, 0.9)) for name, x in graph.state.items()})


def checked_rows(bundle):
    return [len(step.inputs["x"]) for step in stored_check(Bundle.open(bundle)).steps]


@pytest.fixture
def recurrent(home):
    return save_model(RECURRENT, home / "recurrent.onnx"), *RECURRENT_FLAGS, *LOCAL


def test_a_fault_in_the_plans_state_update(recurrent, monkeypatch):
    assert "in each of 4 steps" in sdk("deploy", *recurrent).stdout
    schedule = pipeline.make_schedule
    monkeypatch.setattr(pipeline, "make_schedule", lambda graph, *rest: schedule(with_stale_state(graph), *rest))
    assert "the optimized graph: in step 1, 'y' is off by" in refusal(5, "deploy", *recurrent)


def test_a_fault_in_a_passs_state_update(recurrent, monkeypatch):
    simplify = pipeline.simplify
    monkeypatch.setattr(pipeline, "simplify", lambda graph: with_stale_state(simplify(graph)))
    write_arrays("one.npz", rows(1)[0])
    assert "as imported: in step 1" in refusal(5, "compile", *recurrent, "--data", "one.npz", "-o", "bundle")


def test_a_plan_that_works_at_its_capacity_whatever_the_length(home, monkeypatch):
    model = saved(model_of("(float[n,8] x) => (float[1,8] y) { y = ReduceMean <axes = [0]> (x) }"), home)
    sdk("compile", model, "--dim", "n=1..11", *LOCAL, "-o", "bundle")
    assert checked_rows("bundle") == [11, 1, 5] and report("deploy", "bundle")["latency"]["lengths"] == {"n": 11}
    gather = write.gather_sources

    def spoiled(plan):
        sources = gather(plan)
        code = re.sub(rb"(?<!shape\[0\] = )length\[0\]", b"11", sources.files["plan.c"])
        return replace(sources, files={**sources.files, "plan.c": code})

    monkeypatch.setattr(write, "gather_sources", spoiled)
    assert "in step 1, 'y'" in refusal(5, "deploy", model, "--dim", "n=1..11", *LOCAL)


def test_the_steps_leave_room_in_a_cache_and_follow_the_data(model_with_cache):
    file, bundle = model_with_cache
    assert checked_rows(bundle) == [3, 1, 2, 1]
    sdk("compile", file, *CACHE_FLAGS[:-1], "past=0..4", *LOCAL, "-o", "small")
    assert checked_rows("small") == [1, 1, 1, 1]
    write_arrays("steps.npz", join_steps(rows(2, 3, 1, 1, 3)))
    sdk("compile", file, *CACHE_FLAGS, *LOCAL, "--data", "steps.npz", "--sequence", "-o", "bundle")
    assert checked_rows("bundle") == [2, 3, 1, 1, 3] and report("deploy", "bundle")["checked_steps"] == 5


@pytest.mark.parametrize(
    "where", [("--board", "rpi5", "--emulate", "--precision", "fp16"), (*LOCAL, "--backend", "opencl")]
)
def test_state_and_lengths_in_half_precision_and_beside_the_gpu(where, home, monkeypatch):
    for name, value in offering("oclgrind", home).items() if "opencl" in where else ():
        monkeypatch.setenv(name, value)
    text = """(float[1,8,4,4] image, float[1,8,4,4] h, float[n,8] x) => (float[1,8] y, float[1,8,4,4] next_h) {
        mixed = Add(image, h)
        filtered = Conv <pads = [1, 1, 1, 1]> (mixed, filters)
        next_h = Tanh(filtered)
        pooled = ReduceMean <axes = [2, 3], keepdims = 0> (next_h)
        projected = MatMul(x, w)
        gated = Mul(projected, pooled)
        y = ReduceSum(gated, axes)
    }"""
    model = saved(model_of(text, filters=noise(8, 8, 3, 3) / 9, w=noise(8, 8), axes=[0]), home)
    write_arrays("sample.npz", {"image": noise(1, 8, 4, 4), "x": noise(300, 8)})
    deployed = report("deploy", model, *RECURRENT_FLAGS, "--dim", "n=1..400", "--data", "sample.npz", *where)
    assert deployed["checked_steps"] == 4
    if "opencl" in where:
        assert deployed["placement"]["gpu_layers"] and "reduce_sum" in deployed["placement"]["cpu_operators"]
    else:
        assert deployed["checks"][0]["rule"] == "float16" and deployed["checks"][0]["error"] > 1e-5
