"""Bundles of the release open, run and deploy. Their programs are built from their own sources, as released."""

import json
import shutil
import subprocess
import tarfile

import numpy as np
import pytest

import armplan
import armplan_runtime
from support.opencl_drivers import offering
from support.sdk_command import DIGITS, refusal, report, sdk


@pytest.fixture(scope="module", params=["cpu", "opencl"])
def built(request, version_1, tmp_path_factory):
    if not (shutil.which("make") and shutil.which("cc")):
        pytest.skip("needs make and a C compiler")
    folder = tmp_path_factory.mktemp("bundles")
    with tarfile.open(version_1 / "bundles.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    subprocess.run(["make", "-s", "-C", folder / request.param, "runner", "libplan.so"], check=True)
    return folder / request.param


@pytest.fixture
def bundle(built, home, monkeypatch):
    if built.name == "opencl":
        for name, value in offering("pocl", home).items():
            monkeypatch.setenv(name, value)
    return built


@pytest.fixture(scope="module")
def released(version_1):
    with np.load(version_1 / "models/classifier.npz") as arrays:
        return dict(arrays)


def assert_as_released(outputs, released, bundle):
    assert list(outputs) == ["pooled", "scores", "label", "rounded"]
    np.testing.assert_array_equal(outputs["pooled"], released["output/pooled"], strict=True)
    scores, limit = released["output/scores"], {"cpu": 1e-5, "opencl": 1e-2}[bundle.name]  # The GPU's is in fp16.
    np.testing.assert_allclose(outputs["scores"], scores, atol=limit * scores.max(), strict=True)


def test_it_deploys_by_its_own_check(bundle):
    deployed = report("deploy", bundle)
    floats = {"cpu": "float32", "opencl": "float16"}[bundle.name]
    rules = {"pooled": "exact", "scores": floats, "label": "labels", "rounded": "quantized"}
    assert {check["output"]: check["rule"] for check in deployed["checks"]} == rules
    assert deployed["conditions"]["backend"] == bundle.name


@pytest.mark.filterwarnings("ignore:the OpenCL device .* is not a GPU")
def test_it_runs_and_keeps_its_description(bundle, released):
    job = armplan.Job(bundle)
    (image,) = job.inputs
    assert (image.name, image.shape, image.dtype) == ("image", (1, 5, 5, 3), np.int8)
    assert (image.quantization.scale, image.quantization.zero_point) == (0.02, 3)
    assert job.preprocessing == armplan.Preprocessing("crop", 0.875, "bgr", (104, 117, 123), (0.02,))
    assert_as_released(job.run({"image": released["input/image"]}).outputs, released, bundle)


@pytest.mark.parametrize("built", ["cpu"], indirect=True)
def test_it_runs_many_samples_without_the_sequence_mode(bundle, released):
    with armplan.Job(bundle).load() as model:
        first, second = model.run_many([{"image": released["input/image"]}] * 2)
    assert_as_released(first, released, bundle)
    assert_as_released(second, released, bundle)


def test_its_layers_are_profiled(bundle):
    stored = json.loads((bundle / "plan.json").read_text())["layers"]
    layers = report("profile", bundle, "--runs", 1)["layers"]
    assert [(x["name"], x["kernel"], x["macs"]) for x in layers] == [
        (x["name"], x["kernel"], x["macs"]) for x in stored
    ]


@pytest.mark.parametrize("built", ["cpu"], indirect=True)
def test_the_python_runtime_runs_it(bundle, released):
    with armplan_runtime.Model(bundle) as model:
        assert_as_released(model.run({"image": released["input/image"]}), released, bundle)


def test_a_manifest_without_the_optional_keys(version_1, home):
    """A fresh build stands in for the programs and weights, and empty files for the rest."""
    folder = shutil.copytree(version_1 / "without_optional_keys/bundle", home / "bundle")
    for name in json.loads((folder / "plan.json").read_text())["files"]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    sdk("compile", DIGITS, "--board", "local", "-o", "fresh")
    for name in "runner", "weights.bin":
        shutil.copy(home / "fresh" / name, folder)
    assert report("deploy", folder)["checks"] == [{"output": "probabilities", "rule": "exact", "error": 0, "limit": 0}]


def test_a_newer_bundle(home):
    (home / "plan.json").write_text('{"format": "armplan-bundle", "version": 99}')
    assert "has format version 99, and this armplan reads version" in refusal(2, "deploy", home)
