"""A fault in any stage of the compiler stops a deployment, and the message says where to look."""

from dataclasses import replace

import numpy as np
import pytest

from armplan_compiler import passes
from armplan_compiler.bundle import write
from armplan_compiler.codegen.weights import WeightsFile
from armplan_compiler.ir import ops
from armplan_compiler.ir.graph import apply
from armplan_compiler.ir.rewrite import rewrite
from support.onnx_models import model_of, noise, saved
from support.sdk_command import DIGITS, SEVEN, refusal, report, sdk

OF_THE_PASSES, OF_THE_PLAN = "fault of armplan's optimizer", "kernels or packed weights, or in the board"
INT8 = ("--quantize", "int8", "--calibration", "samples.npz")


@pytest.fixture
def network(home):
    text = """(float[1, 4, 6, 6] x) => (float[1, 8, 4, 4] y) {
        sums = Conv(x, weights, bias)
        scaled = Mul(sums, gains)
        y = Relu(scaled)
    }"""
    np.savez("samples.npz", x=noise(100, 4, 6, 6))
    np.savez("sample.npz", x=noise(1, 4, 6, 6))
    model = model_of(text, weights=noise(8, 4, 3, 3), bias=noise(8), gains=noise(8, 1, 1))
    return saved(model, home), "--board", "local", "--data", "sample.npz"


def spoil_pass(monkeypatch, name, kind, change):
    """The pass then changes each operator of this kind that it makes."""
    original = getattr(passes, name)

    def spoiled(graph):
        before = {id(node.op) for node in graph.nodes}

        def rule(node, _):
            is_new = isinstance(node.op, kind) and id(node.op) not in before
            return apply(change(node.op), *node.inputs) if is_new else None

        return rewrite(original(graph), rule)

    monkeypatch.setattr(passes, name, spoiled)


def test_without_a_fault_every_reference_agrees(network):
    deployed = report("deploy", *network, *INT8)
    assert deployed["checks"] == [{"output": "y", "rule": "exact", "error": 0, "limit": 0}]
    assert deployed["imported_checks"][0]["limit"] < 0.08 and 0 < deployed["float_checks"][0]["error"] < 0.08
    assert not deployed["checked_on_noise"]
    assert report("deploy", *network)["imported_checks"][0]["limit"] == 0.001


@pytest.mark.parametrize("options", [(), INT8], ids=["float", "int8"])
def test_a_fault_in_a_pass(network, monkeypatch, home, options):
    spoil_pass(monkeypatch, "fold_scales", ops.Conv, lambda conv: replace(conv, bias=conv.bias * 1.05))
    assert OF_THE_PASSES in refusal(5, "deploy", *network, *options)
    assert OF_THE_PASSES in refusal(5, "compile", *network, *options, "-o", "bundle")
    assert not (home / "bundle").exists()


def test_a_fault_in_a_lowering(network, monkeypatch):
    def one_step_up(conv):
        return replace(conv, rescale=replace(conv.rescale, zero_point=conv.rescale.zero_point + 1))

    spoil_pass(monkeypatch, "lower_convolutions", ops.IntConv, one_step_up)
    assert OF_THE_PASSES in refusal(5, "deploy", DIGITS, "--board", "local", "--data", SEVEN)
    assert OF_THE_PASSES in refusal(5, "deploy", DIGITS, "--board", "local")
    assert OF_THE_PASSES in refusal(5, "deploy", *network, *INT8)
    assert OF_THE_PASSES in refusal(5, "quantize", network[0], *INT8, "-o", "int8.armplan")


@pytest.mark.parametrize("options", [(), INT8], ids=["float", "int8"])
def test_a_fault_in_the_packing(network, monkeypatch, options):
    add = WeightsFile.add
    monkeypatch.setattr(WeightsFile, "add", lambda self, x: add(self, np.roll(x, 1, 1) if x.ndim == 3 else x))
    assert OF_THE_PLAN in refusal(5, "deploy", *network, *options)


def test_a_fault_in_a_kernel(network, monkeypatch):
    gather = write.gather_sources

    def spoiled(plan):
        sources = gather(plan)
        name = next(name for name in sources.files if name.endswith("conv_portable.c"))
        return replace(sources, files={**sources.files, name: sources.files[name].replace(b"real[p] +=", b"real[p] =")})

    monkeypatch.setattr(write, "gather_sources", spoiled)
    assert OF_THE_PLAN in refusal(5, "deploy", *network)


@pytest.mark.parametrize("types", [(), ("--input-type", "uint8", "--output-type", "int8")], ids=["float", "bytes"])
def test_byte_inputs_and_outputs_are_compared_with_float(network, types):
    sample = noise(1, 4, 6, 6)
    np.savez("sample.npz", x=np.uint8(128 + 30 * sample) if types else sample)
    assert 0 < report("deploy", *network, *INT8, *types)["float_checks"][0]["error"] < 0.08


def test_a_sample_outside_the_calibration_fails_against_float(network):
    np.savez("sample.npz", x=noise(1, 4, 6, 6) * 255)
    assert "same mean and scale" in refusal(5, "deploy", *network, *INT8)


def test_a_check_on_noise_says_that_it_shows_little(network):
    assert "noise shows little" in sdk("compile", *network[:3], "-o", "bundle").stderr
    assert "noise shows little" in sdk("deploy", "bundle").stdout
    assert "noise" not in sdk("deploy", *network).output
