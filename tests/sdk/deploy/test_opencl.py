"""`--backend opencl` as users meet it. The driver is mostly Oclgrind, which compiles quickest."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import armplan
import support
from armplan_boards import CORES
from armplan_compiler.backends.opencl import launch
from support.arm_root import arm_root
from support.gcc import gcc, make
from support.opencl_drivers import offering
from support.sdk_command import DIGITS, SEVEN, refusal, report, sdk, with_wrong_answer
from support.ssh_board import ssh_board

ON_GPU = ("--board", "local", "--backend", "opencl")
BRIEFLY = ("--runs", 2, "--warmups", 0)
WITH_DENIED_GPU = """
    set -e; touch null; mount --bind /dev/null null; mount -t tmpfs tmpfs /dev
    touch /dev/null /dev/mali0; mount --bind null /dev/null; chmod 0 /dev/mali0
    exec unshare -U "$@"
"""


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpu") / "digits"
    sdk("compile", DIGITS, *ON_GPU, "--data", SEVEN, "-o", folder)
    return folder


@pytest.fixture
def use(home, monkeypatch):
    def use(driver, **options):
        for name, value in offering(driver, home, **options).items():
            monkeypatch.setenv(name, value)

    use("oclgrind")
    return use


@pytest.fixture
def cache(home, use, monkeypatch):
    """An empty one, for commands that compile no C."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(home / "cache"))
    return home / "cache/armplan/opencl"


def device_of(bundle):
    """As the runner reports it, with its outputs."""
    np.load(SEVEN)["image"].tofile("in")
    command = [bundle / "runner", "run", bundle / "weights.bin", "1", "in", "out"]
    return json.loads(subprocess.check_output(command))["device"] | {"outputs": np.fromfile("out", np.float32).tolist()}


def test_a_deployment_on_pocl_is_checked_and_warns_that_it_is_no_gpu(bundle, use):
    use("pocl")
    done = sdk("deploy", bundle, "--json")
    found = json.loads(done.stdout)
    device = found["conditions"]["device"]
    assert (found["checks"][0]["error"], found["placement"]["gpu_macs_share"], device["is_gpu"]) == (0, 1, False)
    assert f"WARNING: the OpenCL device {device['name']} is not a GPU" in done.stderr


def test_wrong_results_on_the_gpu_stop_a_deployment(bundle, cache, home):
    assert "differ from the host's reference" in refusal(5, "deploy", with_wrong_answer(bundle, home / "wrong"))


def test_the_profile_says_where_each_layer_ran(bundle, cache, home):
    layers = report("profile", bundle, *BRIEFLY, "--html", "page.html")["layers"]
    assert [layer["backend"] for layer in layers] == ["cpu", *["opencl"] * (len(layers) - 2), "cpu"]
    assert all(layer["mean_ms"] > 0 for layer in layers)
    assert max(layers, key=lambda layer: layer["mean_ms"])["name"] == "conv2"
    assert "Oclgrind Simulator" in (home / "page.html").read_text()
    assert "ran on" in sdk("profile", bundle, *BRIEFLY).stdout


def test_bench_sets_the_backends_side_by_side(use):
    found = report("bench", DIGITS, "--board", "local", "--backend", "all", *BRIEFLY, "--save", "both.json")
    assert found["faster"] == min(("cpu", "opencl"), key=lambda backend: found[backend]["latency"]["median_ms"])
    assert [found[backend]["conditions"]["backend"] for backend in ("cpu", "opencl")] == ["cpu", "opencl"]
    assert "both.json (opencl)" in sdk("compare", "both.json").stdout


def test_programs_are_cached_and_a_damaged_cache_is_rebuilt(bundle, cache):
    first = device_of(bundle)
    files = sorted(cache.glob("*/*.program"))
    assert first["programs_built"] == first["program_count"] == len(files)
    assert device_of(bundle) == first | {"programs_built": 0}
    files[0].write_bytes(b"")
    files[1].write_bytes(files[1].read_bytes()[:-9])
    files[2].write_bytes(files[2].read_bytes().replace(b"layer", b"lazer"))
    assert device_of(bundle) == first | {"programs_built": 3}
    assert device_of(bundle) == first | {"programs_built": 0}


def test_a_cache_that_cannot_be_written_is_mentioned(bundle, cache, home):
    (home / "cache").touch()
    assert "cannot be kept" in sdk("run", bundle, "--data", SEVEN).stderr
    assert "cannot store the tuning" in refusal(4, "tune", bundle, "--seconds", 0)


def test_tuning_is_stored_and_used(bundle, cache):
    untuned = device_of(bundle)
    tuning = report("tune", bundle)
    assert tuning["programs_tuned"] == tuning["programs"] == untuned["program_count"]
    assert (untuned["is_tuned"], tuning["conditions"]["device"]["is_tuned"]) == (False, True)
    assert device_of(bundle) == untuned | {"is_tuned": True, "programs_built": 0}
    (file,) = cache.glob("*/*.tuning*")
    assert str(file) == tuning["file"]
    file.write_bytes(file.read_bytes()[:-1] + b"\xff")
    assert device_of(bundle) == untuned | {"programs_built": 0}


def test_a_tuning_with_wrong_results_is_not_stored(bundle, cache, home):
    assert "Nothing was stored" in refusal(5, "tune", with_wrong_answer(bundle, home / "wrong"), "--seconds", 0)
    assert not list(cache.glob("*/*.tuning*"))


def test_no_library(use, monkeypatch):
    monkeypatch.setenv("QEMU_LD_PREFIX", str(arm_root("arm64")))
    error = refusal(4, "run", DIGITS, "--board", "rk3399", "--emulate", "--backend", "opencl", "--data", SEVEN)
    assert "no OpenCL library was found" in error and "libmali" in error


def test_no_platform(bundle, use, home):
    shutil.rmtree(home / "vendors")
    use(None)
    assert "has no OpenCL platform" in refusal(4, "run", bundle, "--data", SEVEN)


def test_no_permission(bundle, use, home):
    if subprocess.run(["unshare", "-Urm", "true"]).returncode:
        pytest.skip("needs user namespaces")
    shutil.rmtree(home / "vendors")
    use(None)
    command = [sys.executable, "-m", "armplan", "run", bundle, "--data", SEVEN]
    done = subprocess.run(
        ["unshare", "-Urm", "sh", "-c", WITH_DENIED_GPU, "sh", *command], capture_output=True, text=True
    )
    assert done.returncode == 4 and "no permission to use the GPU's /dev/mali0" in done.stderr


def test_a_kernel_that_does_not_build(bundle, cache, monkeypatch):
    monkeypatch.setenv("OCLGRIND_BUILD_OPTIONS", "-Dmad24=missing_function")
    error = refusal(4, "run", bundle, "--data", SEVEN)
    assert "the kernel of 'conv1' failed to build on Oclgrind" in error and "missing_function" in error


def test_a_kernel_that_the_gpu_abandons(bundle, cache, home, monkeypatch):
    """No driver here can be made to fault, so Oclgrind gets a front that says so of every kernel."""
    (home / "front.c").write_text("int clGetEventInfo(void *e, int w, long n, int *out) { *out = -5; return 0; }")
    (home / "libOpenCL.so").symlink_to("/usr/lib/oclgrind/liboclgrind-rt.so")
    words = ["-shared", "front.c", "-Wl,--no-as-needed", "libOpenCL.so", "-o", "libOpenCL.so.1"]
    subprocess.check_call([gcc(CORES["portable"]), *words], cwd=home)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(home))
    error = refusal(4, "run", bundle, "--data", SEVEN)
    assert "could not finish the kernel of" in error and "OpenCL error -5" in error


@pytest.mark.parametrize(("board", "cause"), [("zynqmp", "Mali-400 has no OpenCL"), ("zynq", "has no GPU")])
def test_boards_without_opencl(board, cause):
    assert cause in refusal(4, "compile", DIGITS, "--board", board, "--backend", "opencl", "-o", "bundle")
    assert cause in refusal(4, "deploy", DIGITS, "--board", board, "--backend", "opencl", "--emulate")


def test_the_emulator_says_what_it_needs(monkeypatch):
    if not shutil.which("qemu-aarch64") or Path("/lib/ld-linux-aarch64.so.1").exists():
        pytest.skip("needs QEMU, and a host that is not AArch64")
    monkeypatch.delenv("QEMU_LD_PREFIX", raising=False)
    assert "QEMU_LD_PREFIX" in refusal(4, "deploy", DIGITS, "--board", "rk3399", "--backend", "opencl", "--emulate")


def test_cpu_bundles_hold_nothing_of_opencl(bundle_for):
    folder = bundle_for("zynq")
    assert not list(folder.rglob("*opencl*"))
    assert all(b"libOpenCL" not in (folder / name).read_bytes() for name in ("runner", "libplan.so"))


def test_the_backend_is_chosen_once(bundle, bundle_for, home):
    assert "compiled for --backend opencl" in refusal(2, "run", bundle, "--backend", "cpu", "--data", SEVEN)
    assert "compiled for --backend cpu" in refusal(2, "tune", bundle_for("local"))
    assert "cpu or opencl" in refusal(2, "inspect", DIGITS, "--backend", "gpu")
    (home / "armplan.toml").write_text('board = "rk3399"\nbackend = "cpu"\n[boards.rk3399]\nbackend = "opencl"\n')
    assert report("inspect", DIGITS)["placement"]["gpu_macs_share"] == 1
    assert report("inspect", DIGITS, "--backend", "cpu")["placement"] is None


CALL_AND_FORK = """
import os, sys, numpy as np
from armplan_runtime import BundleError, Model
model, inputs = Model(sys.argv[1]), dict(np.load(sys.argv[2]))
print(model.device, model.run(inputs)["probabilities"].argmax(), model.profile(inputs)[2]["backend"], flush=True)
if os.fork():
    sys.exit(os.wait()[1])
for attempt in lambda: model.run(inputs), lambda: Model(sys.argv[1]):
    try:
        attempt()
    except BundleError as error:
        print(error, flush=True)
os._exit(0)
"""


def test_python_calls_it_and_is_told_after_a_fork(bundle, cache):
    lines = subprocess.check_output([sys.executable, "-c", CALL_AND_FORK, bundle, SEVEN], text=True).splitlines()
    assert lines[0] == "Oclgrind Simulator 7 opencl"
    assert ["does not survive fork" in line for line in lines[1:]] == [True, True]


def test_a_customer_rebuilds_it(bundle, cache, home):
    shutil.copytree(bundle, home / "copy")
    make(home / "copy", CORES["portable"])
    assert device_of(home / "copy")["outputs"] == device_of(bundle)["outputs"]


@pytest.mark.slow
def test_deploying_and_tuning_over_ssh(tmp_path_factory, use, monkeypatch):
    builds = os.environ["XDG_CACHE_HOME"]
    monkeypatch.delenv("XDG_CACHE_HOME")  # the server would inherit it, with the tunings of earlier runs
    with ssh_board(tmp_path_factory.mktemp("board"), native=True) as board:
        monkeypatch.setenv("XDG_CACHE_HOME", builds)
        options = (DIGITS, "--board", board.name, *board.login, "--backend", "opencl")
        assert not report("deploy", *options)["conditions"]["device"]["is_tuned"]
        report("tune", *options, "--seconds", 5)
        assert report("deploy", *options)["conditions"]["device"]["is_tuned"]
        assert len(list(board.home.glob(".cache/armplan/opencl/*/*.tuning"))) == 1


@pytest.mark.slow
@pytest.mark.parametrize(("board", "architecture"), [("rk3399", "arm64"), ("odroid-xu4", "armhf")])
def test_deploying_to_an_emulated_board(board, architecture, use, monkeypatch):
    root = arm_root(architecture, "oclgrind,ocl-icd-libopencl1")
    use("oclgrind", root=root)
    monkeypatch.setenv("QEMU_LD_PREFIX", str(root))
    job = armplan.Job(
        armplan.Model(DIGITS, options=armplan.ModelOptions(backend="opencl")), board, armplan.Target(emulate=True)
    )
    deployment = job.deploy(SEVEN)
    assert (deployment.checks[0].error, deployment.conditions.device.name) == (0, "Oclgrind Simulator")


@pytest.fixture
def like_panfrost(home, use, monkeypatch):
    source, oclgrind = Path(support.__path__[0], "awkward_driver.c"), Path("/usr/lib/oclgrind/liboclgrind-rt.so")
    (home / "real").mkdir()
    (home / "real/libOpenCL.so").symlink_to(oclgrind)
    linking = ["-Wl,--no-as-needed", oclgrind, f"-Wl,-rpath,{home}/real"]
    subprocess.run([gcc(CORES["portable"]), "-shared", "-fPIC", source, *linking, "-o", "libOpenCL.so.1"], check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(home))
    monkeypatch.delenv("RUSTICL_ENABLE", raising=False)


def test_a_driver_with_no_timestamps_runs_profiles_and_tunes(bundle, like_panfrost):
    sdk("deploy", bundle)
    layers = report("profile", bundle, *BRIEFLY)["layers"]
    assert all(layer["mean_ms"] > 0 for layer in layers if layer["backend"] == "opencl")
    assert report("tune", bundle, "--seconds", 0)["programs"] > 0


@pytest.mark.parametrize("failing_event", [None, 2])
def test_long_launches_are_split_and_each_part_is_checked(like_panfrost, monkeypatch, failing_event):
    monkeypatch.setattr(launch, "MOST_WORK_PER_LAUNCH", 3000)
    sdk("compile", DIGITS, *ON_GPU, "--data", SEVEN, "-o", "split")
    assert ".parts = 19" in Path("split/plan.c").read_text()
    if failing_event:
        monkeypatch.setenv("FAILING_EVENT", str(failing_event))
        assert "could not finish the kernel of" in refusal(4, "run", "split", "--data", SEVEN)
    else:
        sdk("deploy", "split")


def test_the_least_recently_used_programs_leave_the_cache(bundle, cache):
    (cache / "other").mkdir(parents=True)
    for age, name in enumerate(["recent.program", "old.program", "oldest.tuning"], 1):
        (cache / "other" / name).touch()
        os.truncate(cache / "other" / name, 40 << 20)
        os.utime(cache / "other" / name, (0, 10**9 - age))
    assert device_of(bundle)["programs_built"] and not device_of(bundle)["programs_built"]
    assert sorted(path.name for path in (cache / "other").iterdir()) == ["oldest.tuning", "recent.program"]
