"""`runner stream`: what it writes, what it drops, and how it ends."""

import json
import os
import signal
import subprocess
import time
from contextlib import contextmanager
from dataclasses import asdict, replace

import numpy as np
import pytest

from armplan_boards import load_board
from armplan_compiler.bundle.manifest import Bundle
from armplan_compiler.ir import builder
from armplan_compiler.ir.graph import Graph, placeholder
from armplan_compiler.ir.lengths import measure, with_measured_lengths
from armplan_compiler.ir.signature import pack_tensors, unpack_tensors
from armplan_runtime import Meaning, Model
from support.bundles import sample, small_network
from support.planning import make_bundle
from support.plans import emulator
from support.sdk_command import sdk
from support.stateful_models import CACHE, CACHE_FLAGS, onnx_runtime_steps, rows, save_model

LOCAL = load_board("local")
ODD = 'a "b" \\ \n\t\x7f %s é 猫'
SPECIAL = [np.nan, np.inf, -np.inf]
VALUES = {
    ODD: np.float32([[0.1, -3e38, 1e-45], SPECIAL]),
    "half": np.float16([65504, 0.1, 6e-8, -2.002, *SPECIAL]),
    "scalar": np.array(-(2**63), np.int64),
    "int32": np.int32([[[-(2**31)], [7]]]),
    "int8": np.int8([-128, 127]),
    "uint8": np.uint8([255]),
    "flags": np.array([True, False]),
}
FRAME = sample()["image"].tobytes()


def echoing(arrays, **fields):
    nodes = {name: placeholder(name, array.shape, array.dtype) for name, array in arrays.items()}
    return Graph(nodes, nodes, **fields)


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    return make_bundle(small_network(), LOCAL, tmp_path_factory.mktemp("network") / "bundle")


def stream(bundle, data, *words, status=0):
    command = [*emulator(bundle.core), bundle.runner, "stream", *words]
    done = subprocess.run(command, input=data, capture_output=True, timeout=120)
    assert done.returncode == status, done.stderr
    return done


def lines(output):
    """Python would take a bare NaN, which is not JSON."""
    return [json.loads(line, parse_constant=pytest.fail) for line in output.decode().split("\n")[:-1]]


@contextmanager
def started(bundle, *words):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([bundle.runner, "stream", *words], bufsize=0, **pipes) as runner:
        try:
            yield runner
        finally:
            runner.kill()


def test_a_pipe_a_fifo_and_a_file_give_the_results_of_single_runs(network, tmp_path):
    samples = [sample(seed) for seed in range(4)]
    with Model(network.folder) as model:
        expected = b"".join(model.run(inputs)["features"].tobytes() for inputs in samples)
    frames = b"".join(inputs["image"].tobytes() for inputs in samples)
    done = stream(network, frames)
    assert (done.stdout, done.stderr) == (expected, b"")
    (tmp_path / "frames").write_bytes(frames)
    assert stream(network, None, tmp_path / "frames", "-", "--threads", "3").stdout == expected
    os.mkfifo(tmp_path / "fifo")
    with started(network, tmp_path / "fifo", tmp_path / "results") as runner:
        time.sleep(0.2)  # A FIFO with no writer yet has not ended.
        (tmp_path / "fifo").write_bytes(frames)
        assert runner.wait(60) == 0
    assert (tmp_path / "results").read_bytes() == expected


@pytest.mark.parametrize("board", ["local", "zynq"])
def test_json_gives_back_every_value_and_name(board, tmp_path):
    bundle = make_bundle(echoing(VALUES), load_board(board), tmp_path / "bundle")
    found = lines(stream(bundle, pack_tensors(bundle.inputs, VALUES) * 2, "--json").stdout)
    assert [line["frame"] for line in found] == [0, 1]
    assert found[1]["outputs"][ODD][1] == ["NaN", "Infinity", "-Infinity"]
    assert list(found[1]["outputs"]) == list(VALUES)
    for name, array in VALUES.items():
        np.testing.assert_array_equal(np.array(found[1]["outputs"][name], array.dtype), array, strict=True)


def test_a_classifier_gives_its_best_classes(tmp_path):
    scores = {"scores": np.float32([0.25, np.inf, np.nan, 0.5, -1, -2, -3, -4])}
    graph = echoing(scores, labels=("cat", ODD, "dog"), meaning=Meaning("classification", "scores"))
    bundle, frame = make_bundle(graph, LOCAL, tmp_path / "bundle"), scores["scores"].tobytes()
    (line,) = lines(stream(bundle, frame, "--json").stdout)
    assert line.keys() == {"frame", "ms", "predictions"}
    assert [tuple(each.values()) for each in line["predictions"]] == [
        (1, ODD, "Infinity"), (3, None, 0.5), (0, "cat", 0.25), (4, None, -1), (5, None, -2),
    ]  # fmt: skip
    (line,) = lines(stream(bundle, frame, "--json", "--top", "100", "--tensors").stdout)
    assert (len(line["predictions"]), len(line["outputs"]["scores"])) == (7, 8)


def test_a_detector_gives_the_boxes_that_python_reads(tmp_path):
    found = {"s": np.float32([0.75, 0.5]), "b": np.float32([[0, 1.5, 2, 3], [4, 5, 1279.25, 7]]), "c": np.int32([1, 9])}
    graph = echoing(found | {"count": np.int32([2])})
    count = measure(graph.inputs["count"], 2)
    outputs = {f"{name}_found": builder.narrow(graph.inputs[name], 0, 0, count) for name in found}
    graph = replace(graph, outputs=outputs, labels=("cat", ODD), meaning=Meaning("detection", *outputs))
    bundle = make_bundle(with_measured_lengths(graph), LOCAL, tmp_path / "bundle")
    frames = [found | {"count": np.int32([count])} for count in (2, 0, 1)]
    with Model(bundle.folder) as model:
        expected = [[asdict(each) for each in model.predictions(model.run(frame))] for frame in frames]
    data = b"".join(pack_tensors(bundle.inputs, frame) for frame in frames)
    printed = [line["predictions"] for line in lines(stream(bundle, data, "--json").stdout)]
    assert printed == json.loads(json.dumps(expected)) and list(map(len, printed)) == [2, 0, 1]


def test_the_state_is_kept_until_it_is_full(tmp_path):
    file, steps = save_model(CACHE, tmp_path / "cache.onnx"), rows(3, 1, 3, 3, 1)
    sdk("compile", file, *CACHE_FLAGS, "--board", "local", "-o", tmp_path / "bundle")
    bundle, state = Bundle.open(tmp_path / "bundle"), tmp_path / "state"
    records, expected = [pack_tensors(bundle.inputs, step) for step in steps], onnx_runtime_steps(file, steps, 0)
    first = unpack_tensors(bundle.outputs, stream(bundle, records[0], "--save-state", state).stdout)
    np.testing.assert_allclose(first["y"], expected[0]["y"], atol=1e-5)
    done = stream(bundle, b"".join(records[1:]), "--json", "--load-state", state, status=2)
    assert done.stderr.startswith(b"frame 3: the state is full")
    sums = [line["outputs"]["sum"] for line in lines(done.stdout)]
    np.testing.assert_allclose(sums, [step["sum"] for step in expected[1:4]], atol=1e-5)
    assert len(lines(stream(bundle, b"".join(records), "--json", "--reset").stdout)) == 5
    for length in -1, 2**31 - 1:
        misshapen = np.int32([length, 8]).tobytes() + records[0]
        assert b"new=1..3" in stream(bundle, records[0] + misshapen, "--drop-stale", status=2).stderr


def test_stale_frames_are_dropped_whole_and_the_last_is_kept(tmp_path):
    frames = [np.full(50_000, number, np.int32) for number in range(40)]
    bundle = make_bundle(echoing({"x": frames[0]}), LOCAL, tmp_path / "bundle")
    with started(bundle, "--json", "--drop-stale") as runner:
        with open(runner.stdin.fileno(), "wb", closefd=False) as source:  # Nothing reads the results meanwhile.
            source.writelines(frame.tobytes() for frame in frames)
        output, errors = runner.communicate(timeout=60)
    found = lines(output)
    assert len(found) <= 3 and found[-1]["frame"] == 39
    assert all(line["outputs"]["x"] == [line["frame"]] * 50_000 for line in found)
    assert errors.decode() == f"dropped {40 - len(found)} of 40 frames as stale\n"


def test_a_short_last_frame_is_left_out(network):
    done = stream(network, FRAME + FRAME[:100])
    assert done.stdout == stream(network, FRAME).stdout
    assert b"only 100 bytes" in done.stderr and b"takes 24576" in done.stderr


def test_a_closed_pipe_ends_it(network):
    with started(network) as runner:
        runner.stdout.close()
        runner.stdin.write(FRAME)
        assert (runner.wait(60), runner.stderr.read()) == (0, b"")


@pytest.mark.parametrize("is_reading", [True, False], ids=["waiting for a frame", "waiting for its reader"])
def test_sigterm_ends_it_and_saves_the_state(network, is_reading, tmp_path):
    with started(network, "--save-state", tmp_path / "state", *["--json"] * (not is_reading)) as runner:
        runner.stdin.write(FRAME + FRAME[:100])
        with open(runner.stdout.fileno(), "rb", closefd=False) as results:  # A line of JSON overfills the pipe.
            results.read(len(FRAME) if is_reading else 1)
        runner.send_signal(signal.SIGTERM)
        assert (runner.wait(60), runner.stderr.read()) == (0, b"")
    assert (tmp_path / "state").stat().st_size


def test_failures_have_a_status_and_one_line(network, tmp_path):
    for words, status, message in (
        (["absent"], 2, "No such file"),
        ([tmp_path], 2, "Is a directory"),
        ([network.weights, "--drop-stale"], 2, "would skip most"),
        (["--jason"], 2, "usage"),
        (["-", "-", "-"], 2, "usage"),
        (["--threads", "0"], 2, "from 1 to 64"),
        (["--tensors"], 2, "need --json"),
        (["--json", "--top", "3"], 2, "--labels"),
        (["--weights", network.runner], 4, "another plan"),
        (["-", "/dev/full"], 4, "No space left"),
        (["-", tmp_path], 4, "cannot write"),
    ):
        done = stream(network, FRAME, *words, status=status)
        assert (done.stdout, done.stderr.count(b"\n")) == (b"", 1) and message in done.stderr.decode(), words


@pytest.mark.parametrize(("end", "message"), [("stdin", b"frames of 24576 bytes"), ("stdout", b"give --json")])
def test_a_terminal_neither_gives_nor_gets_raw_bytes(network, end, message):
    ends = os.openpty()
    files = {"stdin": subprocess.DEVNULL, end: ends[1]}
    done = subprocess.run([network.runner, "stream"], stderr=subprocess.PIPE, timeout=60, **files)
    for file in ends:
        os.close(file)
    assert done.returncode == 2 and message in done.stderr
