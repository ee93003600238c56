"""A new bundle offers what one of release 0.1.0 did: the C API, the Makefile, the runner and the Python objects."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import armplan
import armplan_runtime
from support.opencl_drivers import offering
from support.public_json import DIGITS, SEVEN

C_API = Path(__file__).parent / "interface/c_api.c"
INCLUDES = ("-I.", "-Iarmplan_runtime/native/runtime")
RUN_KEYS = {"open_ns", "first_ns"}
BENCH_KEYS = RUN_KEYS | {"warmups", "runs_ns", "peak_bytes"}
DEVICE_KEYS = {"name", "driver", "tuning_path", "is_gpu", "has_fp16", "has_dot", "is_tuned"}
DEVICE_KEYS |= {"program_count", "programs_built", "programs_tuned", "cache_failed"}
LAYER_KEYS = {"name", "kind", "kernel", "backend", "macs", "seconds"}
needs_gcc = pytest.mark.skipif(not (shutil.which("gcc") and shutil.which("make")), reason="needs gcc and make")


def compile_digits(folder, backend="cpu"):
    armplan.compile(armplan.Model(DIGITS, options=armplan.ModelOptions(backend=backend)), "local", folder)
    (folder / "inputs").write_bytes(b"".join(array.tobytes() for array in sample().values()))
    return folder


def sample():
    with np.load(SEVEN) as arrays:
        return dict(arrays)


def run(folder, *words, status=0):
    done = subprocess.run(list(map(str, words)), cwd=folder, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    return compile_digits(tmp_path_factory.mktemp("released") / "digits")


@pytest.fixture
def bundle(compiled, tmp_path):
    return shutil.copytree(compiled, tmp_path / "digits")


@needs_gcc
def test_the_headers_and_the_library_keep_the_released_c_api(bundle):
    run(bundle, "gcc", "-Wall", "-Werror", *INCLUDES, C_API, "-L.", "-lplan", "-Wl,-rpath,$ORIGIN", "-o", "program")
    run(bundle, "./program")


@needs_gcc
def test_the_makefile_keeps_its_targets_and_variables(bundle):
    variables = ("CC=my-cc", "AR=my-ar", "CFLAGS=-my-cflag", "LDFLAGS=-my-ldflag")
    for target, tool in ("runner", "my-cc"), ("libplan.so", "my-cc"), ("build/libplan.a", "my-ar"):
        lines = [line.split() for line in run(bundle, "make", "-Bn", target, *variables).splitlines()]
        assert any(words[0] == tool and target in words for words in lines)
        assert any(words[0] == "my-cc" and "-c" in words and "-my-cflag" in words for words in lines)
        assert tool == "my-ar" or any(target in words and "-my-ldflag" in words for words in lines)
    assert {"runner", "libplan.so", "build/libplan.a"} <= set(run(bundle, "make", "-Bn").split())
    assert run(bundle, "make", "-Bn", "all") == run(bundle, "make", "-Bn")
    assert "build" in run(bundle, "make", "-n", "clean")


@needs_gcc
def test_the_makefile_names_a_library_its_header_and_its_plan(bundle):
    run(bundle, "make", "CC=gcc", "CFLAGS=-O0", "NAME=detector")
    (bundle / "main.c").write_text('#include "detector.h"\nint main(void) { return ap_input_count(&detector_plan); }')
    run(bundle, "gcc", INCLUDES[1], "-Ibuild", "main.c", "build/libdetector.a", "-lm", "-lpthread", "-o", "program")
    run(bundle, "./program", status=1)


def test_the_runner_keeps_its_arguments_keys_and_exit_statuses(bundle):
    def runner(mode, *words):
        return json.loads(run(bundle, "./runner", mode, "weights.bin", 2, "inputs", *words))

    assert runner("run", "outputs").keys() >= RUN_KEYS
    with armplan_runtime.Model(bundle) as model:
        assert (bundle / "outputs").read_bytes() == b"".join(each.tobytes() for each in model.run(sample()).values())
    for mode, keys in ("bench", BENCH_KEYS), ("profile", BENCH_KEYS | {"layers_ns"}):
        plain, warmed = runner(mode, 3, 100), runner(mode, 3, 100, 2)
        assert plain.keys() >= keys
        assert (len(plain["runs_ns"]), plain["warmups"], warmed["warmups"]) == (3, 0, 2)
    run(bundle, "./runner", "run", status=2)
    run(bundle, "./runner", "run", "missing.bin", 1, "inputs", "outputs", status=4)


def test_the_runner_keeps_tune_and_the_keys_of_the_device(tmp_path):
    settings = [*map("=".join, offering("oclgrind", tmp_path).items()), f"XDG_CACHE_HOME={tmp_path}"]
    bundle = compile_digits(tmp_path / "digits", "opencl")
    result = json.loads(run(bundle, "env", *settings, "./runner", "tune", "weights.bin", 1, "inputs", "outputs", 0))
    assert result.keys() >= RUN_KEYS and result["device"].keys() >= DEVICE_KEYS
    assert Path(result["device"]["tuning_path"] + ".new").exists()


def test_objects_keep_the_attributes_that_their_classes_do_not_show(bundle):
    def public(value):
        return set(dir(value))

    shared = {"inputs", "outputs", "layers", "threads"}
    assert public(armplan.Model(DIGITS)) >= {"files", "options"}
    with armplan_runtime.Model(bundle) as local, armplan.Job(bundle).load() as remote:
        assert public(local) >= shared | {"target", "device", "input_views", "output_views"}
        assert public(remote) >= shared
        assert local.profile(sample())[0].keys() >= LAYER_KEYS and remote.profile(sample())[0].keys() >= LAYER_KEYS
