"""Whole plans, through the runtime, on the drivers that stand in for a Mali's."""

import json
import subprocess
from functools import partial

import numpy as np
import pytest

from armplan_boards import load_board
from armplan_compiler.backends.opencl import launch
from armplan_compiler.bundle.check import Reference, read_check
from armplan_compiler.bundle.manifest import Bundle
from armplan_compiler.bundle.write import write_bundle
from armplan_compiler.importers import import_model
from armplan_compiler.ir.signature import pack_tensors, unpack_tensors
from armplan_compiler.passes import simplify
from support import gpu_cases
from support.gpu_cases import FAMILIES
from support.onnx_models import noise, run_onnx_runtime, small_detector
from support.opencl_drivers import on_host, on_rusticl, run_opencl_plan
from support.planning import make_opencl_plan
from support.random_batches import Batch
from support.sdk_command import DIGITS, SEVEN, sdk


def test_mixed_plans_with_threads(shrink_cache):
    shrink_cache("portable", 8000)
    batch = Batch(range(10, 18))
    batch.assert_right(run_opencl_plan(batch.graph, batch.inputs, on_host("oclgrind"), threads=3))


def test_suppression_runs_on_the_cpu_after_layers_on_the_gpu(tmp_path):
    model, inputs = small_detector(tmp_path), {"image": noise(1, 3, 32, 32)}
    graph = simplify(import_model([model]))
    on_gpu = {
        layer.kind for layer in make_opencl_plan(graph, load_board("local").core).layers if layer.backend != "cpu"
    }
    assert "Conv 3x3" in on_gpu and on_gpu.isdisjoint({"NonZero", "SelectDetections", "ListDetections"})
    expected = run_onnx_runtime(model, inputs)["detections"]
    actual = run_opencl_plan(graph, inputs, on_host("pocl"))["detections"]
    assert len(expected) > 1
    np.testing.assert_allclose(actual, expected, atol=1e-4, strict=True)


def test_half_precision_on_a_device_without_it():
    graph, inputs = gpu_cases.half_network()
    gpu_cases.assert_close_in_half(run_opencl_plan(graph, inputs, on_host("pocl"), half_precision=True), graph, inputs)


@pytest.mark.slow
@pytest.mark.parametrize("first", range(1000, 1200, 20))
def test_many_mixed_plans(first):
    batch = Batch(range(first, first + 20))
    batch.assert_right(run_opencl_plan(batch.graph, batch.inputs, on_rusticl(), threads=2))


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("driver", [partial(on_host, "pocl"), on_rusticl], ids=["pocl", "rusticl"])
def test_awkward_shapes(driver, family, monkeypatch):
    monkeypatch.setattr(launch, "ENOUGH_WORK_ITEMS", 1)
    FAMILIES[family]().run_with(partial(run_opencl_plan, driver=driver()))


@pytest.mark.slow
@pytest.mark.parametrize("enough", [1, 10**9], ids=["largest blocks", "single vectors"])
def test_half_arithmetic(enough, monkeypatch):
    monkeypatch.setattr(launch, "ENOUGH_WORK_ITEMS", enough)
    graph, inputs = gpu_cases.half_network()
    in_half, in_float = (
        run_opencl_plan(graph, inputs, on_rusticl(fp16=fp16), half_precision=True) for fp16 in (True, False)
    )
    for results in in_half, in_float:
        gpu_cases.assert_close_in_half(results, graph, inputs)
    assert not np.array_equal(in_half["features"], in_float["features"])


def run_on_emulated_rk3399(bundle, inputs):
    (bundle.folder / "inputs").write_bytes(pack_tensors(bundle.inputs, inputs))
    prefix = on_rusticl("arm64", bundle.core.qemu_cpu)(bundle.folder)
    command = [*prefix, "./runner", "run", "weights.bin", "2", "inputs", "outputs"]
    device = json.loads(subprocess.check_output(command, cwd=bundle.folder))["device"]
    assert (bundle.core.architecture, device["is_gpu"], device["has_fp16"]) == ("aarch64", True, True)
    return unpack_tensors(bundle.outputs, (bundle.folder / "outputs").read_bytes())


@pytest.mark.slow
def test_an_rk3399_bundle_on_an_arm64_driver(tmp_path):
    sdk("compile", DIGITS, "--board", "rk3399", "--backend", "opencl", "--data", SEVEN, "-o", tmp_path / "digits")
    check = read_check(np.load(tmp_path / "digits/check.npz"))
    expected = {name: one.values for name, one in check.expected[Reference.OPTIMIZED].items()}
    np.testing.assert_equal(run_on_emulated_rk3399(Bundle.open(tmp_path / "digits"), check.inputs), expected)


@pytest.mark.slow
def test_half_arithmetic_on_an_arm64_driver(tmp_path):
    graph, inputs = gpu_cases.half_network()
    board = load_board("rk3399")
    plan = make_opencl_plan(graph, board.core, half_precision=True)
    bundle = write_bundle(graph, plan, board, tmp_path / "net", check=None)
    gpu_cases.assert_close_in_half(run_on_emulated_rk3399(bundle, inputs), graph, inputs)
