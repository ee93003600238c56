import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from armplan_boards import CORES, load_board
from support.bundles import SHAPE, assert_right, sample, small_network
from support.planning import make_bundle
from support.plans import emulator


def prepared(board, folder):
    bundle = make_bundle(small_network(), load_board(board), folder)
    (folder / "inputs").write_bytes(sample()["image"].tobytes())
    return bundle


@pytest.fixture(scope="module", params=["local", "zynq", "rpi4"])
def bundle(request, tmp_path_factory):
    return prepared(request.param, tmp_path_factory.mktemp("bundle"))


def call(bundle, words, prefix=None):
    command = [*(prefix or emulator(bundle.core)), "./runner", *words.split()]
    return subprocess.run(command, cwd=bundle.folder, capture_output=True, text=True, timeout=120)


def test_any_thread_count_gives_the_same_right_answer(bundle):
    results = set()
    for threads in 1, 2, 3, 7:
        assert json.loads(call(bundle, f"run weights.bin {threads} inputs outputs").stdout).keys() == {
            "open_ns",
            "first_ns",
        }
        results.add((bundle.folder / "outputs").read_bytes())
    (result,) = results
    assert_right(np.frombuffer(result, np.float32).reshape(SHAPE), small_network(), sample())


@pytest.mark.parametrize("count", [0, 3])
def test_a_sequence_gives_a_record_for_each(bundle, count):
    samples = [sample(seed) for seed in range(count)]
    (bundle.folder / "records").write_bytes(b"".join(x["image"].tobytes() for x in samples))
    assert json.loads(call(bundle, "sequence weights.bin 2 records outputs").stdout)["runs"] == count
    results = np.fromfile(bundle.folder / "outputs", np.float32).reshape(count, *SHAPE)
    for result, inputs in zip(results, samples, strict=True):
        assert_right(result, small_network(), inputs)


def test_bench_stops_at_the_count_or_the_deadline(bundle):
    assert len(json.loads(call(bundle, "bench weights.bin 2 inputs 3 1000").stdout)["runs_ns"]) == 3
    assert len(json.loads(call(bundle, "bench weights.bin 1 inputs 1000 0").stdout)["runs_ns"]) == 1


@pytest.mark.parametrize("threads", [1, 3])
def test_profile_shares_the_run_among_its_layers(bundle, threads):
    report = json.loads(call(bundle, f"profile weights.bin {threads} inputs 2 1000").stdout)
    assert len(report["layers_ns"]) == len(bundle.layers)
    assert all(time > 0 for time, layer in zip(report["layers_ns"], bundle.layers, strict=True) if layer.macs)
    assert sum(report["layers_ns"]) <= np.mean(report["runs_ns"])


def test_failures_have_a_status_and_one_line(bundle):
    weights = bundle.weights.read_bytes()
    (bundle.folder / "cut").write_bytes(weights[:-1])
    (bundle.folder / "other").write_bytes(bytes(16) + weights[16:])
    (bundle.folder / "ragged").write_bytes((bundle.folder / "inputs").read_bytes() + b"\0")
    (bundle.folder / "empty").touch()
    for words, status, message in (
        ("", 2, "usage"),
        ("run weights.bin 0 inputs outputs", 2, "THREADS must be from 1 to 64"),
        ("bench weights.bin 1 inputs many 1", 2, "RUNS"),
        ("bench weights.bin 1 inputs 1 nan", 2, "SECONDS"),
        ("run weights.bin 1 absent outputs", 2, "No such file"),
        ("run weights.bin 1 plan.h outputs", 2, "24576 bytes"),
        ("run weights.bin 1 ragged outputs", 2, "24576 bytes"),
        ("run weights.bin 1 empty outputs", 2, "24576 bytes"),
        ("sequence weights.bin 1 ragged outputs", 2, "24576 bytes"),
        ("sequence weights.bin 1 . outputs", 2, "Is a directory"),
        ("sequence weights.bin 1 inputs outputs 0", 2, "TIMEOUT"),
        ("sequence weights.bin 1 inputs /dev/full", 4, "No space left"),
        ("run absent 1 inputs outputs", 4, "cannot read absent: No such file"),
        ("run cut 1 inputs outputs", 4, "cut short"),
        ("run other 1 inputs outputs", 4, "another plan"),
        ("run weights.bin 1 inputs absent/outputs", 4, "cannot write"),
    ):
        done = call(bundle, words)
        assert (done.returncode, done.stdout, done.stderr.count("\n")) == (status, "", 1), words
        assert message in done.stderr


@pytest.mark.parametrize("board, core", [("rpi5", "cortex-a72"), ("odroid-xu4", "cortex-a9")])
def test_an_older_cpu_gets_a_message_and_no_crash(tmp_path, board, core):
    done = call(prepared(board, tmp_path), "run weights.bin 1 inputs outputs", emulator(CORES[core]))
    assert done.returncode == 4
    assert "lacks instructions" in done.stderr


@pytest.mark.parametrize(
    "capacities, threads, pinned", [((400, 1024), 1, True), ((400, 1024), 2, False), ((1000, 1024), 1, False)]
)
def test_work_is_pinned_only_where_big_cores_suffice(tmp_path, capacities, threads, pinned):
    bundle = prepared("rk3399", tmp_path / "bundle")
    qemu, cpus = emulator(bundle.core), sorted(os.sched_getaffinity(0))[:2]
    if len(cpus) < 2 or cpus[1] >= 64:
        pytest.skip("needs two of the first 64 CPUs")
    for cpu, capacity in zip(cpus, capacities, strict=True):
        path = Path(tmp_path, f"root/sys/devices/system/cpu/cpu{cpu}/cpu_capacity")
        path.parent.mkdir(parents=True)
        path.write_text(f"{capacity}\n")
    prefix = ["taskset", "-c", f"{cpus[0]},{cpus[1]}", *qemu, "-strace", "-L", tmp_path / "root"]
    done = call(bundle, f"run weights.bin {threads} inputs outputs", prefix)
    assert done.returncode == 0
    assert done.stderr.count("sched_setaffinity") == (2 if pinned else 0)  # pinned for the run, then let go
